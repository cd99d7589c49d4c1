//! What passes bulk data on a slow link.

use rlaunch_integration::{Dvm, Launch, Testbed, wait_until};

/// Each host's output fits its window, so the head takes all of it at once and queues it.
const BYTES_PER_RANK: usize = 900_000;
const RANKS: usize = 3;

#[test]
#[ignore = "needs root and sshd"]
fn a_kill_passes_the_output_that_is_queued_for_a_front_end_on_the_same_host() {
    let bed = Testbed::new(2 + RANKS);
    let dvm = Dvm::start(&bed, "-H 'host2:2,host[3-5]'");
    wait_until("host2 takes calls", || bed.dvm_from(2).ctl("status").code == 0);
    let quiet_jobs = [1, 2].map(|_| {
        let job = dvm.job("-H host2 -n 1 sh -c 'echo; exec sleep 600'").start();
        job.await_lines(1);
        job
    });

    // Random, or compression would leave nothing of it.
    let noise = format!("base64 /dev/urandom | head -c {}; echo", BYTES_PER_RANK - 1);
    bed.script("loud", &format!("echo >>~/begun; await ~/go; {noise}; echo >>~/printed"));
    let loud = bed.shell_on(2, "rlaunch --dvm default -H 'host[3-5]' loud").start();
    bed.await_lines("begun", RANKS);
    bed.throttle_with_queue(1, "512kbit", "16k");
    bed.write("go", "");
    bed.await_lines("printed", RANKS);
    loud.await_lines(1);

    // One order to host2, and then one call from there.
    dvm.ctl("kill 1").succeeds();
    bed.dvm_from(2).ctl("kill 2").succeeds();
    for job in quiet_jobs {
        assert_ne!(job.finish().code, 0);
    }
    let total = RANKS * BYTES_PER_RANK;
    assert!(loud.stdout().len() < total * 3 / 4, "the kills have waited for the output");

    bed.throttle(1, None);
    assert_eq!(loud.finish().succeeds().stdout.len(), total);
    dvm.assert_nobody_was_lost();
    dvm.stop();
}
