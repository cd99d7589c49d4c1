//! A device that comes late, a large file, and hosts that lack rlaunch.

use std::time::{Duration, Instant};

use rlaunch_integration::{Launch, PATIENCE, Testbed};

use crate::measure::{Printout, Samples, peak_memory, table, time};

const TRANSFER_LIMIT: Duration = Duration::from_secs(600);

pub fn run() {
    table(&["Figure", "rlaunch", "Peer"]);
    let bed = Testbed::with_sshd(9, Some("Subsystem sftp internal-sftp"));
    late_device(&bed);
    large_file(&bed);
    (2..=9).for_each(|host| bed.uninstall_rlaunch(host));
    let first_launches = (0..5).map(|run| {
        time(
            &bed,
            &format!("rlaunch -H host[2-9] --set launch.cache=/run/cache{run} echo"),
            Printout::of("\n", 8),
            PATIENCE,
        )
    });
    println!("| `echo` on 8 hosts that lack rlaunch, ms | {} | |", Samples::of(first_launches));
}

fn late_device(bed: &Testbed) {
    let delays = (0..11).map(|run| {
        let device = bed.path(&format!("device{run}"));
        let job = bed
            .rlaunch(&format!("-H host2 --set 'device=[{{path={device:?}, wait=60}}]' echo"))
            .start();
        job.await_stderr("waiting");
        std::fs::write(device, "").unwrap();
        let appeared = Instant::now();
        job.await_lines(1);
        let delay = job.last_output() - appeared;
        job.finish();
        delay
    });
    println!(
        "| From a device's coming to its rank's first output, ms | {} | |",
        Samples::of(delays)
    );
}

/// Into memory, since all the hosts have one disk between them. One run of each takes long enough.
fn large_file(bed: &Testbed) {
    bed.on(1, "head -c 1000000000 /dev/urandom >/run/large");
    let preload = "rlaunch -H host[2-9] --set preload.directory=/run --preload /run/large \
                   sh -c 'stat -c %s $RLAUNCH_PRELOAD_DIR/large'";
    let sizes = Printout::of("1000000000\n", 8);
    let mut largest = 0.0;
    let ours = std::thread::scope(|scope| {
        let run = scope.spawn(|| time(bed, preload, sizes, TRANSFER_LIMIT));
        while !run.is_finished() {
            largest = peak_memory(bed).0.max(largest);
            std::thread::sleep(Duration::from_millis(500));
        }
        run.join().unwrap()
    });
    let scp = "sh -c 'seq 2 9 | xargs -P8 -I@ scp /run/large host@:/run'";
    let scp = time(bed, scp, Printout::default(), TRANSFER_LIMIT);
    (2..=9).for_each(|host| bed.on(host, "test $(stat -c %s /run/large) = 1000000000"));
    println!(
        "| 1 GB to 8 hosts, ms | {} | scp to all at once: {} |",
        Samples::of([ours]),
        Samples::of([scp])
    );
    println!("| The largest process meanwhile, MB | {largest:.0} | |");
}
