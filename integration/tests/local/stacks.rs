//! `rlaunch ctl stacks` and `ps`, and the report that comes before a timeout. No tool is needed.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};
use serde_json::{Value, json};

/// Rank 2 reads a pipe for ever. The others wait in a barrier.
const ONE_IS_LATE: &str =
    "pmi init pmi_version=1; echo; [ $RLAUNCH_RANK != 2 ] || exec cat fifo; pmi barrier_in";

/// Its hosts have only these programs, and so no tool that takes stacks.
fn without_tools(sandbox: &Sandbox) -> String {
    sandbox.shell("mkfifo fifo; ln -s /bin/cat /bin/sleep /bin/sh bin/").run().succeeds();
    sandbox.path("bin").display().to_string()
}

#[test]
fn without_tools_ranks_are_folded_by_what_proc_and_pmi_know() {
    let sandbox = Sandbox::default();
    let path = without_tools(&sandbox);
    sandbox.script("app", ONE_IS_LATE);
    let job = sandbox.rlaunch("--job-name solver -H a:2,b:2 app").env("PATH", path).start();
    job.await_lines(4);
    let groups =
        || sandbox.rlaunch("ctl stacks solver --json").run().ends(0, &["install eu-stack"]).json();
    wait_until("the others wait", || groups()[1]["ranks"] == json!([0, 1, 3]));
    assert_eq!((&groups()[0]["ranks"], &groups()[0]["frames"]), (&json!([2]), &json!([])));
    let report = sandbox.rlaunch("ctl stacks").run().succeeds().stdout;
    let summary = report.lines().next().unwrap();
    assert!(summary.starts_with("rank 2 on b sleeping"), "{report}");
    assert!(summary.ends_with("; ranks 0-1,3 waiting in a PMI barrier"), "{report}");
}

#[test]
fn a_tool_that_hangs_costs_a_bounded_time_and_leaves_the_rank_running() {
    let sandbox = Sandbox::default();
    sandbox.script("eu-stack", "for pid; do :; done; kill -STOP $pid; exec sleep 600");
    sandbox.script("app", "echo; exec cat fifo");
    sandbox.shell("mkfifo fifo").run().succeeds();
    let job = sandbox.rlaunch("app").start();
    job.await_lines(1);
    wait_until("it has begun", || !sandbox.processes_named("cat").is_empty());
    assert!(sandbox.rlaunch("ctl stacks").run().succeeds().stdout.contains("took too long"));
    sandbox.write("fifo", "");
    job.finish().succeeds();
    sandbox.assert_nothing_left();
}

#[test]
fn a_host_that_does_not_answer_is_a_group_of_its_own() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    dvm.ctl("stacks").ends(2, &["no job runs"]);
    dvm.ctl("stacks 7").ends(2, &["no job 7"]);
    dvm.job("--detach -n 2 sleep 600").run().succeeds();
    dvm.await_job(1, "state", "running");
    dvm.daemon("b").signal(Signal::SIGSTOP);
    dvm.await_host("b", "state", "unreachable");
    assert!(dvm.ctl("stacks").stdout.contains("rank 1 on b: out of reach"));
    let row = &dvm.ctl("ps --json").json()[1];
    assert_eq!((&row["host"], &row["state"]), (&json!("b"), &Value::Null));
}

#[test]
fn ps_shows_each_ranks_state_usage_and_silence() {
    let sandbox = Sandbox::default();
    let job = sandbox
        .rlaunch("-H a:2 -n 1 sh -c 'while :; do :; done' : -n 1 sh -c 'echo; sleep 600; :'")
        .start();
    job.await_lines(1);
    let ranks = || sandbox.rlaunch("ctl ps --json").run().json();
    let exceeds = |rank: usize, field, least| ranks()[rank][field].as_f64() > Some(least);
    wait_until("they have run a while", || {
        exceeds(0, "cpu_seconds", 0.2) && exceeds(1, "silent_seconds", 1.0)
    });
    assert_eq!(
        (&ranks()[0]["state"], &ranks()[1]["state"]),
        (&json!("running"), &json!("sleeping"))
    );
    assert!(exceeds(1, "rss_bytes", 100e3) && !exceeds(1, "cpu_seconds", 0.2));
    let table = sandbox.rlaunch("ctl ps").run().succeeds().stdout;
    assert!(
        ["STATE", "CPU", "MEMORY", "SILENT", "sleeping"].iter().all(|word| table.contains(word)),
        "{table}"
    );
}

#[test]
fn each_timeout_reports_where_the_ranks_are_before_it_stops_them_and_keeps_that() {
    for option in ["--timeout", "--hang-timeout", "--silence-timeout"] {
        let sandbox = Sandbox::default();
        let path = without_tools(&sandbox);
        sandbox.script("app", &format!("trap 'echo stopped >&2; exit' TERM; {ONE_IS_LATE}"));
        let line = format!("{option} 3s --result-file result -H a:2,b:2 app");
        let job = sandbox
            .rlaunch(&line)
            .env("PATH", path)
            .run()
            .ends(124, &[option, "where the ranks are: rank 2 on b"]);
        assert!(
            job.stderr.find("where the ranks are") < job.stderr.find("stopped"),
            "{}",
            job.stderr
        );
        let cause = &serde_json::from_str::<Value>(&sandbox.read("result")).unwrap()["cause"];
        assert_eq!(cause["stacks"][0]["ranks"], json!([2]), "{option}");
        assert_eq!(cause["rank"], json!((option != "--timeout").then_some(2)));
    }
}

#[test]
fn ranks_that_hang_alike_are_not_blamed_one_above_another() {
    let sandbox = Sandbox::default();
    let job = sandbox.rlaunch("--hang-timeout 3s --result-file result -H a:2,b:2 sleep 600").run();
    job.ends(124, &["ranks 0-3 showed no sign of life", "none stands out"]);
    let cause = &serde_json::from_str::<Value>(&sandbox.read("result")).unwrap()["cause"];
    assert_eq!((&cause["rank"], &cause["host"]), (&Value::Null, &Value::Null));
}

#[test]
fn a_slow_tool_does_not_pass_for_a_hang() {
    for option in ["--hang-timeout", "--silence-timeout"] {
        let sandbox = Sandbox::default();
        sandbox
            .script("eu-stack", "for pid; do :; done; kill -STOP $pid; sleep 3; kill -CONT $pid");
        // The rank is its own worker, and waits for no child.
        sandbox.script(
            "app",
            "until [ -e go ]; do : >$RLAUNCH_HEARTBEAT; [ $began ] || echo; began=1; done",
        );
        let job = sandbox.rlaunch(&format!("{option} 1s app")).start();
        job.await_lines(1);
        sandbox.rlaunch("ctl stacks").run().succeeds();
        sandbox.write("go", "");
        job.finish().succeeds();
    }
    Sandbox::default().rlaunch("--silence-timeout 1ns sleep 600").run().ends(124, &[]);
}
