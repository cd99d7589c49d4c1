use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rlaunch_wire::{AttemptId, JobId};

use super::*;

/// Runners that answer their batches in a random order.
struct Bench {
    farm: Farm,
    batches: Vec<(PartId, Rank, Vec<Task>)>,
    runs: Vec<(u32, u32)>,
    finished: BTreeMap<u32, Finished>,
    set_aside: Vec<u32>,
    rng: fastrand::Rng,
}

fn part(host: u32) -> PartId {
    PartId { attempt: AttemptId { serial: 1, job: JobId(1) }, position: Position(host) }
}

impl Bench {
    fn new(seed: u64, hosts: u32, tasks: u32, retries: u32) -> Self {
        let mut farm = Farm::new(TaskRules::default(), retries);
        (1..=tasks).for_each(|number| farm.add(Task { number, arguments: Vec::new() }));
        let runner_groups = (1..=hosts).map(|host| RunnerGroup {
            part: part(host),
            host: format!("h{host}"),
            ranks: 0..2,
        });
        farm.handle_runner_groups(RunnerGroupNews::Joined(runner_groups.collect()));
        let (batches, runs, finished, set_aside) = Default::default();
        Self { farm, batches, runs, finished, set_aside, rng: fastrand::Rng::with_seed(seed) }
    }

    fn dispatch(&mut self) {
        self.farm.dispatch();
        self.farm.check_invariants();
        while let Some(event) = self.farm.poll_event() {
            match event {
                FarmEvent::Tell(JobControl::Batch { part, delivery }) => {
                    self.batches.push((part, delivery.rank, delivery.batch.tasks))
                }
                FarmEvent::Tell(JobControl::SetAside { host: Position(host), .. }) => {
                    self.set_aside.push(host)
                }
                FarmEvent::Finished(it) => {
                    assert!(self.finished.insert(it.task.number, it).is_none())
                }
                _ => {}
            }
        }
    }

    /// `fails` gets the task and the host.
    fn run(mut self, fails: impl Fn(u32, u32) -> bool) -> Self {
        self.dispatch();
        while !self.batches.is_empty() {
            let (part, rank, tasks) =
                self.batches.swap_remove(self.rng.usize(..self.batches.len()));
            let runs = Vec::from_iter(tasks.iter().map(|task| (task.number, part.position.0)));
            let news = runs.iter().map(|&(task, host)| {
                let exit_code = fails(task, host).into();
                let time = Duration::from_millis(1);
                let end = TaskEnd { exit_code, started: SystemTime::UNIX_EPOCH, time };
                RunnerNews::Ended { task, end }
            });
            for news in Vec::from_iter(news).chunks(self.rng.usize(1..20)) {
                let report = RunnerReport { news: news.to_vec(), output: Bytes::new() };
                self.farm.handle_report(part, rank, report);
                self.farm.check_invariants();
            }
            self.runs.extend(runs);
            self.dispatch();
        }
        assert!(!self.farm.has_unfinished());
        self
    }
}

#[test]
fn a_host_that_fails_every_task_is_set_aside_and_costs_none() {
    for seed in 0..200 {
        let bench = Bench::new(seed, 2 + seed as u32 % 3, 5000, 0).run(|_, host| host == 1);
        assert_eq!((&bench.set_aside[..], bench.farm.tally.succeeded), (&[1][..], 5000), "{seed}");
    }
}

#[test]
fn tasks_that_fail_anywhere_set_no_host_aside() {
    for seed in 0..200 {
        let all = Bench::new(seed, 3, 300, 0).run(|_, _| true);
        assert_eq!((all.runs.len(), all.farm.tally.failed), (300, 300));
        let some = Bench::new(seed, 3, 1000, 0).run(|task, _| task / 100 % 2 == 1);
        assert_eq!((some.set_aside.len(), some.farm.tally.failed), (0, 500), "{seed}");
    }
}

#[test]
fn a_failed_task_is_tried_elsewhere_unless_there_is_only_one_host() {
    for (seed, hosts) in (0..50).flat_map(|seed| [(seed, 1), (seed, 2)]) {
        let bench = Bench::new(seed, hosts, 200, 2).run(|task, _| task % 50 == 0);
        let places = Vec::from_iter(bench.runs.iter().filter(|run| run.0 == 100).map(|run| run.1));
        assert_eq!((bench.finished[&100].tries, places.len(), bench.runs.len()), (3, 3, 208));
        assert!(places.windows(2).all(|pair| (pair[0] == pair[1]) == (hosts == 1)));
    }
}

#[test]
fn a_new_head_is_sent_the_last_batches_again_and_a_runner_group_that_it_lacks_costs_no_try() {
    let mut bench = Bench::new(0, 2, 4, 0);
    bench.dispatch();
    let mut earlier = std::mem::take(&mut bench.batches);
    bench.farm.handle_runner_groups(RunnerGroupNews::All(vec![RunnerGroup {
        part: part(1),
        host: "h1".into(),
        ranks: 0..2,
    }]));
    bench.dispatch();
    earlier.retain(|batch| batch.0 == part(1));
    assert_eq!(bench.batches, earlier);
    assert!(bench.run(|_, _| false).finished.values().all(|it| it.tries == 1 && it.host == "h1"));
}

#[test]
fn each_piece_of_a_reports_output_goes_to_the_task_that_it_names() {
    let mut bench = Bench::new(0, 1, 2, 0);
    bench.dispatch();
    let output = |task, stream, length| RunnerNews::Output { task, stream, length };
    // Task 2 is the other runner's.
    let news = vec![
        output(1, Stream::Stdout, 3),
        output(2, Stream::Stdout, 2),
        output(1, Stream::Stderr, 3),
    ];
    bench.farm.handle_report(part(1), 0, RunnerReport { news, output: "out--err".into() });

    let events = Vec::from_iter(std::iter::from_fn(|| bench.farm.poll_event()));
    let event =
        |stream, text: &'static str| FarmEvent::Output { task: 1, stream, bytes: text.into() };
    assert_eq!(events, [event(Stream::Stdout, "out"), event(Stream::Stderr, "err")]);
}
