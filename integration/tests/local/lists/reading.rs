//! What runs is the list that was checked, as a shell would read it.

use rlaunch_integration::{Launch, Sandbox, wait_until};

const SCRIPT: &str = r#"#!/bin/bash
#$ is no order, and nor is this: # DISBATCH
(echo out; echo err >&2) &> log; cat log
source vars; echo $FROM_ENV
echo {1..3}
echo joined \
  line # it's no quote, and this joins nothing: \
printf '%s\n' 'two

# lines'
cat <<END |
it's $((1 << 2))
END
  tr a-z A-Z
for x in a b
do
  case $x in
    a) echo first;;
    *) echo "$(echo second
      )"
  esac
done
"#;

#[test]
fn a_list_gives_what_bash_gives_however_it_was_saved() {
    let sandbox = Sandbox::default();
    sandbox.write("vars", "FROM_ENV=sourced\n");
    sandbox.write("plain", SCRIPT);
    let windows = format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n"));
    sandbox.write("windows", &windows);
    sandbox.write("wide", Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)));
    let expected = sandbox.command("bash").arg("plain").run().succeeds().stdout;
    assert!(expected.contains("sourced\n1 2 3\njoined line\n"), "{expected}");
    for list in ["plain", "windows", "wide", "<(cat wide)", "plain --ranks-per-task 1"] {
        let run = sandbox.shell(&format!("rlaunch -H a:2 --keep-order --tasks {list}")).run();
        assert_eq!(run.ends(0, &["7 tasks succeeded"]).stdout, expected, "{list}");
    }
}

#[test]
fn a_list_that_is_rewritten_while_it_runs_is_run_as_it_was_checked() {
    let sandbox = Sandbox::default();
    sandbox.script("first", "touch begun; await go; echo 1");
    // So long that the copy is a temporary file, and far more than is read ahead.
    let padding = "x".repeat(2500);
    let lines = (2..=2000).map(|number| format!("echo {number} # {padding}\n"));
    sandbox.write("list", format!("first\n{}", String::from_iter(lines)));
    let list = sandbox.rlaunch("-n 1 --shell sh --tasks list").start();
    wait_until("the first task begins", || sandbox.path("begun").exists());
    sandbox.write("list", "echo new\n".repeat(10));
    sandbox.write("go", "");
    let expected = String::from_iter((1..=2000).map(|number| format!("{number}\n")));
    assert_eq!(list.finish().ends(0, &["2000 tasks succeeded"]).stdout, expected);
}

#[test]
fn a_list_that_would_not_do_what_it_says_is_refused_before_any_task_runs() {
    let sandbox = Sandbox::default();
    for (rest, words) in [
        ("#DISBATCH PREFIX cd d;\ntrue", "list:2: #DISBATCH lines are not supported"),
        ("#SBATCH --gpus 1\ntrue", "list:2: #SBATCH lines"),
        ("true >${DISBATCH_TASKID}.log", "list:2: another tool sets $DISBATCH_TASKID"),
        ("cd d\nrm x", "list:2: `cd d` would have no effect on the lines below"),
        ("wait\ntrue", "list:2: `wait` would hold up none"),
        ("echo it's\ntrue", "list:2: this command has a quote (') that is not closed"),
        ("cat <<END\ntrue", "list:2: this command has a here-document"),
        ("rm -r d \\\n", "list:2: this command goes on in the next line, and the list ends"),
    ] {
        sandbox.write("list", format!("touch ran\n{rest}"));
        sandbox.rlaunch("--tasks list --task-log log").run().ends(2, &[words]);
        sandbox.shell("rlaunch --tasks - <list").run().ends(2, &["-:2: "]);
    }
    for interpreter in ["/usr/bin/env zsh", "/bin/bash -e"] {
        sandbox.write("list", format!("#!{interpreter}\ntouch ran\n"));
        sandbox.rlaunch("--tasks list").run().ends(2, &["list:1: ", interpreter, "--shell"]);
    }
    sandbox.write("list", b"\xff\xfet\0o");
    sandbox.rlaunch("--tasks list").run().ends(2, &["UTF-16", "cut off"]);
    sandbox.rlaunch("--tasks .").run().ends(2, &["cannot read ."]);
    assert!(!sandbox.path("ran").exists() && !sandbox.path("log").exists());
}

#[test]
fn a_pipe_runs_up_to_its_bad_line_and_no_further() {
    let sandbox = Sandbox::default();
    let run = sandbox.shell(r"printf 'echo a\ncd /\necho b\n' | rlaunch --tasks -").run();
    assert_eq!(run.ends(2, &["-:2: `cd /`"]).stdout, "a\n");
}

#[test]
fn what_a_dead_writer_left_of_a_line_is_not_run() {
    let sandbox = Sandbox::default();
    sandbox.write("cut", format!("{:4086}\ntouch ran", "echo a"));
    let run = sandbox.shell("cat cut | rlaunch --tasks -").run();
    assert_eq!(run.ends(2, &["-:2: ", "`touch ran` was not run"]).stdout, "a\n");
    assert!(!sandbox.path("ran").exists());
    let cut = "yes whole | head -c 4096 >cut; cat cut | rlaunch --dry-run --each - echo";
    let run = sandbox.shell(cut).run().ends(2, &["-:683: ", "`whol` was not run"]);
    assert_eq!(run.stdout, "echo whole\n".repeat(682));

    for line in [
        r"printf 'a\nb' | rlaunch --keep-order --each - echo",
        r"printf 'echo a\necho b' | rlaunch --keep-order --tasks -",
        r"printf 'echo a\necho b' >list; rlaunch --keep-order --tasks - <list",
    ] {
        assert_eq!(sandbox.shell(line).run().ends(0, &[]).stdout, "a\nb\n", "{line}");
    }
}

#[test]
fn a_list_with_no_task_says_so() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "# nothing\n\n");
    for line in ["rlaunch --tasks list", "true | rlaunch --each - echo"] {
        sandbox.shell(line).run().ends(0, &["the list has no task"]);
    }
}

#[test]
fn the_shell_can_be_chosen_and_reads_no_start_up_file() {
    let sandbox = Sandbox::default();
    sandbox.write(".bashrc", "echo bashrc");
    sandbox.write(".bash_profile", "echo profile");
    sandbox.write("list", "exported\n");
    for rest in ["", "--ranks-per-task 1"] {
        let line = format!(
            "exported() {{ echo task; }}; export -f exported
            rlaunch --unset-env SHLVL -x SSH_CLIENT=here --tasks list {rest}"
        );
        assert_eq!(sandbox.shell(&line).run().ends(0, &[]).stdout, "task\n");
    }
    sandbox.script("other", r#"printf '%s|' "$@""#);
    sandbox.write("list", "#!/bin/other\ncd it's\nb \\\nc\n");
    for rest in ["", "--ranks-per-task 1"] {
        let run = sandbox.rlaunch(&format!("--shell other --keep-order --tasks list {rest}")).run();
        assert_eq!(run.ends(0, &[]).stdout, "-c|cd it's|-c|b \\\nc|");
    }
    sandbox.rlaunch("--shell nosuch --tasks list").run().ends(127, &["nosuch was not found"]);
}

#[test]
fn bytes_that_are_not_text_reach_the_task_unchanged() {
    let sandbox = Sandbox::default();
    sandbox.write("values", b"d\xe9/caf\xe9.\xff\n");
    sandbox.write("list", b"echo caf\xe9\n");
    for (line, expected) in [
        ("--each values echo {} {/.}", &b"d\xe9/caf\xe9.\xff caf\xe9\n"[..]),
        ("--tasks list", b"caf\xe9\n"),
    ] {
        let run = || sandbox.rlaunch(&format!("--task-log log --resume {line}")).run();
        assert_eq!(run().ends(0, &[]).raw_stdout, expected);
        assert_eq!(run().ends(0, &["1 had succeeded before"]).stdout, "");
    }
}
