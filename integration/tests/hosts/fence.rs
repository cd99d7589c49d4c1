//! `reconnect.fence`, on hosts that lose power or are merely cut off.

use rlaunch_integration::{Dvm, Launch, Testbed, wait_until};

const FENCE: &str = r#"--set 'reconnect.fence=["fence"]'"#;

#[test]
#[ignore = "needs root and sshd"]
fn a_fenced_host_costs_no_lease_and_an_elastic_job_takes_it_back() {
    let bed = Testbed::new(5);
    bed.script("fence", "echo $RLAUNCH_HOST >>fenced");
    bed.script("app", "echo $RLAUNCH_SIZE; await go");
    // In this chain host4 falls silent too, until it has found another parent.
    let tree = "--set tree.fanout=1 --set reconnect.lease=1h --set launch.timeout=3s";
    let dvm = Dvm::start(&bed, &format!("-H 'host[2-5]:1' {tree} {FENCE}"));
    let job = dvm.job("--nnodes 2:4 --max-restarts 1 --set job.grow_delay=1s app").start();
    job.await_lines(4);
    bed.lose_power(&[3]);
    job.await_lines(7);
    bed.heal(3);
    assert_eq!(job.await_lines(11).concat(), "44443334444");
    bed.write("go", "");
    job.finish()
        .ends(0, &["host3 was lost: it fell silent, and reconnect.fence says that it is off"]);
    assert_eq!(bed.read("fenced"), "host3\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_fence_that_fails_or_hangs_leaves_it_to_the_lease() {
    for fence in ["echo no BMC >&2; exit 3", "trap 'exit 0' TERM; sleep 600 & wait"] {
        let bed = Testbed::new(3);
        bed.script("fence", &format!("echo >>fenced; {fence}"));
        bed.script("app", "until [ -e go ]; do echo $RLAUNCH_ATTEMPT >>attempts; sleep 0.01; done");
        let lease = "--set link.timeout=1s --set reconnect.lease=5s";
        let dvm = Dvm::start(&bed, &format!("-H 'host[2-3]:1' {lease} {FENCE}"));
        let job = dvm.job("-n 1 --on-failure restart-job app").start();
        bed.await_lines("attempts", 1);
        bed.cut(2);
        wait_until("it runs again", || bed.read("attempts").ends_with("1\n1\n1\n"));
        bed.write("go", "");
        job.finish().ends(0, &["no word from it for its lease"]);
        assert!(bed.read("attempts").lines().is_sorted() && !bed.read("fenced").is_empty());
        let failures = dvm.events("fence_failed");
        assert!(
            fence.contains("600")
                || failures[0]["message"].as_str().unwrap().contains("code 3: no BMC")
        );
        wait_until("the command has ended", || bed.processes_named("fence").is_empty());
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_head_that_is_cut_off_fences_nobody() {
    let bed = Testbed::new(5);
    bed.script("fence", "echo $RLAUNCH_HOST >>fenced");
    bed.script("app", "echo; await go");
    let dvm = Dvm::start(&bed, &format!("-H 'host[2-5]:1' {FENCE}"));
    let job = dvm.job("app").start();
    job.await_lines(4);
    bed.cut(1);
    (2..=5).for_each(|host| dvm.await_host(&format!("host{host}"), "state", "unreachable"));
    bed.heal(1);
    bed.write("go", "");
    job.finish().succeeds();
    assert_eq!(bed.read("fenced"), "");
}
