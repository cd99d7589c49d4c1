//! Cordon, drain and add.

use rlaunch_integration::{Counter, Dvm, Launch, Sandbox, Signal};

#[test]
fn a_cordoned_host_takes_no_ranks_until_it_is_uncordoned() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    dvm.ctl("cordon B").succeeds();
    assert_eq!(dvm.host("b")["state"], "cordoned");
    assert_eq!(dvm.job("printenv RLAUNCH_HOST").run().succeeds().stdout, "a\n");
    let waiting = dvm.job("-H b true").start();
    waiting.await_stderr("waiting");
    dvm.ctl("uncordon b").succeeds();
    waiting.finish().ends(0, &[]);
    dvm.ctl("drain a bb").ends(2, &["no host bb; the nearest name is b"]);
    assert_eq!(dvm.host("a")["state"], "up");
}

#[test]
fn a_drain_says_what_it_waits_for_and_leaves_no_process() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b --set tree.fanout=1");
    let (counter, daemon) = (Counter::start(&dvm, "a"), dvm.daemon("a"));
    let keeper = daemon.parent();
    dvm.ctl("drain a --dry-run").ends(0, &["wait for 1 rank of job 1", "move b"]);
    assert_eq!(dvm.host("a")["state"], "up");

    let called_off = sandbox.rlaunch("ctl drain a").start();
    called_off.await_stderr("a: waiting for 1 rank of job 1");
    dvm.ctl("uncordon a").succeeds();
    called_off.finish().ends(125, &["called off"]);

    dvm.ctl("drain a --no-wait").ends(0, &[]);
    assert_eq!(dvm.host("a")["state"], "draining");
    let drain = sandbox.rlaunch("ctl drain a").start();
    counter.finish();
    drain.finish().ends(0, &[]);
    assert!(!daemon.is_alive() && !keeper.is_alive());
    assert_eq!(dvm.host("a")["state"], "drained");
    assert_eq!(dvm.host("b")["parent"], dvm.status()["head"]["host"]);
    dvm.job("-H a true").run().ends(2, &["a is not among"]);
}

#[test]
fn a_host_added_below_a_drained_relay_joins_and_goes_home_when_the_relay_is_back() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b:3 --set tree.fanout=1");
    dvm.ctl("drain b").succeeds();
    dvm.ctl("add c:2").succeeds();
    assert_eq!(dvm.host("c")["parent"], "a");
    assert_eq!(dvm.job("printenv RLAUNCH_HOST").run().succeeds().sorted_lines(), ["a", "c", "c"]);
    let counter = Counter::start(&dvm, "c");
    dvm.ctl("add b").succeeds();
    assert!(dvm.host("c")["parent"] == "b" && dvm.host("b")["slots"] == 3);
    counter.finish();
    dvm.stop();
}

#[test]
fn a_host_that_cannot_be_added_is_named() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("[ $host != b ] || { echo denied; exit 255; }");
    let dvm = Dvm::start(&sandbox, "-H a");
    dvm.ctl("add b c").ends(125, &["b: ssh exited with code 255", "denied"]);
    assert!(dvm.host("b")["state"] == "lost" && dvm.host("c")["state"] == "up");
}

#[test]
fn the_heads_machine_is_only_cordoned() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H localhost");
    dvm.ctl("drain localhost").ends(0, &["head's machine"]);
    assert_eq!(dvm.host("localhost")["state"], "cordoned");
}

#[test]
fn sigterm_drains_a_host_and_spares_the_jobs_below_it() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b --set tree.fanout=1");
    let counter = Counter::start(&dvm, "b");
    let job =
        dvm.job("-H a sh -c 'trap \"echo saved; exit\" TERM; echo; sleep 600 & wait'").start();
    job.await_lines(1);
    dvm.daemon("a").signal(Signal::SIGTERM);
    assert_eq!(job.finish().ends(125, &["a was drained"]).stdout, "\nsaved\n");
    dvm.await_host("a", "state", "drained");
    counter.finish();
}

#[test]
fn a_relay_can_be_drained_from_a_dvm_that_was_made_for_one_job() {
    let sandbox = Sandbox::default();
    sandbox.write("hf", "relay slots=0\nleaf slots=1\n");
    let job = sandbox.rlaunch(
        "--hostfile hf --set tree.fanout=1 sh -c 'rlaunch ctl drain relay; echo still here'",
    );
    assert_eq!({ job }.run().succeeds().stdout, "still here\n");
}
