//! 0, `never` and the largest value of every duration and count: each is taken or refused, and none
//! makes any process panic or hang.

use std::fs;

use rlaunch_integration::{Dvm, Finished, Launch, Sandbox, Signal, wait_until};

const LARGEST_COUNT: &str = "4294967295";
const LARGEST_DURATION: &str = "18446744073709551615s";
/// The longest that is not taken for "never".
const LONGEST_REAL_DURATION: &str = "36500days";
const EXTREMES: [&str; 6] =
    ["0", "never", "-1", LARGEST_COUNT, LARGEST_DURATION, "99999999999999999999999"];

/// No process has panicked, here or in a log.
#[track_caller]
fn assert_sound(sandbox: &Sandbox, line: &str, run: &Finished, codes: &[i32]) {
    let files = fs::read_dir(sandbox.path("state")).into_iter().flatten().flatten();
    let logs =
        files.map(|file| file.path()).filter(|path| path.extension() == Some("log".as_ref()));
    let said = String::from_iter(logs.flat_map(fs::read_to_string)) + &run.stderr;
    assert!(codes.contains(&run.code), "{line}: exit code {}: {said}", run.code);
    assert!(!said.contains("panicked"), "{line}: {said}");
}

/// Those in a help text whose value is a count or a duration.
fn numeric_options(help: &str) -> Vec<String> {
    let rows = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    let numeric = rows.filter_map(|row| {
        let (names, rest) = row.split_once(" <")?;
        let kind = rest.split('>').next()?;
        let is_numeric = ["N", "R", "DURATION", "PORT", "N|MIN:MAX"].contains(&kind);
        is_numeric.then(|| names.rsplit(' ').next().unwrap().to_owned())
    });
    numeric.collect()
}

fn numeric_keys(sandbox: &Sandbox) -> Vec<String> {
    let keys = sandbox.rlaunch("config --json").run().json();
    let keys = keys.as_object().unwrap().keys();
    let takes_number = |key: &&String| {
        let others = "--set reconnect.initial_delay=0 --set link.timeout=20ms";
        let as_text = sandbox.rlaunch(&format!("config {others} --set {key}=3")).run();
        as_text.code == 0
    };
    keys.filter(takes_number).filter(|key| *key != "network.ports").cloned().collect()
}

/// The keys that must be no smaller than this one.
fn companions(key: &str, value: &str) -> String {
    match key {
        "link.timeout" => "--set reconnect.lease=never".into(),
        "reconnect.initial_delay" => format!("--set reconnect.max_delay={value}"),
        "reconnect.max_delay" => "--set reconnect.initial_delay=0".into(),
        _ => String::new(),
    }
}

#[test]
fn every_option_of_a_job() {
    let sandbox = Sandbox::default();
    let options = numeric_options(&sandbox.rlaunch("--help").run().stdout);
    assert!(options.contains(&"--grace".into()) && options.contains(&"--np".into()), "{options:?}");
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    for option in options {
        for value in EXTREMES.into_iter().chain(["1024", "65535", "10000000"]) {
            for work in ["--torch", "--array 1-2", "--array 1-2 --ranks-per-task 1"] {
                let line = format!("{work} {option} {value} true");
                let run = dvm.job(&line).run();
                assert_sound(&sandbox, &line, &run, &[0, 2]);
                // A mode that refuses the option does so for every value, and the parser for every mode.
                if run.stderr.contains("invalid value") {
                    break;
                }
            }
        }
    }
    for line in ["--array 4294967294-4294967295", "--array 0-4294967295:4294967295"] {
        let run = dvm.job(&format!("{line} echo")).run();
        assert_eq!(run.ends(0, &[]).stdout.lines().count(), 2);
    }
    dvm.job("--array 0-4294967295 --timeout 0.1 true").run().ends(124, &[]);
    assert_eq!(dvm.events("head_restarted").len(), 0);
    dvm.assert_nobody_was_lost();
    dvm.stop();
}

#[test]
fn the_largest_world_of_torchrun_nodes_is_counted_right() {
    let sandbox = Sandbox::default();
    let line = "--torch --nnodes 10000000 --node-rank 9999999 --ppn 430 --show-ranks 0 printenv WORLD_SIZE";
    assert_eq!(sandbox.rlaunch(line).run().succeeds().stdout, "4300000000\n");
}

#[test]
fn every_key_of_the_configuration() {
    let sandbox = Sandbox::default();
    let keys = numeric_keys(&sandbox);
    assert!(
        keys.contains(&"job.linger".into()) && keys.contains(&"tree.fanout".into()),
        "{keys:?}"
    );
    for key in keys {
        for value in ["0", "never", LARGEST_COUNT, LARGEST_DURATION] {
            let line = format!("-H a:1,b:1 {} --set {key}={value} true", companions(&key, value));
            assert_sound(&sandbox, &line, &sandbox.rlaunch(&line).run(), &[0, 2]);
        }
    }
    sandbox.write("nics", r#"[{"a": 1}]"#);
    for value in ["0", "'never'", "'18446744073709551615s'"] {
        for table in [
            format!("device=[{{path='/dev/null', wait={value}}}]"),
            format!("health=[{{command=['true'], timeout={value}}}]"),
            format!(
                "credentials=[{{command=['sh', '-c', 'cat ~/nics'], env={{A='a'}}, timeout={value}}}]"
            ),
        ] {
            let run = sandbox.rlaunch(&format!("--set \"{table}\" true")).run();
            assert_sound(&sandbox, &table, &run, &[0, 2]);
        }
    }
    sandbox.await_nothing_left();
}

/// Each limit at this duration and at the largest count. Delays stay short, since they would be waited for.
fn endless_patience(duration: &str) -> String {
    let durations = "launch.timeout reconnect.lease respawn.window job.restart_window \
                     job.max_restart_delay job.restart_timeout job.grow_delay job.kill_grace job.linger";
    let counts = "launch.concurrency launch.max_attempts tree.fanout reconnect.max_attempts \
                  respawn.max_attempts job.max_restarts job.host_failures";
    let durations =
        durations.split_whitespace().filter(|key| duration != "never" || !key.ends_with("t_delay"));
    let durations = durations.map(|key| format!("{key} = '{duration}'\n"));
    let counts = counts.split_whitespace().map(|key| format!("{key} = {LARGEST_COUNT}\n"));
    durations.chain(counts).collect()
}

/// Most limits are looked at only when something fails or is stopped.
#[test]
fn all_limits_at_their_largest_carry_jobs_through_failures_and_stops() {
    for (duration, dvm_options) in [
        ("never", "--set link.timeout=never"),
        (LONGEST_REAL_DURATION, "--set link.timeout=10000days"),
        (LARGEST_DURATION, "--heads 3"),
        (LONGEST_REAL_DURATION, "--heads 3"),
    ] {
        let sandbox = Sandbox::default();
        sandbox.write(".config/rlaunch/config.toml", endless_patience(duration));
        sandbox.script("second-time", "[ $RLAUNCH_ATTEMPT = 1 ]");
        sandbox.script("waits", "echo $RLAUNCH_HOST; exec sleep 600");
        let dvm = Dvm::start(&sandbox, &format!("-H a:1,b:1,c:1,d:1 {dvm_options}"));
        let limits =
            format!("--timeout {duration} --hang-timeout {duration} --silence-timeout {duration}");
        dvm.job(&format!("{limits} -n 1 --on-failure restart-job second-time")).run().ends(0, &[]);
        for work in ["--array 1-2", "--array 1-2 --ranks-per-task 1"] {
            dvm.job(&format!("{work} --task-timeout 0.1 waits")).run().ends(123, &[]);
            let patient =
                format!("{work} --task-timeout {duration} --retries {LARGEST_COUNT} true");
            dvm.job(&patient).run().ends(0, &[]);
        }

        let job = dvm.job(&format!("{limits} -H d --on-failure restart-job waits")).start();
        job.await_lines(1);
        let daemon = dvm.daemon("d");
        daemon.signal(Signal::SIGKILL);
        job.await_lines(2);
        dvm.ctl(&format!("drain c --timeout {duration} --grace {duration}")).ends(0, &[]);
        job.signal(Signal::SIGTERM);
        assert_sound(&sandbox, duration, &job.finish(), &[143]);
        wait_until("d is up", || dvm.host("d")["state"] == "up");
        assert_eq!(dvm.events("head_restarted").len(), 0);
        sandbox.rlaunch("dvm stop").run().succeeds();
        sandbox.await_nothing_left();
    }
}

#[test]
fn every_option_of_ctl() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    dvm.job("--detach -n 1 echo line").run().succeeds();
    dvm.ctl("wait 1").succeeds();
    let help = dvm.ctl("--help").stdout;
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for command in commands.map_while(|row| row.split_whitespace().next()) {
        if command == "help" {
            continue;
        }
        for option in numeric_options(&dvm.ctl(&format!("{command} --help")).stdout) {
            let operands = match command {
                "drain" => "--dry-run b",
                "exec" => "true",
                _ => "1",
            };
            for value in EXTREMES.into_iter().chain(["18446744073709551615"]) {
                let line = format!("{command} {option}={value} {operands}");
                assert_sound(&sandbox, &line, &dvm.ctl(&line), &[0, 2, 124]);
            }
        }
    }
    dvm.assert_nobody_was_lost();
}

#[test]
fn several_heads_refuse_a_link_that_never_times_out() {
    let sandbox = Sandbox::default();
    for duration in ["never", LARGEST_DURATION] {
        let never = format!("--set link.timeout={duration} --set reconnect.lease=never");
        for line in ["dvm start -H a,b,c --heads 3", "-H a,b,c --set head.replicas=3"] {
            let program = if line.starts_with("dvm") { "" } else { "true" };
            let run = sandbox.rlaunch(&format!("{line} {never} {program}")).run();
            run.ends(2, &["link.timeout", "several heads"]);
        }
        // Too small for several heads, so it has one.
        sandbox.rlaunch(&format!("--set head.replicas=3 {never} true")).run().succeeds();
    }
    sandbox.await_nothing_left();
}
