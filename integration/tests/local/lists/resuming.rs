//! A resume keeps all that earlier runs have written, and the log has only what is safe.

use std::fs;

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal};
use serde_json::Value;

/// Task 3 fails the first time.
const FAILS_ONCE: &str = "[ $1 != 3 ] || [ -e failed ] || { touch failed; echo why >&2; exit 1; }
    echo out$1; echo err$1 >&2";

#[test]
fn a_file_that_all_tasks_share_keeps_the_output_of_every_run() {
    for rest in ["", "--ranks-per-task 1 -q"] {
        let sandbox = Sandbox::default();
        sandbox.script("task", FAILS_ONCE);
        sandbox.write("all", "of another list\n");
        let line = format!(
            "-H a:2 --array 1-6 --keep-order --stdout-file all --stderr-file %h.err \
             --task-log l --resume {rest} task"
        );
        for code in [123, 0, 0] {
            sandbox.rlaunch(&line).run().ends(code, &[]);
        }
        assert_eq!(sandbox.read("all"), "out1\nout2\nout4\nout5\nout6\nout3\n");
        let errors = sandbox.read("a.err");
        assert!(errors.starts_with("err1\nerr2\nwhy\n") && errors.ends_with("err6\nerr3\n"));
    }
}

#[test]
fn a_task_that_runs_again_has_files_of_its_own_and_the_earlier_ones_stay() {
    for option in ["--output-dir o", "--stdout-file o/%r.out --stderr-file o/%r.err"] {
        let sandbox = Sandbox::default();
        sandbox.script("task", FAILS_ONCE);
        for code in [123, 0] {
            let line = format!("--array 2-3 {option} --task-log l --resume task");
            sandbox.rlaunch(&line).run().ends(code, &[]);
        }
        assert_eq!(
            sandbox.shell("cd o; grep '' *").run().stdout,
            "1.err:err2\n1.out:out2\n2.err:err3\n2.err.1:why\n2.out:out3\n"
        );
    }
}

#[test]
fn no_edit_of_a_list_lets_a_task_replace_the_result_of_another() {
    for source in ["S", "<(cat S)"] {
        let sandbox = Sandbox::default();
        sandbox.script("task", "echo $1 | tee own$2 env$RLAUNCH_TASK");
        let line = format!(
            "rlaunch --each {source} --output-dir O --stdout-file F/%r --show-output \
             --task-log l --resume task {{}} {{#}}"
        );
        for list in ["a\nb\n", "c\na\nb\n", "b\nd\ne\nc\n"] {
            sandbox.write("S", list);
            sandbox.shell(&line).run().ends(0, &[]);
        }
        for (number, value) in (1..).zip(["a\n", "b\n", "c\n", "d\n", "e\n"]) {
            for name in ["O/N.out", "F/N", "ownN", "envN"] {
                assert_eq!(sandbox.read(&name.replace('N', &number.to_string())), value, "{name}");
            }
        }
        let log = sandbox.read("l");
        assert_eq!(log.lines().count(), 5);
        for entry in log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let value = sandbox.read(&format!("O/{}.out", entry["task"]));
            assert_eq!(entry["command"], format!("task {} {}", value.trim(), entry["task"]));
        }
    }
}

#[test]
fn a_log_of_release_0_2_0_resumes() {
    let sandbox = Sandbox::default();
    sandbox.write("log", include_bytes!("../../../fixtures/task-log-1.jsonl"));
    sandbox.write("list", "echo one\necho two\necho \"trés\"\n");
    let run = sandbox.rlaunch("--tasks list --task-log log --resume --label").run();
    assert_eq!(run.ends(0, &["2 had succeeded before"]).stdout, "[2] two\n");
}

#[test]
fn a_file_that_is_no_log_is_refused_and_untouched() {
    let sandbox = Sandbox::default();
    let log = include_str!("../../../fixtures/task-log-1.jsonl");
    let marked = format!("\u{feff}{log}");
    let files: [Vec<u8>; 8] = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        log.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        log.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        b"\x7fELF\x02\x01\0\0\n\x03\0".into(),
        b"\0\0\0\x01\x02\0\0".into(),
        br#"{"task":"classify","seed":1}"#.into(),
        b"Seq\tHost\tStarttime\n1\t:\t1.0\n".into(),
    ];
    for bytes in files {
        sandbox.write("log", &bytes);
        let run = sandbox.rlaunch("--array 1-1 --task-log log --resume touch ran").run();
        run.ends(2, &["line 1 is not that of a task log"]);
        assert_eq!(fs::read(sandbox.path("log")).unwrap(), bytes);
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_task_whose_output_is_not_safe_is_not_logged_and_leaves_no_half() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc -shared -fPIC", "over_quota");
    let rlaunch = "rlaunch --array 1-1 --task-log log --resume";
    let over_quota = "LD_PRELOAD=$PWD/bin/over_quota";
    fs::create_dir(sandbox.path("full")).unwrap();
    for (line, words) in [
        (format!("{rlaunch} --stdout-file /dev/full echo"), "No space left"),
        (format!("{over_quota} {rlaunch} echo >full/0.out"), "cannot write the job's output"),
        (format!("{over_quota} {rlaunch} --stdout-file full/0.out echo"), "full/0.out"),
    ] {
        sandbox.shell(&line).run().ends(125, &[words]);
        assert_eq!(sandbox.read("log"), "", "{line}");
    }
    assert_eq!(sandbox.read("full/0.out"), "");
    sandbox.shell(&format!("{rlaunch} --stdout-file full/0.out echo")).run().ends(0, &[]);
    assert_eq!(sandbox.read("full/0.out"), "1\n");
}

#[test]
fn a_resume_waits_for_the_tasks_of_a_killed_run_on_a_host_that_does_not_answer() {
    for kind in ["", "--ranks-per-task 1"] {
        let sandbox = Sandbox::default();
        let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
        sandbox.script("task", "exec flock -n lock sh -c '[ -e go ] && exit; echo $RLAUNCH_HOST >>ready; exec sleep 600'");
        let start = || dvm.job(&format!("{kind} --array 1-1 --task-log log --resume task")).start();
        let killed = start();
        sandbox.await_lines("ready", 1);
        let daemon = dvm.daemon(sandbox.read("ready").trim());
        daemon.signal(Signal::SIGSTOP);
        killed.signal(Signal::SIGKILL);
        sandbox.write("go", "");

        let resumed = start();
        resumed.await_stderr("to end, which has run with the same log");
        daemon.signal(Signal::SIGCONT);
        resumed.finish().ends(0, &["1 task succeeded"]);
        dvm.stop();
    }
}
