//! `dvm start` and `dvm stop` have reached every host by the time that they return.

use rlaunch_integration::{Dvm, Launch, Testbed, wait_until};

#[test]
#[ignore = "needs root"]
fn daemons_leave_with_the_dvm_though_its_head_is_not_the_one_that_started_them() {
    let bed = Testbed::with_sshd(4, None);
    // A daemon that misses the DVM's end stays for its lease, which no test waits out.
    let options = format!("--launch-agent {} --set reconnect.lease=1h", bed.rsh().display());
    let dvm = Dvm::start(&bed, &format!("-H 'host[2-4]' {options}"));
    dvm.kill_head();
    dvm.ctl("drain host4").succeeds();
    for host in ["host2", "host3"] {
        wait_until("the host has found the new head", || !dvm.host(host)["parent"].is_null());
    }

    bed.rlaunch("dvm stop").run().succeeds();
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root"]
fn a_far_host_takes_commands_as_soon_as_the_dvm_has_started() {
    let bed = Testbed::with_sshd(4, None);
    let options = format!("--launch-agent {} --set tree.fanout=1", bed.rsh().display());
    let dvm = Dvm::start(&bed, &format!("-H 'host[2-4]' {options}"));
    bed.dvm_from(4).ctl("status").succeeds();
    dvm.stop();
}
