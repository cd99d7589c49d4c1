//! A target of its own, so that no other test runs beside it and takes its core.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal};

#[test]
#[ignore = "takes a core for half a minute"]
fn hundreds_of_hosts_on_one_core_ride_out_a_pause_of_the_head() {
    // One core cannot keep more daemons of an unoptimised build alive, even with no fault.
    let hosts = if cfg!(debug_assertions) { 150 } else { 500 };
    let sandbox = Sandbox::default();
    // A new daemon waits only 5 s for the head's first answer.
    let start = format!("rlaunch dvm start -H 'n[1-{hosts}]' --set launch.concurrency=8");
    sandbox.shell(&format!("taskset -c 0 {start}")).run().succeeds();
    let dvm = Dvm::of(&sandbox);
    let head = dvm.head();
    head.signal(Signal::SIGSTOP);
    sleep(Duration::from_secs(15));
    head.signal(Signal::SIGCONT);
    assert_eq!(dvm.job(&format!("-H 'n[1-{hosts}]' echo")).run().ends(0, &[]).stdout.len(), hosts);
    dvm.assert_nobody_was_lost();
    dvm.stop();
}
