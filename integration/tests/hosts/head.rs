//! The head dies, or its machine does, or its disk fills up.

use rlaunch_integration::{Counter, Dvm, Launch, Signal, Testbed, wait_until};

fn has_only_sshd(bed: &Testbed, host: usize) -> bool {
    bed.processes_on(host).iter().all(|process| process.name().starts_with("sshd"))
}

#[test]
#[ignore = "needs root and sshd"]
fn jobs_and_ssh_sessions_ride_out_the_heads_death() {
    let bed = Testbed::new(7);
    let dvm = Dvm::start(&bed, "-H 'host[1-7]:1' --set tree.fanout=2");
    let counter = Counter::start(&dvm, "host7");
    let queued = dvm.job("-n 7 sh -c 'hostname >>runs'").start();
    queued.await_stderr("waiting");
    dvm.kill_head();
    counter.await_progress();

    // The new head has none of the agents, and must learn of these in other ways.
    dvm.daemon("host2").signal(Signal::SIGKILL);
    bed.kill_everything_on(&[3]);
    ["host2", "host3"].into_iter().for_each(|host| dvm.await_host(host, "incarnation", 2));
    counter.finish();
    queued.finish().ends(0, &[]);
    assert_eq!(bed.read("runs").lines().count(), 7);

    dvm.ctl("drain host4").succeeds();
    wait_until("host4 is clean", || bed.processes_on(4).is_empty());
    dvm.stop();
}

#[test]
#[ignore = "needs root and sshd"]
fn hosts_clean_up_after_a_head_whose_machine_is_gone_unless_told_to_dial_without_end() {
    for (attempts, leaves) in [(3, true), (-1, false)] {
        let bed = Testbed::new(3);
        let patience =
            "--set link.timeout=500ms --set reconnect.lease=4s --set reconnect.max_delay=100ms";
        let options =
            format!("--set tree.fanout=1 {patience} --set reconnect.max_attempts={attempts}");
        let dvm = Dvm::start(&bed, &format!("-H host2,host3 {options}"));
        dvm.job("sh -c 'setsid sleep 600 & echo; wait'").start().await_lines(2);
        bed.lose_power(&[1]);
        wait_until("the ranks are gone", || bed.processes_named("sleep").is_empty());
        if leaves {
            wait_until("only sshd is left", || has_only_sshd(&bed, 2) && has_only_sshd(&bed, 3));
        } else {
            assert_eq!(bed.processes_named("rlaunch-daemon").len(), 2);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_refuses_new_jobs_and_spares_those_that_run() {
    let bed = Testbed::with_sshd(1, None);
    bed.on(1, "mkdir ~/state; mount -t tmpfs -o size=1m,mode=700 none ~/state");
    let fill = || bed.on(1, "! head -c 2M /dev/zero >~/state/ballast 2>/dev/null");
    fill();
    bed.rlaunch("dvm start").run().ends(125, &["journal", "No space left"]);
    bed.on(1, "rm ~/state/ballast");

    let dvm = Dvm::start(&bed, "-H host1");
    let counter = Counter::start(&dvm, "host1");
    fill();
    // The room that was set aside goes first.
    let jobs = (0..100).map(|_| dvm.job("true").env("BALLAST", "x".repeat(100_000)).run());
    let refused = { jobs }.find(|job| job.code != 0).expect("a job is refused");
    refused.ends(125, &["cannot write the journal", "No space left", "make room"]);
    counter.await_progress();

    bed.on(1, "rm ~/state/ballast");
    dvm.job("true").run().succeeds();
    dvm.kill_head();
    counter.finish();
    dvm.stop();
}
