//! What a standing DVM costs a host while it is idle, and how many jobs it gets through.

use std::time::{Duration, Instant};

use rlaunch_integration::toolchains::prefix;
use rlaunch_integration::{Dvm, Launch, Process, Testbed, wait_until};

use crate::measure::table;
use crate::peers::{Launcher, hosts, start_prte};

const WATCHED: Duration = Duration::from_secs(10);
const JOBS: u32 = 200;
const BOUNDED: &str = "timeout --signal=KILL 20";

pub fn run() {
    table(&[
        "Launcher",
        "An idle host's memory, MB",
        "Its share of a core",
        "Jobs of one rank per second",
    ]);
    for launcher in [Launcher::Rlaunch, Launcher::Prrte] {
        let bed = Testbed::with_sshd(8, None);
        let all = hosts(1..=8);
        let rsh = bed.rsh();
        let (_prte, submit) = if launcher == Launcher::Rlaunch {
            Dvm::start(&bed, &format!("--launch-agent {} -H {all}", rsh.display()));
            (None, "rlaunch --dvm default".to_owned())
        } else {
            let prun =
                format!("{}/bin/prun --allow-run-as-root --dvm-uri file:uri", prefix("openmpi5"));
            (Some(start_prte(&bed, &all)), prun)
        };
        // Not `true`, on which PRRTE can hang.
        bed.shell(&format!("{BOUNDED} {submit} -n 8 sleep 1")).run().ends(0, &[]);
        // The agent's own processes stand in for sshd's.
        let own = Vec::from_iter(
            bed.processes_on(8).into_iter().filter(|p| p.name().starts_with(['r', 'p'])),
        );
        let busy = || own.iter().map(|process| process.cpu_time()).sum::<Duration>();
        let before = busy();
        std::thread::sleep(WATCHED);
        let share = (busy() - before).as_secs_f64() / WATCHED.as_secs_f64();
        let megabytes =
            own.iter().map(|&process| own_kilobytes(process)).sum::<u64>() as f64 * 1.024e-3;

        let rate = jobs_per_second(&bed, &submit);
        println!("| {} | {megabytes:.1} | {:.2}% | {rate} |", launcher.name(), share * 100.0);
    }
}

/// Up to the last job's output, so that a submitter that hangs after it does not count.
fn jobs_per_second(bed: &Testbed, submit: &str) -> String {
    let began = Instant::now();
    let jobs =
        bed.shell(&format!("seq {JOBS} | {BOUNDED} xargs -P4 -n1 {submit} -n 1 echo")).start();
    wait_until("the jobs end", || !jobs.process().is_alive());
    let took = jobs.last_output() - began;
    let jobs = jobs.finish();
    let done = jobs.stdout.lines().count();
    let rate = done as f64 / took.as_secs_f64();
    match jobs.code {
        0 => format!("{rate:.0}"),
        _ => format!("{rate:.0}, with a hang or failure in {done} jobs"),
    }
}

/// Its private pages, and its half of what it shares with its keeper or its daemon.
fn own_kilobytes(process: Process) -> u64 {
    let summary = String::from_utf8_lossy(&process.read("smaps_rollup")).into_owned();
    let own = summary
        .lines()
        .filter_map(|line| line.strip_prefix("Pss_Anon:").or(line.strip_prefix("Private_Clean:")));
    own.flat_map(|size| size.trim_end_matches("kB").trim().parse::<u64>()).sum()
}
