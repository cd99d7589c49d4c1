//! Tasks' own files grow as they run, no try's output is lost in silence, and the log has only what is safe.

use std::collections::HashMap;

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};
use serde_json::Value;

/// Both ways to give each task the files `o/N.out` and `o/N.err`.
const OWN_FILES: [&str; 2] = ["--output-dir o", "--stdout-file o/%r.out --stderr-file o/%r.err"];

/// Sets `$try` to how often this task has begun.
const COUNT_TRIES: &str = "echo >>tries$RLAUNCH_TASK; try=$(wc -l <tries$RLAUNCH_TASK)";

/// Each line of each file under `o`, after the file's name.
fn filed_lines(sandbox: &Sandbox) -> String {
    sandbox.shell("cd o; grep -r '' | LC_ALL=C sort -s -t: -k1,1").run().stdout
}

#[test]
fn a_file_grows_as_its_task_runs_and_outlasts_an_interruption_and_the_resume() {
    for (files, signal, mode) in [
        (OWN_FILES[0], Signal::SIGTERM, ""),
        (OWN_FILES[1], Signal::SIGKILL, "--keep-order"),
        (OWN_FILES[0], Signal::SIGTERM, "--ranks-per-task 1"),
    ] {
        let sandbox = Sandbox::default();
        sandbox.script("task", "[ -e go ] && exec echo done; echo progress; exec sleep 600");
        let line = format!("-H a:1 --array 1-2 {files} {mode} --task-log log --resume task");
        let list = sandbox.rlaunch(&line).start();
        sandbox.await_lines("o/1.out", 1);
        list.signal(signal);
        if signal == Signal::SIGTERM {
            list.finish().ends(143, &["2 did not finish (1 interrupted, 1 not started)"]);
        }
        sandbox.await_nothing_left();
        assert_eq!(sandbox.read("o/1.out"), "progress\n");
        assert_eq!(sandbox.read("log"), "");

        sandbox.write("go", "");
        sandbox.rlaunch(&line).run().ends(0, &[]);
        assert_eq!(sandbox.read("o/1.out.1"), "progress\n", "{line}");
        assert_eq!(sandbox.read("o/1.out"), "done\n");
    }
}

#[test]
fn only_output_for_a_shared_place_needs_room_in_tmpdir() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "[ $1 = 1 ] && echo small || head -c 5000000 /dev/zero");
    let run = |options: &str| {
        let line = format!("-H a:1 --array 1-2 --keep-order {options} task");
        sandbox.rlaunch(&line).env("TMPDIR", sandbox.path("missing")).run()
    };
    for files in OWN_FILES {
        run(files).ends(0, &[]);
        assert_eq!(sandbox.read("o/2.out").len(), 5_000_000);
    }

    let words = ["task 2: ", "missing: No such file", "set TMPDIR", "--output-dir"];
    assert_eq!(run("--task-log log").ends(125, &words).stdout, "small\n");
    assert_eq!(sandbox.read("log").lines().count(), 1);
}

#[test]
fn keep_order_holds_back_only_what_tasks_share() {
    for (options, logged) in [(OWN_FILES[0], 2), ("--stdout-file o/%r.out --show-output", 0)] {
        let sandbox = Sandbox::default();
        sandbox.script("task", "[ $1 != 1 ] || await go; echo $1");
        let line = format!("-H a:2 --array 1-3 --keep-order --task-log log {options} task");
        let list = sandbox.rlaunch(&line).start();
        sandbox.await_lines("o/3.out", 1);
        sandbox.await_lines("log", logged);
        assert_eq!(sandbox.read("log").lines().count(), logged);
        assert_eq!(list.stdout(), "");

        sandbox.write("go", "");
        let shown = if logged == 0 { "1\n2\n3\n" } else { "" };
        assert_eq!(list.finish().ends(0, &[]).stdout, shown);
    }
}

#[test]
fn the_files_of_one_try_get_one_number_and_a_fresh_run_leaves_none_of_them() {
    for files in OWN_FILES {
        let sandbox = Sandbox::default();
        let task = "[ $try = 1 ] || echo out$try; [ $try = 3 ] || echo err$try >&2; [ $try -ge 5 ]";
        sandbox.script("task", &format!("{COUNT_TRIES}; {task}"));
        let line = format!("-H a:1 --array 1-1 --retries 3 {files} --task-log log --resume task");
        sandbox.rlaunch(&line).run().ends(123, &["in try 4", "its stderr is in o/1.err"]);
        sandbox.rlaunch(&line).run().ends(0, &[]);
        assert_eq!(
            filed_lines(&sandbox),
            "1.err:err5\n1.err.1:err1\n1.err.2:err2\n1.err.4:err4\n\
             1.out:out5\n1.out.2:out2\n1.out.3:out3\n1.out.4:out4\n"
        );

        std::fs::remove_file(sandbox.path("log")).unwrap();
        sandbox.rlaunch(&line).run().ends(0, &[]);
        assert_eq!(filed_lines(&sandbox), "1.err:err6\n1.out:out6\n");
    }
}

#[test]
fn a_task_that_was_lost_with_its_host_keeps_what_it_had_printed() {
    for mode in ["", "--ranks-per-task 1"] {
        let sandbox = Sandbox::default();
        let dvm = Dvm::start(&sandbox, "-H a:1");
        sandbox.script("task", "echo on $RLAUNCH_HOST; [ $RLAUNCH_HOST = b ] || exec sleep 600");
        let list = dvm.job(&format!("--array 1-1 --stdout-file o/%h/%r {mode} task")).start();
        sandbox.await_lines("o/a/1", 1);
        dvm.ctl("add b:1").succeeds();
        dvm.daemon("a").signal(Signal::SIGKILL);
        list.finish().ends(0, &[]);
        assert_eq!(filed_lines(&sandbox), "a/1.1:on a\nb/1:on b\n");
    }
}

#[test]
fn labels_and_patterns_work_on_output_that_comes_in_pieces() {
    let sandbox = Sandbox::default();
    let task = "printf 'try '; until grep -qs try o/1.$((try - 1)); do sleep 0.01; done
        echo $try; until grep -q \"try $try\" o/1.$((try - 1)); do sleep 0.01; done
        echo why >&2; [ $try = 2 ]";
    sandbox.script("task", &format!("{COUNT_TRIES}; {task}"));
    let line = "-H a:1 --array 1-1 --retries 1 --label-format '%h %s> ' \
        --stdout-file o/%r.%a --stderr-file o/%r.%a --show-output task";
    let run = sandbox.rlaunch(line).run().ends(0, &["a stderr> why\n"]);
    assert_eq!(run.stdout, "a stdout> try 2\n");
    assert_eq!(
        filed_lines(&sandbox),
        "1.0:a stdout> try 1\n1.0:a stderr> why\n1.1:a stdout> try 2\n1.1:a stderr> why\n"
    );
}

#[test]
fn a_try_whose_output_is_not_shown_is_named_with_the_end_of_its_stderr() {
    for mode in ["", "--ranks-per-task 1"] {
        let sandbox = Sandbox::default();
        sandbox.script(
            "task",
            &format!("{COUNT_TRIES}; echo out$try; echo err$try >&2; [ $try = 2 ]"),
        );
        let run = sandbox.rlaunch(&format!("-H a:1 --array 1-1 --retries 1 {mode} task")).run();
        let words = ["task 1 on a exited with code 1, and runs again", "is not shown", "  err1\n"];
        assert_eq!(run.ends(0, &words).stdout, "out2\n");
    }
}

#[test]
fn a_task_is_logged_after_its_files_are_synced_though_more_run_than_files_are_open() {
    const TASKS: usize = 40;
    let sandbox = Sandbox::default();
    sandbox.compile("cc -shared -fPIC", "sync_spy");
    sandbox.script("task", "echo one; echo one >&2; await go; echo two");
    // The trace goes into the log itself, which puts both in one order.
    let line = format!(
        "SYNC_TRACE=$PWD/log LD_PRELOAD=$PWD/bin/sync_spy rlaunch -H a:{TASKS} --array 1-{TASKS} \
         --stdout-file o/%r/out --stderr-file o/%r/err --task-log log task"
    );
    let list = sandbox.shell(&line).start();
    for task in 1..=TASKS {
        sandbox.await_lines(&format!("o/{task}/err"), 1);
    }
    sandbox.write("go", "");
    list.finish().ends(0, &[]);

    let log = sandbox.read("log");
    let home = sandbox.home().canonicalize().unwrap();
    let mut synced = HashMap::new();
    let mut logged = 0;
    for line in log.lines() {
        if let Some((size, path)) = line.strip_prefix("synced ").and_then(|it| it.split_once(' ')) {
            synced.insert(std::path::Path::new(path), size);
            continue;
        }
        let task = &serde_json::from_str::<Value>(line).unwrap()["task"];
        let size = |name: String| synced.get(&*home.join(name)).copied();
        assert_eq!(size(format!("o/{task}/out")), Some("8"), "{log}");
        assert_eq!(size(format!("o/{task}/err")), Some("4"), "{log}");
        assert!(size(format!("o/{task}")).is_some() && size("o".into()).is_some(), "{log}");
        logged += 1;
    }
    assert_eq!(logged, TASKS);
}

#[test]
fn an_interrupted_list_logs_what_it_has_held_back_though_the_disk_is_slow() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc -shared -fPIC", "slow_sync");
    sandbox.script("task", "case $1 in 1) await go;; 3) echo >began; await go;; esac; echo $1");
    let line = "rlaunch -H a:2 --array 1-3 --keep-order --task-log log --resume task >>all";
    let list = sandbox.shell(&format!("export LD_PRELOAD=$PWD/bin/slow_sync; exec {line}")).start();
    sandbox.await_lines("began", 1);
    list.signal(Signal::SIGINT);
    list.finish().ends(130, &["1 task succeeded"]);

    sandbox.write("go", "");
    sandbox.shell(line).run().ends(0, &[]);
    assert_eq!(sandbox.read("all"), "2\n1\n3\n");
}

#[test]
fn an_interrupted_ensemble_gives_its_jobs_their_grace_period() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "task",
        "trap 'sleep 1.5; echo >saved; exit 1' TERM; echo >began; sleep 600 & wait",
    );
    let list = sandbox.rlaunch("-H a:1 --array 1-1 --ranks-per-task 1 task").start();
    sandbox.await_lines("began", 1);
    list.signal(Signal::SIGTERM);
    list.finish().ends(143, &["1 interrupted"]);
    assert!(sandbox.path("saved").exists());
}

#[test]
fn the_tasks_of_an_ensemble_whose_dvm_is_stopped_have_not_failed() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:8");
    sandbox.script("task", "echo >>began; exec sleep 600");
    let list = dvm.job("--array 1-9 --ranks-per-task 1 --task-log log task").start();
    sandbox.await_lines("began", 8);
    // All its threads then have their news at once.
    list.signal(Signal::SIGSTOP);
    let stop = sandbox.rlaunch("dvm stop --force").start();
    wait_until("the tasks have ended", || sandbox.processes_named("sleep").is_empty());
    list.signal(Signal::SIGCONT);
    stop.finish().succeeds();
    list.finish().ends(125, &["8 interrupted, 1 not started"]);
    assert_eq!(sandbox.read("log"), "");
}

#[test]
fn a_task_whose_own_file_cannot_be_synced_is_not_logged() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc -shared -fPIC", "over_quota");
    let line = "LD_PRELOAD=$PWD/bin/over_quota rlaunch --array 1-1 --task-log log \
        --stdout-file %r/full/0.out echo";
    sandbox.shell(line).run().ends(125, &["1/full/0.out"]);
    assert_eq!(sandbox.read("log"), "");
}

#[test]
fn large_outputs_that_wait_take_no_descriptor_each() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "seq -f \"$1 %g\" 20000; touch printed$1; await go");
    let list = sandbox.rlaunch("-H a:40 --array 1-40 --keep-order task").start();
    for task in 1..=40 {
        wait_until("a task has printed", || sandbox.path(&format!("printed{task}")).exists());
    }
    assert!(list.process().descriptors() < 30);
    sandbox.write("go", "");
    let lines = (1..=40).flat_map(|task| (1..=20_000).map(move |line| format!("{task} {line}\n")));
    assert!(list.finish().ends(0, &[]).stdout == String::from_iter(lines));
}

#[test]
fn the_log_the_summary_and_the_result_say_what_tasks_have_used() {
    for mode in ["", "--ranks-per-task 1"] {
        let sandbox = Sandbox::default();
        sandbox.script(
            "task",
            "case $1 in 2) exec dd if=/dev/zero of=/dev/null bs=100M count=1;; 3) exit 1;; esac",
        );
        let line = format!(
            "-H a:2 --array 1-3 --retries 1 --task-log log --summary --result-file result -v {mode} task"
        );
        let words = [
            "3 tasks: 2 succeeded, 1 failed; 4 tries",
            "of CPU time",
            "task 2 took the most memory",
        ];
        let run = sandbox.rlaunch(&line).run().ends(123, &words);
        assert!(!mode.is_empty() || !run.stderr.contains("rank"), "{}", run.stderr);
        assert!(!run.stderr.contains("0 ranks"), "{}", run.stderr);

        let log = sandbox.read("log");
        let entries =
            Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        let largest = entries.iter().find(|entry| entry["task"] == 2).unwrap();
        assert!(largest["max_rss_bytes"].as_u64().unwrap() >= 100 << 20, "{log}");
        assert!(largest["cpu_seconds"].as_f64().unwrap() > 0.0, "{log}");

        let result: Value = serde_json::from_str(&sandbox.read("result")).unwrap();
        assert_eq!(result["max_rss_bytes"], largest["max_rss_bytes"]);
        assert_eq!(result["size"], 2);
        assert_eq!(result["tasks"]["failed"], 1);
        assert_eq!(result["task_usage"]["largest_task"], 2);
        assert_eq!(result["task_usage"]["tries"], 4);
    }
}

#[test]
fn the_report_names_a_halt_a_signal_and_the_file_with_the_reason() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo why >&2; [ $1 = 1 ] || kill -KILL $$");
    let run = sandbox.rlaunch("-H a:1 --array 1-5 --halt-after 1 --stderr-file all task").run();
    run.ends(
        123,
        &[
            "1 failed, 3 not started\n",
            "task 2 on a was killed by SIGKILL (exit code 137): `task 2`; its stderr is in all\n",
            "--halt-after",
        ],
    );
}
