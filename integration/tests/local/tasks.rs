//! Task lists.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, Terminal, wait_until};
use serde_json::{Value, json};

fn log(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn numbers(range: impl Iterator<Item = u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn lines_values_and_numbers_become_tasks() {
    let sandbox = Sandbox::default();
    sandbox
        .write("list", "\u{feff}echo a$RLAUNCH_TASK\r\n\r\n  # note\r\necho b$RLAUNCH_TASK | cat");
    sandbox.write("values", "$(touch injected) x\n\n#-y\n");
    for (line, expected) in [
        ("--tasks list", "a1\nb2\n"),
        ("--tasks - <list", "a1\nb2\n"),
        ("--each values printf '%s|'", "$(touch injected) x|#-y|"),
        ("--each values echo '<{}>' {}", "<$(touch injected) x> $(touch injected) x\n<#-y> #-y\n"),
        ("--array 0-25:10 --label echo", "[1] 0\n[2] 10\n[3] 20\n"),
        ("--array 1-1 sh -c 'echo $PMI_RANK$OMPI_COMM_WORLD_SIZE$PMIX_RANK.; cat'", ".\n"),
        ("--tasks /dev/null", ""),
    ] {
        let run = sandbox.shell(&format!("rlaunch -H a:2,b:2 --keep-order {line}")).run();
        assert_eq!(run.ends(0, &["succeeded in"]).stdout, expected, "{line}");
    }
    assert!(!sandbox.path("injected").exists());
    sandbox.assert_nothing_left();
}

#[test]
fn bad_input_is_refused_before_any_task_runs() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "touch ran\n");
    sandbox.write("wide", "touch ran\n\nt\0o\0");
    sandbox.write("long", format!("touch ran\n{}", "x".repeat(200_000)));
    sandbox.write("notes", "my notes");
    for (line, code, words) in [
        ("--tasks missing", 2, "cannot read missing"),
        ("--tasks wide", 2, "wide:3: it has a NUL"),
        ("--tasks long", 2, "long:2: it is over the limit"),
        ("--tasks list echo", 2, "--tasks takes no program"),
        ("--each list", 2, "a program to run is missing"),
        ("--array 5-1 echo", 2, "rising range"),
        ("--tasks list --resume", 2, "--task-log"),
        ("--tasks list --task-log notes", 2, "add --resume"),
        ("--tasks list --task-log notes --resume", 2, "line 1 is not that of a task log"),
        ("-H a,b --array 1-9 ./missing", 127, "a,b: the program ./missing was not found"),
        ("-H a:2 -n 5000 touch ran", 2, "--array 1-5000"),
    ] {
        sandbox.rlaunch(line).run().ends(code, &[words]);
    }
    assert!(!sandbox.path("ran").exists() && sandbox.read("notes") == "my notes");
}

#[test]
fn output_comes_whole_and_once_and_a_failed_task_is_tried_elsewhere() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "task",
        r#"seq -f "$1 %g" 30000; echo one >/dev/stderr; echo two >/dev/stderr
        echo $RLAUNCH_HOST >>hosts$1; [ $1 != 3 ] && [ $(wc -l <hosts$1) = 2 ]"#,
    );
    let run = sandbox.rlaunch("-H a:2,b:2 --array 1-6 --retries 1 --task-log log task").run();
    let run = run.ends(
        123,
        &["5 tasks succeeded", "1 failed", "task 3 on ", "exited with code 1, in try 2"],
    );
    let lines = Vec::from_iter(run.stdout.lines());
    for block in lines.chunks(30_000) {
        let task = block[0].split(' ').next().unwrap();
        assert!((1..).zip(block).all(|(at, line)| *line == format!("{task} {at}")));
        let hosts = sandbox.read(&format!("hosts{task}"));
        assert!(["a\nb\n", "b\na\n"].contains(&&*hosts), "{hosts}");
    }
    assert_eq!((lines.len(), run.stderr.matches("one\ntwo\n").count()), (180_000, 6));
    let entry = log(&sandbox).into_iter().find(|entry| entry["task"] == 3).unwrap();
    let (host, started, seconds) = (&entry["host"], &entry["started"], &entry["seconds"]);
    let expected = json!({ "task": 3, "command": "task 3", "exit_code": 1, "host": host, "tries": 2, "started": started, "seconds": seconds, "cpu_seconds": entry["cpu_seconds"], "max_rss_bytes": entry["max_rss_bytes"] });
    assert_eq!(entry, expected);
}

#[test]
fn a_task_that_times_out_ends_with_its_children_and_output_can_go_to_files() {
    let sandbox = Sandbox::default();
    sandbox
        .write("list", "trap '' TERM; echo slow; sleep 600 & wait\necho quick >&2; sleep 600 &\n");
    let run = sandbox
        .rlaunch("-H a:1 --tasks list --task-timeout 2s --grace 0.1s --linger 0 --output-dir out")
        .run();
    assert_eq!(run.ends(123, &["task 1 on a timed out", "1 task succeeded"]).stdout, "");
    assert_eq!(
        ["1.out", "1.err", "2.err"].map(|it| sandbox.read(&format!("out/{it}"))),
        ["slow\n", "", "quick\n"]
    );
    sandbox.assert_nothing_left();
}

#[test]
fn no_task_waits_behind_a_long_one_and_a_pipe_is_read_as_it_comes() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "[ $1 != 500 ] || await all; echo $1");
    sandbox.script("values", "seq 600; await more; echo 601");
    let list = sandbox.shell("values | rlaunch -n 2 --each - task").start();
    list.await_lines(599);
    sandbox.write("more", "");
    list.await_text("601\n");
    sandbox.write("all", "");
    let run = list.finish().ends(0, &["601 tasks succeeded"]);
    assert_eq!(Vec::from_iter(run.stdout.lines().skip(599)), ["601", "500"]);
}

#[test]
fn a_resume_does_what_is_left_of_a_list_that_was_edited() {
    let sandbox = Sandbox::default();
    let same = "echo $RLAUNCH_TASK; [ $RLAUNCH_TASK != 2 ] || [ -e mended ]\n";
    sandbox.write("list", [same, same, same, "echo a\n", "echo a\n", "echo b\n"].concat());
    let run = || sandbox.rlaunch("--tasks list --task-log log --resume --keep-order").run();
    run().ends(123, &["--resume does what is left"]);
    sandbox.write("log", sandbox.read("log") + r#"{"task":9,"comm"#);
    sandbox.write("mended", "");
    sandbox.write(
        "list",
        [same, same, same, "echo b\n", "echo c\n", "echo a\n", "echo a\n", "echo a\n"].concat(),
    );
    assert_eq!(run().ends(0, &["3 tasks succeeded", "5 had succeeded before"]).stdout, "2\nc\na\n");
    assert_eq!((run().ends(0, &[]).stdout, log(&sandbox).len()), (String::new(), 9));
}

#[test]
fn a_list_whose_front_end_is_interrupted_or_killed_leaves_nothing_and_resumes() {
    for (signal, dvm) in
        [(Signal::SIGINT, ""), (Signal::SIGKILL, ""), (Signal::SIGKILL, "--dvm default")]
    {
        let sandbox = Sandbox::default();
        Dvm::start(&sandbox, "-H a:2,b:2");
        sandbox.script("task", "[ $1 -le 20 ] || [ -e go ] || exec sleep 600; echo $1 >>ran");
        let line = format!("{dvm} -H a:2,b:2 --array 1-40 --task-log log --resume task");
        let list = sandbox.rlaunch(&line).start();
        sandbox.await_lines("log", 20);
        wait_until("tasks hang", || sandbox.processes_named("sleep").len() == 4);
        list.signal(signal);
        if signal == Signal::SIGINT {
            list.finish().ends(130, &["20 tasks succeeded", "20 did not finish"]);
        }
        wait_until("no task runs", || sandbox.processes_named("sleep").is_empty());
        sandbox.write("go", "");
        sandbox.rlaunch(&line).run().ends(0, &["20 had succeeded before"]);
        assert_eq!(sandbox.shell("sort -n ran").run().stdout, numbers(1..=40));
    }
}

#[test]
fn a_task_whose_output_waits_for_its_turn_is_not_logged_before_then() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "case $1 in 1|4) touch begun$1; await go;; esac; echo $1");
    let line = "-n 2 --array 1-4 --keep-order --task-log log --resume task";
    let list = sandbox.rlaunch(line).start();
    wait_until("the last task begins", || sandbox.path("begun4").exists());
    list.signal(Signal::SIGKILL);
    sandbox.await_nothing_left();
    sandbox.write("go", "");
    assert_eq!(sandbox.rlaunch(line).run().ends(0, &[]).stdout, numbers(1..=4));
    assert_eq!(log(&sandbox).len(), 4);
}

#[test]
fn a_list_that_runs_out_of_time_gives_its_summary_and_no_stacks() {
    let run = Sandbox::default().rlaunch("-n 1 --timeout 2s --array 600-601 sleep").run();
    assert!(!run.ends(124, &["2 did not finish"]).stderr.contains("where the ranks are"));
}

#[test]
fn a_host_that_fails_every_task_is_set_aside() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "[ $RLAUNCH_HOST != b ] || exit 9; [ $1 != 1 ] || sleep 0.3; echo $1");
    let run = sandbox.rlaunch("-H a:1,b:2,c:1 --array 1-500 --keep-order task").run();
    assert_eq!(run.ends(0, &["b: set aside", "exit code 9"]).stdout, numbers(1..=500));
}

#[test]
fn hosts_come_and_go_and_heads_die_at_no_cost_to_the_tasks() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1,c:1");
    sandbox.script("other", "echo; await free");
    let other = dvm.job("-H c other").start();
    other.await_lines(1);
    sandbox.script("task", "echo $1 $RLAUNCH_HOST >>begun; await go$1; echo $1");
    let list = dvm.job("--array 1-5 --keep-order --task-log log task").start();
    let await_task_on = |host: &str| {
        let find = || {
            sandbox
                .read("begun")
                .lines()
                .rev()
                .find_map(|it| it.strip_suffix(host).map(|it| it.trim().to_owned()))
        };
        wait_until("a task begins", || sandbox.path("begun").exists() && find().is_some());
        find().unwrap()
    };
    let (on_a, _) = (await_task_on("a"), await_task_on("b"));
    sandbox.write("free", "");
    other.finish().succeeds();
    await_task_on("c");
    dvm.ctl("drain a --no-wait").ends(0, &[]);
    dvm.kill_head();
    sandbox.write(&format!("go{on_a}"), "");
    dvm.await_host("a", "state", "drained");
    dvm.await_job(2, "tasks", json!({ "total": 5, "succeeded": 1, "failed": 0, "skipped": 0 }));
    assert!(dvm.ctl("jobs").stdout.contains("[1 of 5 tasks done] task"));
    dvm.ctl("drain b --now").ends(0, &[]);
    dvm.daemon("c").signal(Signal::SIGKILL);
    dvm.ctl("add d:1").succeeds();
    await_task_on("d");
    (1..=5).for_each(|task| sandbox.write(&format!("go{task}"), ""));
    assert_eq!(list.finish().ends(0, &["b was drained", "c was lost"]).stdout, numbers(1..=5));
    assert!(log(&sandbox).iter().all(|entry| entry["tries"] == 1));
    assert_eq!(sandbox.read("begun").matches(" a\n").count(), 1);
}

#[test]
fn each_task_has_the_gpus_of_its_slot() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo $CUDA_VISIBLE_DEVICES; touch $1; await 1; await 2");
    let mut list = sandbox.rlaunch("-H localhost:8 --gpus-per-rank 2 --array 1-2 task");
    let run = list.env("CUDA_VISIBLE_DEVICES", "0,1,2,3").run();
    assert_eq!(run.ends(0, &[]).sorted_lines(), ["0,1", "2,3"]);
}

#[test]
fn an_ensemble_runs_jobs_side_by_side_and_outlives_a_host() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2,b:2");
    sandbox.script(
        "task",
        "pmi barrier_in; [ $PMI_RANK = 1 ] && exit; echo $1 $RLAUNCH_TASK $PMI_SIZE; echo >>begun; await go; [ $1 != 30 ]",
    );
    let list =
        dvm.job("--array 10-40:10 --ranks-per-task 2 --keep-order --task-log log task").start();
    sandbox.await_lines("begun", 2);
    dvm.daemon("b").signal(Signal::SIGKILL);
    sandbox.await_lines("begun", 3);
    sandbox.write("go", "");
    let run = list.finish().ends(123, &["3 tasks succeeded", "task 3 on "]);
    assert_eq!(run.stdout, "10 1 2\n20 2 2\n30 3 2\n40 4 2\n");
    assert!(log(&sandbox).iter().all(|entry| entry["tries"] == 1));
    dvm.stop();

    let list = sandbox.rlaunch("-H a:4 --array 1-9 --ranks-per-task 2 sleep 600").start();
    wait_until("two jobs run", || sandbox.processes_named("sleep").len() == 4);
    list.signal(Signal::SIGINT);
    list.finish().ends(130, &[]);
    sandbox.assert_nothing_left();
}

#[test]
fn a_terminal_shows_progress_rate_and_time_left() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "[ $1 != 3 ] || await go; printf out$1");
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("rlaunch -n 1 --array 1-4 task; echo code $?\n");
    terminal.await_text("out2\r\n");
    terminal.await_text("2 of 4 tasks done, ");
    terminal.await_text("s left");
    sandbox.write("go", "");
    terminal.await_text("code 0");
}
