//! Kills, cuts and power losses over real ssh. The benchmark times them.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::{Counter, Dvm, Firewall, Launch, Signal, Testbed, wait_until};

/// host7 is below host3, and host4 and host5 are below host2.
const SEVEN_HOSTS: &str = "-H 'host[1-7]' --set tree.fanout=2";
const SHORT_LEASE: &str = "--set link.timeout=1s --set reconnect.lease=4s";
const NO_TIMEOUTS: &str = "--set link.timeout=never --set reconnect.lease=never";

/// A host that only ssh reaches can have no other parent than the head.
fn await_parent(dvm: &Dvm, host: &str, parent: &str) {
    match Firewall::of_this_run() {
        Firewall::SshOnly => dvm.await_host(host, "transport", "agent"),
        _ => dvm.await_host(host, "parent", parent),
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_job_on_one_host_outlives_the_daemon_of_another() {
    let bed = Testbed::new(2);
    let dvm = Dvm::start(&bed, "-H host1,host2");
    let counter = Counter::start(&dvm, "host1");
    dvm.daemon("host2").signal(Signal::SIGKILL);
    dvm.await_host("host2", "incarnation", 2);
    counter.finish();
    assert_eq!(dvm.job("hostname").run().succeeds().sorted_lines(), ["host1", "host2"]);
    dvm.stop();
}

#[test]
#[ignore = "needs root and sshd"]
fn output_is_complete_when_every_process_on_the_relays_is_killed() {
    let bed = Testbed::new(7);
    // Without timeouts, so that only the refusals can have caused what follows.
    let dvm = Dvm::start(&bed, &format!("{SEVEN_HOSTS} {NO_TIMEOUTS}"));
    let counter = Counter::start(&dvm, "host7");
    bed.kill_everything_on(&[2, 3]);
    dvm.await_host("host3", "incarnation", 2);
    await_parent(&dvm, "host7", "host3");
    counter.finish();
}

#[test]
#[ignore = "needs root and sshd"]
fn output_is_complete_when_the_relays_lose_power_and_they_rejoin_when_it_is_back() {
    let bed = Testbed::new(7);
    let dvm = Dvm::start(&bed, &format!("{SEVEN_HOSTS} {SHORT_LEASE}"));
    let counter = Counter::start(&dvm, "host7");
    let doomed = dvm.job("-H host2 sh -c 'echo; sleep 600'").start();
    doomed.await_lines(1);
    bed.lose_power(&[2, 3]);
    await_parent(&dvm, "host7", "host1");
    doomed.finish().ends(125, &["host2 was lost", "lease"]);
    dvm.await_host("host3", "state", "lost");
    [2, 3].into_iter().for_each(|host| bed.heal(host));
    await_parent(&dvm, "host7", "host3");
    await_parent(&dvm, "host4", "host2");
    counter.finish();
    dvm.stop();
}

#[test]
#[ignore = "needs root and sshd"]
fn output_is_complete_when_the_parent_is_drained() {
    let bed = Testbed::new(7);
    let dvm = Dvm::start(&bed, SEVEN_HOSTS);
    let counter = Counter::start(&dvm, "host7");
    dvm.ctl("drain host3").succeeds();
    assert_eq!(dvm.host("host7")["parent"], "host1");
    wait_until("sshd has closed the session too", || bed.processes_on(3).is_empty());
    counter.finish();
    dvm.assert_nobody_was_lost();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_cut_or_a_stop_of_five_seconds_kills_nothing() {
    let bed = Testbed::new(7);
    let dvm = Dvm::start(&bed, SEVEN_HOSTS);
    let counter = Counter::start(&dvm, "host7");
    for hosts in [&[7][..], &[2, 3], &[1]] {
        hosts.iter().for_each(|&host| bed.cut(host));
        sleep(Duration::from_secs(5));
        hosts.iter().for_each(|&host| bed.heal(host));
        counter.await_progress();
        await_parent(&dvm, "host7", "host3");
    }
    let relays = [dvm.daemon("host2"), dvm.daemon("host3")];
    relays.iter().for_each(|relay| relay.signal(Signal::SIGSTOP));
    sleep(Duration::from_secs(5));
    relays.iter().for_each(|relay| relay.signal(Signal::SIGCONT));
    await_parent(&dvm, "host7", "host3");
    counter.finish();
    dvm.assert_nobody_was_lost();
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn losing_a_tenth_of_all_packets_kills_nothing() {
    let bed = Testbed::new(7);
    (1..=7).for_each(|host| bed.drop_packets(host, "numgen random mod 10 == 0"));
    let dvm = Dvm::start(&bed, "-H 'host[1-7]:2' --set tree.fanout=2");
    let counter = Counter::start(&dvm, "host7");
    for _ in 0..10 {
        assert_eq!(dvm.job("--ppn 1 seq 20000").run().succeeds().stdout.lines().count(), 140_000);
    }
    counter.finish();
    dvm.assert_nobody_was_lost();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_minute_of_busy_loops_on_all_cores_kills_nothing() {
    let bed = Testbed::new(7);
    let dvm = Dvm::start(&bed, SEVEN_HOSTS);
    let counter = Counter::start(&dvm, "host7");
    let loops = 4 * std::thread::available_parallelism().unwrap().get();
    let busy = dvm
        .job(&format!("-H 'host[1-6]' -n {loops} --timeout 60 sh -c 'while :; do :; done'"))
        .run();
    busy.ends(124, &[]);
    counter.finish();
    dvm.assert_nobody_was_lost();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_cut_off_past_its_lease_ends_its_ranks_first_and_rejoins_empty() {
    let bed = Testbed::new(2);
    let dvm = Dvm::start(&bed, &format!("-H host2 {SHORT_LEASE} --set respawn.max_attempts=0"));
    let (job, daemon) =
        (dvm.job("sh -c 'setsid sleep 600 & echo; wait'").start(), dvm.daemon("host2"));
    job.await_lines(1);
    bed.cut(2);
    dvm.await_host("host2", "state", "unreachable");
    job.finish().ends(125, &["host2 was lost"]);
    assert_eq!(bed.processes_named("sleep"), []);
    bed.heal(2);
    dvm.await_host("host2", "state", "up");
    assert_eq!((dvm.daemon("host2"), &dvm.host("host2")["used"]), (daemon, &0.into()));
    dvm.job("true").run().succeeds();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_daemon_that_runs_out_of_reconnects_leaves_keeper_and_all() {
    for attempts in [0, 2] {
        let bed = Testbed::new(2);
        let options = format!(
            "--set link.timeout=1s --set reconnect.lease=never --set reconnect.max_attempts={attempts}"
        );
        let dvm = Dvm::start(&bed, &format!("-H host2 {options}"));
        dvm.job("sh -c 'echo; sleep 600'").start().await_lines(1);
        bed.cut(2);
        wait_until("only sshd is left", || {
            bed.processes_on(2).iter().all(|p| p.name().starts_with("sshd"))
        });
        bed.heal(2);
        wait_until("the head knows", || dvm.hosts_with_event("host_lost") == ["host2"]);
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn the_end_of_its_ssh_session_does_not_end_a_daemon() {
    let bed = Testbed::new(2);
    let dvm = Dvm::start(&bed, "-H host2");
    let counter = Counter::start(&dvm, "host2");
    bed.processes_named("ssh").into_iter().for_each(|ssh| ssh.signal(Signal::SIGKILL));
    counter.finish();
    dvm.assert_nobody_was_lost();
    dvm.ctl("drain host2").succeeds();
    assert_eq!(bed.processes_named("rlaunch-daemon"), []);
}

#[test]
#[ignore = "needs root, sshd and Debian's MPICH"]
fn mpi_starts_while_a_relay_is_killed_during_its_barrier() {
    let bed = Testbed::new(7);
    bed.compile("mpicc.mpich", "allreduce");
    bed.script("late", "await go; exec allreduce 4");
    // Or host7 could leave its stopped parent, and pass the barrier unseen.
    let dvm = Dvm::start(&bed, &format!("{SEVEN_HOSTS} {NO_TIMEOUTS}"));
    await_parent(&dvm, "host7", "host3");
    let job = dvm.job("-H host4,host5,host6 allreduce 4 : -H host7 late").start();
    wait_until("all ranks run", || {
        bed.processes_named("allreduce").len() == 3 && !bed.processes_named("late").is_empty()
    });
    // The last host's entry into the barrier goes into a relay that will never pass it on.
    dvm.daemon("host3").signal(Signal::SIGSTOP);
    bed.write("go", "");
    wait_until("the last rank waits in the barrier", || {
        let ranks = bed.processes_on(7).into_iter().filter(|p| p.name() == "allreduce");
        ranks.map(|rank| rank.read("wchan")).any(|wchan| wchan.starts_with(b"unix_stream"))
    });
    bed.kill_everything_on(&[2, 3]);
    assert_eq!(job.finish().succeeds().stdout.matches("size=4 local=1 sum=6").count(), 4);
}
