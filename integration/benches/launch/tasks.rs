//! Task lists, beside xargs and GNU parallel.

use std::time::{Duration, Instant};

use rlaunch_integration::simulator::weigh_tasks;
use rlaunch_integration::{Launch, PATIENCE, Testbed};
use serde_json::Value;

use crate::baseline;
use crate::measure::{Printout, Samples, in_turn, peak_memory, table, time};

const ON_ONE_HOST: &str = "10,000 tasks of `--each` on one host";
const IN_SHELLS: &str = "10,000 lines of `--tasks` on one host";
const OVER_SSH: &str = "200 tasks on 4 hosts over ssh";
const FOUR_HOSTS: &str = "-H host[2-5]:2";

pub fn run() {
    let bed = Testbed::new(5);
    if baseline::program().is_some() {
        baseline::begin_table();
        let printout = write_list(&bed, 10_000, "");
        baseline::compare(&bed, ON_ONE_HOST, 3, printout, |build| each(build, ""));
        let printout = write_list(&bed, 200, "");
        baseline::compare(&bed, OVER_SSH, 7, printout, |build| each(build, FOUR_HOSTS));
        return;
    }

    compare_short_tasks(&bed);
    println!();
    table(&["Figure", "Value"]);
    measure_mixed_sizes(&bed);
    let head = weigh_tasks(1000, 1_000_000).cpu_time.as_secs_f64();
    println!(
        "| Simulation: tasks for 1,000 hosts, in a second of the head's CPU | {:.0} |",
        1e6 / head
    );
}

/// It takes as long as 2.2 million processes do.
pub fn run_a_million() {
    let bed = Testbed::new(1);
    table(&["List", "100,000 tasks, in s", "A million, in s", "Ratio", "All processes, in MB"]);
    let lines = |count| {
        write_list(&bed, count, "");
        "--each list".to_owned()
    };
    let combinations = |count| format!("--array 1-{} --array 1-1000", count / 1000);
    let lists: [(&str, &dyn Fn(u32) -> String); 2] =
        [("Lines of a file", &lines), ("Combinations", &combinations)];

    for (name, sources) in lists {
        let (tenth, _) = run_long_list(&bed, &sources(100_000), 100_000);
        let (whole, memory) = run_long_list(&bed, &sources(1_000_000), 1_000_000);
        println!("| {name} | {tenth:.1} | {whole:.1} | {:.2} | {memory:.1} |", whole / tenth);
    }
}

fn cores() -> u32 {
    std::thread::available_parallelism().unwrap().get() as u32
}

/// Writes the file `list`, with a number after `prefix` on each line. Returns those numbers.
fn write_list(bed: &Testbed, count: u32, prefix: &str) -> Printout {
    let lines = |prefix| String::from_iter((1..=count).map(|number| format!("{prefix}{number}\n")));
    bed.write("list", lines(prefix));
    Printout::of(&lines(""), 1)
}

/// Each command begins without a log, and pays for the same shell and `rm`.
fn afresh(command: &str) -> String {
    format!("sh -c 'rm -f log; exec {command}'")
}

fn each(build: &str, hosts: &str) -> String {
    afresh(&format!("{build} {hosts} --each list --task-log log echo"))
}

fn compare_short_tasks(bed: &Testbed) {
    let parallel = |line: &str, printout| {
        Samples::of((0..3).map(|_| time(bed, &afresh(line), printout, PATIENCE * 4)))
    };
    let beside_xargs = |ours: String, arguments: &str, printout| {
        let xargs = afresh(&format!("xargs -a list -P {} -n 1 {arguments}", cores()));
        let mut samples = in_turn(bed, &[(ours, printout), (xargs, printout)], 7);
        (samples.remove(0), samples.remove(0))
    };
    let ratio = |ours: &Samples, peer: &Samples| ours.median() / peer.median();
    table(&["Work", "rlaunch", "xargs", "GNU parallel", "To xargs", "To parallel"]);

    let printout = write_list(bed, 10_000, "");
    let (ours, xargs) = beside_xargs(each("rlaunch", ""), "echo", printout);
    let theirs = parallel("parallel --joblog log -a list echo", printout);
    println!(
        "| {ON_ONE_HOST} | {ours} | {xargs} | {theirs} | {:.2} | {:.3} |",
        ratio(&ours, &xargs),
        ratio(&ours, &theirs)
    );

    let printout = write_list(bed, 10_000, "echo ");
    let line = afresh("rlaunch --tasks list --task-log log");
    let (ours, xargs) = beside_xargs(line, r#"-d "\n" bash -c"#, printout);
    println!("| {IN_SHELLS} | {ours} | {xargs} | | {:.2} | |", ratio(&ours, &xargs));

    let printout = write_list(bed, 200, "");
    let ours = &in_turn(bed, &[(each("rlaunch", FOUR_HOSTS), printout)], 3)[0];
    let theirs =
        parallel("parallel --joblog log -S 2/host2,2/host3,2/host4,2/host5 -a list echo", printout);
    println!("| {OVER_SSH} | {ours} | | {theirs} | | {:.3} |", ratio(ours, &theirs));
}

/// This machine has too few cores for a wide range of sizes, so a second list only sleeps.
fn measure_mixed_sizes(bed: &Testbed) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut list = |count, sizes: &[u32], command: &dyn Fn(u32, f64) -> String| {
        let cpus = Vec::from_iter((0..count).map(|_| sizes[rng.usize(..sizes.len())]));
        let line = |&cpus: &u32| {
            format!("#RLAUNCH --cpus-per-task {cpus}\n{}\n", command(cpus, 0.1 + rng.f64() * 0.4))
        };
        bed.write("list", String::from_iter(cpus.iter().map(line)));
        cpus
    };

    let spin = |cpus, seconds: f64| {
        let one = format!("timeout {seconds:.3} sh -c 'while :; do :; done' & ");
        format!("({}wait)", one.repeat(cpus as usize))
    };
    list(100, &[1, 1, cores()], &spin);
    let (seconds, log) = run_logged_list(bed, "");
    let busy: f64 = log.iter().map(|entry| entry["cpu_seconds"].as_f64().unwrap()).sum();
    let share = 100.0 * busy / seconds / f64::from(cores());
    println!(
        "| 100 tasks that compute on one core or on all: the cores' time that they got, in % | {share:.1} |"
    );

    let cpus =
        list(1000, &[1, 1, 1, 1, 2, 2, 3, 4, 8], &|_, seconds| format!("sleep {seconds:.3}"));
    let (seconds, log) = run_logged_list(bed, "-H host[2-5]:8");
    let slot_seconds = |entry: &Value| {
        let task = entry["task"].as_u64().unwrap() as usize;
        entry["seconds"].as_f64().unwrap() * f64::from(cpus[task - 1])
    };
    let share = 100.0 * log.iter().map(slot_seconds).sum::<f64>() / seconds / 32.0;
    println!(
        "| 1,000 tasks that sleep on 1 to 8 slots, on 4 hosts of 8: the slots' time that they got, in % | {share:.1} |"
    );
}

/// Runs the lines of `list`. Returns the seconds from rlaunch's start to its exit, and the log.
fn run_logged_list(bed: &Testbed, hosts: &str) -> (f64, Vec<Value>) {
    let line = afresh(&format!("rlaunch {hosts} --tasks list --task-log log"));
    let seconds = time(bed, &line, Printout::default(), PATIENCE * 4).unwrap().as_secs_f64();
    (seconds, bed.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

/// Returns the seconds that it took, and the peaks of all rlaunch's processes together, in MB.
fn run_long_list(bed: &Testbed, sources: &str, count: u32) -> (f64, f64) {
    bed.write("log", "");
    let began = Instant::now();
    let list = bed.rlaunch(&format!("{sources} --task-log log true")).start();
    let mut memory = 0.0f64;
    for look in 0.. {
        if !list.process().is_alive() {
            break;
        }
        if look % 50 == 0 {
            memory = memory.max(peak_memory(bed).1);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    let seconds = began.elapsed().as_secs_f64();
    list.finish().ends(0, &[&format!("{count} tasks succeeded")]);
    assert_eq!(bed.read("log").lines().count(), count as usize);
    (seconds, memory)
}
