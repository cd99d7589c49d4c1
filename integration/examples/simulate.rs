//! Runs the simulator by hand. See [`USAGE`].

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::{Command, ExitCode, Stdio};

use rlaunch_integration::simulator::{Scenario, Summary, run};

const USAGE: &str = "\
usage: simulate [KIND] FIRST_SEED COUNT   run seeds, and list those that fail
       simulate store [KIND] SEED         print a seed's scenario as JSON
       simulate replay FILE [TIMINGS]     run such a file, with its own delays and then with others
       simulate decimate HOSTS            lose a tenth of the hosts
KIND is single (the default), heads, mixed, remote or tasks. RLAUNCH_SIM_TRACE=1 prints each event.";

/// Begins each line in which a worker gives the counts of a seed that has passed.
const PASSED: &str = "passed";

/// A number that is summed over all seeds, and what it counts.
type Count = (&'static str, fn(&Summary) -> u32);

const COUNTS: [Count; 15] = [
    ("jobs succeeded", |run| run.jobs_succeeded),
    ("failed", |run| run.jobs_failed),
    ("abandoned", |run| run.jobs_abandoned),
    ("restarts", |run| run.restarts),
    ("hosts lost", |run| run.hosts_lost),
    ("rewires", |run| run.rewires),
    ("heads killed", |run| run.heads_killed),
    ("changes of leader", |run| run.leaders_changed),
    ("DVMs lost with their majority", |run| run.has_lost_majority.into()),
    ("tasks succeeded", |run| run.tasks_succeeded),
    ("tasks cut short", |run| run.tasks_cut_short),
    ("lists finished", |run| run.lists_finished),
    ("resumed", |run| run.lists_resumed),
    ("calls made again", |run| run.redials),
    ("front ends lost", |run| run.front_ends_lost),
];

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let words = Vec::from_iter(arguments.iter().map(String::as_str));
    obey(&words).unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::from(2)
    })
}

fn obey(words: &[&str]) -> Result<ExitCode, String> {
    match *words {
        ["store", seed] => return obey(&["store", "single", seed]),
        ["store", kind, seed] => print!("{}", generator(kind)?(number(seed)?).to_json()),
        ["replay", path] => replay(path, 1)?,
        ["replay", path, timings] => replay(path, number(timings)?)?,
        ["decimate", hosts] => {
            println!("{:?}", run(Scenario::decimation(1, number(hosts)? as usize)));
        }
        ["worker", kind, first, end] => work(generator(kind)?, number(first)?..number(end)?),
        [first, count] => return obey(&["single", first, count]),
        [kind, first, count] => {
            generator(kind)?;
            let first = number(first)?;
            return Ok(run_seeds(kind, first..first + number(count)?));
        }
        _ => return Err(USAGE.into()),
    }
    Ok(ExitCode::SUCCESS)
}

fn number(word: &str) -> Result<u64, String> {
    word.parse().map_err(|_| USAGE.into())
}

fn generator(kind: &str) -> Result<fn(u64) -> Scenario, String> {
    match kind {
        "single" => Ok(Scenario::random),
        "heads" => Ok(Scenario::with_several_heads),
        "mixed" => Ok(Scenario::mixed),
        "remote" => Ok(Scenario::remote),
        "tasks" => Ok(Scenario::tasks),
        _ => Err(USAGE.into()),
    }
}

fn replay(path: &str, timings: u64) -> Result<(), String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    let scenario = Scenario::from_json(&text).map_err(|error| format!("{path}: {error}"))?;
    for timing in 0..timings {
        println!("{:?}", run(scenario.clone().with_timing(timing)));
    }
    Ok(())
}

/// A release build aborts on a panic. So the seeds run in a child process, and when that dies, a
/// new one goes on after the seed that it was at.
fn run_seeds(kind: &str, seeds: Range<u64>) -> ExitCode {
    let mut totals = [0; COUNTS.len()];
    let mut failed = Vec::new();
    let mut next = seeds.start;
    while next < seeds.end {
        next += run_worker(kind, next..seeds.end, &mut totals);
        if next < seeds.end {
            failed.push(next.to_string());
            next += 1;
        }
    }

    let passed = seeds.count() - failed.len();
    let totals = totals.iter().zip(COUNTS).map(|(total, (name, _))| format!("{total} {name}"));
    println!("{passed} seeds passed: {}", Vec::from_iter(totals).join(", "));
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("{} failed: {}", failed.len(), failed.join(" "));
    ExitCode::FAILURE
}

/// Returns how many seeds passed before the worker ended.
fn run_worker(kind: &str, seeds: Range<u64>, totals: &mut [u64]) -> u64 {
    let mut worker = Command::new(std::env::current_exe().unwrap())
        .args(["worker", kind, &seeds.start.to_string(), &seeds.end.to_string()])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut passed = 0;
    for line in BufReader::new(worker.stdout.take().unwrap()).lines() {
        let line = line.unwrap();
        let Some(counts) = line.strip_prefix(PASSED) else {
            println!("{line}");
            continue;
        };
        passed += 1;
        for (total, count) in totals.iter_mut().zip(counts.split_whitespace()) {
            *total += count.parse::<u64>().unwrap();
        }
    }
    worker.wait().unwrap();
    passed
}

fn work(scenario: fn(u64) -> Scenario, seeds: Range<u64>) {
    for seed in seeds {
        let summary = run(scenario(seed));
        let counts = COUNTS.map(|(_, count)| count(&summary).to_string());
        println!("{PASSED} {}", counts.join(" "));
    }
}
