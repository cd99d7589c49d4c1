//! Bulk data over QUIC, on paths that are narrow, wide or slow.

use rlaunch_integration::{Dvm, Launch, Process, Testbed};
use rustix::net::{ipproto, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

fn on_host2(bed: &Testbed) -> String {
    format!(
        r#"--launch-agent {} -H host2 --set 'network.transports=["quic"]'"#,
        bed.rsh().display()
    )
}

/// Sends 1.3 MB that cannot be compressed to host2 and back.
#[track_caller]
fn assert_bulk_data_crosses(bed: &Testbed, options: &str) {
    bed.shell("head -c 1300000 /dev/urandom >data").run().succeeds();
    let job = format!("cat data | rlaunch {options} cat | cksum; cksum <data");
    let job = bed.shell(&job).run().succeeds();
    let sums = job.sorted_lines();
    assert!(sums.len() == 2 && sums[0] == sums[1], "{sums:?}");
}

#[test]
#[ignore = "needs root"]
fn a_path_may_be_narrower_than_its_route_says() {
    for (mtus, widest) in [([1500, 1500], 1300), ([9000, 9000], 1500), ([9000, 1400], 9000)] {
        let bed = Testbed::with_sshd(2, None);
        for (host, mtu) in (1..).zip(mtus) {
            bed.set_mtu(host, mtu);
            // Otherwise a batch of packets would cross as one.
            bed.on(host, "ip link set eth0 gso_max_segs 1");
            bed.drop_packets(host, &format!("meta length gt {widest}"));
        }
        assert_bulk_data_crosses(&bed, &on_host2(&bed));
    }
}

#[test]
#[ignore = "needs root"]
fn jumbo_frames_are_used() {
    let bed = Testbed::with_sshd(2, None);
    for host in 1..=2 {
        bed.set_mtu(host, 9000);
        bed.on(host, "ip link set eth0 gso_max_segs 1");
        bed.on(host, "nft 'table inet t { chain c { type filter hook input priority 0; iif eth0 meta length gt 6000 counter; }; }'");
    }
    assert_bulk_data_crosses(&bed, &on_host2(&bed));
    (1..=2).for_each(|host| bed.on(host, "nft list table inet t | grep -q 'packets [1-9][0-9]'"));
}

/// As a low `net.core.wmem_max` would, which a test host cannot have to itself.
fn shrink_send_buffer(Process(pid): Process) {
    let process = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
    let open = (0..64).flat_map(|fd| pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()));
    for socket in open.filter(|fd| sockopt::socket_protocol(fd) == Ok(Some(ipproto::UDP))) {
        sockopt::set_socket_send_buffer_size(socket, 8 << 10).unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn senders_wait_for_a_network_that_is_slower_than_they_are() {
    let bed = Testbed::with_sshd(2, None);
    let dvm = Dvm::start(&bed, &on_host2(&bed));
    for (host, sender) in [(1, dvm.head()), (2, dvm.daemon("host2"))] {
        shrink_send_buffer(sender);
        bed.on(host, "tc qdisc add dev eth0 root tbf rate 10mbit burst 4k limit 4m");
    }
    assert_bulk_data_crosses(&bed, "--dvm default");
    for host in 1..=2 {
        bed.on(host, "nstat -as UdpSndbufErrors | grep -q Sndbuf");
    }
    assert!(dvm.events("host_unreachable").is_empty());
    dvm.stop();
}
