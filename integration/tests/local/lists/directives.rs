//! Each `#RLAUNCH` line is obeyed, or refused with its number.

use rlaunch_integration::{Launch, Sandbox};
use serde_json::json;

#[test]
fn a_line_holds_up_to_the_next_on_top_of_the_command_line() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "list",
        "a\n#RLAUNCH --cpus-per-task 8 --mem-per-task=32G\nb\n#RLAUNCH barrier\nc\n\
         #RLAUNCH --gpus-per-task 2 --task-timeout 1m # slow\nd\n#RLAUNCH\ne\n",
    );
    let line = "-H a:8 --dry-run --json --tasks list --cpus-per-task 2 --task-timeout 5";
    let plan = sandbox.rlaunch(line).run().json();
    let fields =
        ["task", "command", "cpus", "gpus", "memory_bytes", "timeout_seconds", "barriers_above"];
    let tasks =
        plan["tasks"].as_array().unwrap().iter().map(|task| fields.map(|field| &task[field]));
    let expected = json!([
        [1, "a", 2, 0, 0, 5.0, 0],
        [2, "b", 8, 0, 32u64 << 30, 5.0, 0],
        [3, "c", 8, 0, 32u64 << 30, 5.0, 1],
        [4, "d", 2, 2, 0, 60.0, 1],
        [5, "e", 2, 0, 0, 5.0, 1],
    ]);
    assert_eq!(json!(Vec::from_iter(tasks)), expected);
}

#[test]
fn a_line_that_cannot_be_obeyed_is_refused_before_any_task_runs() {
    let sandbox = Sandbox::default();
    for (line, words) in [
        ("#RLAUNCH barier", "did you mean `barrier`?"),
        ("#RLAUNCH barrier now", "takes nothing more"),
        ("#RLAUNCH --cpu-per-task 2", "did you mean `--cpus-per-task`?"),
        ("#RLAUNCH --retries 2", "other options go on the command line"),
        ("#RLAUNCH --cpus-per-task", "needs a value"),
        ("#RLAUNCH --cpus-per-task 0", "--cpus-per-task `0`: expected a number from 1"),
        ("#RLAUNCH --mem-per-task 4096", "add K, M, G or T"),
        ("#RLAUNCH --task-timeout 1 --task-timeout 2", "given twice"),
        ("#rlaunch barrier", "looks like #RLAUNCH"),
        ("#RLANCH --cpus-per-task 2", "looks like #RLAUNCH"),
        ("#RLAUNCH--cpus-per-task 2", "looks like #RLAUNCH"),
        ("true #RLAUNCH --cpus-per-task 2", "on a line of its own"),
        ("#DISBATCH BARRIER CHECK", "write `#RLAUNCH barrier`"),
        ("#DISBATCH PREFIX cd d;", "at the start of each task"),
        ("#DISBATCH SUFFIX &>log", "--output-dir"),
        ("#DISBATCH REPEAT 100 work", "--array"),
        ("#DISBATCH PERENGINE START work", "--ppn 1"),
        ("wait", "write `#RLAUNCH barrier`"),
    ] {
        sandbox.write("list", format!("touch ran\n{line}\ntrue\n"));
        sandbox.rlaunch("--tasks list").run().ends(2, &["list:2: ", words]);
    }
    for option in ["--cpus-per-task 1", "--gpus-per-task 1", "--mem-per-task 1G"] {
        sandbox.write("list", format!("touch ran\n#RLAUNCH {option}\ntrue\n"));
        let run = sandbox.rlaunch("--tasks list --ranks-per-task 1").run();
        run.ends(2, &["list:2: ", "only --task-timeout or barrier"]);
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn the_lines_below_a_barrier_wait_until_all_above_have_succeeded() {
    for ensemble in ["", "--ranks-per-task 1"] {
        let sandbox = Sandbox::default();
        sandbox.write(
            "list",
            "touch a\ntest -e mended && touch b\n#RLAUNCH barrier\nls a b; echo $RLAUNCH_TASK\n",
        );
        let line = format!("-H a:4 --tasks list --task-log log --resume {ensemble}");
        assert_eq!(sandbox.rlaunch(&line).run().ends(123, &["below a barrier"]).stdout, "");
        sandbox.write("mended", "");
        let run = sandbox.rlaunch(&line).run().ends(0, &["2 tasks succeeded", "1 had succeeded"]);
        assert_eq!(run.stdout, "a\nb\n3\n");
    }
}

#[test]
fn a_timeout_holds_only_for_the_lines_below_it() {
    for ensemble in ["", "--ranks-per-task 1"] {
        let sandbox = Sandbox::default();
        sandbox.script("outlast", "until grep -q 124 log; do sleep 0.05; done");
        sandbox.write("list", "outlast\n#RLAUNCH --task-timeout 0.5\nsleep 600\n");
        let run = sandbox.rlaunch(&format!("-H a:2 --tasks list --task-log log {ensemble}")).run();
        run.ends(123, &["1 task succeeded", "task 2 on a"]);
    }
}

#[test]
fn a_task_that_no_host_could_take_is_refused_unless_it_is_done() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "touch ran\n#RLAUNCH --cpus-per-task 4\ntrue\n");
    sandbox.rlaunch("-H a:2,b:2 --tasks list").run().ends(2, &["task 2"]);
    assert!(!sandbox.path("ran").exists());

    sandbox.write("wide", "#RLAUNCH --cpus-per-task 4\ntrue\n");
    sandbox.rlaunch("-H a:4 --tasks wide --task-log log").run().ends(0, &[]);
    let resume = sandbox.rlaunch("-H a:2 --tasks list --task-log log --resume").run();
    resume.ends(0, &["1 task succeeded", "1 had succeeded"]);
    assert!(sandbox.path("ran").exists());
}
