//! `rlaunch ctl` sees the tasks of a running list, and ends single ones.

use rlaunch_integration::{Dvm, Finished, Launch, Process, Sandbox, Signal, wait_until};
use serde_json::{Value, json};

/// Prints a line to each stream, and waits for the file `go`.
const WORK: &str = "echo out $1; echo err $1 >&2; await go";

fn ctl(sandbox: &Sandbox, arguments: &str) -> Finished {
    sandbox.rlaunch(&format!("ctl {arguments}")).run()
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Returns what `ctl tasks` says once these are the tasks that run.
#[track_caller]
fn await_tasks(sandbox: &Sandbox, numbers: &[u32]) -> Value {
    let mut tasks = Value::Null;
    wait_until(&format!("tasks {numbers:?} run"), || {
        let answer = ctl(sandbox, "tasks --json");
        tasks = if answer.code == 0 { answer.json() } else { json!([]) };
        column(&tasks, "task") == json!(numbers)
    });
    tasks
}

#[track_caller]
fn await_logs(sandbox: &Sandbox, arguments: &str, stdout: &str, stderr: &str) {
    wait_until(&format!("`ctl logs {arguments}` shows all"), || {
        let logs = ctl(sandbox, &format!("logs {arguments}"));
        logs.code == 0 && logs.stdout == stdout && logs.stderr == stderr
    });
}

#[test]
fn a_task_is_listed_read_and_killed_for_good_while_the_list_goes_on() {
    let sandbox = Sandbox::default();
    sandbox.script("work", WORK);
    let list = sandbox.rlaunch("-H a:2 --retries 3 --task-log log --array 1-3 work {}").start();
    let tasks = await_tasks(&sandbox, &[1, 2]);
    assert_eq!(column(&tasks, "command"), json!(["work 1", "work 2"]));
    assert_eq!(column(&tasks, "host"), json!(["a", "a"]));
    assert_eq!(column(&tasks, "try"), json!([1, 1]));
    let table = ctl(&sandbox, "tasks 1").succeeds().stdout;
    assert!(table.starts_with("TASK  HOST  TIME") && table.ends_with("1 CPU  work 2\n"), "{table}");

    await_logs(&sandbox, "--task 2", "out 2\n", "err 2\n");
    ctl(&sandbox, "logs 1 --task 3").ends(2, &["task 3 of job 1 is not running"]);
    ctl(&sandbox, "kill 1 --task 3").ends(2, &["task 3 of job 1 is not running"]);
    ctl(&sandbox, "logs 1 --task 2 --follow").ends(2, &["not detached", "without --follow"]);
    ctl(&sandbox, "logs 1").ends(2, &["not detached", "--task N"]);
    ctl(&sandbox, "logs 1 --rank 0").ends(2, &["use --task"]);
    ctl(&sandbox, "set 1 max_restarts=1").ends(2, &["is a task list"]);

    ctl(&sandbox, "kill --task 2 --signal KILL").succeeds();
    await_tasks(&sandbox, &[1, 3]);
    sandbox.write("go", "");
    let list = list.finish().ends(123, &["2 tasks succeeded", "1 failed", "task 2 on a"]);
    assert_eq!(list.sorted_lines(), ["out 1", "out 2", "out 3"]);
    let killed: Value = serde_json::from_str(sandbox.read("log").lines().next().unwrap()).unwrap();
    assert_eq!([&killed["task"], &killed["exit_code"], &killed["tries"]], [2, 137, 1]);
    sandbox.assert_nothing_left();
}

#[test]
fn a_large_output_comes_whole_and_its_tail_alone() {
    for options in ["", "--output-dir out"] {
        let sandbox = Sandbox::default();
        sandbox.script("work", "seq 300000; await go; echo end");
        let list = sandbox.rlaunch(&format!("{options} --array 1-1 work")).start();
        await_logs(&sandbox, "1 --task 1 --tail 2", "299999\n300000\n", "");
        let all = String::from_iter((1..=300_000).map(|line| format!("{line}\n")));
        assert!(ctl(&sandbox, "logs 1 --task 1").succeeds().stdout == all);

        sandbox.write("go", "");
        let shown = list.finish().ends(0, &[]).stdout;
        assert!(shown + &sandbox.read("out/1.out") == all + "end\n");
    }
}

#[test]
fn tasks_whose_commands_fill_several_pages_are_all_listed() {
    let sandbox = Sandbox::default();
    sandbox.script("work", "await go");
    let long = "x".repeat(100_000);
    let list = sandbox.rlaunch(&format!("-H a:5 --array 1-5 work {long} {{}}")).start();
    let tasks = await_tasks(&sandbox, &[1, 2, 3, 4, 5]);
    assert!(tasks[4]["command"] == format!("work {long} 5"));
    sandbox.write("go", "");
    list.finish().ends(0, &[]);
}

#[test]
fn ps_stacks_jobs_and_metrics_speak_of_tasks() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "exec sleep 601\nsleep 602; true\n");
    let list = sandbox.rlaunch("-H a:1,b:1 --tasks list").start();
    let mut rows = Value::Null;
    await_tasks(&sandbox, &[1, 2]);
    wait_until("both sleep", || {
        rows = ctl(&sandbox, "ps --json").succeeds().json();
        sandbox.processes_named("sleep").len() == 2
            && column(&rows, "state") == json!(["sleeping", "sleeping"])
    });
    assert_eq!(column(&rows, "task"), json!([1, 2]));
    assert_eq!(column(&rows, "program"), json!(["exec sleep 601", "sleep 602; true"]));
    assert_eq!(Process(rows[0]["pid"].as_i64().unwrap() as i32).name(), "sleep");

    let groups = ctl(&sandbox, "stacks --json").ends(0, &[]).json();
    let in_groups =
        groups.as_array().unwrap().iter().flat_map(|it| it["tasks"].as_array().unwrap());
    assert_eq!(in_groups.count(), 2, "{groups}");

    let [ps, stacks, jobs, status] =
        ["ps", "stacks", "jobs", "status"].map(|it| ctl(&sandbox, it).succeeds().stdout);
    assert!(ps.starts_with("JOB  TASK  HOST") && ps.ends_with("sleep 602; true\n"), "{ps}");
    assert!(stacks.contains("sleeping") && stacks.contains("task 1: exec sleep 601"), "{stacks}");
    assert!(jobs.contains("2 slots") && jobs.contains("--tasks list"), "{jobs}");
    for text in [ps, stacks, jobs, status] {
        let is_about_rlaunch = ["rank", "/bin/sh", "rlaunch_", "stands out"]
            .iter()
            .any(|word| text.to_lowercase().contains(word));
        assert!(!is_about_rlaunch, "{text}");
    }
    wait_until("the metrics have the tasks", || {
        ctl(&sandbox, "metrics")
            .stdout
            .lines()
            .any(|line| line.starts_with("rlaunch_tasks{") && line.ends_with("job_id=\"1\"} 2"))
    });
    ctl(&sandbox, "drain b --dry-run").ends(0, &["wait for the tasks of job 1"]);

    ctl(&sandbox, "signal 1 USR1").succeeds();
    list.finish().ends(123, &["2 failed"]);
}

#[test]
fn a_list_that_is_suspended_is_said_to_be_silent_and_its_hosts_still_show_its_tasks() {
    let sandbox = Sandbox::default();
    sandbox.script("work", WORK);
    let list = sandbox.rlaunch("--array 1-1 work").start();
    await_tasks(&sandbox, &[1]);
    list.signal(Signal::SIGSTOP);
    wait_until("it has stopped", || list.process().is_stopped());

    let [tasks, ps] = ["ctl tasks", "ctl ps --json"].map(|it| sandbox.rlaunch(it).start());
    tasks.finish().ends(125, &["has not answered", "suspended"]);
    assert_eq!(column(&ps.finish().ends(0, &["has not answered"]).json(), "task"), json!([1]));

    list.signal(Signal::SIGCONT);
    await_tasks(&sandbox, &[1]);
    sandbox.write("go", "");
    list.finish().ends(0, &[]);
}

#[test]
fn a_list_is_steered_under_a_new_head_and_from_another_machine() {
    let mut sandbox = Sandbox::default();
    sandbox.rlaunch("dvm start -H a:3").run().succeeds();
    sandbox.fake_ssh("");
    let dvm = Dvm::of(&sandbox);
    sandbox.script("work", "seq 100000; await go");
    let list = dvm.job("--via a -n 2 --array 1-2 work").start();
    await_tasks(&sandbox, &[1, 2]);
    dvm.kill_head();
    await_tasks(&sandbox, &[1, 2]);

    await_logs(&sandbox, "--via a 1 --task 1 --tail 1", "100000\n", "");
    let logins = sandbox.read("ssh.log").lines().count();
    assert_eq!(dvm.ctl("--via a logs 1 --task 1").succeeds().stdout.lines().count(), 100_000);
    let new_logins = sandbox.read("ssh.log").lines().count() - logins;
    assert_eq!(new_logins, 2, "one finds the job, and one has all the pieces");

    dvm.ctl("--via a kill 1 --task 1").succeeds();
    await_tasks(&sandbox, &[2]);
    sandbox.write("go", "");
    list.finish().ends(123, &["1 task succeeded", "1 failed"]);
    dvm.ctl("tasks 1").ends(2, &["job 1 has ended"]);
    dvm.ctl("tasks").ends(2, &["no task list runs"]);
}

#[test]
fn a_job_of_ranks_is_said_to_be_no_list() {
    let sandbox = Sandbox::default();
    sandbox.script("work", "echo; await go");
    let job = sandbox.rlaunch("work").start();
    job.await_lines(1);
    for command in ["tasks 1", "kill 1 --task 1", "logs 1 --task 1"] {
        ctl(&sandbox, command).ends(2, &["job 1 is no task list"]);
    }
    ctl(&sandbox, "kill --all --task 1").ends(2, &["--task"]);
    sandbox.write("go", "");
    job.finish().succeeds();
}

#[test]
fn an_ensembles_tasks_are_seen_signalled_and_killed_too() {
    let sandbox = Sandbox::default();
    sandbox
        .script("work", "trap 'touch got.$RLAUNCH_TASK.$RLAUNCH_RANK' USR1; echo out $1; await go");
    let options = "-H a:4 --ranks-per-task 2 --retries 3 --array 1-3";
    let list = sandbox.rlaunch(&format!("{options} work {{}}")).start();
    let tasks = await_tasks(&sandbox, &[1, 2]);
    assert_eq!([&tasks[0]["slots"], &tasks[0]["try"]], [2, 1]);
    assert_eq!(tasks[0]["host"], "a");
    await_logs(&sandbox, "1 --task 1", "out 1\nout 1\n", "");
    await_logs(&sandbox, "--task 2", "out 2\nout 2\n", "");

    let mut ranks = Vec::from_iter(
        ctl(&sandbox, "ps 1 --json")
            .succeeds()
            .json()
            .as_array()
            .unwrap()
            .iter()
            .map(|row| format!("task {} rank {}", row["task"], row["rank"])),
    );
    ranks.sort();
    assert_eq!(ranks, ["task 1 rank 0", "task 1 rank 1", "task 2 rank 0", "task 2 rank 1"]);
    let stacks = ctl(&sandbox, "stacks").succeeds().stdout;
    assert!(stacks.starts_with("== task 1 (job") && stacks.contains("): work 2 =="), "{stacks}");

    ctl(&sandbox, "kill 1 --task 1").succeeds();
    await_tasks(&sandbox, &[2, 3]);
    await_logs(&sandbox, "1 --task 3", "out 3\nout 3\n", "");
    ctl(&sandbox, "signal 1 USR1").succeeds();
    wait_until("each rank has had the signal", || {
        ["got.2.0", "got.2.1", "got.3.0", "got.3.1"].iter().all(|name| sandbox.path(name).exists())
    });
    sandbox.write("go", "");
    list.finish().ends(123, &["2 tasks succeeded", "task 1 on a was killed by SIGTERM"]);
    sandbox.assert_nothing_left();
}
