//! `rlaunch doctor`, on hosts that each have something else wrong with them.

use rlaunch_integration::{Launch, Testbed};

#[test]
#[ignore = "needs root, sshd and libpmix"]
fn healthy_hosts_are_one_line_for_each_check() {
    let bed = Testbed::new(4);
    let report = bed.rlaunch("doctor -H host[1-4] --set tree.fanout=1").run().succeeds().stdout;
    let checks = report.lines().filter(|line| line.contains(" ok       host[1-4]"));
    let checks = Vec::from_iter(checks.flat_map(|line| line.split(' ').next()));
    assert_eq!(
        checks,
        ["agent", "binary", "udp", "directory", "limits", "libpmix", "logind"],
        "{report}"
    );
    assert!(report.contains("host1: local") && report.contains("host[2-4]: quic"), "{report}");
    assert!(report.contains("OpenPMIx 4") && report.ends_with("4 of 4 hosts passed\n"), "{report}");
    bed.assert_nothing_left();
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn each_fault_is_named_with_its_host_and_what_to_do() {
    let bed = Testbed::new(7);
    let all = "mkdir /run/work; touch /run/device";
    (1..=6).for_each(|host| bed.on(host, all));
    bed.drop_packets(2, &format!("ip saddr {} meta l4proto udp", Testbed::address(4)));
    bed.on(3, "rmdir /run/work; rm /run/device");
    let killing = "printf '[Login]\\nKillUserProcesses=yes\\nKillExcludeUsers=' >/run/systemd/logind.conf.d/site.conf";
    bed.on(5, &format!("mkdir -p /run/systemd/logind.conf.d; {killing}"));
    bed.drop_packets(6, "meta l4proto udp");
    bed.on(7, "nft 'table inet test { chain input { type filter hook input priority 0; tcp dport 22 reject; }; }'");
    bed.write(
        ".config/rlaunch/config.toml",
        "device = [{ path = '/run/device' }]\ntree.fanout = 2",
    );
    let report =
        bed.rlaunch("doctor -H host[1-7] --wdir /run/work --json").run().ends(1, &[]).json();
    let failures = report["hosts"].as_array().unwrap().iter().flat_map(|host| {
        let failed = host["checks"].as_array().unwrap().iter().filter(|c| c["result"] != "ok");
        failed.map(|c| {
            format!("{} {} {} {}", host["name"], c["check"], c["result"], c["message"])
                .replace('"', "")
        })
    });
    let failures = Vec::from_iter(failures);
    let expected = [
        ("host3 directory failed", "--wdir"),
        ("host3 devices failed", "load its driver"),
        ("host4 udp warning no UDP packet got through to host2 and back", "network.ports"),
        ("host5 logind failed", "add root to KillExcludeUsers"),
        ("host6 udp warning", "network.ports"),
        ("host7 agent failed", "try it by hand"),
    ];
    assert_eq!((failures.len(), &report["ok"]), (expected.len(), &false.into()), "{failures:#?}");
    for (failure, (start, advice)) in failures.iter().zip(expected) {
        assert!(failure.starts_with(start) && failure.contains(advice), "{failure}");
    }
}
