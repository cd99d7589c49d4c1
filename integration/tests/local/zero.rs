//! 0 means none or no wait, or is refused. It never means a default.

use rlaunch_integration::{Dvm, Launch, Sandbox};

const REFUSED: [&str; 10] = [
    "head.replicas",
    "job.restart_window",
    "launch.concurrency",
    "launch.max_attempts",
    "launch.min_hosts",
    "launch.timeout",
    "link.timeout",
    "reconnect.lease",
    "respawn.window",
    "tree.fanout",
];

#[test]
fn each_number_and_duration_in_the_configuration_keeps_a_zero_or_refuses_it() {
    let sandbox = Sandbox::default();
    let defaults = sandbox.rlaunch("config --json").run().json();
    let is_numeric = |default: &serde_json::Value| {
        let text = default["value"].to_string();
        text.trim_start_matches('"').starts_with(|c: char| c.is_ascii_digit()) || text == r#""all""#
    };
    for (key, _) in defaults.as_object().unwrap().iter().filter(|(_, value)| is_numeric(value)) {
        for zero in
            ["0", "0s"].into_iter().take(1 + usize::from(defaults[key]["value"].is_string()))
        {
            let options = format!("--set reconnect.initial_delay=0 --set {key}={zero}");
            let job = sandbox.rlaunch(&format!("{options} true")).run();
            match REFUSED.contains(&&**key) {
                true => job.ends(2, &[key]),
                false => job.succeeds(),
            };
        }
    }
}

#[test]
fn a_zero_that_would_end_every_job_is_refused() {
    let sandbox = Sandbox::default();
    for options in [
        "--timeout 0",
        "--hang-timeout 0s",
        "--set \"credentials=[{command=['a'], env={A='a'}, timeout=0}]\"",
    ] {
        sandbox.rlaunch(&format!("{options} true")).run().ends(2, &["more than zero"]);
    }
    sandbox.rlaunch("true").env("MPIEXEC_TIMEOUT", "0").run().ends(2, &["more than zero"]);
}

/// Each zero stands in for a wait that is far longer than any test's patience, or is quoted back.
#[test]
fn a_zero_wait_is_no_wait() {
    let sandbox = Sandbox::default();
    let slow = "job = { kill_grace = '1h', restart_delay = '1h', max_restart_delay = '1h' }";
    sandbox.write(".config/rlaunch/config.toml", slow);
    sandbox.script("stubborn", "trap '' TERM; echo; exec sleep 600");
    sandbox.script("second-time", "[ $RLAUNCH_ATTEMPT = 1 ]");
    let missing = sandbox.rlaunch("--set \"device=[{path='/no/device', wait=0}]\" true").run();
    assert!(!missing.ends(125, &["is missing"]).stderr.contains("waiting"));
    for key in ["restart_delay", "max_restart_delay"] {
        sandbox
            .rlaunch(&format!("--on-failure restart-job --set job.{key}=0 second-time"))
            .run()
            .ends(0, &[]);
    }

    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    let job = dvm.job("-H a --set job.kill_grace=0 stubborn").start();
    job.await_lines(1);
    dvm.ctl("kill 1").succeeds();
    job.finish().ends(143, &[]);
    let job = dvm
        .job(
            "--on-failure restart-rank --set job.restart_timeout=0 --set job.kill_grace=0 stubborn",
        )
        .start();
    job.await_lines(2);
    dvm.ctl("drain a --now").ends(0, &[]);
    job.finish().ends(125, &["within 0s"]);
    let job = dvm.job("stubborn").start();
    job.await_lines(1);
    dvm.ctl("drain b --timeout 0 --grace 0 --force").ends(0, &["stopping 1 rank"]);
    job.finish().ends(125, &["b was drained"]);
}
