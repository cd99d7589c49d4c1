//! What ten times the work costs.

use rlaunch_integration::{Launch, Signal, Testbed};

use crate::baseline;
use crate::measure::{Printout, in_turn, peak_memory, table};

pub fn run() {
    if baseline::program().is_some() {
        baseline::begin_table();
    } else {
        table(&["Work", "ms", "MB", "Ten times the work", "ms", "MB", "Time", "Memory"]);
    }
    let bed = Testbed::with_sshd(1, None);
    compare(&bed, "pretend hosts", [25, 250], |hosts| format!("-H n[1-{hosts}]"));
    compare(&bed, "ranks on 10 pretend hosts", [1000, 10_000], |ranks| {
        format!("-H n[1-10] --ppn {}", ranks / 10)
    });
}

fn compare(bed: &Testbed, what: &str, sizes: [usize; 2], options: fn(usize) -> String) {
    if baseline::program().is_some() {
        for size in sizes {
            let line = |build: &str| format!("{build} --launch-agent local {} echo", options(size));
            baseline::compare(bed, &format!("{size} {what}"), 3, Printout::of("\n", size), line);
        }
        return;
    }
    let lines = sizes.map(|size| format!("rlaunch --launch-agent local {}", options(size)));
    let echoes = [0, 1].map(|at| (format!("{} echo", lines[at]), Printout::of("\n", sizes[at])));
    let times = in_turn(bed, &echoes, 5);
    let memory = [0, 1].map(|at| {
        let job = bed.shell(&format!("exec {} sh -c 'echo; exec sleep 600'", lines[at])).start();
        job.await_lines(sizes[at]);
        let (_, all) = peak_memory(bed);
        job.signal(Signal::SIGTERM);
        job.finish();
        all
    });
    let cells =
        [0, 1].map(|at| format!("{} {what} | {} | {:.0}", sizes[at], times[at], memory[at]));
    let ratios = (times[1].median() / times[0].median(), memory[1] / memory[0]);
    println!("| {} | {:.1} x | {:.1} x |", cells.join(" | "), ratios.0, ratios.1);
}
