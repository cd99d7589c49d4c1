//! The log calls a task done only when its files have come, so a resume ends with every result.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal};

const LIST: &str = "--preload input --array 1-4 --task-log log --resume --fetch-dir back";

/// Tasks 3 and 4 wait for the file `go`. Each task adds its number to `runs` as it begins.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("input", "");
    let work =
        r#"echo $1 >>~/runs; [ $1 -le 2 ] || await ~/go; echo $1 >"$RLAUNCH_PRELOAD_DIR/$1.res""#;
    sandbox.script("task", work);
    sandbox
}

fn options(sandbox: &Sandbox, pattern: &str) -> String {
    let directory = sandbox.path("hosts");
    std::fs::create_dir_all(&directory).unwrap();
    format!("{LIST} --set preload.directory={} --fetch '{pattern}' task", directory.display())
}

fn results(sandbox: &Sandbox) -> String {
    sandbox.shell("cat back/*/*.res | sort -u").run().succeeds().stdout
}

#[test]
fn after_kill_9() {
    let sandbox = sandbox();
    let line = format!("-H a:1 {}", options(&sandbox, "*.res"));
    let list = sandbox.rlaunch(&line).start();
    sandbox.await_lines("runs", 3);
    list.signal(Signal::SIGKILL);
    sandbox.await_nothing_left();
    sandbox.write("go", "");
    sandbox.rlaunch(&line).run().ends(0, &[]);
    assert_eq!(results(&sandbox), "1\n2\n3\n4\n");
}

#[test]
fn after_a_mistyped_pattern() {
    let sandbox = sandbox();
    sandbox.write("go", "");
    let run = |pattern| sandbox.rlaunch(&format!("-H a:1 {}", options(&sandbox, pattern))).run();
    run("*.ress").ends(125, &["no host has a file for --fetch *.ress"]);
    run("*.res").ends(0, &["4 tasks succeeded"]);
    assert_eq!(results(&sandbox), "1\n2\n3\n4\n");
    run("*.res").ends(0, &[]);
    assert_eq!(sandbox.read("runs").lines().count(), 8);
}

#[test]
fn after_a_lost_host() {
    let sandbox = sandbox();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let line = options(&sandbox, "*.res");
    let list = dvm.job(&line).start();
    sandbox.await_lines("runs", 3);
    dvm.daemon("a").signal(Signal::SIGKILL);
    sandbox.await_lines("runs", 4);
    sandbox.write("go", "");
    list.finish().ends(125, &["not fetched"]);
    dvm.job(&line).run().ends(0, &[]);
    assert_eq!(results(&sandbox), "1\n2\n3\n4\n");
}
