//! Holds this build to another, which `RLAUNCH_BENCH_BASELINE` names, in place of the peers.

use rlaunch_integration::{PATIENCE, Testbed, binary};

use crate::measure::{Printout, Samples, table, time};

/// The two builds differ by less than rlaunch and a peer do, so it takes more runs to tell them apart.
const RUNS_FACTOR: usize = 2;

pub fn program() -> Option<String> {
    std::env::var("RLAUNCH_BENCH_BASELINE").ok()
}

pub fn begin_table() {
    table(&["Work", "This build", "Baseline", "Ratio"]);
}

/// Prints a row for the work. `line` makes its command line from a build's path.
pub fn compare(
    bed: &Testbed,
    work: &str,
    runs: usize,
    printout: Printout,
    line: impl Fn(&str) -> String,
) {
    let own_line = line(&binary().display().to_string());
    let baseline_line = line(&program().expect("a baseline was named"));
    let run = |line: &str| time(bed, line, printout, PATIENCE);
    // These warm up.
    run(&own_line);
    run(&baseline_line);

    let mut own = Vec::new();
    let mut baseline = Vec::new();
    for round in 0..runs * RUNS_FACTOR {
        // Each goes first as often as the other.
        if round % 2 == 0 {
            own.push(run(&own_line));
            baseline.push(run(&baseline_line));
        } else {
            baseline.push(run(&baseline_line));
            own.push(run(&own_line));
        }
    }
    let own = Samples::of(own);
    let baseline = Samples::of(baseline);
    println!("| {work} | {own} | {baseline} | {:.2} |", own.median() / baseline.median());
}
