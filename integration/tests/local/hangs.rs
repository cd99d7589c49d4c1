//! `--hang-timeout` and `--silence-timeout`. A test that shows a rank to be spared lets several timeouts pass.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::{Launch, Running, Sandbox};

const SEVERAL_TIMEOUTS: Duration = Duration::from_secs(4);

#[test]
fn a_silent_rank_has_hung() {
    let sandbox = Sandbox::default();
    let job = sandbox.rlaunch("--hang-timeout 1.5s -H a sh -c 'echo stuck >&2; sleep 600'").run();
    job.ends(
        124,
        &["rank 0 on a showed no sign of life for 1.5s", "ended with:\n           stuck"],
    );
    sandbox.rlaunch("--hang-timeout 0 true").run().ends(2, &["more than zero"]);
}

#[test]
fn a_hung_rank_is_restarted() {
    let sandbox = Sandbox::default();
    sandbox.script("once", "[ $RLAUNCH_ATTEMPT$RLAUNCH_RANK != 01 ] || sleep 600");
    for policy in ["restart-rank", "restart-job"] {
        let job =
            sandbox.rlaunch(&format!("-n 2 --hang-timeout 1s --on-failure {policy} once")).run();
        job.ends(0, &["rank 1 on", "no sign of life", "attempt 1"]);
    }
}

#[test]
fn printing_touching_the_heartbeat_and_waiting_in_a_barrier_are_not_hanging() {
    let sandbox = Sandbox::default();
    sandbox.script("live", r#"until [ -e go ]; do eval "$1"; sleep 0.05; done; pmi barrier_in"#);
    let ranks = "live 'printf .' : live 'touch $RLAUNCH_HEARTBEAT' : live 'break'";
    let job = sandbox.rlaunch(&format!("--hang-timeout 1s {ranks}")).start();
    sleep(SEVERAL_TIMEOUTS);
    sandbox.write("go", "");
    job.finish().succeeds();
}

#[test]
fn the_heartbeat_can_be_touched_with_nobody_watching() {
    Sandbox::default().rlaunch("sh -c 'touch $RLAUNCH_HEARTBEAT'").run().succeeds();
}

#[test]
fn time_behind_a_stalled_reader_does_not_count() {
    let sandbox = Sandbox::default();
    let mut job = Running::unread(&mut sandbox.rlaunch("--hang-timeout 1s -n 2 seq 2000000"));
    sleep(SEVERAL_TIMEOUTS);
    job.read_stdout();
    assert_eq!(job.finish().succeeds().stdout.lines().count(), 4_000_000);
}

#[test]
fn one_lively_rank_keeps_a_job_from_being_silent() {
    for sign in ["printf .", "touch $RLAUNCH_HEARTBEAT"] {
        let sandbox = Sandbox::default();
        sandbox.script("lively", &format!("until [ -e go ]; do {sign}; sleep 0.05; done"));
        sandbox.script("quiet", "await go");
        let job = sandbox.rlaunch("--silence-timeout 1s -H a,b -n 1 quiet : -n 1 lively").start();
        sleep(SEVERAL_TIMEOUTS);
        sandbox.write("go", "");
        job.finish().succeeds();
    }
}

#[test]
fn a_silent_job_meets_its_policy() {
    let sandbox = Sandbox::default();
    sandbox.script("once", "[ $RLAUNCH_ATTEMPT != 0 ] || exec sleep 600");
    for (policy, code) in
        [("abort", 124), ("continue", 124), ("restart-rank", 0), ("restart-job", 0)]
    {
        let line = format!("-H a,b -n 2 --silence-timeout 1s --on-failure {policy} once");
        sandbox.rlaunch(&line).run().ends(code, &["for 1s (--silence-timeout)"]);
    }
    sandbox.assert_nothing_left();
}
