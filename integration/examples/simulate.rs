//! Runs the simulator by hand: `simulate FIRST_SEED COUNT`, or `simulate decimate HOSTS`.

use std::process::ExitCode;

use rlaunch_integration::simulator::{Scenario, run};

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args().skip(1));
    let number = |at: usize| words.get(at).and_then(|word| word.parse::<u64>().ok());
    match (number(0), number(1)) {
        (Some(first), Some(count)) => run_seeds(first, count),
        (None, Some(hosts)) if words[0] == "decimate" => {
            println!("{:?}", run(Scenario::decimation(1, hosts as usize)));
            ExitCode::SUCCESS
        }
        _ => {
            eprintln!("usage: simulate FIRST_SEED COUNT | simulate decimate HOSTS");
            ExitCode::from(2)
        }
    }
}

fn run_seeds(first: u64, count: u64) -> ExitCode {
    let [mut succeeded, mut failed, mut restarts, mut lost, mut rewires, mut heads, mut abandoned] =
        [0; 7];
    for seed in first..first + count {
        let summary = run(Scenario::random(seed));
        succeeded += summary.jobs_succeeded;
        failed += summary.jobs_failed;
        restarts += summary.restarts;
        heads += summary.heads_killed;
        abandoned += summary.jobs_abandoned;
        lost += summary.hosts_lost;
        rewires += summary.rewires;
    }
    println!(
        "{count} seeds passed: {succeeded} jobs succeeded, {failed} failed, {abandoned} abandoned, \
         {restarts} restarts, {lost} hosts lost, {rewires} rewires, {heads} heads killed"
    );
    ExitCode::SUCCESS
}
