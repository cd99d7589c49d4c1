//! Jobs without a front end: `--detach`, `--result-file`, `ctl wait` and `ctl attach`.

use std::process::Stdio;

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};
use serde_json::Value;

fn result(sandbox: &Sandbox) -> Value {
    wait_until("there is a result", || sandbox.path("result").exists());
    serde_json::from_str(&sandbox.read("result")).unwrap()
}

#[test]
fn a_detached_job_writes_to_files_and_can_be_waited_for_and_attached_to() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    sandbox.script("work", "echo one; echo oops >&2; await go; echo two; exit 6");
    assert_eq!(dvm.job("--detach --result-file result work").run().succeeds().stdout, "1\n");

    let [left, attached] = [(); 2].map(|()| sandbox.rlaunch("ctl attach 1").start());
    let waiting = sandbox.rlaunch("ctl wait 1").start();
    left.await_text("one\n");
    left.signal(Signal::SIGINT);
    left.finish();
    assert_eq!(dvm.status()["jobs"][0]["state"], "running");
    sandbox.write("go", "");

    assert_eq!(waiting.finish().ends(6, &["exited with code 6"]).stdout, "");
    let file = |name| sandbox.read(&format!("rlaunch-default-1/{name}"));
    assert_eq!([file("0.out"), file("0.err")], ["one\ntwo\n", "oops\n"]);
    assert!(file("rlaunch.log").contains("exited with code 6"));
    assert_eq!(result(&sandbox), dvm.ctl("jobs --json").json()[0]);
    for attached in [attached.finish(), dvm.ctl("attach 1")] {
        assert_eq!(attached.ends(6, &["oops\n"]).stdout, "one\ntwo\n");
    }
    dvm.ctl("wait 1").ends(6, &[]);
    dvm.ctl("wait 2").ends(2, &["no job 2"]);
    dvm.stop();
}

#[test]
fn a_detached_job_with_a_dvm_of_its_own_takes_it_down_when_it_ends() {
    let sandbox = Sandbox::default();
    sandbox.script("work", "echo $RLAUNCH_ATTEMPT; await go; [ $RLAUNCH_ATTEMPT = 1 ]");
    let options = "--detach --output-dir out --result-file result --on-failure restart-job";
    assert_eq!(sandbox.rlaunch(&format!("{options} -H a work")).run().succeeds().stdout, "1\n");
    let attached = sandbox.rlaunch("ctl attach 1").start();
    attached.await_lines(1);
    sandbox.write("go", "");
    assert_eq!(attached.finish().ends(0, &["attempt 1"]).stdout, "0\n1\n");
    assert_eq!(result(&sandbox)["state"], "succeeded");
    assert_eq!(sandbox.read("out/0.out"), "0\n1\n");
    sandbox.await_nothing_left();
}

#[test]
fn what_keeps_a_detached_job_from_starting_is_said_at_once() {
    let mut sandbox = Sandbox::default();
    sandbox.rlaunch("--detach -H a:1 -n 2 true").run().ends(2, &["not enough slots"]);
    sandbox
        .rlaunch("--detach --result-file no/such true")
        .run()
        .ends(2, &["--result-file", "no/such"]);
    sandbox.fake_ssh("echo denied; exit 255");
    sandbox.rlaunch("--detach -H a --result-file result true").run().ends(125, &["denied"]);
    sandbox.assert_nothing_left();
}

#[test]
fn queued_jobs_start_in_the_order_in_which_they_came() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    sandbox.script("work", "[ $RLAUNCH_RANK = 1 ] || echo $RLAUNCH_JOB >>order; await go");
    // The third would fit beside the first, but may not pass the second.
    for ranks in [1, 2, 1, 2, 2] {
        dvm.job(&format!("--detach -n {ranks} --result-file result work")).run().succeeds();
    }
    assert_eq!(dvm.status()["jobs"][2]["state"], "queued");
    dvm.ctl("kill 4").succeeds();
    assert_eq!(result(&sandbox)["state"], "cancelled");
    sandbox.write("go", "");
    dvm.ctl("wait 5").succeeds();
    assert_eq!(sandbox.read("order"), "1\n2\n3\n5\n");
}

#[test]
fn a_job_whose_front_end_dies_is_detached() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    sandbox.script("chatty", "echo; await go; seq 300000");
    let job = dvm.job("--result-file result chatty").stdin(Stdio::piped()).start();
    job.await_lines(1);
    dvm.ctl("attach 1").ends(2, &["not detached"]);
    job.signal(Signal::SIGKILL);
    sandbox.write("go", "");
    dvm.ctl("wait 1").succeeds();
    let expected = String::from_iter((1..=300_000).map(|n| format!("{n}\n")));
    assert!(sandbox.read("rlaunch-default-1/0.out").trim_start() == expected);
    assert_eq!(result(&sandbox)["state"], "succeeded");
}

#[test]
fn a_detached_job_whose_output_cannot_be_written_fails_and_says_why() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    std::fs::create_dir(sandbox.path("out")).unwrap();
    std::os::unix::fs::symlink("/dev/full", sandbox.path("out/0.out")).unwrap();
    dvm.job("--detach --output-dir out --result-file result yes").run().succeeds();
    dvm.ctl("wait 1").ends(125, &["out/0.out", "No space left"]);
    assert_eq!(result(&sandbox)["exit_code"], 125);
}

#[test]
fn the_files_of_an_earlier_dvms_job_are_set_aside() {
    let sandbox = Sandbox::default();
    for word in ["one", "two", "three"] {
        let dvm = Dvm::start(&sandbox, "-H a");
        dvm.job(&format!("--detach echo {word}")).run().succeeds();
        dvm.ctl("wait 1").succeeds();
        dvm.stop();
    }
    let outputs =
        [".1", ".2", ""].map(|end| sandbox.read(&format!("rlaunch-default-1{end}/0.out")));
    assert_eq!(outputs, ["one\n", "two\n", "three\n"]);
}

#[test]
fn a_detached_job_has_a_result_even_if_its_head_is_gone_for_good() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    dvm.job("--detach --result-file result sh -c 'echo; sleep 600'").run().succeeds();
    sandbox.await_lines("rlaunch-default-1/0.out", 1);
    dvm.kill_head_and_keeper();
    assert_eq!(result(&sandbox)["exit_code"], 125);
    sandbox.await_nothing_left();
}

#[test]
fn a_result_follows_the_output_on_a_descriptor_and_is_refused_where_it_would_be_lost() {
    let sandbox = Sandbox::default();
    sandbox
        .shell("rlaunch --result-file /dev/stdout echo first >log; mkfifo fifo")
        .run()
        .succeeds();
    assert!(sandbox.read("log").starts_with("first\n{"));
    sandbox.rlaunch("--detach --result-file /dev/stdout true").run().ends(2, &["name a file"]);
    sandbox.rlaunch("--result-file fifo true").run().ends(2, &["named pipe"]);
}

#[test]
fn a_suspended_job_does_not_restart_and_goes_on_when_its_front_end_dies() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    // It starts no child: a shell that is stopped within a vfork never shows as stopped.
    sandbox.script("work", "echo; until [ -e go ]; do :; done");
    let job = dvm.job("--on-failure restart-rank --set job.restart_delay=0 work").start();
    job.await_lines(2);
    let ranks = sandbox.processes_named("work");
    job.signal(Signal::SIGTSTP);
    wait_until("the ranks stop", || ranks.iter().all(|rank| rank.is_stopped()));
    ranks[0].signal(Signal::SIGKILL);
    dvm.await_job(1, "state", "restarting");
    dvm.job("-H b --oversubscribe true").run().succeeds();
    assert_eq!(dvm.status()["jobs"][0]["attempt"], 0);

    sandbox.write("go", "");
    job.signal(Signal::SIGKILL);
    dvm.ctl("wait 1").ends(0, &[]);
}
