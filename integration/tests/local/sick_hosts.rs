//! Hosts that keep failing a job, hosts that fail a health check, and spares.

use rlaunch_integration::{Dvm, Launch, Sandbox};

const FAILS_ON_B: &str = r#"sh -c '[ $RLAUNCH_HOST != b ] || exit 7; echo $RLAUNCH_HOST'"#;

fn states(dvm: &Dvm) -> Vec<String> {
    let status = dvm.status();
    status["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|host| host["state"].as_str().unwrap().into())
        .collect()
}

#[test]
fn ranks_leave_a_host_that_keeps_failing_them_and_it_stays_cordoned() {
    for policy in ["restart-job", "restart-rank"] {
        let sandbox = Sandbox::default();
        let dvm = Dvm::start(&sandbox, "-H a:2,b:2,c:2");
        // Slots that fell free on `a` would do as well as the spare's.
        sandbox.script("rank", "case $RLAUNCH_HOST in a) await moved;; b) exit 7;; c) touch moved;; esac; echo $RLAUNCH_HOST");
        let job = dvm.job(&format!("--on-failure {policy} --spares 1 --max-restarts 3 rank")).run();
        let job = job.ends(0, &["b: cordoned, since 2 failures of job 1 began there"]);
        assert!(job.stdout.contains('c'), "{policy}");
        assert_eq!(states(&dvm), ["up", "cordoned", "up"]);
        assert_eq!(dvm.host("b")["reason"], "2 failures of job 1 began there");
    }
}

#[test]
fn without_room_or_with_the_rule_off_the_ranks_stay() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1,c:1");
    for options in ["", "--spares 1 --set job.host_failures=never"] {
        dvm.job(&format!("--on-failure restart-job {options} {FAILS_ON_B}"))
            .run()
            .ends(7, &["restart 3 of 3"]);
    }
    assert_eq!(dvm.hosts_with_event("cordon"), [""; 0]);
}

#[test]
fn a_failure_that_follows_the_rank_gives_the_host_back() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H 'n[1-8]:1'");
    let job = dvm
        .job("-n 3 --on-failure restart-job --max-restarts 5 sh -c '[ $RLAUNCH_RANK != 1 ]'")
        .run();
    job.ends(1, &["n2: cordoned", "n2: in use again, since the failure has followed rank 1"]);
    assert_eq!(
        (dvm.hosts_with_event("cordon"), states(&dvm)),
        (vec!["n2".into()], vec!["up".into(); 8])
    );
}

#[test]
fn a_job_that_fails_everywhere_leaves_no_host_cordoned() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H 'n[1-8]:1'");
    sandbox.write("typo.toml", "[[health]]\ncommand = ['no-such-check']");
    for (options, code) in
        [("restart-job", 1), ("restart-rank", 1), ("restart-job --config typo.toml", 125)]
    {
        for budget in [2, 5] {
            dvm.job(&format!("-n 3 --max-restarts {budget} --on-failure {options} false"))
                .run()
                .ends(code, &[]);
            assert_eq!(states(&dvm), ["up"; 8], "{options} {budget}");
        }
    }
}

#[test]
fn a_health_check_runs_before_each_attempt_and_its_failure_is_free() {
    let sandbox = Sandbox::default();
    sandbox.script("check", "echo $RLAUNCH_HOST >>checked; [ ! -e sick-$RLAUNCH_HOST ] || { echo GPU 3 is gone; exit 4; }");
    sandbox.script(
        "app",
        "[ $RLAUNCH_ATTEMPT != 0 ] || { touch sick-a; exit 1; }; echo $RLAUNCH_HOST",
    );
    sandbox.write("site.toml", "[[health]]\ncommand = ['check']");
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1 --config site.toml");
    let job = dvm.job("-n 1 --on-failure restart-job --max-restarts 1 app").run();
    assert_eq!(job.ends(0, &["a: cordoned"]).stdout, "b\n");
    assert_eq!(sandbox.read("checked"), "a\na\nb\n");
    assert_eq!(
        dvm.host("a")["reason"],
        "the health command check exited with code 4: GPU 3 is gone"
    );
}

#[test]
fn a_health_check_that_hangs_is_ended_and_no_rank_starts() {
    let sandbox = Sandbox::default();
    sandbox.write("site.toml", "[[health]]\ncommand = ['sleep', '600']\ntimeout = '200ms'");
    let job = sandbox.rlaunch("--config site.toml -H a,b echo started").run();
    assert_eq!(
        job.ends(125, &["the health command sleep did not end within its timeout of 0.2s"]).stdout,
        ""
    );
    sandbox.assert_nothing_left();
    sandbox.write("site.toml", "[[health]]\ntimeout = '1s'");
    sandbox.rlaunch("--config site.toml true").run().ends(2, &["site.toml:1", "it has no command"]);
}

#[test]
fn the_example_for_gpus_names_what_is_wrong() {
    let sandbox = Sandbox::default();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/gpu-health.sh");
    for (nvidia_smi, expected) in [
        ("echo '0, 0, Not Active'; echo '1, [N/A], Not Active'", ""),
        ("echo '0, 0, Not Active'", "only 1 of 2 GPUs answer\n"),
        (
            "echo '0, 0, Not Active'; echo '1, 5, Not Active'",
            "GPU 1 has 5 uncorrected ECC errors\n",
        ),
        ("echo '0, 0, Active'; echo '1, 0, Not Active'", "GPU 0 is throttled for heat\n"),
        ("echo no driver; exit 9", "nvidia-smi fails: no driver\n"),
    ] {
        sandbox.script("nvidia-smi", nvidia_smi);
        let check = sandbox.command(example).arg("2").run();
        assert_eq!((&*check.stdout, check.code), (expected, i32::from(!expected.is_empty())));
    }
}

#[test]
fn a_host_that_is_down_at_the_start_uses_up_a_spare_and_the_job_keeps_its_size() {
    for (down, options) in [
        ("c", "--spares 1"),
        ("a", "--spares 1"),
        ("c", "--spares 1 --set launch.min_hosts=2"),
        ("b", "--nnodes 2"),
    ] {
        let mut sandbox = Sandbox::default();
        sandbox.fake_ssh(&format!("[ $host != {down} ] || exit 255"));
        sandbox.write("hf", "a slots=1\nb slots=1\nc slots=1\n");
        for hosts in ["--hostfile hf", "-H a,b,c"] {
            let line =
                format!("{hosts} {options} --on-failure restart-job sh -c 'echo $RLAUNCH_SIZE'");
            let job = sandbox.rlaunch(&line).run().ends(0, &[&format!("going on without {down}")]);
            assert_eq!(job.stdout, "2\n2\n", "{line}");
        }
    }
}

#[test]
fn spares_without_a_restart_policy_draw_a_warning() {
    Sandbox::default()
        .rlaunch("-H a,b --spares 1 true")
        .run()
        .ends(0, &["--spares", "--on-failure restart-job"]);
}

#[test]
fn a_sick_host_is_used_again_if_the_spare_proves_unfit() {
    let sandbox = Sandbox::default();
    sandbox.write("site.toml", "[[health]]\ncommand = ['sh', '-c', '[ $RLAUNCH_HOST = a ]']");
    let line = "-H a:1,b:1 -n 1 --config site.toml --on-failure restart-job sh -c '[ $RLAUNCH_ATTEMPT -gt 1 ]'";
    sandbox.rlaunch(line).run().ends(0, &["a: cordoned", "b: cordoned", "a: in use again"]);
}

#[test]
fn in_a_standing_dvm_a_cordoned_host_uses_up_a_spare() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1,c:1");
    dvm.ctl("cordon a").succeeds();
    let job = dvm.job("--spares 1 --on-failure restart-job printenv RLAUNCH_HOST").run();
    assert_eq!(
        job.ends(0, &["without a, so the job has 0 spares left"]).sorted_lines(),
        ["b", "c"]
    );
}
