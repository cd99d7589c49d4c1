//! Nothing of a try outlives it, and what one task does to its processes costs no other.

use rlaunch_integration::{Dvm, Launch, Process, Sandbox, Signal, wait_until};

/// Has `hide COMMAND`, which leaves a process with no mark of its task but `$HOME`, and notes its pid in
/// the file `pids`. `none_left` fails if any of those runs.
fn sandbox_with_helpers() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.script(
        "hide",
        r#"setsid env -i HOME="$HOME" /bin/sh -c 'echo $$ >>pids; touch $0; exec "$@"' hid$$ "$@" \
            <&- >&- 2>&- &
        await hid$$"#,
    );
    sandbox.script("none_left", "for pid in $(cat pids); do [ ! -e /proc/$pid ] || exit 77; done");
    sandbox
}

fn noted_processes(sandbox: &Sandbox) -> Vec<Process> {
    sandbox.read("pids").lines().map(|pid| Process(pid.parse().unwrap())).collect()
}

#[test]
fn nothing_of_a_try_is_left_when_the_next_begins() {
    for (options, first_try) in [
        ("--task-timeout 1", "timeout 600 sh -c 'echo $$ >>pids; exec sleep 600'"),
        ("--task-timeout 1", "hide sleep 600; sleep 600"),
        ("--task-timeout 1", "hide sleep 600"),
        ("--grace 0.1", "trap '' TERM; hide sh -c 'sleep 600 & echo $! >>pids; wait'; exit 1"),
        ("", "hide sleep 600; kill -KILL $PPID; sleep 600"),
    ] {
        let sandbox = sandbox_with_helpers();
        let body =
            format!("if [ -e pids ]; then none_left || touch overlap; exit; fi\n{first_try}");
        sandbox.script("task", &body);
        let line = format!("-H a:1 --array 1-1 --retries 1 --task-log log {options} task");
        sandbox.rlaunch(&line).run().ends(0, &["1 task succeeded"]);
        assert!(sandbox.read("log").contains(r#""tries":2"#), "{first_try}");
        assert!(!sandbox.path("overlap").exists(), "{first_try}");
        sandbox.assert_nothing_left();
    }
}

#[test]
fn a_task_neither_loses_nor_waits_for_what_its_neighbour_has_left() {
    let sandbox = sandbox_with_helpers();
    sandbox.script("late", "await go; touch saved");
    sandbox.write(
        "list",
        "hide $HOME/bin/late; touch left\n\
         until [ -e left ]; do sleep 0.01; done; hide sleep 600; exit 3\n\
         until [ -e left ]; do sleep 0.01; done; hide sleep 600; kill -KILL $PPID\n\
         until [ -e left ]; do sleep 0.01; done\n",
    );
    let list = sandbox.rlaunch("-H a:4 --linger never --tasks list --task-log log").start();
    sandbox.await_lines("log", 3);
    let alive = Vec::from_iter(noted_processes(&sandbox).into_iter().map(Process::is_alive));
    assert_eq!(alive, [true, false, false]);
    assert!(!sandbox.read("log").contains(r#""task":1,"#));

    sandbox.write("go", "");
    list.finish().ends(123, &["2 tasks succeeded", "2 failed"]);
    assert!(sandbox.path("saved").exists());
}

#[test]
fn a_task_that_signals_its_parent_or_its_group_costs_no_other() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    sandbox.script("bystander", "echo >>begun; await go");
    let attacks = [
        ("kill -KILL $PPID", 137),
        ("kill -TERM $PPID", 0),
        ("env kill -TERM $PPID", 0),
        ("kill -STOP $PPID", 0),
        ("kill -HUP $PPID", 0),
        ("kill -INT $PPID", 0),
        ("kill 0; sleep 600", 143),
        ("kill -KILL 0", 137),
        ("kill -KILL -- -$PPID", 137),
        ("true", 0),
    ];
    let lines = String::from_iter(attacks.map(|(attack, _)| format!("{attack}\n")));
    sandbox.write("list", format!("bystander\n{lines}"));
    let list = dvm.job("--tasks list --task-log log").start();
    sandbox.await_lines("log", attacks.len());
    sandbox.write("go", "");
    list.finish().ends(123, &["7 tasks succeeded", "4 failed", "parent process was killed"]);

    let log = sandbox.read("log");
    let entries = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    for entry in entries {
        let attack = attacks.iter().find(|(attack, _)| entry["command"] == *attack);
        assert_eq!(entry["exit_code"], attack.map_or(0, |&(_, code)| code), "{entry}");
    }
    assert_eq!(sandbox.read("begun"), "\n", "the bystander has run again");
    dvm.assert_nobody_was_lost();
    dvm.stop();
}

#[test]
fn tasks_that_die_with_a_process_of_rlaunchs_run_again_at_no_cost() {
    for victim in ["rlaunch-forker", "rlaunch-daemon", "its keeper"] {
        let sandbox = sandbox_with_helpers();
        let dvm = Dvm::start(&sandbox, "-H a:1");
        let body =
            "if [ -e pids ]; then exec none_left; fi; hide sleep 600; echo >>begun; sleep 600";
        sandbox.script("task", body);
        let list = dvm.job("--array 1-1 task").start();
        sandbox.await_lines("begun", 1);
        match sandbox.processes_named(victim)[..] {
            [process] => process.signal(Signal::SIGKILL),
            _ => dvm.daemon("a").parent().signal(Signal::SIGKILL),
        }
        list.finish().ends(0, &["1 task succeeded"]);
        dvm.stop();
    }
}

#[test]
fn tasks_die_when_their_daemon_and_its_keeper_are_killed_together() {
    let sandbox = sandbox_with_helpers();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox
        .script("task", "if [ -e pids ]; then exit; fi; hide sleep 600; echo >>begun; sleep 600");
    let _list = dvm.job("--array 1-1 task").start();
    sandbox.await_lines("begun", 1);
    let daemon = dvm.daemon("a");
    let keeper = daemon.parent();
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        keeper.signal(signal);
        daemon.signal(signal);
    }
    wait_until("no task runs", || sandbox.processes_named("sleep").is_empty());
}

#[test]
fn a_task_that_exits_0_on_a_sigterm_to_every_process_has_not_succeeded() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox.script("task", "trap 'exit 0' TERM; echo $$ >>pids; await go; touch done");
    let list = dvm.job("--array 1-1 task").start();
    sandbox.await_lines("pids", 1);
    // As when a machine shuts down, and its daemon is the last to hear of that.
    let task = noted_processes(&sandbox)[0];
    task.parent().signal(Signal::SIGTERM);
    task.signal(Signal::SIGTERM);

    sandbox.await_lines("pids", 2);
    sandbox.write("go", "");
    list.finish().ends(0, &["1 task succeeded"]);
    assert!(sandbox.path("done").exists());
    dvm.stop();
}

#[test]
fn a_process_that_cannot_be_reaped_is_named_and_holds_up_its_task_only_so_long() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc", "held");
    sandbox.write("list", "held >pids & until [ -e go ]; do sleep 0.01; done\necho next\n");
    let list = sandbox.rlaunch("-H a:1 --linger 0 --grace 0 --tasks list").start();
    sandbox.await_lines("pids", 1);
    let Process(pid) = noted_processes(&sandbox)[0];
    let tracer = sandbox.command("held").arg(pid.to_string()).start();
    tracer.await_lines(1);
    sandbox.write("go", "");

    list.await_text("next");
    tracer.signal(Signal::SIGKILL);
    let note = format!("process {pid} (held) of task 1 was killed, but a tracer");
    list.finish().ends(0, &[&note, "2 tasks succeeded"]);
}
