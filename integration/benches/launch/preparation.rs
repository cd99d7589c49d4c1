//! A device that comes late, a large file, and hosts that lack rlaunch.

use std::time::Instant;

use rlaunch_integration::{Launch, PATIENCE, Signal, Testbed};

use crate::measure::{Samples, in_turn, peak_memory, table, time};

pub fn run() {
    table(&["Figure", "rlaunch", "Peer"]);
    let bed = Testbed::new(9);
    late_device(&bed);
    large_file(&bed);
    (2..=9).for_each(|host| bed.uninstall_rlaunch(host));
    let first_launches = (0..5).map(|run| {
        time(
            &bed,
            &format!("rlaunch -H host[2-9] --set launch.cache=/run/cache{run} true"),
            0,
            PATIENCE,
        )
    });
    println!("| `true` on 8 hosts that lack rlaunch, ms | {} | |", Samples::of(first_launches));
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

/// Into memory, since all the hosts have one disk between them.
fn large_file(bed: &Testbed) {
    bed.on(1, "head -c 1000000000 /dev/urandom >/run/large");
    bed.script(
        "scp-to-each",
        "seq 2 9 | xargs -P8 -I@ sh -c 'scp /run/large host@:/run && ssh host@ rm /run/large'",
    );
    let preload = "-H host[2-9] --set preload.directory=/run --preload /run/large";
    let times = in_turn(bed, &[format!("rlaunch {preload} true"), "scp-to-each".into()], 3, 0);
    println!("| 1 GB to 8 hosts, ms | {} | scp to all at once: {} |", times[0], times[1]);
    let job = bed.rlaunch(&format!("{preload} sh -c 'echo; exec sleep 600'")).start();
    job.await_lines(8);
    println!("| The largest process meanwhile, MB | {:.0} | |", peak_memory(bed).0);
    job.signal(Signal::SIGTERM);
    job.finish();
}
