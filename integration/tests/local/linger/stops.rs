//! After a failure, a stop or a restart, the grace period bounds the wait and no orphan is left.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal};

use super::{MODES, await_exit};

/// `work` leaves a process that saves on SIGTERM and ends, and with `stubborn` one that ignores it.
fn sandbox_with_work(ending: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.script(
        "saver",
        "exec 2>&-; trap 'sleep 0.3; echo >>saved; exit' TERM; touch up$1; await never",
    );
    sandbox.script("stubborn", "trap '' TERM; touch up$1; exec sleep 600");
    sandbox.script("work", &format!("setsid $1 $$ & await up$$; echo $$ >pid; {ending}"));
    sandbox
}

#[test]
fn ctrl_c_gives_leftovers_term_and_the_grace_period() {
    for (mode, _) in MODES {
        for (child, grace, saved) in [("saver", "60s", "\n"), ("stubborn", "0.3s", "")] {
            let sandbox = sandbox_with_work("");
            let job = sandbox.rlaunch(&format!("{mode} --grace {grace} work {child}")).start();
            await_exit(&sandbox, "pid");
            job.signal(Signal::SIGINT);
            job.finish().ends(130, &[]);
            assert_eq!(sandbox.read("saved"), saved, "{mode}");
            sandbox.await_nothing_left();
        }
    }
}

#[test]
fn what_a_failure_leaves_gets_term_and_the_grace_period() {
    for ((mode, _), code) in MODES.into_iter().zip([3, 123, 123]) {
        for (child, grace, saved) in [("saver", "60s", "\n"), ("stubborn", "0.3s", "")] {
            let sandbox = sandbox_with_work("exit 3");
            let line = format!("{mode} --linger never --grace {grace} work {child}");
            sandbox.rlaunch(&line).run().ends(code, &["code 3"]);
            assert_eq!(sandbox.read("saved"), saved, "{mode}");
            sandbox.assert_nothing_left();
        }
    }
}

#[test]
fn a_program_that_is_saving_gets_no_second_signal_when_its_wrapper_has_died() {
    for (mode, _) in &MODES[..2] {
        let sandbox = Sandbox::default();
        sandbox.script(
            "saver",
            "exec 2>&-; trap 'trap - TERM; sleep 0.8; echo >saved; exit' TERM
            sleep 1.2; echo >up; await never",
        );
        let job = sandbox.rlaunch(&format!("{mode} --grace 60s sh -c 'saver; :'")).start();
        sandbox.await_lines("up", 1);
        job.signal(Signal::SIGTERM);
        job.finish().ends(143, &[]);
        assert_eq!(sandbox.read("saved"), "\n", "{mode}");
    }
}

#[test]
fn a_rank_whose_leftovers_a_drain_has_stopped_runs_again() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    sandbox.script("work", "[ $RLAUNCH_HOST = b ] && exec echo again; sleep 600 & echo $$ >pid");
    let job = dvm.job("-n 1 --on-failure restart-rank work").start();
    await_exit(&sandbox, "pid");
    dvm.daemon("a").signal(Signal::SIGTERM);
    assert_eq!(job.finish().ends(0, &[]).stdout, "again\n");
    assert_eq!(sandbox.processes_named("sleep"), []);
}

#[test]
fn a_timeout_counts_the_wait_and_is_no_success() {
    for ((mode, _), (option, code)) in MODES.into_iter().zip([
        ("--timeout", 124),
        ("--task-timeout", 123),
        ("--task-timeout", 123),
    ]) {
        let sandbox = Sandbox::default();
        sandbox.script("work", "sleep 600 &");
        sandbox.rlaunch(&format!("{mode} {option} 0.5s work")).run().ends(code, &["time"]);
        sandbox.assert_nothing_left();
    }
}

#[test]
fn a_task_times_out_under_an_endless_grace_period() {
    for ensemble in ["", "--ranks-per-task 1"] {
        let sandbox = Sandbox::default();
        let line =
            format!("-H a:1 --array 600-600 --task-timeout 0.2 --grace never {ensemble} sleep");
        let list = sandbox.rlaunch(&line).run().ends(123, &["task 1 on a timed out"]);
        assert!(!list.stderr.contains("panicked"), "{}", list.stderr);
        sandbox.assert_nothing_left();
    }
}

#[test]
fn a_restart_begins_only_when_the_leftovers_of_all_ranks_have_gone() {
    let sandbox = Sandbox::default();
    sandbox.script("holder", "trap '' TERM; touch up$RLAUNCH_RANK; exec sleep 600");
    sandbox.script(
        "work",
        "exec 9>lock$RLAUNCH_RANK; flock -n 9 || echo twice
        [ $RLAUNCH_ATTEMPT = 0 ] || exit 0
        setsid holder & await up$RLAUNCH_RANK; echo $$ >pid$RLAUNCH_RANK
        [ $RLAUNCH_RANK = 0 ] || { await fail; exit 1; }",
    );
    let job = sandbox.rlaunch("-H a,b --on-failure restart-job --grace 0.5s work").start();
    await_exit(&sandbox, "pid0");
    sandbox.write("fail", "");
    assert_eq!(job.finish().ends(0, &["restarting"]).stdout, "");
    sandbox.assert_nothing_left();
}

#[test]
fn a_host_that_is_lost_while_a_rank_lingers_fails_the_job() {
    let sandbox = sandbox_with_work("");
    let dvm = Dvm::start(&sandbox, "-H a");
    let job = dvm.job("-n 1 work stubborn").start();
    await_exit(&sandbox, "pid");
    let daemon = dvm.daemon("a");
    daemon.signal(Signal::SIGKILL);
    job.finish().ends(125, &["a was lost"]);
    assert_eq!(sandbox.processes_named("sleep"), []);
    dvm.await_host("a", "state", "up");
    dvm.stop();
}

#[test]
fn a_rank_that_lingers_without_having_finalized_still_fails_the_job() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "work",
        "pmi init pmi_version=1 pmi_subversion=1; sleep 600 & [ $RLAUNCH_RANK = 0 ] || wait",
    );
    sandbox.rlaunch("-H a:2 work").run().ends(125, &["rank 0", "without calling MPI_Finalize"]);
    sandbox.assert_nothing_left();
}
