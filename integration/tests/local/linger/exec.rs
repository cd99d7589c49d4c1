//! What a command of `ctl exec` leaves behind lives on.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};

use super::await_exit;

#[test]
fn servers_outlive_later_jobs_their_daemon_and_the_dvm() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    sandbox.script(
        "servers",
        "exec >/dev/null 2>&1; nohup sleep 600 & setsid -f sleep 600
        setsid env -i HOME=$HOME sleep 600 & exit $1",
    );
    dvm.ctl("exec servers 0").succeeds();
    dvm.ctl("exec servers 3").ends(3, &["exited with code 3"]);
    wait_until("all have started", || sandbox.processes_named("sleep").len() == 6);
    let servers = sandbox.processes_named("sleep");

    dvm.job("true").run().succeeds();
    dvm.job("false").run().ends(1, &[]);
    let daemon = dvm.daemon("a");
    daemon.signal(Signal::SIGKILL);
    wait_until("a has another daemon", || {
        let host = dvm.host("a");
        host["state"] == "up" && host["pid"] != daemon.0
    });
    dvm.job("true").run().succeeds();
    sandbox.rlaunch("dvm stop").run().succeeds();
    wait_until("only they are left", || sandbox.processes().len() <= servers.len());
    assert_eq!(sandbox.processes(), servers);
}

#[test]
fn output_that_comes_after_the_commands_exit_is_waited_for() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    sandbox.script("command", "echo $$ >pid; { await go; echo late; } &");
    let exec = sandbox.rlaunch("ctl exec bin/command").start();
    await_exit(&sandbox, "pid");
    sandbox.write("go", "");
    assert_eq!(exec.finish().ends(0, &[]).stdout, "== a ==\nlate\n");
    dvm.stop();
}

#[test]
fn ctrl_c_ends_the_command_and_not_the_server_that_it_started() {
    let sandbox = Sandbox::default();
    let _dvm = Dvm::start(&sandbox, "-H a");
    sandbox.script("server", "echo up >>said; await go; echo alive >>said");
    sandbox.script("begin", "setsid server >/dev/null 2>&1 & echo $$ >pid; exec sleep 600");
    let exec = sandbox.rlaunch("ctl exec begin").start();
    sandbox.await_lines("said", 1);
    sandbox.await_lines("pid", 1);
    exec.signal(Signal::SIGINT);
    exec.finish().ends(130, &[]);
    await_exit(&sandbox, "pid");
    sandbox.write("go", "");
    sandbox.await_lines("said", 2);
}

#[test]
fn a_command_is_no_rank_and_ends_as_it_would_alone() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    sandbox.script(
        "probe",
        "env | grep -E '^(PMI|OMPI|MPI)'; [ ! -e /proc/$$/fd/7 ] && echo $RLAUNCH_HOST",
    );
    assert_eq!(dvm.ctl("exec probe").succeeds().stdout, "== a ==\na\n");
    dvm.ctl("exec sh -c 'kill -SEGV $$'").ends(139, &["SIGSEGV"]);
    dvm.ctl("exec sh -c 'kill -PIPE $$'").ends(141, &[]);
    sandbox.write("data", "");
    dvm.ctl("exec ./data").ends(126, &["Permission denied"]);
    sandbox.shell("echo 'echo plain' >script; chmod +x script").run().succeeds();
    assert_eq!(dvm.ctl("exec ./script").succeeds().stdout, "== a ==\nplain\n");
    dvm.stop();
}
