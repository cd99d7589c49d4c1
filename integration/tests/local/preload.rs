//! `--preload` and `--preload-binary`, on hosts that share this machine's files.

mod folders;

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::default();
    let directory = sandbox.path("folders");
    sandbox.write(".config/rlaunch/config.toml", format!("preload.directory = {directory:?}"));
    sandbox.write("in/data", "some data\n");
    sandbox
}

fn folders(sandbox: &Sandbox) -> usize {
    std::fs::read_dir(sandbox.path("folders")).unwrap().count()
}

#[test]
fn files_of_any_size_arrive_whole_with_their_modes() {
    let sandbox = sandbox();
    let make = "cd in; for n in 0 1 262143 262144 700000; do head -c $n /dev/urandom >\"f $n\"; done; chmod 751 f*1; chmod 444 f*4";
    sandbox.shell(make).run().succeeds();
    sandbox.script("list", "cksum f*; stat -c '%n %a' f*");
    let expected = sandbox.shell("cd in; list").run().succeeds().stdout;
    let files =
        "--preload 'in/f 0' --preload-files 'in/f 1,in/f 262143,in/f 262144,in/f 700000,in/f 1'";
    assert_eq!(sandbox.rlaunch(&format!("-H a {files} list")).run().succeeds().stdout, expected);
    sandbox.rlaunch("-H a,b --preload 'in/f 0' test -f 'f 0'").run().succeeds();
    assert_eq!(folders(&sandbox), 0);
}

#[test]
fn ranks_start_in_the_folder_only_if_they_have_to() {
    let sandbox = sandbox();
    sandbox.script("where", r#"[ "$(pwd)" = "$RLAUNCH_PRELOAD_DIR" ] && echo folder || pwd"#);
    let home = sandbox.home().display();
    for (options, expected) in [
        ("--preload in/data bin/where", "folder".to_owned()),
        ("--preload in/data --wdir in where", format!("{home}/in")),
        ("--preload-binary where", home.to_string()),
    ] {
        assert_eq!(sandbox.rlaunch(options).run().succeeds().stdout.trim(), expected);
    }
}

#[test]
fn what_cannot_be_preloaded_is_refused_before_anything_starts() {
    let sandbox = sandbox();
    sandbox.write("data", "other data");
    sandbox.shell("mkfifo pipe").run().succeeds();
    for (options, code, words) in [
        ("--preload missing true", 2, "missing: No such file"),
        ("--preload pipe true", 2, "not a plain file"),
        ("--preload data --preload in/data true", 2, "rename one"),
        ("--preload-binary ./missing", 127, "not found here"),
    ] {
        sandbox.rlaunch(options).run().ends(code, &[words]);
    }
}

#[test]
fn a_file_that_has_changed_since_its_job_came_fails_that_job() {
    let sandbox = sandbox();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    for (contents, words) in [("SOME DATA\n", "wrong checksum"), ("", "become shorter")] {
        dvm.ctl("cordon a").succeeds();
        let job = dvm.job("--preload in/data cat data").start();
        job.await_stderr("is waiting");
        sandbox.write("in/data", contents);
        dvm.ctl("uncordon a").succeeds();
        assert_eq!(job.finish().ends(125, &["in/data", words]).stdout, "");
        assert_eq!(folders(&sandbox), 0);
    }
}

#[test]
fn the_folder_lasts_through_a_restart_and_goes_with_a_killed_daemon() {
    let sandbox = sandbox();
    sandbox.script("rank", "pwd; [ $RLAUNCH_ATTEMPT = 1 ] && exec sleep 600");
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let job = dvm.job("--on-failure restart-job --max-restarts 1 --preload in/data rank").start();
    let places = job.await_lines(2);
    assert_eq!((&places[0], folders(&sandbox)), (&places[1], 1));
    dvm.daemon("a").signal(Signal::SIGKILL);
    job.finish().ends(125, &["a was lost"]);
    wait_until("the folder is gone", || folders(&sandbox) == 0);
}
