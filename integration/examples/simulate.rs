//! Runs the simulator by hand: `simulate [heads|mixed|remote] FIRST_SEED COUNT`, or `simulate decimate HOSTS`.

use std::process::ExitCode;

use rlaunch_integration::simulator::{Scenario, run};

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args().skip(1));
    let number = |at: usize| words.get(at).and_then(|word| word.parse::<u64>().ok());
    match (number(0), number(1), number(2)) {
        (Some(first), Some(count), _) => run_seeds(Scenario::random, first, count),
        (None, Some(first), Some(count)) if words[0] == "heads" => {
            run_seeds(Scenario::with_several_heads, first, count)
        }
        (None, Some(first), Some(count)) if words[0] == "mixed" => {
            run_seeds(Scenario::mixed, first, count)
        }
        (None, Some(first), Some(count)) if words[0] == "remote" => {
            run_seeds(Scenario::remote, first, count)
        }
        (None, Some(hosts), _) if words[0] == "decimate" => {
            println!("{:?}", run(Scenario::decimation(1, hosts as usize)));
            ExitCode::SUCCESS
        }
        _ => {
            eprintln!(
                "usage: simulate [heads|mixed|remote] FIRST_SEED COUNT | simulate decimate HOSTS"
            );
            ExitCode::from(2)
        }
    }
}

fn run_seeds(scenario: fn(u64) -> Scenario, first: u64, count: u64) -> ExitCode {
    let [mut succeeded, mut failed, mut restarts, mut lost, mut rewires, mut heads, mut abandoned] =
        [0; 7];
    let (mut leaders, mut lost_dvms, mut tasks) = (0, 0, 0);
    let mut redials = 0;
    let mut front_ends_lost = 0;
    for seed in first..first + count {
        let summary = run(scenario(seed));
        redials += summary.redials;
        front_ends_lost += summary.front_ends_lost;
        leaders += summary.leaders_changed;
        lost_dvms += u32::from(summary.has_lost_majority);
        tasks += summary.tasks_succeeded;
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
         {restarts} restarts, {lost} hosts lost, {rewires} rewires, {heads} heads killed, \
         {leaders} changes of leader, {lost_dvms} DVMs lost with their majority, {tasks} tasks succeeded, \
         {redials} calls made again, {front_ends_lost} front ends lost"
    );
    ExitCode::SUCCESS
}
