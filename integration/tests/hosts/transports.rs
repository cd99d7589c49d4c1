//! Hosts that UDP does not reach, or that only ssh does.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::Firewall::{NoUdp, Open, SshOnly};
use rlaunch_integration::toolchains::PMIX_CLIENT;
use rlaunch_integration::{Counter, Dvm, Firewall, Launch, Signal, Testbed, wait_until};

const CLOSED: [(Firewall, &str); 2] = [(NoUdp, "tcp"), (SshOnly, "agent")];

fn signal_ssh(bed: &Testbed, signal: Signal) {
    bed.processes_named("ssh").into_iter().for_each(|ssh| ssh.signal(signal));
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn input_and_output_cross_whole_and_nothing_is_left() {
    for (firewall, _) in CLOSED {
        let bed = Testbed::behind(firewall, 4);
        bed.shell("head -c 9M /dev/urandom >data").run().succeeds();
        let job = "-H host2,host3,host4 --set tree.fanout=1 --stdin 2 sh -c 'sleep 1; cat'";
        bed.shell(&format!("cat data | rlaunch {job} | cmp - data")).run().succeeds();
        bed.await_nothing_left();
    }
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn one_tree_mixes_transports_and_each_host_moves_to_the_best_that_works() {
    let bed = Testbed::new(5);
    [(3, NoUdp), (5, SshOnly)].into_iter().for_each(|(host, wall)| bed.set_firewall(host, wall));
    let dvm = Dvm::start(&bed, "-H 'host[1-5]' --set tree.fanout=1");
    for (n, transport) in (1..).zip(["local", "quic", "tcp", "tcp", "agent"]) {
        dvm.await_host(&format!("host{n}"), "transport", transport);
    }
    dvm.await_host("host4", "parent", "host3");
    let counter = Counter::start(&dvm, "host5");
    [3, 5].into_iter().for_each(|host| bed.set_firewall(host, Open));
    (3..=5).for_each(|n| dvm.await_host(&format!("host{n}"), "transport", "quic"));
    dvm.await_host("host5", "parent", "host4");
    assert!((3..=5).all(|n| dvm.host(&format!("host{n}"))["link_drops"] == 0));
    counter.finish();

    let counter = Counter::start(&dvm, "host4");
    for (firewall, transport) in CLOSED {
        bed.set_firewall(4, firewall);
        dvm.await_host("host4", "transport", transport);
        counter.await_progress();
    }
    counter.finish();
    dvm.assert_nobody_was_lost();
    dvm.stop();
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn ranks_outlive_an_ssh_that_is_killed_or_hangs_and_their_output_is_whole() {
    let bed = Testbed::behind(SshOnly, 2);
    let dvm = Dvm::start(&bed, "-H host2");
    let (counter, daemon) = (Counter::start(&dvm, "host2"), dvm.daemon("host2"));
    for signal in [Signal::SIGKILL, Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGTERM] {
        let drops = dvm.host("host2")["link_drops"].as_u64().unwrap();
        signal_ssh(&bed, signal);
        wait_until("it has a new link", || dvm.host("host2")["link_drops"].as_u64() > Some(drops));
        counter.await_progress();
    }
    dvm.kill_head();
    counter.finish();
    assert_eq!(dvm.daemon("host2"), daemon);
    dvm.assert_nobody_was_lost();

    // The keeper has the new pipes too, for its news and its next daemon.
    daemon.signal(Signal::SIGKILL);
    dvm.await_host("host2", "incarnation", 2);
    assert!(dvm.events("host_lost")[0]["message"].as_str().unwrap().contains("SIGKILL"));
    dvm.ctl("drain host2").succeeds();
    assert_eq!(bed.processes_named("rlaunch-daemon"), []);
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn a_cut_kills_nothing_unless_it_outlasts_the_lease() {
    for (firewall, transport) in CLOSED {
        let bed = Testbed::behind(firewall, 2);
        let dvm = Dvm::start(&bed, "-H host2 --set reconnect.lease=15s");
        let counter = Counter::start(&dvm, "host2");
        bed.cut(2);
        sleep(Duration::from_secs(7));
        bed.heal(2);
        counter.finish();
        dvm.assert_nobody_was_lost();

        let job = dvm.job("sh -c 'echo; sleep 600'").start();
        job.await_lines(1);
        bed.cut(2);
        job.finish().ends(125, &["host2 was lost"]);
        assert_eq!(bed.processes_named("sleep"), []);
        bed.heal(2);
        dvm.await_host("host2", "transport", transport);
        dvm.job("true").run().succeeds();
        wait_until("one daemon is left", || bed.processes_named("rlaunch-daemon").len() == 1);
    }
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn a_host_whose_processes_all_die_is_back_without_a_timeout() {
    for (firewall, _) in CLOSED {
        let bed = Testbed::behind(firewall, 3);
        // The start must not wait for ever for host3 to reach a parent that a firewall hides.
        let patience = "--set link.timeout=never --set reconnect.lease=never";
        let dvm = Dvm::start(&bed, &format!("-H host2,host3 --set tree.fanout=1 {patience}"));
        bed.kill_everything_on(&[2]);
        dvm.await_host("host2", "incarnation", 2);
        dvm.job("true").run().succeeds();
        dvm.stop();
    }
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn a_daemon_that_only_ssh_reached_leaves_by_the_end_of_its_lease_when_the_head_is_gone() {
    let bed = Testbed::behind(SshOnly, 2);
    let options = "--set link.timeout=1s --set reconnect.lease=4s --set reconnect.max_attempts=-1";
    let job = bed.rlaunch(&format!("-H host2 {options} sh -c 'echo; sleep 600'")).start();
    job.await_lines(1);
    bed.kill_everything_on(&[1]);
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root, sshd, nftables and libpmix"]
fn bulk_data_does_not_hold_leases_up_in_the_buffers_of_tcp_or_ssh() {
    for (firewall, _) in CLOSED {
        let bed = Testbed::behind(firewall, 3);
        bed.compile(PMIX_CLIENT, "fence");
        bed.shell("head -c 1M /dev/urandom >data").run().succeeds();
        let dvm = Dvm::start(&bed, "-H host2,host3 --set reconnect.lease=6s");
        bed.throttle_with_queue(2, "1mbit", "16k");
        assert_eq!(bed.shell("rlaunch --dvm default -H host2 cat data | cmp - data").run().code, 0);
        assert_eq!(dvm.job("fence 100000").run().succeeds().stdout.matches("through").count(), 2);
        assert_eq!(dvm.hosts_with_event("host_unreachable"), [""; 0]);
    }
}

#[test]
#[ignore = "needs root, sshd, nftables and VDE"]
fn output_crosses_a_long_and_lossy_path_whole_and_no_link_drops() {
    let bed = Testbed::behind(Open, 2);
    bed.lengthen_path(2, Duration::from_millis(50), 1);
    bed.shell("head -c 5M /dev/urandom >data").run().succeeds();
    let dvm = Dvm::start(&bed, "-H host2");
    dvm.await_host("host2", "transport", "quic");
    bed.shell("rlaunch --dvm default cat data | cmp - data").run().succeeds();
    assert_eq!(dvm.host("host2")["link_drops"], 0);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_path_too_narrow_for_quic_carries_tcp() {
    let bed = Testbed::new(2);
    (1..=2).for_each(|host| bed.set_mtu(host, 1100));
    let dvm = Dvm::start(&bed, "-H host2");
    dvm.await_host("host2", "transport", "tcp");
    assert_eq!(dvm.job("seq 100000").run().succeeds().stdout.lines().count(), 100_000);
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn a_head_whose_own_addresses_lead_nowhere_is_reached_by_the_agent_or_where_it_advertises() {
    let bed = Testbed::new(2);
    // As behind a NAT, it has only an address that no other host can route to.
    bed.on(1, "ip link add inside up type bridge; ip address add 192.168.9.9/24 dev inside");
    let inside = "-H host2 --set 'network.interfaces=[\"inside\", \"10.77.0.3/32\"]'";
    for (advertised, transport) in [("[]", "agent"), (r#"["host1"]"#, "quic")] {
        let dvm = Dvm::start(&bed, &format!("{inside} --set 'network.advertise={advertised}'"));
        dvm.await_host("host2", "transport", transport);
        assert_eq!(dvm.job("hostname").run().succeeds().stdout, "host2\n");
        dvm.stop();
    }
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn the_heads_real_address_is_found_behind_250_that_lead_nowhere() {
    let bed = Testbed::new(2);
    let useless =
        "for n in $(seq 250); do echo address add 10.99.0.$n/32 dev eth0; done | ip -batch -";
    let real = format!("ip address add {}/16 dev eth0", Testbed::address(1));
    bed.on(1, &format!("ip -4 address flush dev eth0; {useless}; {real}"));
    bed.on(2, "ip route add 10.99.0.0/24 dev eth0");
    bed.drop_packets(1, "ip daddr 10.99.0.0/24");
    let job = "-H host2 --set 'network.transports=[\"quic\"]' hostname";
    assert_eq!(bed.rlaunch(job).run().succeeds().stdout, "host2\n");
    bed.set_firewall(1, NoUdp);
    let failed = bed.rlaunch(job).run().ends(125, &["more within 5s (quic: timed out)"]);
    assert!(failed.stderr.len() < 400, "{}", failed.stderr);
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn output_is_compressed_on_a_slow_link_of_any_transport() {
    for firewall in [Open, NoUdp, SshOnly] {
        let bed = Testbed::behind(firewall, 2);
        bed.shell("seq -f 'step %.0f of the same old work is done' 200000 >log").run().succeeds();
        let dvm = Dvm::start(&bed, "-H host2");
        bed.throttle(2, Some("20mbit"));
        let (log, output) = (bed.read("log"), dvm.job("cat log").run().succeeds().stdout);
        assert!(output == log && bed.bytes_sent(2) < log.len() as u64 / 2, "{firewall:?}");
    }
}
