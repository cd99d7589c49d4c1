//! `--dry-run` prints what a list would run, and does nothing else.

use std::process::Stdio;

use rlaunch_integration::{Launch, Process, Sandbox};

#[test]
fn a_shell_makes_of_the_printed_commands_what_the_list_does() {
    let sandbox = Sandbox::default();
    sandbox.write("l", b"a b\0it's \"$HOME\"\0-n\0two\nlines\0caf\xe9\\\0*\0~\0");
    let list = "-n 1 -0 --each l --array 1-2 printf '<%s>' {1} {2}/{#}/{%} ''";
    let real = sandbox.rlaunch(list).run().ends(0, &["14 tasks succeeded"]).raw_stdout;
    for shell in ["sh", "bash"] {
        let run = sandbox.shell(&format!("rlaunch --dry-run {list} | {shell}")).run();
        assert_eq!(run.succeeds().raw_stdout, real, "{shell}");
    }
}

#[test]
fn nothing_is_started_or_written() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "# first\ntouch a\n#RLAUNCH barrier\ntouch \\\n b\n");
    let files = || std::fs::read_dir(sandbox.home()).unwrap().count();
    let before = files();
    for rest in ["", "--resume", "--ranks-per-task 2"] {
        let line = format!("-H a,b --dry-run --tasks list --task-log log --output-dir out {rest}");
        assert_eq!(sandbox.rlaunch(&line).run().succeeds().stdout, "touch a\ntouch \\\n b\n");
    }
    assert_eq!(files(), before);
}

#[test]
fn under_resume_only_what_is_left_is_printed_and_the_log_stays_as_it_is() {
    let sandbox = Sandbox::default();
    let list = "--task-log log test {} != 2 -a {#}";
    sandbox.rlaunch(&format!("--array 1-3 {list}")).run().ends(123, &[]);
    let torn = sandbox.read("log") + r#"{"task":4,"comm"#;
    sandbox.write("log", &torn);

    let run = sandbox.rlaunch(&format!("--dry-run --resume --array 0-3 {list}")).run();
    assert_eq!(run.succeeds().stdout, "test 0 '!=' 2 -a 4\ntest 2 '!=' 2 -a 2\n");
    sandbox.rlaunch(&format!("--dry-run --array 1-3 {list}")).run().ends(2, &["add --resume"]);
    assert_eq!(sandbox.read("log"), torn);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let run =
        Sandbox::default().shell("rlaunch --dry-run --array 1-4000000000 echo | head -1").run();
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (141, "echo 1\n", ""));
}

#[test]
fn a_long_source_is_not_kept_in_memory() {
    let sandbox = Sandbox::default();
    sandbox.write("long", format!("{}\n", "x".repeat(10_000)).repeat(8_000));
    let mut command = sandbox.rlaunch("--dry-run --array 1-1000 --each long echo");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    // Once it prints, it has read all 80 MB, and it cannot end while its output is unread.
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let peak = Process(child.id() as i32).kilobytes("VmHWM");
    drop(child.stdout.take());
    child.wait().unwrap();
    assert!(peak < 50_000, "{peak} kB");
}
