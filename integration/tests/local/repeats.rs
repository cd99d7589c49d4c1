//! Options that are given twice. Nothing is dropped in silence.

use rlaunch_integration::{Launch, Sandbox};

#[test]
fn a_repeat_that_would_lose_a_value_is_refused() {
    let sandbox = Sandbox::default();
    for name in ["one", "two"] {
        sandbox.write(name, "a\n");
    }
    for (options, words) in [
        ("--hostfile one --hostfile two", "--hostfile `two` would replace --hostfile `one`"),
        ("--hostfile one -f two", "-f `two` would replace --hostfile `one`"),
        ("--as hydra -f one -machinefile two", "-machinefile `two` would replace -f `one`"),
        ("--as openmpi -hostfile one true : -hostfile two", "choose among them with --host"),
        ("--as intel -machinefile one -f two", "would replace"),
        ("-rf one --rankfile two", "would replace -rf"),
        ("--output-dir one --output-dir=two", "--output-dir `two` would replace"),
        ("--stdout-file one -outfile-pattern two", "would replace --stdout-file"),
        ("--stderr-file one --stderr-file two", "would replace"),
        ("--result-file one --result-file two", "would replace"),
        ("--fetch x --fetch-dir one --fetch-dir two", "would replace"),
        ("--array 1-2 --task-log l --task-log m", "would replace"),
        ("--show-ranks 0 --show-ranks 1", "give one list"),
        ("--cpu-list 0 --cpu-set 1", "give one list"),
        ("--stdin 0 --stdin 1", "name one rank, or all"),
        ("--dvm one --dvm two", "would replace"),
        ("--debugger one --debugger two", "would replace"),
        ("--as intel -gtool one:0 -gtool two:1", "would replace"),
        ("--map-by socket:PE=2 --map-by node", "with all modifiers"),
        ("-bynode --map-by :oversubscribe", "with all modifiers"),
        ("-n 8 -c 4", "srun's -c is --cpus-per-rank"),
        ("--ppn 1 true : --ppn 2", "holds for all of a job's programs"),
        ("--as openmpi --bind-to core true : --bind-to none", "holds for all"),
        ("--gpus-per-rank 1 true : --gpus-per-rank 2", "holds for all"),
        ("--as hydra -envnone true :", "before every program"),
        ("--make-shims shims", "runs no program"),
    ] {
        sandbox.rlaunch(&format!("{options} touch ran")).run().ends(2, &[words]);
    }
    assert!(!sandbox.path("ran").exists());
    for line in [
        "dvm start --hostfile one --hostfile two",
        "doctor --hostfile one -f two",
        "ctl logs 1 --rank 0 --rank 1",
        "ctl kill --all --dvm one --dvm two",
    ] {
        sandbox.rlaunch(line).run().ends(2, &["would replace"]);
    }
    sandbox.assert_nothing_left();
}

#[test]
fn lists_add_up_and_the_last_plain_setting_wins() {
    let sandbox = Sandbox::default();
    sandbox.write("hosts", "a slots=1\n");
    sandbox.write("sub/file", "");
    sandbox.script("show", "eval echo $1");
    for (options, words, expected) in [
        ("-H a -H b", "$RLAUNCH_HOST", "a,b"),
        ("--hostfile hosts --hostfile hosts", "$RLAUNCH_HOST", "a"),
        ("-n 1 -np 2 --timeout 1us --timeout 1h", "$RLAUNCH_SIZE", "2,2"),
        ("-H a:2,b:2 -n 2 --map-by slot --map-by node", "$RLAUNCH_HOST", "a,b"),
        ("-x A=1 -x B=2 -x A=3", "$A$B", "32"),
        ("-x L=x --prepend-env L a --prepend-env L b --append-env L c", "$L", "b:a:x:c"),
        ("--prefix /p --path /q -x PATH", "$(echo $PATH | cut -d: -f1-2)", "/q:/p/bin"),
        ("--as intel -n 1 -gpath /p -gpath /q", "$(echo $PATH | cut -d: -f1-2)", "/q:/p"),
        ("--as intel -gwdir sub -n 1 show '$(ls)' : -n 1", "$(ls)", "file,file"),
    ] {
        let job = sandbox.rlaunch(&format!("{options} show '{words}'")).run();
        assert_eq!(job.succeeds().sorted_lines().join(","), expected, "{options}");
    }
}

#[test]
fn each_program_has_its_own_envlist() {
    let sandbox = Sandbox::default();
    let show = "/bin/sh -c 'echo $RLAUNCH_RANK$A$B'";
    let line = format!("A=a B=b rlaunch --as hydra -envlist A {show} : -envlist B {show}");
    assert_eq!(sandbox.shell(&line).run().succeeds().sorted_lines(), ["0a", "1b"]);
}

#[test]
fn what_follows_a_file_of_programs_is_not_its_last_programs() {
    let sandbox = Sandbox::default();
    sandbox.write("first", "-n 1 -- echo one :\n-n 1 echo two\n");
    sandbox.write("second", "-n 1 echo three\n");
    let job = sandbox.rlaunch("--app first --app second --label").run().succeeds();
    assert_eq!(job.sorted_lines(), ["[0] one :", "[1] two", "[2] three"]);
    let job = sandbox.rlaunch("--app second : echo four").run().succeeds();
    assert_eq!(job.sorted_lines(), ["four", "three"]);
    sandbox.rlaunch("--app second stray").run().ends(2, &["`stray` follows a file of programs"]);
    sandbox.write("cut", "--wdir\necho\n");
    sandbox.rlaunch("--app cut").run().ends(2, &["`--wdir` needs a value"]);
}

#[test]
fn a_value_or_a_setting_that_a_mode_cannot_honour_is_named() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "true\n");
    for (line, code, words) in [
        ("rlaunch --tasks list --map-by slot", 2, "--map-by slot cannot be used with a task list"),
        ("rlaunch --tasks list --set job.max_restarts=1", 2, "--retries"),
        ("rlaunch --tasks list -s", 2, "-s cannot be used with --tasks"),
        ("rlaunch --tasks list --ranks-per-task 1 --torch -m", 2, "-m cannot be used with --tasks"),
        ("rlaunch --as torchrun --each list x.py", 2, "--as torchrun cannot be used"),
        (
            "rlaunch --as hydra -disable-auto-cleanup --tasks list",
            2,
            "-disable-auto-cleanup cannot",
        ),
        (
            "rlaunch --dvm d --set link.timeout=5 true",
            2,
            "--set link.timeout=5 cannot be used with --dvm",
        ),
        ("rlaunch --dvm d --set launch.agent=ssh true", 2, "rlaunch dvm start"),
        ("rlaunch --tasks list --stdin none", 0, "1 task succeeded"),
        ("I_MPI_FAULT_CONTINUE=1 rlaunch --tasks list", 0, "setting is ignored"),
    ] {
        sandbox.shell(line).run().ends(code, &[words]);
    }
}
