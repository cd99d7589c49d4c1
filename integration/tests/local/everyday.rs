//! `ctl exec`, `ctl logs`, all jobs at once, and `--pty`.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, Terminal, wait_until};

#[test]
fn exec_runs_once_on_each_host_beside_a_full_queue_and_folds_what_is_alike() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H 'n[1-4]:1'");
    (0..2).for_each(|_| drop(dvm.job("--detach sleep 600").run().ends(0, &[])));
    dvm.ctl("cordon n2").succeeds();
    sandbox.script("probe", "[ $RLAUNCH_HOST = n1 ] && printf odd && exit 3; echo $1");
    let run = dvm.ctl("exec probe -json").ends(3, &["n1: exited with code 3"]);
    assert_eq!(run.stdout, "== n[2-4] ==\n-json\n== n1 ==\nodd\n");
    assert_eq!(
        dvm.ctl("exec --host n2,n4 echo '$HOME'").succeeds().stdout,
        "== n[2,4] ==\n$HOME\n"
    );
    dvm.ctl("exec missing").ends(127, &["n[1-4]: the program missing was not found"]);
    dvm.ctl("exec --host n9 true").ends(2, &["n9 is not among"]);
    assert_eq!(dvm.status()["jobs"][1]["state"], "queued");
}

#[test]
fn an_exec_that_is_interrupted_shows_what_has_come_and_fails_no_wait_for_all() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    sandbox.script(
        "probe",
        "echo $RLAUNCH_HOST; echo >>begun; [ $RLAUNCH_HOST = a ] || exec sleep 600",
    );
    let exec = sandbox.rlaunch("ctl exec probe").start();
    sandbox.await_lines("begun", 2);
    exec.signal(Signal::SIGINT);
    assert_eq!(exec.finish().ends(130, &["interrupted"]).stdout, "== a ==\na\n== b ==\nb\n");
    dvm.ctl("wait --all").succeeds();
}

#[test]
fn logs_shows_what_there_is_and_can_follow() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    sandbox.script("rank", "seq -f $PMI_RANK-%g 30000; await go; echo end; exit 4");
    dvm.job("--detach --output-dir out --on-failure continue rank").run().succeeds();
    ["out/0.out", "out/1.out"].into_iter().for_each(|file| sandbox.await_lines(file, 30_000));
    assert_eq!(dvm.ctl("logs 1").succeeds().stdout.lines().count(), 60_000);
    assert_eq!(dvm.ctl("logs 1 --tail 1").succeeds().stdout, "0-30000\n1-30000\n");
    assert!(dvm.ctl("logs 1 --rank 1 --tail 20000").succeeds().stdout.starts_with("1-10001\n"));
    dvm.ctl("logs 1 --rank 2").ends(2, &["has no rank 2"]);
    let follower = sandbox.rlaunch("ctl logs 1 --rank 0 --tail 1 --follow").start();
    follower.await_lines(1);
    sandbox.write("go", "");
    assert_eq!(follower.finish().ends(0, &[]).stdout, "0-30000\nend\n");
}

#[test]
fn all_jobs_can_be_waited_for_or_killed() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    let submit =
        |command: &str| drop(dvm.job(&format!("--detach -n 1 {command}")).run().ends(0, &[]));
    sandbox.script("rank", "await go; exit $1");
    dvm.ctl("wait --all").succeeds();
    ["rank 5", "true", "rank 0"].into_iter().for_each(submit);
    let waiter = sandbox.rlaunch("ctl wait --all").start();
    sandbox.write("go", "");
    waiter.finish().ends(5, &["job 1 did not succeed"]);
    ["sleep 600", "sleep 600", "touch ran"].into_iter().for_each(submit);
    dvm.ctl("kill --all").succeeds();
    assert!(sandbox.processes_named("sleep").is_empty() && !sandbox.path("ran").exists());
    dvm.ctl("kill").ends(2, &["JOB", "--all", "--task"]);
    dvm.ctl("logs").ends(2, &["JOB", "--task"]);
}

#[test]
fn a_shell_under_pty_has_job_control_and_the_terminals_size_and_gives_the_terminal_back() {
    let sandbox = Sandbox::default();
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("modes=$(stty -g); rlaunch -H a --pty env PS1=far'> ' bash --norc; echo code $? $([ $modes = $(stty -g) ] && echo same)\n");
    terminal.await_text("far> ");
    terminal.press("echo $RLAUNCH_HOST:$((6*7)); sleep 600\r");
    terminal.await_text("a:42\r\n");
    wait_until("it sleeps", || !sandbox.processes_named("sleep").is_empty());
    terminal.press("\x1a");
    terminal.await_text("Stopped");
    terminal.press("fg\r");
    wait_until("it is resumed", || !sandbox.processes_named("sleep")[0].is_stopped());
    terminal.press("\x03");
    wait_until("Ctrl-C ends only that", || sandbox.processes_named("sleep").is_empty());
    let front_end = sandbox.processes_named("rlaunch")[0];
    sandbox.shell(&format!("stty -F /proc/{}/fd/0 rows 33 cols 111", front_end.0)).run().succeeds();
    terminal.press("until [ \"$(stty size)\" = '33 111' ]; do :; done; exit 7\r");
    terminal.await_text("code 7 same");
    sandbox.rlaunch("--pty true").run().ends(0, &["not a terminal"]);
}
