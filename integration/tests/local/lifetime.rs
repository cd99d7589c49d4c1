//! A DVM's files and controls, when something else tampers with them or stops its head.

use rlaunch_integration::{Counter, Dvm, Launch, Sandbox, Signal, wait_until};

#[test]
fn a_stopped_head_is_reported_and_a_forced_stop_ends_it() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    let job = dvm.job("sh -c 'echo; sleep 600'").start();
    job.await_lines(1);
    let head = dvm.head();
    [head.parent(), head].into_iter().for_each(|process| process.signal(Signal::SIGSTOP));
    let status = sandbox.rlaunch("ctl status").start();
    let words = ["DVM default does not answer", "stopped", "dvm stop --force"];
    sandbox.rlaunch("dvm list").run().ends(0, &words);
    sandbox.rlaunch("dvm stop").run().ends(125, &words);
    status.await_stderr("does not answer");
    sandbox.rlaunch("dvm stop --force").run().succeeds();
    job.finish().ends(125, &["the DVM was stopped"]);
    status.finish();
    sandbox.assert_nothing_left();
}

#[test]
fn a_signal_ends_a_front_end_whose_head_is_stopped() {
    let sandbox = Sandbox::default();
    let job = sandbox.rlaunch("sh -c 'echo; sleep 600'").start();
    job.await_lines(1);
    let head = sandbox.processes_named("rlaunch-head")[0];
    head.signal(Signal::SIGSTOP);
    job.signal(Signal::SIGTERM);
    job.await_stderr("the head does not answer");
    head.signal(Signal::SIGCONT);
    job.finish().ends(143, &[]);
    sandbox.await_nothing_left();
}

#[test]
fn files_that_are_deleted_come_back_and_serve_the_next_head() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    let counter = Counter::start(&dvm, "a");
    for doomed in ["state", "state/default.sock", "state/default.journal", "state/default.pid"] {
        sandbox.command("rm").args(["-r", doomed]).run();
        wait_until("all files are back", || {
            let exists =
                |kind| sandbox.path(&format!("state/default.{kind}")).symlink_metadata().is_ok();
            ["sock", "journal", "log", "pid"].into_iter().all(exists)
        });
        dvm.kill_head();
        counter.await_progress();
    }
    counter.finish();
    dvm.stop();
}

#[test]
fn a_journal_that_is_cut_back_is_written_anew_or_else_ends_the_dvm() {
    let sandbox = Sandbox::default();
    let (dvm, path) = (Dvm::start(&sandbox, "-H a"), sandbox.path("state/default.journal"));
    let length = || path.metadata().unwrap().len();
    let cut_to =
        |length| std::fs::File::options().write(true).open(&path).unwrap().set_len(length).unwrap();
    let (before, counter) = (length(), Counter::start(&dvm, "a"));
    cut_to(before);
    wait_until("the head has mended it", || length() > before);
    dvm.kill_head();
    counter.finish();

    let (before, job) = (length(), dvm.job("sh -c 'echo; sleep 600'").start());
    job.await_lines(1);
    let head = dvm.head();
    head.signal(Signal::SIGSTOP);
    wait_until("the head has stopped", || head.is_stopped());
    cut_to(before);
    head.signal(Signal::SIGKILL);
    job.finish().ends(125, &["the head of DVM default is gone"]);
    sandbox.await_nothing_left();
    assert!(sandbox.read("state/default.log").contains("cut short"));
}

#[test]
fn a_detached_job_can_be_waited_for_after_its_own_dvm_has_gone() {
    let sandbox = Sandbox::default();
    let run = |arguments: &str| {
        assert_eq!(
            sandbox.rlaunch(&format!("--detach {arguments}")).run().succeeds().stdout,
            "1\n"
        );
        sandbox.await_nothing_left();
    };
    let ctl = |arguments: &str| sandbox.rlaunch(&format!("ctl {arguments}")).run();
    run("--name one sh -c 'echo out; exit 3'");
    ctl("wait 1").ends(3, &["exited with code 3"]);
    assert_eq!(ctl("attach 1").ends(3, &[]).stdout, "out\n");
    assert!(sandbox.read("rlaunch-one-1/rlaunch.json").contains(r#""exit_code":3"#));
    ctl("wait 2").ends(2, &["no DVM"]);
    run("true");
    ctl("wait 1").succeeds();

    run("--name good true");
    run("--name bad false");
    ctl("wait 1").ends(2, &["different exit codes", "bad, and in good", "--dvm"]);
    ctl("--dvm bad wait 1").ends(1, &[]);
    ctl("wait 1").ends(2, &["different exit codes"]);
    ctl("--dvm good wait 1").succeeds();
    ctl("wait 1").ends(1, &[]);

    // Its job 1 is none of those.
    Dvm::start(&sandbox, "-H a").stop();
    ctl("wait 1").ends(2, &["no DVM"]);
}
