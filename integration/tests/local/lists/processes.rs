//! What passes between a daemon and its runners.

use rlaunch_integration::{Dvm, Launch, Sandbox};

#[test]
fn a_signal_that_is_passed_on_reaches_the_task_and_stops_no_runner() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox.script(
        "task",
        "trap 'echo $1 has it; exit 0' TERM USR1; echo >>ready; while :; do sleep 0.01 & wait; done",
    );
    let list = dvm.job("--array 1-2 task").start();
    for (task, signal) in [(1, "TERM"), (2, "USR1")] {
        sandbox.await_lines("ready", task);
        dvm.ctl(&format!("signal 1 {signal}")).succeeds();
    }

    let run = list.finish().ends(0, &["2 tasks succeeded"]);
    assert_eq!(run.stdout, "1 has it\n2 has it\n");
    assert_eq!(sandbox.read("ready").lines().count(), 2, "a task has run again");
    dvm.stop();
}

#[test]
fn a_task_cannot_reach_its_runners_socket() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "exec ls /proc/self/fd");
    let run = sandbox.rlaunch("--array 1-1 task").run().ends(0, &["1 task succeeded"]);
    // 3 is the listing's own.
    assert_eq!(run.stdout, "0\n1\n2\n3\n");
}

#[test]
fn much_output_on_both_streams_stays_with_its_task() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "seq $1 300000 & seq $1 1000 >&2; wait; printf end");
    sandbox.rlaunch("-n 2 --array 1-6 --output-dir out task").run().ends(0, &["6 tasks succeeded"]);

    let numbers = |first, last| String::from_iter((first..=last).map(|n| format!("{n}\n")));
    for task in 1..=6 {
        assert!(sandbox.read(&format!("out/{task}.out")) == numbers(task, 300_000) + "end");
        assert!(sandbox.read(&format!("out/{task}.err")) == numbers(task, 1000));
    }
}

#[test]
fn the_output_of_a_task_that_kills_its_parent_is_not_shown_twice() {
    let sandbox = Sandbox::default();
    // More than one report's worth, so that some has left the host.
    sandbox.script("task", "seq 100000; if mkdir once 2>/dev/null; then kill -9 $PPID; fi");
    let run =
        sandbox.rlaunch("-n 1 --array 1-1 --retries 1 task").run().ends(0, &["1 task succeeded"]);
    assert_eq!(run.stdout.lines().count(), 100_000);
}

#[test]
fn a_list_has_no_failure_policy_to_set() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox.script("task", "echo >>ready; await go");
    let list = dvm.job("--array 1-1 task").start();
    sandbox.await_lines("ready", 1);

    dvm.ctl("set 1 on_failure=abort").ends(2, &["job 1 is a task list", "--retries"]);
    sandbox.write("go", "");
    list.finish().ends(0, &["1 task succeeded"]);
    dvm.stop();
}
