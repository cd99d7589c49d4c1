//! What a task's processes are given, and the signals and output that pass between them and rlaunch.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};

#[test]
fn a_signal_that_is_passed_on_reaches_the_task_and_stops_nothing() {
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
fn a_task_has_only_its_three_streams() {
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

#[test]
fn a_task_leads_a_session_and_has_the_callers_limits_and_no_signal_blocked() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "task",
        "[ $(cut -d' ' -f6 /proc/$$/stat) = $$ ] && ulimit -St && umask; echo said >&2",
    );
    let line = "ulimit -St 77; umask 027; rlaunch -q --array 1-1 --merge-stderr-to-stdout task";
    assert_eq!(sandbox.shell(line).run().succeeds().stdout, "77\n0027\nsaid\n");

    sandbox.write("file", "/proc/self/status\n");
    let masks = sandbox.rlaunch("-q --each file grep -E '^Sig(Blk|Ign|Pnd)'").run().succeeds();
    assert_eq!(masks.stdout.matches("0000000000000000").count(), 3, "{}", masks.stdout);
}

#[test]
fn a_task_is_told_its_cpus_unless_the_user_has_set_the_number_of_threads() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo $OMP_NUM_THREADS");
    sandbox.write("list", "task\n#RLAUNCH --cpus-per-task 3\ntask\n");
    for (line, threads) in [
        ("rlaunch", "1\n3\n"),
        ("rlaunch --cpus-per-task 2", "2\n3\n"),
        ("OMP_NUM_THREADS=7 rlaunch", "7\n7\n"),
        ("rlaunch -x OMP_NUM_THREADS=5", "5\n5\n"),
    ] {
        let run = sandbox.shell(&format!("{line} -q -H a:4 --keep-order --tasks list")).run();
        assert_eq!(run.succeeds().stdout, threads, "{line}");
    }
}

#[test]
fn a_task_takes_the_lowest_slot_that_is_free_on_its_host() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo $1 $RLAUNCH_LOCAL_RANK >>slots; await go$1");
    let list = sandbox.rlaunch("-H a:3 --array 1-4 task").start();
    sandbox.await_lines("slots", 3);
    sandbox.write("go2", "");
    sandbox.await_lines("slots", 4);
    for task in [1, 3, 4] {
        sandbox.write(&format!("go{task}"), "");
    }
    list.finish().ends(0, &["4 tasks succeeded"]);
    assert_eq!(sandbox.shell("sort slots").run().stdout, "1 0\n2 1\n3 2\n4 1\n");
}

#[test]
fn a_task_with_no_gpu_finds_none_in_a_list_where_others_have_some() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo \"[$CUDA_VISIBLE_DEVICES]\"");
    sandbox.write("plain", "task\n");
    sandbox.write("mixed", "task\n#RLAUNCH barrier\n#RLAUNCH --gpus-per-task 2\ntask\ntask\n");
    for (list, seen) in [("plain", "[4,5,6]\n"), ("mixed", "[]\n[4,5]\n[4,5]\n")] {
        let mut command = sandbox.rlaunch(&format!("-q -H a:2 --keep-order --tasks {list}"));
        assert_eq!(command.env("CUDA_VISIBLE_DEVICES", "4,5,6").run().succeeds().stdout, seen);
    }
}

#[test]
fn tasks_whose_cpus_are_counted_have_cores_of_their_own_while_there_are_any() {
    let sandbox = Sandbox::default();
    let tasks = thread::available_parallelism().unwrap().get() + 1;
    let anywhere = sandbox.shell("grep Cpus_allowed_list /proc/self/status").run().stdout;
    sandbox.script("task", "grep Cpus_allowed_list /proc/self/status >>cpus; await go");
    // No other test's jobs hold the cores of a pretend host with this name.
    let host = format!("own-cores-{}:{tasks}", std::process::id());

    let line = format!("-q -H {host} --cpus-per-task 1 --array 1-{tasks} task");
    let list = sandbox.rlaunch(&line).start();
    sandbox.await_lines("cpus", tasks);
    sandbox.write("go", "");
    list.finish().succeeds();
    let seen = sandbox.read("cpus");
    let bound = Vec::from_iter(seen.lines().filter(|&line| line != anywhere.trim_end()));
    assert_eq!(BTreeSet::from_iter(&bound).len(), bound.len(), "two tasks share a core: {seen}");
    let line = format!("-H {host} -n 1 --bind-to core grep Cpus_allowed_list /proc/self/status");
    let first_core = sandbox.rlaunch(&line).run().succeeds().stdout;
    assert!(seen.contains(&first_core) && seen.contains(&anywhere), "{seen}");

    // Each batch frees its core, so all of these have the first.
    let line = format!("-H {host} -n 1 --bind-to core --report-bindings --array 1-200 true");
    let run = sandbox.rlaunch(&line).run().ends(0, &["slot 0 is bound to"]);
    assert_eq!(run.stderr.matches("is bound to").count(), 1, "{}", run.stderr);
}

#[test]
fn a_task_that_cannot_be_run_says_why_and_costs_no_other() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "chmod -x $0");
    let run = sandbox.rlaunch("-H a:1 --array 1-3 task").run();
    run.ends(123, &["1 task succeeded", "2 failed", "code 126", "task: Permission denied"]);
}

#[test]
fn ctrl_z_suspends_tasks_with_their_timeouts_and_starts_none() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox.script("task", "echo >>begun; await go");
    let list = dvm.job("--array 1-2 --task-timeout 3s task").start();
    sandbox.await_lines("begun", 1);
    list.signal(Signal::SIGTSTP);
    let is_suspended = || sandbox.processes_named("task").iter().any(|task| task.is_stopped());
    wait_until("the task is suspended", is_suspended);
    sandbox.write("go", "");

    // Nothing shows that a timeout has not come.
    thread::sleep(Duration::from_millis(3500));
    assert!(is_suspended() && sandbox.read("begun") == "\n");
    list.signal(Signal::SIGCONT);
    list.finish().ends(0, &["2 tasks succeeded"]);
    dvm.stop();
}

#[test]
fn a_reader_that_stands_still_blocks_a_task_at_no_cost_in_memory_or_to_its_timeout() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox.script("task", "echo >>begun; await go; head -c 60M /dev/zero; touch written");
    let list = dvm.job("--array 1-1 --task-timeout 10s --output-dir out task").start();
    sandbox.await_lines("begun", 1);
    let daemon = dvm.daemon("a");
    let memory_before = daemon.kilobytes("VmRSS");
    list.signal(Signal::SIGSTOP);
    sandbox.write("go", "");

    // Nothing shows that a timeout has not come.
    thread::sleep(Duration::from_secs(11));
    assert!(!sandbox.path("written").exists());
    assert!(daemon.kilobytes("VmRSS") < memory_before + 20_000);
    list.signal(Signal::SIGCONT);
    list.finish().ends(0, &["1 task succeeded"]);
    assert_eq!(sandbox.path("out/1.out").metadata().unwrap().len(), 60 << 20);
    dvm.stop();
}

#[test]
fn what_a_list_has_used_is_its_tasks_own() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let used = |job: usize, field: &str| dvm.status()["jobs"][job - 1][field].as_f64().unwrap();
    dvm.job("-q --array 1-20 true").run().succeeds();
    let daemon_bytes = dvm.daemon("a").kilobytes("VmRSS") as f64 * 1024.0;
    assert!((1e5..daemon_bytes).contains(&used(1, "max_rss_bytes")), "{}", dvm.status());

    // The work is done by a process that the task leaves behind.
    let work = "$x = q(x) x 50e6; 1 until (times)[0] >= 0.1; print `grep VmHWM /proc/$$/status`";
    sandbox.script("task", &format!("perl -e '{work}' >peak &"));
    dvm.job("-q --array 1-2 task").run().ends(0, &[]);
    let own_peak: f64 = sandbox.read("peak").split_whitespace().nth(1).unwrap().parse().unwrap();
    let error = used(2, "max_rss_bytes") - own_peak * 1024.0;
    assert!(error.abs() < 2e6 && used(2, "cpu_seconds") >= 0.2, "{own_peak} {}", dvm.status());
    dvm.stop();
}

#[test]
fn tasks_take_turns_on_a_host_that_has_too_few_descriptors() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo >>begun; await go; echo $1");
    let list =
        sandbox.shell("ulimit -n 128; rlaunch -n 100 --array 1-600 --keep-order task").start();
    list.await_stderr("fewer tasks run at once");
    sandbox.await_lines("begun", 10);
    let daemon = sandbox.processes_named("rlaunch-daemon")[0];
    assert!(daemon.descriptors() <= 100, "the daemon has no reserve");
    sandbox.write("go", "");

    let run = list.finish().ends(0, &["600 tasks succeeded", "128 open files", "ulimit -Hn"]);
    assert_eq!(run.stderr.matches("fewer tasks").count(), 1, "{}", run.stderr);
    assert!(!run.stderr.contains("rank"), "{}", run.stderr);
    assert_eq!(run.stdout, String::from_iter((1..=600).map(|task| format!("{task}\n"))));
}
