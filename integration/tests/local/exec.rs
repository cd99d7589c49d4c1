//! `ctl exec` is an administrator's command.

use rlaunch_integration::{Dvm, Launch, Running, Sandbox, Signal, wait_until};

#[test]
fn each_host_gets_the_whole_input_though_another_reads_none() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b,c");
    sandbox.script("save", "[ $RLAUNCH_HOST = c ] || cat >conf-$RLAUNCH_HOST");
    sandbox.shell("seq 300000 | tee sent | rlaunch ctl exec save").run().succeeds();
    assert!(sandbox.read("sent").ends_with("\n300000\n"));
    assert!(sandbox.read("conf-a") == sandbox.read("sent"));
    assert!(sandbox.read("conf-b") == sandbox.read("sent"));
    dvm.stop();
}

#[test]
fn a_host_that_is_down_fails_the_command_and_the_others_run_it() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b,c --set respawn.max_attempts=0");
    dvm.ctl("drain c").ends(0, &[]);
    assert_eq!(dvm.ctl("exec echo hello").succeeds().stdout, "== a,b ==\nhello\n");
    let run = dvm.ctl("exec --host a,c echo hello").ends(125, &["c: drained, so the command did"]);
    assert_eq!(run.stdout, "== a ==\nhello\n");

    dvm.daemon("b").signal(Signal::SIGKILL);
    dvm.await_host("b", "state", "quarantined");
    let run = dvm.ctl("exec echo hello").ends(125, &["b: quarantined, so the command did not run"]);
    assert_eq!(run.stdout, "== a ==\nhello\n");
    dvm.ctl("exec sh -c 'exit 3'").ends(3, &["b: quarantined", "a: exited with code 3"]);
    dvm.ctl("exec --host b true").ends(125, &["b: quarantined"]);
}

/// Returns once the head knows that `a` has failed. `b` then hangs.
fn start_with_one_failed_and_one_hung(dvm: &Dvm, options: &str) -> Running {
    let probe = "echo $RLAUNCH_HOST; [ $RLAUNCH_HOST = a ] && exit 3; echo >hung; exec sleep 600";
    dvm.sandbox.script("probe", probe);
    let exec = dvm.sandbox.rlaunch(&format!("ctl exec {options} probe")).start();
    dvm.sandbox.await_lines("hung", 1);
    wait_until("a has failed", || !dvm.events("rank_failed").is_empty());
    exec
}

#[test]
fn sigterm_shows_what_has_come_and_names_who_had_not_finished() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    let exec = start_with_one_failed_and_one_hung(&dvm, "");
    exec.signal(Signal::SIGTERM);
    let run = exec.finish().ends(143, &["a: exited with code 3", "b: had not finished"]);
    assert_eq!(run.stdout, "== a ==\na\n== b ==\nb\n");
    dvm.stop();
}

#[test]
fn a_timeout_shows_what_has_come_and_names_who_had_not_finished() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    let exec = start_with_one_failed_and_one_hung(&dvm, "--timeout 5s");
    let run = exec.finish().ends(124, &["a: exited with code 3", "b: had not finished", "5s"]);
    assert_eq!(run.stdout, "== a ==\na\n== b ==\nb\n");
    dvm.stop();
}
