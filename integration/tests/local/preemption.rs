//! Signals before an end: the grace period, `rlaunch ctl signal`, and a host that is shut down.

use rlaunch_integration::{Dvm, Launch, Process, Sandbox, Signal};

#[test]
fn a_rank_that_gets_sigterm_before_its_host_dies_costs_one_restart() {
    let sandbox = Sandbox::default();
    sandbox.script("app", "echo $$; await go");
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    let job = dvm.job("-n 1 --on-failure restart-job --max-restarts 1 app").start();
    Process(job.await_lines(1)[0].parse().unwrap()).signal(Signal::SIGTERM);
    job.await_lines(2);
    dvm.daemon("a").signal(Signal::SIGKILL);
    job.await_lines(3);
    sandbox.write("go", "");
    job.finish().ends(0, &["restart 1 of 1", "a was lost", "not counted"]);
}

#[test]
fn a_rank_that_answers_sigterm_with_an_exit_code_costs_one_restart_too() {
    let sandbox = Sandbox::default();
    sandbox.script("app", "trap 'exit 1' TERM; echo $$; await go");
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    let job = dvm.job("-n 1 --on-failure restart-job --max-restarts 1 app").start();
    Process(job.await_lines(1)[0].parse().unwrap()).signal(Signal::SIGTERM);
    job.await_lines(2);
    let daemon = dvm.daemon("a");
    daemon.signal(Signal::SIGSTOP);
    [daemon.parent(), daemon].into_iter().for_each(|process| process.signal(Signal::SIGKILL));
    job.await_lines(3);
    sandbox.write("go", "");
    job.finish().ends(0, &["restart 1 of 1", "a was lost", "not counted"]);
}

#[test]
fn the_user_hears_when_the_grace_period_has_run_out() {
    let sandbox = Sandbox::default();
    sandbox.script("app", "trap 'await saved; exit' TERM; echo; await never");
    let job = sandbox.rlaunch("--grace 200ms -H a,b -n 2 app").start();
    job.await_lines(2);
    job.signal(Signal::SIGTERM);
    job.finish().ends(143, &["a,b: the grace period of 0.2s after SIGTERM ran out", "--grace"]);
    sandbox.rlaunch("--grace soon true").run().ends(2, &["--grace", "expected a duration"]);
}

#[test]
fn a_program_has_its_grace_period_though_the_script_that_ran_it_dies_at_once() {
    for (grace, expected) in [("1m", "saved\n"), ("200ms", "")] {
        let sandbox = Sandbox::default();
        let time = if expected.is_empty() { 600 } else { 1 };
        sandbox.script(
            "app",
            &format!(
                "trap 'sleep {time}; echo saved >checkpoint; exit' TERM; echo >ready; await never"
            ),
        );
        let job =
            sandbox.rlaunch(&format!("--grace {grace} sh -c 'app >/dev/null 2>&1; :'")).start();
        sandbox.await_lines("ready", 1);
        job.signal(Signal::SIGTERM);
        let stderr = job.finish().ends(143, &[]).stderr;
        assert_eq!(
            (&*sandbox.read("checkpoint"), stderr.contains("ran out")),
            (expected, expected.is_empty())
        );
        sandbox.assert_nothing_left();
    }
}

#[test]
fn ctl_signal_reaches_each_rank_once_and_mixes_with_the_front_ends() {
    let sandbox = Sandbox::default();
    sandbox.script("app", "exec 2>&-; trap 'echo 1' USR1; trap 'echo 2' USR2; echo 0; await go");
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    let job = dvm.job("--job-name train app").start();
    job.await_lines(2);
    dvm.ctl("signal train USR1").succeeds();
    job.await_lines(4);
    job.signal(Signal::SIGUSR2);
    job.await_lines(6);
    dvm.kill_head();
    dvm.ctl("signal 1 sigusr1").succeeds();
    job.await_lines(8);
    dvm.job("--detach true").run().succeeds();
    dvm.ctl("signal 2 USR1").ends(2, &["no rank that runs"]);
    sandbox.write("go", "");
    assert_eq!(job.finish().ends(0, &[]).stdout.replace('\n', ""), "00112211");
    dvm.ctl("signal 1 USR1").ends(2, &["job 1 has ended"]);
}

#[test]
fn a_sigterm_to_a_script_alone_reaches_the_program_that_it_ran() {
    let sandbox = Sandbox::default();
    sandbox.script("app", "trap 'echo saved; exit' TERM; echo $PPID; await never");
    let job = sandbox.rlaunch("--grace 10m sh -c 'app; :'").start();
    Process(job.await_lines(1)[0].parse().unwrap()).signal(Signal::SIGTERM);
    assert!(job.finish().ends(143, &[]).stdout.ends_with("saved\n"));
}
