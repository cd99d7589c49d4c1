//! Task lists, beside xargs and GNU parallel.

use std::time::Duration;

use rlaunch_integration::simulator::weigh_tasks;
use rlaunch_integration::{Launch, PATIENCE, Testbed};

use crate::baseline;
use crate::measure::{Printout, Samples, in_turn, peak_memory, table, time};

const ON_ONE_HOST: &str = "10,000 tasks on one host";
const OVER_SSH: &str = "200 tasks on 4 hosts over ssh";
const FOUR_HOSTS: &str = "-H host[2-5]:2";

pub fn run() {
    let bed = Testbed::new(5);
    let slots = std::thread::available_parallelism().unwrap();
    let list = |count: u32| {
        let text = String::from_iter((1..=count).map(|number| format!("{number}\n")));
        bed.write("list", &text);
        Printout::of(&text, 1)
    };
    let line = |build: &str, hosts| {
        format!("sh -c 'rm -f log; exec {build} {hosts} --each list --task-log log echo'")
    };
    if baseline::program().is_some() {
        baseline::begin_table();
        baseline::compare(&bed, ON_ONE_HOST, 3, list(10_000), |build| line(build, ""));
        baseline::compare(&bed, OVER_SSH, 7, list(200), |build| line(build, FOUR_HOSTS));
        return;
    }
    let own = |hosts| line("rlaunch", hosts);
    let parallel = |line: &str, printout| {
        Samples::of((0..3).map(|_| time(&bed, line, printout, PATIENCE * 4)))
    };
    table(&["Work", "rlaunch", "xargs", "GNU parallel", "To xargs", "To parallel"]);

    let printout = list(10_000);
    let xargs = format!("sh -c 'rm -f log; exec xargs -a list -P {slots} -n 1 echo'");
    let [ours, xargs] = &in_turn(&bed, &[(own(""), printout), (xargs, printout)], 7)[..] else {
        unreachable!()
    };
    let theirs = parallel("parallel --joblog log -a list echo", printout);
    let ratios = [xargs, &theirs].map(|peer| ours.median() / peer.median());
    println!(
        "| {ON_ONE_HOST} | {ours} | {xargs} | {theirs} | {:.2} | {:.3} |",
        ratios[0], ratios[1]
    );

    let printout = list(200);
    let ours = &in_turn(&bed, &[(own(FOUR_HOSTS), printout)], 3)[0];
    let theirs =
        parallel("parallel --joblog log -S 2/host2,2/host3,2/host4,2/host5 -a list echo", printout);
    println!("| {OVER_SSH} | {ours} | | {theirs} | | {:.3} |", ours.median() / theirs.median());

    println!();
    table(&["Figure", "Value"]);
    let head = weigh_tasks(1000, 1_000_000).cpu_time.as_secs_f64();
    println!(
        "| Simulation: tasks for 1,000 hosts, in a second of the head's CPU | {:.0} |",
        1e6 / head
    );
}

/// It takes as long as a million processes do.
pub fn run_a_million() {
    let bed = Testbed::new(1);
    let count = 1_000_000;
    let list = bed.rlaunch(&format!("--array 1-{count} --task-log log true")).start();
    let mut largest = 0.0f64;
    while list.process().is_alive() {
        largest = largest.max(peak_memory(&bed).0);
        std::thread::sleep(Duration::from_secs(5));
    }
    list.finish().ends(0, &[&format!("{count} tasks succeeded")]);
    let log = bed.read("log");
    let started = |line: usize| {
        let entry: serde_json::Value =
            serde_json::from_str(log.lines().nth(line).unwrap()).unwrap();
        humantime::parse_rfc3339(entry["started"].as_str().unwrap()).unwrap()
    };
    let tenth = |first: usize| {
        started(first + count / 10 - 1).duration_since(started(first)).unwrap().as_secs_f64()
    };
    table(&["Figure", "Value"]);
    println!("| A million tasks: the largest process, in MB | {largest:.1} |");
    println!(
        "| The first tenth and the last, in seconds | {:.1}, {:.1} |",
        tenth(0),
        tenth(count - count / 10)
    );
}
