//! What a lost host means for the output of a job that tolerates the loss of ranks.

use rlaunch_integration::{Dvm, Launch, Process, Sandbox, Signal, wait_until};

fn kill_daemon_of_b(sandbox: &Sandbox) {
    sandbox.await_lines("daemon", 1);
    let pid = sandbox.read("daemon").trim().parse().unwrap();
    Process(pid).signal(Signal::SIGKILL);
}

#[test]
fn the_loss_of_running_ranks_is_tolerated_and_names_their_output() {
    let sandbox = Sandbox::default();
    sandbox.script("victim", "echo $PPID >daemon; exec sleep 600");
    sandbox.script("survivor", "await go");
    let job = sandbox.rlaunch("--with-ft ulfm -H a survivor : -H b victim").start();
    kill_daemon_of_b(&sandbox);
    job.await_stderr("b was lost");
    sandbox.write("go", "");
    job.finish().ends(0, &["output may be cut short"]);
}

#[test]
fn the_loss_of_a_finished_ranks_output_fails_the_job() {
    let sandbox = Sandbox::default();
    sandbox.script("finisher", "echo $PPID >daemon; await finish; echo result");
    sandbox.script("survivor", "await go");
    let job = sandbox.rlaunch("--with-ft ulfm -H a survivor : -H b finisher").start();
    sandbox.await_lines("daemon", 1);
    // A front end that is stopped cannot confirm that it has the output.
    job.signal(Signal::SIGSTOP);
    wait_until("the front end has stopped", || {
        String::from_utf8_lossy(&job.process().read("status")).contains("(stopped)")
    });
    sandbox.write("finish", "");
    wait_until("the head knows that the rank has finished", || {
        let listed = sandbox.rlaunch("ctl ps --json").run();
        listed.code == 0 && listed.json().as_array().unwrap().len() == 1
    });
    kill_daemon_of_b(&sandbox);
    wait_until("the head knows of the loss", || !Dvm::of(&sandbox).events("host_lost").is_empty());
    sandbox.write("go", "");
    job.signal(Signal::SIGCONT);
    job.finish().ends(125, &["output may be cut short"]);
}
