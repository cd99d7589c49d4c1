//! Agents, retries, ports and the shape of the tree.

use std::net::UdpSocket;

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, binary, wait_until};

fn with_ssh(before: &str) -> Sandbox {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh(before);
    sandbox
}

#[test]
fn names_that_differ_only_in_their_domain_reach_the_agent_whole() {
    let sandbox = with_ssh("");
    sandbox.write("hf", "w.east.test\nu@w.west.test port=2222\n");
    let job = sandbox.rlaunch("-f hf printenv RLAUNCH_HOST").run().succeeds();
    assert_eq!(job.sorted_lines(), ["w.east.test", "w.west.test"]);
    let log = sandbox.read("ssh.log");
    assert!(
        log.contains(" w.east.test test -O")
            && log.contains("-p 2222 -T -x -o BatchMode=yes u@w.west.test test -O"),
        "{log}"
    );
}

#[test]
fn this_machine_needs_no_agent() {
    let sandbox = with_ssh("");
    assert_eq!(sandbox.rlaunch("-H localhost:3 echo").run().succeeds().stdout, "\n\n\n");
    assert_eq!(sandbox.rlaunch("-H 127.0.1.1 echo").run().succeeds().stdout, "\n");
    assert_eq!(sandbox.rlaunch("-n 64 echo").run().succeeds().stdout.len(), 64);
    assert_eq!(sandbox.read("ssh.log"), "");
}

#[test]
fn any_command_can_be_the_agent() {
    let sandbox = with_ssh("");
    sandbox.script("my agent", r#"[ $# = 3 ] && echo "$1 $2" >called && sh -c "$3""#);
    sandbox.rlaunch(r#"--launch-agent '"my agent" --flag' -H a true"#).run().succeeds();
    assert_eq!(sandbox.read("called"), "--flag a\n");
    sandbox.rlaunch("--launch-agent absent -H a true").run().ends(125, &["a: cannot run absent"]);
}

#[test]
fn rlaunch_works_from_a_path_with_a_space_and_a_quote() {
    let sandbox = with_ssh("");
    sandbox
        .command("install")
        .arg("-D")
        .arg(binary())
        .arg("it's/my tools/rlaunch")
        .run()
        .succeeds();
    sandbox
        .command(sandbox.path("it's/my tools/rlaunch"))
        .args(["-H", "a,localhost", "true"])
        .run()
        .succeeds();
}

#[test]
fn noise_from_the_remote_shell_is_not_the_jobs() {
    let sandbox = with_ssh("printf hi; printf 'motd\\377' >&2");
    assert_eq!(sandbox.rlaunch("-H a echo clean").run().succeeds().stdout, "clean\n");
}

#[test]
fn a_failed_launch_is_retried() {
    let sandbox = with_ssh("[ $(grep -c \" $host \" ssh.log) = 3 ] || exit 255");
    assert_eq!(sandbox.rlaunch("-H a,b echo").run().succeeds().stdout, "\n\n");
    assert_eq!(sandbox.read("ssh.log").lines().count(), 6);
}

#[test]
fn hosts_that_fail_alike_share_one_message_and_min_hosts_goes_on_without_them() {
    let sandbox =
        with_ssh("[ $host = n1 ] || { echo \"ssh: connect to $host: No route\" >&2; exit 255; }");
    let failed = sandbox
        .rlaunch("-H 'n[1-4]' touch ran")
        .run()
        .ends(125, &["rlaunch: n[2-4]: ssh exited with code 255", "No route"]);
    assert_eq!(failed.stderr.matches("rlaunch: ").count(), 1);
    assert!(!sandbox.path("ran").exists());
    sandbox.assert_nothing_left();

    let with_min = |hosts| {
        sandbox
            .rlaunch(&format!("-H 'n[1-4]' --set launch.min_hosts={hosts} printenv RLAUNCH_HOST"))
            .run()
    };
    assert_eq!(with_min(1).ends(0, &["without n[2-4]"]).stdout, "n1\n");
    with_min(2).ends(125, &["n[2-4]"]);
    with_min(5).ends(2, &["min_hosts"]);
}

#[test]
fn an_agent_that_hangs_is_ended_by_the_timeout_or_by_ctrl_c() {
    let sandbox = with_ssh("sleep 600");
    let job =
        sandbox.rlaunch("-H a --set launch.timeout=100ms --set launch.max_attempts=2 true").run();
    job.ends(125, &["a: no daemon came up within 0.1s"]);
    sandbox.await_nothing_left();

    let job = sandbox.rlaunch("-H a,localhost --set launch.timeout=never true").start();
    wait_until("the agent runs", || !sandbox.processes_named("sleep").is_empty());
    job.signal(Signal::SIGINT);
    job.finish().ends(130, &[]);
    sandbox.await_nothing_left();
}

#[test]
fn no_more_agents_start_at_once_than_allowed() {
    let sandbox = with_ssh("await go");
    let job = sandbox.rlaunch("-H 'n[1-5]' --set launch.concurrency=2 true").start();
    wait_until("two agents run", || sandbox.read("ssh.log").lines().count() >= 2);
    // A round trip through the head, which has by then started all that it is going to.
    assert_eq!(Dvm::of(&sandbox).host("n5")["state"], "starting");
    assert_eq!(sandbox.read("ssh.log").lines().count(), 2);
    sandbox.write("go", "");
    job.finish().succeeds();
}

#[test]
fn of_two_daemons_for_one_host_only_one_stays() {
    // The first agent seems to fail, and its daemon starts only when the second one's does.
    let sandbox = with_ssh(
        r#"exec 3<&0
        if mkdir first; then { await second; sh -c "$command" <&3; } >/dev/null 2>&1 & await bootstrap_sent; exit 255; fi 2>/dev/null
        touch second"#,
    );
    let start = sandbox.rlaunch("dvm start -H a").start();
    wait_until("the first agent runs", || sandbox.path("first").exists());
    sandbox.write("bootstrap_sent", "");
    start.finish().succeeds();
    let dvm = Dvm::of(&sandbox);
    assert_eq!(dvm.job("-n 1 echo").run().succeeds().stdout, "\n");
    wait_until("one daemon is left", || {
        sandbox.processes_named("rlaunch-daemon") == [dvm.daemon("a")]
    });
    assert_eq!(dvm.host("a")["incarnation"], 1);
}

#[test]
fn a_missing_binary_or_another_protocol_is_named_and_not_retried() {
    let sandbox = with_ssh("");
    sandbox
        .rlaunch("-H a --set launch.binary=/no/rlaunch true")
        .run()
        .ends(125, &["a: ", "install rlaunch at /no/rlaunch"]);
    assert_eq!(sandbox.read("ssh.log").lines().count(), 1);
    let sandbox = with_ssh(r#"printf '\1\0\0\0\143' | sh -c "$command"; exit"#);
    sandbox.rlaunch("-H a true").run().ends(125, &["a: ", "protocol 10", "protocol 99"]);
}

#[test]
fn ports_stay_in_their_range_or_the_error_says_that_they_cannot() {
    let sandbox = Sandbox::default();
    let take = |port| UdpSocket::bind(("127.0.0.1", port));
    // A trial bind would live on in any child of another test that has yet to exec.
    let tables = ["udp", "udp6"]
        .map(|table| std::fs::read(format!("/proc/net/{table}")).unwrap_or_default());
    let in_use = String::from_utf8(tables.concat()).unwrap();
    let is_free = |port| !in_use.contains(&format!(":{port:04X} "));
    // Below the ports that the kernel hands out, so that no other test takes one meanwhile.
    let mut ranges = (20000 + std::process::id() as u16 % 3000 * 3..32000).step_by(3);
    let first = ranges.find(|&first| (first..first + 3).all(is_free)).unwrap();
    let _taken = take(first).unwrap();
    let line = format!("-H a --set network.ports={first}-{} sh -c 'echo; sleep $0'", first + 2);

    let job = sandbox.rlaunch(&format!("{line} 600")).start();
    job.await_lines(1);
    assert!(take(first + 1).is_err() && take(first + 2).is_err());
    sandbox
        .rlaunch(&format!("{line} 0"))
        .run()
        .ends(125, &[&format!("every UDP port in {first}-"), "network.ports"]);
    job.signal(Signal::SIGTERM);
    job.finish().ends(143, &[]);
    let _also_taken = take(first + 1).unwrap();
    sandbox.rlaunch(&format!("{line} 0")).run().ends(125, &["every UDP port"]);
    sandbox.assert_nothing_left();
}

#[test]
fn two_launches_at_once_work_under_very_long_directories() {
    let sandbox = Sandbox::default();
    let long = sandbox.path(&"x".repeat(200));
    std::fs::create_dir(&long).unwrap();
    sandbox.script("meet", "touch $1; await $2");
    let start = |line| {
        sandbox
            .rlaunch(line)
            .env("TMPDIR", &long)
            .env("RLAUNCH_STATE_DIR", long.join("state"))
            .start()
    };
    for job in [start("meet one two"), start("meet two one")] {
        job.finish().succeeds();
    }
}

#[test]
fn every_shape_of_tree_starts_with_each_host_below_its_home_parent() {
    let sandbox = Sandbox::default();
    sandbox.script("look", "[ $RLAUNCH_RANK != 0 ] || rlaunch ctl status --json");
    for fanout in 1..=4 {
        for size in [fanout, fanout + 1, fanout + 2, fanout * fanout + 1] {
            let line = format!("-H 'n[1-{size}]' --set tree.fanout={fanout} look");
            let status = sandbox.rlaunch(&line).run().succeeds().json();
            for (position, host) in (1..=size).zip(status["hosts"].as_array().unwrap()) {
                match (position - 1) / fanout {
                    0 => assert_eq!(host["parent"], status["head"]["host"]),
                    parent => assert_eq!(host["parent"], format!("n{parent}")),
                }
            }
        }
    }
    sandbox.assert_nothing_left();
}
