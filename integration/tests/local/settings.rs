//! Which source of a setting wins, how an error names it, and when Slurm is asked for its own.

use rlaunch_integration::{Launch, Sandbox};

#[test]
fn an_error_names_another_launchers_option_or_variable_as_it_was_written() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "true\n");
    for (line, code, words) in [
        ("rlaunch --as hydra -usize many true", 2, "invalid value 'many' for '-usize'"),
        ("rlaunch -npersocket 0 true", 2, "invalid value '0' for '-npersocket'"),
        ("rlaunch -spawn-timeout soon true", 2, "-spawn-timeout: launch.timeout cannot be"),
        ("rlaunch -npersocket 1 -bynode true", 2, "-bynode would replace -npersocket `1`"),
        ("I_MPI_PIN_ORDER=x rlaunch --as intel true", 2, "'x' for 'I_MPI_PIN_ORDER'"),
        ("I_MPI_FAULT_CONTINUE=1 rlaunch --tasks list", 0, "since I_MPI_FAULT_CONTINUE cannot"),
    ] {
        sandbox.shell(line).run().ends(code, &[words]);
    }
}

#[test]
fn what_only_a_dialect_sets_is_no_option() {
    let sandbox = Sandbox::default();
    for option in ["--take-turns", "--pin-domain=core", "--prepend-genv=A=1", "--expect-failures"] {
        sandbox.rlaunch(&format!("{option} true")).run().ends(2, &["is not supported"]);
    }
}

#[test]
fn an_option_may_need_one_that_stands_before_another_program() {
    let sandbox = Sandbox::default();
    sandbox.rlaunch("--dry-run --fetch out true : --fetch-dir results true").run().succeeds();
}

#[test]
fn slurm_is_asked_for_its_kill_wait_only_if_the_grace_is_left_open() {
    let sandbox = Sandbox::default();
    sandbox.script("scontrol", "echo $* >>asked; echo 'KillWait = 30 sec'");
    let run = |line| sandbox.rlaunch(line).env("SLURM_JOB_ID", "1").run().succeeds();

    run("--grace 1 true");
    run("--set job.kill_grace=1 true");
    assert!(!sandbox.path("asked").exists());

    run("true");
    assert_eq!(sandbox.read("asked"), "show config\n");
}

#[test]
fn a_job_starts_even_if_scontrol_never_answers() {
    let sandbox = Sandbox::default();
    sandbox.script("scontrol", "exec sleep 600");
    let job = sandbox.rlaunch("echo ran").env("SLURM_JOB_ID", "1").run();
    assert_eq!(job.ends(0, &["scontrol did not answer"]).stdout, "ran\n");
    sandbox.await_nothing_left();
}
