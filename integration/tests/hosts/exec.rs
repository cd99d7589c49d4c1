//! `ctl exec` beside ssh.

use rlaunch_integration::{Dvm, Launch, Testbed};

#[test]
#[ignore = "needs root and sshd"]
fn a_host_gets_the_input_that_it_gets_from_ssh() {
    let bed = Testbed::new(2);
    let dvm = Dvm::start(&bed, "-H host1,host2");
    bed.shell("seq 100000 | ssh host2 'cat >~/by-ssh'").run().succeeds();
    bed.shell("seq 100000 | rlaunch ctl exec sh -c 'cat >on-$RLAUNCH_HOST'").run().succeeds();
    assert!(bed.read("by-ssh").ends_with("\n100000\n"));
    assert!(bed.read("on-host1") == bed.read("by-ssh"));
    assert!(bed.read("on-host2") == bed.read("by-ssh"));
    dvm.stop();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_has_lost_power_is_named_and_the_others_answers_are_shown() {
    let bed = Testbed::new(3);
    let dvm = Dvm::start(&bed, "-H 'host[1-3]' --set reconnect.lease=never");
    bed.lose_power(&[3]);
    // Whether the head has missed the host yet decides between a timeout and a host that is down.
    let run = dvm.ctl("exec --timeout 5s echo hello");
    assert!([124, 125].contains(&run.code) && run.stderr.contains("host3: "), "{}", run.stderr);
    assert_eq!(run.stdout, "== host[1-2] ==\nhello\n");

    dvm.await_host("host3", "state", "unreachable");
    let run = dvm.ctl("exec echo hello").ends(125, &["host3: unreachable"]);
    assert_eq!(run.stdout, "== host[1-2] ==\nhello\n");
}
