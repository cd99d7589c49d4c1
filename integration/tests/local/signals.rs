//! A signal that asks for a checkpoint gets one.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal};

/// It notes each signal, and starts a worker in its own group that would die of any.
const TRAINER: &str = r#"sleep 600 & worker=$!
    note() { sleep 0.2; grep -q 'State:.S' /proc/$worker/status && echo "$1 with its worker"; }
    trap 'note USR1' USR1; trap 'note TERM; kill $worker; exit' TERM
    echo ready; await never"#;

#[test]
fn rlaunchs_own_processes_survive_a_signal_that_is_meant_for_ranks() {
    let sandbox = Sandbox::default();
    sandbox.script("app", "echo $RLAUNCH_ATTEMPT >>started; await go");
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    dvm.job("--detach app").run().succeeds();
    sandbox.await_lines("started", 2);
    rlaunch_integration::wait_until("the output writer runs", || {
        !sandbox.processes_named("rlaunch-output").is_empty()
    });
    let names = ["rlaunch-head", "rlaunch-keeper", "rlaunch-daemon", "rlaunch-output"];
    let own = names.map(|name| sandbox.processes_named(name)).concat();
    assert_eq!(own.len(), 7, "{own:?}");
    let signals =
        [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGHUP, Signal::SIGALRM, Signal::SIGXCPU];
    for signal in signals {
        own.iter().for_each(|process| process.signal(signal));
    }
    dvm.job("--oversubscribe --detach true").run().succeeds();
    assert!(own.iter().all(|process| process.is_alive()), "{own:?}");
    sandbox.write("go", "");
    dvm.ctl("wait 1").succeeds();
    assert_eq!(sandbox.read("started"), "0\n0\n");
    dvm.assert_nobody_was_lost();
    dvm.stop();
}

#[test]
fn the_programs_that_a_daemon_runs_have_no_signal_blocked() {
    let sandbox = Sandbox::default();
    let check = "['awk', '/SigBlk/ { exit $2 != \"0000000000000000\" }', '/proc/self/status']";
    sandbox.write("site.toml", format!("[[health]]\ncommand = {check}"));
    let job = sandbox.rlaunch("--config site.toml -n 1 grep SigBlk /proc/self/status").run();
    assert_eq!(job.succeeds().stdout, "SigBlk:\t0000000000000000\n");
}

#[test]
fn under_torch_a_signal_reaches_the_rank_and_not_its_workers() {
    let sandbox = Sandbox::default();
    sandbox.script("trainer", TRAINER);
    sandbox.script("wrapper", "trap '' USR1; env --default-signal trainer; true");
    for program in ["trainer", "wrapper"] {
        let job = sandbox.rlaunch(&format!("--torch -n 1 {program}")).start();
        job.await_lines(1);
        job.signal(Signal::SIGUSR1);
        job.await_lines(2);
        job.signal(Signal::SIGTERM);
        let job = job.finish().ends(143, &[]);
        assert_eq!(job.stdout, "ready\nUSR1 with its worker\nTERM with its worker\n", "{program}");
        sandbox.assert_nothing_left();
    }
}

#[test]
fn under_torch_ctrl_c_reaches_the_program_that_a_shell_waits_for() {
    let sandbox = Sandbox::default();
    sandbox.script("trainer", "trap 'echo saved; exit' INT; echo ready; await never");
    let job = sandbox.rlaunch("--torch --grace never -n 1 bash -c 'trainer; true'").start();
    job.await_lines(1);
    job.signal(Signal::SIGINT);
    assert_eq!(job.finish().ends(130, &[]).stdout, "ready\nsaved\n");
}

#[test]
fn the_grace_period_under_torch_is_the_users_if_they_have_given_one() {
    let sandbox = Sandbox::default();
    sandbox.script("stubborn", "trap '' TERM; echo ready; await never");
    for (variable, options, grace) in [
        ("TORCH_ELASTIC_SHUTDOWN_TIMEOUT=1", "", "1s"),
        ("TORCH_ELASTIC_SHUTDOWN_TIMEOUT=600", "--grace 200ms", "0.2s"),
        ("RLAUNCH_CONFIG_JOB_KILL_GRACE=300ms", "", "0.3s"),
    ] {
        let job = sandbox
            .shell(&format!("{variable} exec rlaunch --torch {options} -n 1 stubborn"))
            .start();
        job.await_lines(1);
        job.signal(Signal::SIGTERM);
        job.finish().ends(143, &[&format!("the grace period of {grace} after SIGTERM ran out")]);
    }
    let bad = sandbox.shell("TORCH_ELASTIC_SHUTDOWN_TIMEOUT=soon rlaunch --torch true").run();
    bad.ends(2, &["TORCH_ELASTIC_SHUTDOWN_TIMEOUT cannot be", "a number of seconds"]);
}

#[test]
fn a_signal_that_is_only_passed_on_does_not_stop_a_task_list() {
    let sandbox = Sandbox::default();
    let traps = "for s in HUP INT ALRM; do trap \"echo $s >>notes\" $s; done";
    sandbox.script("task", &format!("exec 2>&-; {traps}; echo ready >>notes; await go; echo done"));
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let list = dvm.job("--array 1-1 task").start();
    for (count, signal) in (1..).zip(["HUP", "INT", "ALRM"]) {
        sandbox.await_lines("notes", count);
        dvm.ctl(&format!("signal 1 {signal}")).succeeds();
    }
    sandbox.await_lines("notes", 4);
    sandbox.write("go", "");
    assert_eq!(list.finish().ends(0, &[]).stdout, "done\n");
    assert_eq!(sandbox.read("notes"), "ready\nHUP\nINT\nALRM\n");
    dvm.stop();
}
