//! What ssh, its settings and the remote shell can put in the way.

use std::time::{Duration, Instant};

use rlaunch_integration::{Dvm, Firewall, Launch, Testbed};

#[test]
#[ignore = "needs root and sshd"]
fn a_terminal_is_named_and_none_of_its_echo_is_printed() {
    let bed = Testbed::new(3);
    bed.script("with-terminal", r#"exec ssh -tt "$@""#);
    bed.uninstall_rlaunch(3);
    let job = bed.rlaunch("--launch-agent with-terminal -H host2,host3 true").run();
    let job = job.ends(125, &["host[2-3]: with-terminal puts a terminal"]);
    assert_eq!(job.stderr.lines().count(), 2, "{}", job.stderr);
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn the_remote_shell_may_read_a_line_and_chatter_all_the_while() {
    let bed = Testbed::behind(Firewall::SshOnly, 2);
    let chatter =
        "for _ in $(seq 200); do printf hello; echo there >&2; sleep 0.01; done </dev/null &";
    bed.write(".bashrc", format!("read -r answer; touch ~/asked; {chatter}\n"));
    let job = bed.shell("rlaunch -H host2 seq 3000000 | cmp - <(seq 3000000)").run();
    assert!(job.succeeds().stdout.is_empty() && bed.path("asked").exists());
}

#[test]
#[ignore = "needs root and sshd"]
fn a_remote_command_or_another_user_in_the_settings_of_ssh_gives_way() {
    let bed = Testbed::new(2);
    bed.write("bed/ssh_config", bed.read("bed/ssh_config") + "RemoteCommand tmux attach\n");
    let job = bed.rlaunch(r#"-H root@host2 --set 'launch.agent_args=["-l", "nobody"]' id -un"#);
    assert_eq!({ job }.run().succeeds().stdout, "root\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_refused_login_is_not_tried_again_for_five_seconds() {
    let bed = Testbed::with_sshd(2, Some("DenyUsers root"));
    let began = Instant::now();
    let job = bed.rlaunch("-H host2 --set launch.max_attempts=2 true").run();
    job.ends(125, &["Permission denied"]);
    assert!(began.elapsed() >= Duration::from_secs(5));
}

#[test]
#[ignore = "needs root, sshd and faketime"]
fn a_hosts_clock_may_be_wrong_by_decades() {
    let bed = Testbed::new(2);
    let in_1971 = "exec env FAKETIME_DONT_FAKE_MONOTONIC=1 faketime 1971-01-01 sh -c";
    bed.script(
        "back-in-time",
        &format!(
            r#"printf %s "$2" >line; exec ssh "$1" '{in_1971} "$(cat {})"'"#,
            bed.path("line").display()
        ),
    );
    let dvm = Dvm::start(&bed, "--launch-agent back-in-time -H host2");
    dvm.await_host("host2", "transport", "quic");
    assert!(String::from_utf8_lossy(&dvm.daemon("host2").read("maps")).contains("libfaketime"));
}
