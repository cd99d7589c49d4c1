//! A front end that loses its line, dies or cannot read its input.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use nix::fcntl::{OFlag, open};
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;
use rlaunch_integration::{Dvm, Launch, Running, Sandbox, Signal, wait_until};

/// Has a DVM, and an `ssh` for `--via` that refuses to log in while the file `down` exists.
fn sandbox_with_dvm(options: &str) -> Sandbox {
    let mut sandbox = Sandbox::default();
    sandbox.rlaunch(&format!("dvm start -H a,b {options}")).run().succeeds();
    sandbox.fake_ssh("[ ! -e down ] || { echo >>refusals; echo refused >&2; exit 255; }");
    sandbox.script("producer", "seq 3; await go; seq 4 50");
    sandbox.script("consumer", "cat >got; touch saw-the-end");
    sandbox
}

/// Ends every `--via` session, and lets no new one begin until [`restore_ssh`].
fn break_ssh(sandbox: &Sandbox) {
    sandbox.write("down", "");
    for process in sandbox.processes() {
        if String::from_utf8_lossy(&process.read("cmdline")).contains("--proxy") {
            process.signal(Signal::SIGKILL);
        }
    }
}

fn restore_ssh(sandbox: &Sandbox) {
    fs::remove_file(sandbox.path("down")).unwrap();
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

/// Its process is the front end's own, and it reads from `producer`.
fn start_consumer(sandbox: &Sandbox, options: &str) -> Running {
    let line = format!("exec rlaunch --dvm default -n 1 {options} consumer < <(producer 2>&-)");
    let job = sandbox.shell(&line).start();
    sandbox.await_lines("got", 3);
    job
}

#[test]
fn input_goes_on_when_the_front_ends_ssh_is_killed_and_refused_for_a_while() {
    let sandbox = sandbox_with_dvm("");
    let job = start_consumer(&sandbox, "--via b");
    break_ssh(&sandbox);
    sandbox.write("go", "");
    sandbox.await_lines("refusals", 2);
    assert!(!sandbox.path("saw-the-end").exists());
    restore_ssh(&sandbox);
    job.finish().ends(0, &[]);
    assert_eq!(sandbox.read("got"), numbers(50));
}

#[test]
fn a_job_a_list_and_an_attach_show_all_that_was_printed_while_their_ssh_was_down() {
    let sandbox = sandbox_with_dvm("--set link.timeout=1s");
    let dvm = Dvm::of(&sandbox);
    sandbox.script("work", "echo >>begun; producer; echo >>ended");
    dvm.job("--detach -n 1 work").run().succeeds();
    let attach = sandbox.rlaunch("ctl --via b attach 1").start();
    let job = dvm.job("--via b -n 1 work").start();
    attach.await_lines(3);
    job.await_lines(3);
    let list = dvm.job("--via b -n 1 --array 1-2 work").start();
    sandbox.await_lines("begun", 3);
    break_ssh(&sandbox);
    sandbox.write("go", "");
    sandbox.await_lines("ended", 3);
    restore_ssh(&sandbox);
    assert_eq!(attach.finish().ends(0, &[]).stdout, numbers(50));
    assert_eq!(job.finish().ends(0, &[]).stdout, numbers(50));
    assert_eq!(list.finish().ends(0, &[]).stdout, numbers(50).repeat(2));
    assert_eq!(sandbox.read("begun").len(), 4);
}

/// The three share one wait, which takes 15 s.
#[test]
fn a_job_waits_a_while_for_a_front_end_that_is_away_and_without_end_after_ctrl_z() {
    let sandbox = sandbox_with_dvm("--set link.timeout=1s --set reconnect.lease=5s");
    let dvm = Dvm::of(&sandbox);
    // It starts no child: a shell that is stopped within a vfork never shows as stopped.
    sandbox.script("pausing", "echo 1; read word <fifo; echo 2");
    sandbox.shell("mkfifo fifo").run().succeeds();
    let suspended = dvm.job("--via b -n 1 pausing").start();
    suspended.await_lines(1);
    suspended.signal(Signal::SIGTSTP);
    wait_until("the rank stops", || sandbox.processes_named("pausing")[0].is_stopped());
    let late = dvm.job("--via b -n 1 producer").start();
    late.await_lines(3);
    late.signal(Signal::SIGSTOP);
    wait_until("both stop", || suspended.process().is_stopped() && late.process().is_stopped());
    let dead = start_consumer(&sandbox, "--via b");
    break_ssh(&sandbox);
    dead.signal(Signal::SIGKILL);

    dvm.ctl("wait 3").ends(125, &["standard input went with its front end"]);
    assert!(!sandbox.path("saw-the-end").exists());
    wait_until("two are detached", || dvm.events("job_detached").len() == 2);
    sandbox.write("go", "");
    dvm.ctl("wait 2").succeeds();
    restore_ssh(&sandbox);
    late.signal(Signal::SIGCONT);
    late.finish().ends(125, &["rlaunch-default-2", "rlaunch ctl attach 2"]);
    assert!(sandbox.read("rlaunch-default-2/0.out").ends_with("49\n50\n"));

    suspended.signal(Signal::SIGCONT);
    sandbox.shell("echo >fifo").run().succeeds();
    assert_eq!(suspended.finish().ends(0, &[]).stdout, "1\n2\n");
}

#[test]
fn a_job_fails_when_its_front_end_dies_in_the_middle_of_its_input() {
    let sandbox = sandbox_with_dvm("");
    start_consumer(&sandbox, "").signal(Signal::SIGKILL);
    Dvm::of(&sandbox).ctl("wait 1").ends(125, &["standard input went with its front end"]);
    assert!(!sandbox.path("saw-the-end").exists());
}

#[test]
fn a_job_whose_front_end_dies_before_any_input_goes_on_until_a_rank_waits_for_some() {
    let sandbox = sandbox_with_dvm("");
    let dvm = Dvm::of(&sandbox);
    sandbox.script("late", "echo; await go; echo went on; [ $RLAUNCH_ATTEMPT = 1 ] && consumer");
    let job = dvm.job("-n 1 --on-failure restart-job late").stdin(Stdio::piped()).start();
    job.await_lines(1);
    job.signal(Signal::SIGKILL);
    wait_until("it is detached", || dvm.events("job_detached").len() == 1);
    dvm.kill_head();
    sandbox.write("go", "");
    dvm.ctl("wait 1").ends(125, &["standard input went with its front end"]);
    assert_eq!(sandbox.read("rlaunch-default-1/0.out").matches("went on").count(), 2);
    assert!(!sandbox.path("saw-the-end").exists());
}

#[test]
fn input_that_was_empty_still_ends_when_the_front_end_has_died() {
    let sandbox = sandbox_with_dvm("");
    let dvm = Dvm::of(&sandbox);
    sandbox.script("late", "echo; await go; [ $RLAUNCH_ATTEMPT = 1 ] && consumer");
    let job = dvm.job("-n 1 --on-failure restart-job late").start();
    job.await_lines(1);
    job.signal(Signal::SIGKILL);
    wait_until("it is detached", || dvm.events("job_detached").len() == 1);
    sandbox.write("go", "");
    dvm.ctl("wait 1").ends(0, &[]);
    assert!(sandbox.path("saw-the-end").exists());
}

#[test]
fn a_detached_job_does_not_take_the_input_that_it_cannot_have_for_empty() {
    let sandbox = sandbox_with_dvm("");
    let dvm = Dvm::of(&sandbox);
    sandbox.write("input", "one\n");
    let submit = |line: &str| {
        let line = line.replace("submit", "rlaunch --dvm default --detach -n 1");
        let job = sandbox.shell(&line).run().succeeds().stdout;
        dvm.ctl(&format!("wait {job}"))
    };
    for line in ["submit consumer <input", "submit consumer <<<one"] {
        submit(line).ends(125, &["--detach does not pass on", "--stdin none"]);
        assert!(!sandbox.path("saw-the-end").exists());
    }
    for line in ["submit true <input", "submit --stdin none consumer <input", "submit consumer"] {
        submit(line).succeeds();
    }
}

#[test]
fn a_job_does_not_succeed_when_a_host_is_lost_with_a_finished_ranks_output() {
    let sandbox = sandbox_with_dvm("");
    let dvm = Dvm::of(&sandbox);
    sandbox.script("work", "[ $RLAUNCH_RANK$RLAUNCH_ATTEMPT != 10 ] || await never; producer");
    let job = dvm.job("-H b -n 2 --oversubscribe --on-failure restart-rank work").start();
    job.await_lines(3);
    job.signal(Signal::SIGSTOP);
    wait_until("the front end stops", || job.process().is_stopped());
    sandbox.write("go", "");
    wait_until("rank 0 has ended", || dvm.ctl("ps --json").json()[0]["rank"] == 1);
    dvm.daemon("b").signal(Signal::SIGKILL);
    dvm.await_job(1, "attempt", 1);
    job.signal(Signal::SIGCONT);
    job.finish().ends(125, &["b was lost before all the output of rank 0 had arrived"]);
}

#[test]
fn input_that_cannot_be_read_fails_only_a_job_that_wants_it() {
    let sandbox = Sandbox::default();
    sandbox.script("consumer", "cat; touch saw-the-end");
    let job = sandbox.shell("rlaunch consumer <bin").run();
    job.ends(125, &["standard input cannot be read", "Is a directory"]);
    assert!(!sandbox.path("saw-the-end").exists());
    assert_eq!(sandbox.shell("rlaunch echo fine <bin").run().succeeds().stdout, "fine\n");
}

#[test]
fn a_terminal_that_hangs_up_is_not_the_end_of_input() {
    let sandbox = Sandbox::default();
    sandbox.script("consumer", "cat >got; touch saw-the-end");
    let keyboard = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    unlockpt(&keyboard).unwrap();
    let flags = OFlag::O_RDONLY | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let terminal = open(ptsname_r(&keyboard).unwrap().as_str(), flags, Mode::empty()).unwrap();
    let job = sandbox.rlaunch("consumer").stdin(terminal).start();
    (&keyboard).write_all(b"one\n").unwrap();
    sandbox.await_lines("got", 1);
    drop(keyboard);
    job.finish().ends(125, &["its standard input"]);
    assert!(!sandbox.path("saw-the-end").exists());
}

#[test]
fn ctrl_c_in_the_middle_of_the_submit_ends_the_job() {
    let mut sandbox = sandbox_with_dvm("");
    let interrupt = "dd bs=1 count=1 2>/dev/null; kill -INT $PPID; cat";
    sandbox.fake_ssh(&format!(r#"{{ {interrupt}; }} | sh -c "$command"; exit"#));
    let dvm = Dvm::of(&sandbox);
    let mut job = dvm.job("--via b -n 1 sleep 600");
    // No socket holds this much, so the front end is still writing its request when the signal comes.
    for name in ["A", "B", "C", "D", "E", "F"] {
        job.env(name, "x".repeat(100_000));
    }
    job.run().ends(130, &[]);
    assert_eq!(dvm.status()["jobs"][0]["state"], "cancelled");
}
