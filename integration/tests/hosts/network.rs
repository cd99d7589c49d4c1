//! Names, addresses, firewalls and other users, as clusters have them.

use std::os::unix::process::CommandExt;

use rlaunch_integration::{Counter, Dvm, Launch, Sandbox, Testbed};

/// Checks that host3 really is below host2, which it can only be if it has reached it.
#[track_caller]
fn assert_chain_forms(bed: &Testbed, options: &str) {
    let dvm = Dvm::start(bed, &format!("-H host2,host3 --set tree.fanout=1 {options}"));
    dvm.await_host("host3", "parent", "host2");
    assert_eq!(dvm.job("hostname").run().succeeds().sorted_lines(), ["host2", "host3"]);
    dvm.stop();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_may_call_itself_something_else() {
    let bed = Testbed::new(2);
    bed.on(2, "hostname host2.data.test");
    let job = bed.rlaunch("-H host2.mgmt.test sh -c 'echo $RLAUNCH_HOST $(hostname)'").run();
    assert_eq!(job.succeeds().stdout, "host2.mgmt.test host2.data.test\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn the_head_knows_itself_by_an_alias_even_if_its_name_is_loopback() {
    let bed = Testbed::new(2);
    let hosts =
        format!("127.0.1.1 host1\n{} login\n{} host2\n", Testbed::address(1), Testbed::address(2));
    bed.write("bed/hosts", hosts);
    bed.on(1, "nft 'table inet t { chain c { type filter hook input priority 0; tcp dport 22 reject; }; }'");
    let dvm = Dvm::start(&bed, "-H host2,login");
    assert!(dvm.host("login")["parent"].is_null() && dvm.host("host2")["parent"] == "login");
    assert_eq!(dvm.job("hostname").run().succeeds().sorted_lines(), ["host1", "host2"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn an_address_that_every_host_has_or_that_leads_nowhere_is_passed_over() {
    let bed = Testbed::new(3);
    for host in 1..=3 {
        // Each comes before eth0's own address in the host's list.
        bed.on(
            host,
            &format!(
            "ip link add docker0 index 9000 up type bridge; ip address add 172.17.0.1/16 dev docker0
            ip address flush dev eth0; ip address add 172.17.0.1/32 dev eth0
            ip address add 10.99.0.{host}/24 dev eth0; ip address add {}/16 dev eth0",
            Testbed::address(host)
        ),
        );
        bed.drop_packets(host, "ip daddr 10.99.0.0/24");
    }
    assert_chain_forms(&bed, "");
    // With one port everywhere, the shared address is even answered, by the wrong daemon.
    assert_chain_forms(&bed, "--set network.ports=40000-40000");
    assert_chain_forms(&bed, "--set 'network.interfaces=[\"10.77.0.0/16\"]'");
    bed.rlaunch("-H host2 --mca oob_tcp_if_include ib0 true")
        .run()
        .ends(125, &["network.interfaces", "eth0"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn ipv6_alone_is_enough() {
    let bed = Testbed::new(3);
    for host in 1..=3 {
        bed.on(
            host,
            &format!("ip -4 address flush dev eth0; ip address add fd77::{host}/64 dev eth0 nodad"),
        );
    }
    bed.write("bed/hosts", "fd77::2 host2\nfd77::3 host3\n");
    assert_chain_forms(&bed, "");
    assert_eq!(bed.rlaunch("-H [fd77::2]:2 hostname").run().succeeds().stdout, "host2\nhost2\n");
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn blocked_udp_is_named_and_an_open_range_gets_through() {
    let bed = Testbed::new(3);
    (1..=3).for_each(|host| bed.drop_packets(host, "udp dport != 40000-40002"));
    bed.write(".config/rlaunch/config.toml", "network.transports = ['quic']");
    let blocked = bed.rlaunch("-H host2,host3 --set launch.timeout=never true").run();
    blocked.ends(125, &["rlaunch: host", "quic: timed out", &Testbed::address(1), "network.ports"]);
    bed.await_nothing_left();
    assert_chain_forms(&bed, "--set network.ports=40000-40002");
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn a_host_that_cannot_reach_its_parent_stays_below_the_head() {
    let bed = Testbed::new(3);
    bed.drop_packets(2, &format!("ip saddr {}", Testbed::address(3)));
    let job = bed.rlaunch("-H host2,host3 --set tree.fanout=1 hostname").run().succeeds();
    assert_eq!(job.sorted_lines(), ["host2", "host3"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn what_is_missing_on_one_host_is_named_with_that_host() {
    let bed = Testbed::new(3);
    bed.on(2, "mkdir /run/work; cp /bin/true /run/app");
    bed.rlaunch("-H host2,host3 --wdir /run/work true")
        .run()
        .ends(125, &["rlaunch: host3: ", "/run/work"]);
    bed.rlaunch("-H host2,host3 /run/app").run().ends(127, &["rlaunch: host3: ", "/run/app"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn an_sshd_that_takes_three_connections_at_once_gets_a_daemon_for_each_host() {
    let bed = Testbed::with_sshd(2, Some("MaxStartups 3"));
    let names = String::from_iter((1..=12).map(|n| format!(" n{n}")));
    bed.write("bed/hosts", format!("{}{names}\n", Testbed::address(2)));
    let dvm = Dvm::start(&bed, "-H 'n[1-12]'");
    assert!(!dvm.hosts_with_event("launch_retry").is_empty());
    assert_eq!(bed.processes_named("rlaunch-daemon").len(), 12);
    dvm.stop();
}

#[test]
#[ignore = "needs root and sshd"]
fn killing_everything_on_the_heads_machine_leaves_nothing_on_the_others() {
    let bed = Testbed::new(4);
    let endless = "--set reconnect.lease=never --set reconnect.max_attempts=-1";
    let job = bed
        .rlaunch(&format!(
            "-H 'host[2-4]' --set tree.fanout=2 {endless} sh -c 'setsid sleep 600 & echo; wait'"
        ))
        .start();
    job.await_lines(3);
    bed.kill_everything_on(&[1]);
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root and perl"]
fn another_user_is_turned_away_from_the_control_socket() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    let counter = Counter::start(&dvm, "a");
    let script = r#"$s = IO::Socket::UNIX->new(shift) or die "$!"; print read($s, $_, 1)"#;
    let read_by = |uid, socket| {
        sandbox.command("perl").uid(uid).args(["-MIO::Socket::UNIX", "-e", script, socket]).run()
    };
    assert_eq!(read_by(0, "state/default.sock").stdout, "1");
    assert!(read_by(65534, "state/default.sock").stderr.contains("Permission denied"));
    // By a link, since a daemon closes the state directory again whenever it writes its log.
    sandbox.shell("ln state/default.sock open; chmod 755 .; chmod 777 open").run().succeeds();
    assert_eq!(read_by(65534, "open").succeeds().stdout, "0");
    counter.finish();

    sandbox
        .shell("mkdir -m 700 theirs; chown 65534 theirs; RLAUNCH_STATE_DIR=theirs rlaunch true")
        .run()
        .ends(125, &["another user"]);
}
