//! A refused packet may come from a dead daemon's host, or from a firewall.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::{Counter, Dvm, Launch, Signal, Testbed, wait_until};

/// What happens under these can only be a prompt reaction, never a timeout.
const NO_TIMEOUTS: &str = "--set reconnect.lease=never --set reconnect.max_attempts=-1";
/// Otherwise a host would just move to another transport.
const ONLY_QUIC: &str = "network.transports = ['quic']";

fn reject_for_a_while(bed: &Testbed, host: usize) {
    bed.reject(host, "");
    sleep(Duration::from_secs(4));
    bed.allow(host);
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn a_firewall_at_either_end_costs_nothing_under_a_head_that_has_no_agents() {
    let bed = Testbed::new(3);
    bed.write(".config/rlaunch/config.toml", ONLY_QUIC);
    bed.script("task", "echo $RLAUNCH_ATTEMPT >>attempts; await go");
    let dvm = Dvm::start(&bed, "-H host2,host3");
    let job = dvm.job("--on-failure restart-rank -n 2 task").start();
    bed.await_lines("attempts", 2);
    let (counter, daemon) = (Counter::start(&dvm, "host2"), dvm.daemon("host2"));
    dvm.kill_head();
    for host in [2, 1] {
        reject_for_a_while(&bed, host);
        counter.await_progress();
    }
    assert!(
        dvm.events("host_unreachable").iter().any(|e| e["message"] == "its port refuses packets")
    );
    bed.write("go", "");
    job.finish().succeeds();
    counter.finish();
    assert_eq!((&*bed.read("attempts"), dvm.daemon("host2")), ("0\n0\n", daemon));
    dvm.assert_nobody_was_lost();
    dvm.stop();
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn a_job_outlives_the_loss_of_its_ssh_session_and_a_firewall_before_the_head() {
    let bed = Testbed::new(2);
    bed.write(".config/rlaunch/config.toml", ONLY_QUIC);
    bed.script("task", "echo; await go; echo done");
    let job = bed.rlaunch("-H host2 task").start();
    job.await_lines(1);
    bed.processes_named("ssh").into_iter().for_each(|ssh| ssh.signal(Signal::SIGKILL));
    reject_for_a_while(&bed, 1);
    bed.write("go", "");
    assert_eq!(job.finish().succeeds().stdout, "\ndone\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn hosts_leave_at_once_when_the_head_is_gone_for_good() {
    let bed = Testbed::new(3);
    let options = format!("-H host2,host3 --set tree.fanout=1 {NO_TIMEOUTS}");
    bed.script("sleeper", "echo; sleep 600");
    bed.rlaunch(&format!("{options} sleeper")).start().await_lines(2);
    bed.processes_named("rlaunch-head").into_iter().for_each(|head| head.signal(Signal::SIGKILL));
    bed.await_nothing_left();

    let dvm = Dvm::start(&bed, &options);
    dvm.job("sleeper").start().await_lines(2);
    dvm.kill_head();
    dvm.kill_head_and_keeper();
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_new_keeper_clears_away_what_a_dead_daemon_left_before_its_ranks_restart() {
    let bed = Testbed::new(2);
    bed.write("data", "x");
    bed.script(
        "task",
        "flock -n ~/lock setsid sh -c 'echo $RLAUNCH_PRELOAD_DIR; sleep 600' || echo twice",
    );
    let dvm = Dvm::start(&bed, &format!("-H host2 {NO_TIMEOUTS}"));
    let job = dvm.job("--on-failure restart-job --preload data task").start();
    let folder = job.await_lines(1).remove(0);
    let in_memory = || bed.shell_on(2, "ls /dev/shm").run().stdout;
    let before = in_memory();

    let both = [dvm.daemon("host2").parent(), dvm.daemon("host2")];
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        both.into_iter().for_each(|process| process.signal(signal));
    }
    assert!(job.await_lines(2)[1].starts_with('/'), "{}", job.stdout());
    assert!(!std::path::Path::new(&folder).exists());
    assert!(!before.is_empty() && before.lines().all(|old| !in_memory().contains(old)));
    wait_until("only the new attempt runs", || bed.processes_named("sleep").len() == 1);
    bed.rlaunch("dvm stop --force").run().succeeds();
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn a_daemon_that_was_replaced_while_it_was_cut_off_leaves_when_it_gets_through() {
    let bed = Testbed::new(2);
    bed.write(".config/rlaunch/config.toml", ONLY_QUIC);
    let lease = "--set link.timeout=1s --set reconnect.lease=3s --set reconnect.max_attempts=-1";
    let dvm = Dvm::start(&bed, &format!("-H host2 {lease}"));
    let old = dvm.daemon("host2");
    let sockets = bed.shell_on(2, "ss -Hunl").run().stdout;
    let port = sockets.split_whitespace().nth(3).and_then(|local| local.rsplit(':').next());
    bed.reject(2, &format!("udp dport {}", port.unwrap()));
    dvm.await_host("host2", "incarnation", 2);
    bed.allow(2);
    wait_until("the old daemon has left", || !old.is_alive());
    dvm.job("true").run().succeeds();
    dvm.stop();
}
