//! DVMs with several heads.

use rlaunch_integration::{Counter, DetachedCounter, Dvm, Launch, Sandbox, Signal, wait_until};

#[test]
fn heads_can_be_killed_one_after_another_and_each_job_notices_nothing() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H 'n[1-4]' --heads 3");
    let (attached, detached) = (Counter::start(&dvm, "n4"), DetachedCounter::start(&dvm, "n3"));
    for _ in 0..4 {
        dvm.await_heads(3, &[]);
        dvm.kill_head();
        attached.await_progress();
    }
    attached.finish();
    detached.finish();
    dvm.assert_nobody_was_lost();
    sandbox.rlaunch("dvm stop").run().succeeds();
    sandbox.await_nothing_left();
}

#[test]
fn five_heads_outlive_two_at_once() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H 'n[1-6]' --set head.replicas=5");
    let (counter, leader) = (Counter::start(&dvm, "n6"), dvm.head());
    let follower = sandbox.processes_named("rlaunch-head").into_iter().find(|&head| head != leader);
    [leader, follower.unwrap()].into_iter().for_each(|head| head.signal(Signal::SIGKILL));
    wait_until("both are replaced", || dvm.events("head_added").len() == 6);
    dvm.await_heads(5, &[]);
    counter.finish();
}

#[test]
fn a_job_with_a_dvm_of_its_own_keeps_its_input_signals_and_exit_code_through_a_change_of_leader() {
    let sandbox = Sandbox::default();
    sandbox.script("rank", "trap 'cat; exit 7' USR1; echo ready; while :; do sleep 0.01; done");
    let job = sandbox.shell("exec rlaunch -H a,b -n 1 --heads 3 rank <<<typed").start();
    job.await_text("ready\n");
    Dvm::of(&sandbox).kill_head();
    job.signal(Signal::SIGUSR1);
    assert_eq!(job.finish().ends(7, &[]).stdout, "ready\ntyped\n");
    sandbox.await_nothing_left();
}

#[test]
fn heads_are_drained_down_to_the_last_which_stays() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b,c --heads 3");
    let first = dvm.await_heads(3, &[]).remove(0);
    dvm.ctl(&format!("drain --dry-run {first} a")).ends(0, &["replace its head"]);
    dvm.ctl(&format!("drain {first} a")).succeeds();
    dvm.await_heads(2, &[&first, "a"]);
    assert!(dvm.events("head_missing")[0]["message"].as_str().unwrap().contains("2 of 3 heads"));
    dvm.ctl("drain b c").ends(0, &["no other host can take over its head"]);
    let last = dvm.await_heads(1, &[]).remove(0);
    assert_eq!(dvm.host(&last)["state"], "cordoned");
    dvm.ctl("add d e").succeeds();
    dvm.await_heads(3, &[]);
    dvm.job("true").run().succeeds();
}

#[test]
fn too_few_machines_are_an_error_only_if_the_option_asks_for_more() {
    let sandbox = Sandbox::default();
    sandbox.rlaunch("--heads 3 -H a true").run().ends(2, &["needs 3 machines", "there are 2"]);
    sandbox.rlaunch("--heads 2 true").run().ends(2, &["--heads", "1, 3 or 5"]);
    sandbox.rlaunch("--set head.replicas=3 -n 1 true").run().succeeds();
    let dvm = Dvm::start(&sandbox, "-H a,b,c --set head.replicas=5");
    assert_eq!(dvm.status()["heads"].as_array().unwrap().len(), 3);
}
