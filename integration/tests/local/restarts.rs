//! `--on-failure`, budgets and spares.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal};
use serde_json::json;

/// Says who and where it is, and waits for the file `go`.
const WHO: &str = r#"echo "$RLAUNCH_ATTEMPT $RLAUNCH_RANK $RLAUNCH_HOST"; await go"#;

fn sandbox_with_who() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.script("who", WHO);
    sandbox
}

#[test]
fn under_continue_the_others_finish_and_the_code_reports_the_failure() {
    let sandbox = sandbox_with_who();
    let job = sandbox.rlaunch("--on-failure continue -H a sh -c 'exit 3' : -H b who").start();
    job.await_stderr("rank 0 on a exited with code 3; the other ranks run on");
    sandbox.write("go", "");
    assert_eq!(job.finish().ends(3, &[]).stdout, "0 1 b\n");
}

#[test]
fn under_continue_the_last_rank_to_fail_is_named_too() {
    let sandbox = Sandbox::default();
    sandbox.script("late", "await go; exit 4");
    let job =
        sandbox.rlaunch("--on-failure continue --max-restarts 1 -H a false : -H b late").start();
    job.await_stderr("the other ranks run on");
    sandbox.write("go", "");
    job.finish().ends(1, &["rank 1 on b exited with code 4", "--max-restarts does nothing"]);
}

#[test]
fn a_second_drain_can_cut_the_grace_period_short() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    sandbox.script("deaf", "trap 'echo TERM' TERM; echo; [ $RLAUNCH_HOST = b ] || await never");
    let job = dvm.job("-n 1 --on-failure restart-job deaf").start();
    job.await_lines(1);
    dvm.ctl("drain a --now --grace 1h --no-wait").ends(0, &[]);
    job.await_text("TERM");
    dvm.ctl("drain a --now --grace 0").ends(0, &[]);
    job.finish().ends(0, &["a was drained"]);
}

#[test]
fn more_slots_on_a_host_that_is_up_let_a_queued_job_start() {
    let sandbox = sandbox_with_who();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    dvm.job("--detach who").run().succeeds();
    let queued = dvm.job("-n 1 true").start();
    queued.await_stderr("waiting for free slots");
    dvm.ctl("add a:2").succeeds();
    queued.finish().ends(0, &[]);
}

#[test]
fn restart_rank_runs_only_the_failed_rank_again_and_each_has_its_own_budget() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "flaky",
        r#"echo "$RLAUNCH_RANK $RLAUNCH_ATTEMPT $RLAUNCH_HOST $RLAUNCH_LOCAL_RANK/$RLAUNCH_LOCAL_SIZE"
           [ $RLAUNCH_RANK = 0 ] || [ $RLAUNCH_ATTEMPT = 2 ]"#,
    );
    // If rank 2 failed twice before rank 1 did, b would pass for sick.
    let policy = "--on-failure restart-rank --max-restarts 2 --set job.host_failures=never";
    let job = sandbox.rlaunch(&format!("-H a:2,b:1 {policy} flaky")).run();
    let expected = ["0 0 a 0/2", "1 0 a 1/2", "1 1 a 1/2", "1 2 a 1/2"];
    let expected = [&expected[..], &["2 0 b 0/1", "2 1 b 0/1", "2 2 b 0/1"]].concat();
    assert_eq!(job.sorted_lines(), expected);
    let line = "rank 2 on b exited with code 1; restarting rank 2 as attempt 2 (restart 2 of 2)\n";
    assert_eq!(job.ends(0, &[line]).stderr.lines().count(), 4);
}

#[test]
fn a_restarted_rank_never_meets_what_its_last_attempt_left_behind() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "litter",
        r#"if [ $RLAUNCH_ATTEMPT = 0 ]; then setsid sleep 600 & echo $! >pid; exit 1; fi
           [ ! -e /proc/$(cat pid) ] && touch go"#,
    );
    sandbox.script("bystander", "setsid sleep 600 & await go; kill $!");
    let line = "-H a:2 --on-failure restart-rank --max-restarts 1 -n 1 litter : -n 1 bystander";
    sandbox.rlaunch(line).run().ends(0, &["attempt 1"]);
}

#[test]
fn restart_job_runs_all_ranks_again_in_place_with_a_fresh_name_space() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "rank",
        r#"pmi get key=seen; echo "$RLAUNCH_ATTEMPT $RLAUNCH_RANK $RLAUNCH_HOST ${reply##* }"
           pmi get_my_kvsname; echo "$reply" >>names
           pmi barrier_in; pmi put key=seen value=yes; pmi barrier_in
           [ $RLAUNCH_ATTEMPT = 1 ] || { [ $RLAUNCH_RANK = 1 ] && exit 9; sleep 600; }"#,
    );
    let job = sandbox.rlaunch("-H a,b --on-failure restart-job rank").run();
    let expected = ["0 0 a", "0 1 b", "1 0 a", "1 1 b"].map(|who| format!("{who} msg=not_found"));
    assert_eq!(job.sorted_lines(), expected);
    let line = "rank 1 on b exited with code 9; restarting the job as attempt 1 (restart 1 of 3)";
    assert_eq!((job.code, job.stderr), (0, format!("rlaunch: {line}\n")));
    let names = sandbox.read("names");
    assert_eq!(std::collections::BTreeSet::from_iter(names.lines()).len(), 2);
}

#[test]
fn a_job_that_fails_for_good_ends_with_the_first_cause_and_its_last_words() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "culprit",
        "await ready$RLAUNCH_ATTEMPT; seq 100 >&2; echo out of cheese $RLAUNCH_ATTEMPT >&2; exit 5",
    );
    sandbox.script(
        "victim",
        "trap 'echo noise >&2; exit 1' TERM; touch ready$RLAUNCH_ATTEMPT; sleep 600 & wait",
    );
    let options = "--on-failure restart-job --max-restarts 1 --result-file result";
    let job = sandbox.rlaunch(&format!("{options} -H a victim : -H b culprit")).run().ends(5, &[]);
    let (_, end) = job.stderr.rsplit_once("rlaunch: ").unwrap();
    assert!(end.starts_with("rank 1 on b exited with code 5\n"), "{end}");
    assert!(end.ends_with("out of cheese 1\n") && !end.contains("noise"), "{end}");
    let result: serde_json::Value = serde_json::from_str(&sandbox.read("result")).unwrap();
    assert_eq!(
        [&result["state"], &result["attempt"], &result["exit_code"], &result["cause"]["rank"]],
        [&json!("failed"), &json!(1), &json!(5), &json!(1)]
    );
}

#[test]
fn the_delay_doubles_and_is_announced() {
    let sandbox = Sandbox::default();
    let options = "--on-failure restart-job --max-restarts -1 --set job.restart_delay=600ms";
    let job = sandbox.rlaunch(&format!("{options} false")).start();
    job.await_stderr("as attempt 2 in 1.2s\n");
    job.await_stderr("as attempt 3 in 2.4s\n");
    job.signal(Signal::SIGTERM);
    job.finish().ends(143, &[]);
}

#[test]
fn a_restart_stops_counting_when_its_window_has_passed() {
    let sandbox = Sandbox::default();
    let options = "--on-failure restart-job --max-restarts 1 --set job.restart_window=1ms";
    sandbox.rlaunch(&format!("{options} sh -c '[ $RLAUNCH_ATTEMPT = 3 ]'")).run().ends(0, &[]);
}

#[test]
fn a_program_that_is_missing_is_not_retried() {
    let sandbox = Sandbox::default();
    for policy in ["continue", "restart-rank", "restart-job"] {
        let job = sandbox.rlaunch(&format!("-H a:2,b:2 --on-failure {policy} nowhere")).run();
        assert_eq!(job.ends(127, &["not found"]).stderr.lines().count(), 1);
    }
}

#[test]
fn only_the_ranks_of_a_lost_host_move_to_the_spare() {
    for (policy, again) in [
        ("restart-job", &["1 0 a", "1 1 a", "1 2 d", "1 3 d", "1 4 c", "1 5 c"][..]),
        ("restart-rank", &["1 2 d", "1 3 d"]),
    ] {
        let sandbox = sandbox_with_who();
        // With no timeouts, only the keeper's word can have let the ranks start again.
        let never = "--set reconnect.lease=never --set respawn.max_attempts=0";
        let dvm = Dvm::start(&sandbox, &format!("-H a:2,b:2,c:2,d:2 {never}"));
        let job = dvm.job(&format!("--on-failure {policy} --spares 1 who")).start();
        job.await_lines(6);
        assert_eq!(dvm.host("d")["used"], 0);
        dvm.daemon("b").signal(Signal::SIGKILL);
        job.await_lines(6 + again.len());
        sandbox.write("go", "");
        let job = job.finish().ends(0, &["b was lost"]);
        assert_eq!((&job.sorted_lines()[6..], job.stderr.lines().count()), (again, 1));
    }
}

#[test]
fn with_no_room_a_job_says_what_it_waits_for_and_takes_a_host_that_is_added() {
    let sandbox = sandbox_with_who();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1 --set respawn.max_attempts=0");
    let job = dvm.job("--on-failure restart-job who").start();
    job.await_lines(2);
    dvm.daemon("b").signal(Signal::SIGKILL);
    job.await_stderr("waiting for room to restart 1 rank");
    dvm.await_job(1, "state", "restarting");
    // Its slot on the healthy host is kept for it.
    let later = dvm.job("-n 1 true").start();
    later.await_stderr("waiting");
    dvm.ctl("add c:1").succeeds();
    job.await_lines(4);
    sandbox.write("go", "");
    assert_eq!(job.finish().ends(0, &[]).sorted_lines()[2..], ["1 0 a", "1 1 c"]);
    later.finish().ends(0, &[]);
}

#[test]
fn a_job_that_finds_no_room_in_time_fails() {
    for timeout in ["0s", "50ms"] {
        let sandbox = sandbox_with_who();
        let dvm = Dvm::start(&sandbox, "-H a:1,b:1 --set respawn.max_attempts=0");
        let options = format!("--on-failure restart-rank --set job.restart_timeout={timeout}");
        let job = dvm.job(&format!("{options} who")).start();
        job.await_lines(2);
        dvm.daemon("b").signal(Signal::SIGKILL);
        job.finish().ends(125, &["b was lost", "no room", "job.restart_timeout"]);
    }
}

#[test]
fn spares_must_leave_a_host() {
    let job = Sandbox::default().rlaunch("-H a,b --spares 2 true").run();
    job.ends(2, &["--spares 2 leaves no host"]);
}

#[test]
fn a_drain_now_lets_ranks_checkpoint_and_moves_them_at_no_cost() {
    for (drain, signal) in [("--now", "TERM"), ("--timeout 50ms --signal USR1", "USR1")] {
        let sandbox = Sandbox::default();
        let save = format!("trap 'sleep 0.1; echo saved; exit 0' {signal}");
        sandbox.script("saver", &format!("exec 2>/dev/null; {save}\n{WHO}"));
        let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
        let job = dvm.job("-n 1 --on-failure restart-job --max-restarts 0 saver").start();
        job.await_lines(1);
        dvm.ctl(&format!("drain a {drain}")).ends(0, &[]);
        assert_eq!(dvm.host("a")["state"], "drained");
        job.await_lines(3);
        sandbox.write("go", "");
        assert_eq!(job.finish().ends(0, &["a was drained"]).stdout, "0 0 a\nsaved\n1 0 b\n");
    }
}

#[test]
fn a_drain_now_that_would_end_a_job_needs_force_or_another_policy() {
    let sandbox = sandbox_with_who();
    sandbox.script("stubborn", &format!("trap '' TERM; {WHO}"));
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    let job = dvm.job("-n 1 --set job.kill_grace=never stubborn").start();
    job.await_lines(1);
    dvm.ctl("drain a --now").ends(2, &["would end job 1", "--force", "ctl set 1"]);
    assert_eq!(dvm.host("a")["state"], "up");

    dvm.ctl("set 1 on_failure=restart-rank").succeeds();
    dvm.ctl("drain a --now --grace 0").ends(0, &[]);
    assert_eq!(job.await_lines(2)[1], "1 0 b");

    dvm.ctl("set 1 on_failure=sulk").ends(2, &["restart-job"]);
    dvm.ctl("set 1 on_failure=abort").succeeds();
    dvm.ctl("drain b --now --force --grace 0").ends(0, &[]);
    job.finish().ends(125, &["b was drained"]);
    dvm.ctl("set 1 on_failure=abort").ends(2, &["job 1 has ended"]);
}

#[test]
fn under_ulfm_the_survivors_decide_the_result_if_there_are_any() {
    let sandbox = Sandbox::default();
    sandbox.script("die", "kill -9 $$");
    for (programs, code) in [("die : true", 0), ("die : sh -c 'exit 3'", 3), ("-n 2 die", 137)] {
        sandbox.rlaunch(&format!("--with-ft ulfm {programs}")).run().ends(code, &[]);
    }
    sandbox.rlaunch("--with-ft ulfm --on-failure abort true").run().ends(2, &["--with-ft"]);
}

#[test]
fn a_rank_does_not_move_to_a_host_whose_gpus_are_all_in_use() {
    let sandbox = Sandbox::default();
    sandbox.script("rank", "echo $RLAUNCH_HOST $CUDA_VISIBLE_DEVICES; await go");
    let dvm = Dvm::start(&sandbox, "-H a:4,b:4");
    let job = dvm
        .job("-n 2 --gpus-per-rank 2 -x CUDA_VISIBLE_DEVICES=0,1 --on-failure restart-rank rank")
        .start();
    job.await_lines(2);
    dvm.ctl("drain b --now").ends(0, &[]);
    job.await_stderr("waiting for room");
    dvm.ctl("add c").succeeds();
    job.await_text("c 0,1\n");
    sandbox.write("go", "");
    job.finish().ends(0, &[]);
}
