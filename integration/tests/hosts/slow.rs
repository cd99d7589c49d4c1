//! Links that are slow, or keep breaking.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::toolchains::PMIX_CLIENT;
use rlaunch_integration::{Dvm, Launch, Signal, Testbed, binary, wait_until};

/// Under this, only rlaunch's own deadline can end a job on a host that is cut off.
const NO_LEASE: &str = "--set reconnect.lease=never --set job.kill_grace=1s";

#[test]
#[ignore = "needs root, sshd and libpmix"]
fn a_large_fence_crosses_a_slow_link_without_dropping_it() {
    let bed = Testbed::new(8);
    bed.compile(PMIX_CLIENT, "fence");
    let dvm = Dvm::start(&bed, "-H 'host[2-8]'");
    bed.throttle(1, Some("100mbit"));
    assert_eq!(dvm.job("fence 2000000").run().succeeds().stdout.matches("through").count(), 7);
    assert_eq!(dvm.hosts_with_event("link_unstable"), [""; 0]);
    // Each host needs its 14 MB once.
    assert!(bed.bytes_sent(1) < 7 * 14_000_000 * 3 / 2, "{}", bed.bytes_sent(1));
    dvm.stop();
}

#[test]
#[ignore = "needs root, sshd and libpmix"]
fn leases_signals_and_other_jobs_pass_a_fence_that_would_take_minutes() {
    pass_a_long_fence("16k", 6);
}

#[test]
#[ignore = "needs root, sshd and libpmix"]
fn the_default_lease_holds_though_a_fence_fills_a_queue_of_over_a_second() {
    pass_a_long_fence("140k", 30);
}

fn pass_a_long_fence(queue: &str, lease_seconds: u64) {
    let bed = Testbed::new(4);
    bed.compile(PMIX_CLIENT, "fence");
    bed.script(
        "waiter",
        "trap 'echo USR1' USR1; (trap '' USR1; exec fence 4000000) & until wait; do :; done",
    );
    let settings = format!("--set tree.fanout=2 --set reconnect.lease={lease_seconds}s");
    let dvm = Dvm::start(&bed, &format!("-H 'host[2-4]' {settings}"));
    bed.throttle_with_queue(1, "1mbit", queue);
    let job = dvm.job("waiter").start();
    // At 1 Mbit/s each step takes two seconds, so together they last for two leases.
    for step in 1..=lease_seconds {
        wait_until("the fence is on its way", || bed.bytes_sent(1) > step * 250_000);
    }
    job.signal(Signal::SIGUSR1);
    wait_until("all ranks have the signal", || job.stdout().matches("USR1").count() == 3);
    assert_eq!(dvm.job("hostname").run().succeeds().stdout.lines().count(), 3);
    job.signal(Signal::SIGTERM);
    let job = job.finish().ends(143, &[]);
    assert!(!job.stdout.contains("through") && job.stderr.is_empty(), "{}", job.stderr);
    dvm.assert_nobody_was_lost();
    bed.rlaunch("dvm stop").run().ends(0, &[]);
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root, sshd, nftables and libpmix"]
fn a_transfer_goes_on_where_it_was_cut_and_the_link_is_called_unstable() {
    let bed = Testbed::new(3);
    bed.compile(PMIX_CLIENT, "fence");
    let dvm = Dvm::start(&bed, "-H host2,host3");
    // Either way the data needs several times as long as a link lasts.
    [(1, "16mbit"), (2, "4mbit")]
        .into_iter()
        .for_each(|(host, rate)| bed.throttle(host, Some(rate)));
    let job = dvm.job("fence 2000000").start();
    wait_until("the fence is through", || {
        sleep(Duration::from_secs(1));
        bed.reject(1, "");
        sleep(Duration::from_millis(300));
        bed.allow(1);
        job.stdout().matches("through").count() == 2
    });
    job.finish().succeeds();
    assert!(dvm.hosts_with_event("link_unstable").contains(&"host2".into()));
    assert!(dvm.host("host2")["link_drops"].as_u64() >= Some(3));
    assert!(dvm.ctl("status").stdout.contains("unstable link"));
}

#[test]
#[ignore = "needs root and sshd"]
fn a_large_environment_crosses_a_slow_link() {
    let bed = Testbed::new(3);
    let dvm = Dvm::start(&bed, "-H host2,host3 --set link.timeout=1s --set reconnect.lease=3s");
    bed.throttle(1, Some("4mbit"));
    let mut job = dvm.job("sh -c 'printenv BIG9 | wc -c'");
    // Random, or compression would leave nothing of it.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut value = || String::from_iter((0..100_000).map(|_| rng.alphanumeric()));
    job.envs((0..10).map(|n| (format!("BIG{n}"), value())));
    assert_eq!(job.run().succeeds().stdout, "100001\n100001\n");
    assert!(bed.bytes_sent(1) > 2_000_000);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_timeout_a_signal_and_a_forced_stop_do_not_wait_for_a_host_that_is_cut_off() {
    let bed = Testbed::new(3);
    bed.script("sleeper", "echo; exec sleep 600");
    let dvm = Dvm::start(&bed, &format!("-H host2:3,host3:3 {NO_LEASE}"));
    let start = |options| {
        let job = dvm.job(&format!("--ppn 1 {options} sleeper")).start();
        job.await_lines(2);
        job
    };
    let jobs = [start(""), start(""), start("--timeout 3")];
    bed.cut(3);
    let [interrupted, stopped, timed] = jobs;
    interrupted.signal(Signal::SIGINT);
    interrupted.finish().ends(130, &["host3: did not confirm"]);
    timed.finish().ends(124, &["host3: did not confirm", "--timeout"]);
    dvm.ctl("wait 3").ends(124, &[]);
    assert_eq!([&dvm.host("host2")["used"], &dvm.host("host3")["used"]], [1, 3]);

    // Even a new head still knows that those ranks must end.
    dvm.kill_head();
    bed.heal(3);
    dvm.await_host("host3", "used", 1);
    assert_eq!((bed.processes_named("sleep").len(), dvm.events("job_ended").len()), (2, 2));

    bed.cut(3);
    bed.rlaunch("dvm stop --force").run().ends(0, &["host3: unreachable"]);
    stopped.finish().ends(125, &["host3: did not confirm", "the DVM was stopped"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn copying_rlaunch_may_take_longer_than_the_launch_timeout() {
    let bed = Testbed::new(2);
    bed.uninstall_rlaunch(2);
    let bits = binary().metadata().unwrap().len() * 8;
    bed.throttle(1, Some(&format!("{}bit", bits / 12)));
    let patience = "--set launch.timeout=8s --set launch.max_attempts=1";
    assert_eq!(
        bed.rlaunch(&format!("-H host2 {patience} hostname")).run().succeeds().stdout,
        "host2\n"
    );
}

#[test]
#[ignore = "needs root, sshd and libpmix"]
fn ranks_that_wait_for_a_slow_fence_have_not_hung() {
    let bed = Testbed::new(3);
    bed.compile(PMIX_CLIENT, "fence");
    let dvm = Dvm::start(&bed, "-H host2,host3");
    bed.throttle(1, Some("4mbit"));
    bed.throttle(2, Some("1mbit"));
    let job = dvm.job("--hang-timeout 4 fence 1000000").run();
    assert_eq!(job.succeeds().stdout.matches("through").count(), 2);
}
