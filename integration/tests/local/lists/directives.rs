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
