//! The farm against hosts that do as they are told, on a made-up clock.

use std::ops::Range;
use std::time::Duration;

use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::results::FetchSummary;
use rlaunch_wire::tasks::{Batch, Delivery, Executor, Holding, ListNews, TaskNews, TaskReport};
use rlaunch_wire::{AttemptId, JobId, PartId};

use super::wants::IDLE_TIME;
use super::*;

const SHORT: Duration = Duration::from_millis(1);
const LONG: Duration = Duration::from_secs(10);

enum Line {
    Task(Resources, Duration),
    Barrier,
}

/// One try that a host has made.
struct Run {
    task: TaskNumber,
    host: u32,
    size: Resources,
    time: Range<Time>,
    argument: String,
}

struct Bench {
    farm: Farm,
    now: Time,
    unread: VecDeque<Line>,
    /// How long each task takes, from task 1 on.
    times: Vec<Duration>,
    /// It gets the task and the host.
    fails: Box<dyn Fn(TaskNumber, u32) -> bool>,
    capacity: Resources,
    holdings: BTreeMap<u32, Holding>,
    /// The reports to come, by their times and then in the order in which they were planned.
    reports: BTreeMap<(Time, usize), (u32, TaskNews)>,
    reports_planned: usize,
    runs: Vec<Run>,
    finished: BTreeMap<TaskNumber, Finished>,
    set_aside: Vec<u32>,
    rng: fastrand::Rng,
}

fn part(host: u32) -> PartId {
    PartId { attempt: AttemptId { serial: 1, job: JobId(1) }, position: Position(host) }
}

fn executor(host: u32, holding: Holding) -> Executor {
    Executor { part: part(host), host: format!("h{host}"), holding }
}

fn plain(count: usize, time: Duration) -> impl Iterator<Item = Line> {
    (0..count).map(move |_| Line::Task(Resources::slots(1), time))
}

fn retries(retries: u32) -> FarmRules {
    FarmRules { retries, ..FarmRules::default() }
}

impl Bench {
    fn new(
        seed: u64,
        hosts: u32,
        capacity: Resources,
        rules: FarmRules,
        lines: impl IntoIterator<Item = Line>,
    ) -> Self {
        let holding = Holding { resources: capacity, at_once: u32::MAX, ..Holding::default() };
        let holdings = BTreeMap::from_iter((1..=hosts).map(|host| (host, holding)));
        let mut farm = Farm::new(rules);
        let executors = holdings.keys().map(|&host| executor(host, holding));
        farm.handle_news(ListNews::Granted(executors.collect()));
        Self {
            farm,
            now: Time::default(),
            unread: lines.into_iter().collect(),
            times: Vec::new(),
            fails: Box::new(|_, _| false),
            capacity,
            holdings,
            reports: BTreeMap::new(),
            reports_planned: 0,
            runs: Vec::new(),
            finished: BTreeMap::new(),
            set_aside: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Short tasks on hosts of two slots.
    fn short(seed: u64, hosts: u32, tasks: usize, rules: FarmRules) -> Self {
        Self::new(seed, hosts, Resources::slots(2), rules, plain(tasks, SHORT))
    }

    fn failing(mut self, fails: impl Fn(TaskNumber, u32) -> bool + 'static) -> Self {
        self.fails = Box::new(fails);
        self
    }

    fn read_list(&mut self) {
        while self.farm.wants_tasks()
            && let Some(line) = self.unread.pop_front()
        {
            let Line::Task(size, time) = line else {
                self.farm.add_barrier();
                continue;
            };
            self.times.push(time);
            self.farm.add(ListedTask {
                number: self.times.len() as u32,
                arguments: vec!["slot ".into()],
                job_slot_places: vec![ArgumentPlace { argument: 0, offset: 5 }],
                needs: TaskNeeds { size, ..TaskNeeds::default() },
            });
        }
    }

    /// Returns what the farm has told the head, and acts on none of it.
    fn dispatch(&mut self) -> Vec<JobControl> {
        self.read_list();
        self.farm.dispatch(self.now);
        let mut controls = Vec::new();
        while let Some(event) = self.farm.poll_event() {
            match event {
                FarmEvent::Tell(control) => controls.push(control),
                FarmEvent::Finished(it) => {
                    assert!(self.finished.insert(it.task.number, it).is_none())
                }
                _ => {}
            }
        }
        controls
    }

    fn obey(&mut self, control: JobControl) {
        match control {
            JobControl::ToExecutor { part, delivery: Delivery { order, .. } } => {
                if let ExecutorOrder::Run(batch) = order {
                    self.plan_batch(part.position.0, batch);
                }
            }
            JobControl::SetAside { host, .. } => self.set_aside.push(host.0),
            JobControl::Keeps { part, holding } => {
                let held = self.holdings.get_mut(&part.position.0).unwrap();
                if held.grant == holding.grant {
                    *held = holding;
                }
            }
            JobControl::Wants(sizes) => {
                for (&host, held) in &mut self.holdings {
                    held.resources =
                        self.capacity.useful_to(&sizes, u32::MAX).at_least(held.resources);
                    held.grant += 1;
                    self.farm.handle_news(ListNews::Granted(vec![executor(host, *held)]));
                }
            }
            other => panic!("{other:?}"),
        }
    }

    fn plan_batch(&mut self, host: u32, Batch { needs, tasks }: Batch) {
        let mut began = self.now + Duration::from_micros(self.rng.u64(..500));
        let mut tasks = tasks.into_iter();
        for Task { number: task, arguments } in tasks.by_ref() {
            let time = self.times[task as usize - 1];
            let exit_code = (self.fails)(task, host).into();
            let started = SystemTime::UNIX_EPOCH;
            let end = TaskEnd { exit_code, started, time, consumption: Consumption::default() };
            self.plan_report(began, host, TaskNews::Began { task, started, pid: None });
            self.plan_report(began + time, host, TaskNews::Ended { task, end });

            let argument = arguments[0].to_str().unwrap().to_owned();
            self.runs.push(Run {
                task,
                host,
                size: needs.size,
                time: began..began + time,
                argument,
            });
            began = began + time;
            if exit_code != 0 || time > Batch::PATIENCE {
                break;
            }
        }
        let unbegun = tasks.map(|task| task.number).collect();
        self.plan_report(began, host, TaskNews::GivesBack(unbegun));
    }

    fn plan_report(&mut self, at: Time, host: u32, news: TaskNews) {
        self.reports_planned += 1;
        self.reports.insert((at, self.reports_planned), (host, news));
    }

    fn report(&mut self, host: u32, news: TaskNews) {
        self.farm.handle_report(part(host), TaskReport { news: vec![news], output: Bytes::new() });
    }

    fn run_until(&mut self, end: Time) {
        loop {
            let controls = self.dispatch();
            let is_settled = controls.is_empty();
            for control in controls {
                self.obey(control);
            }
            if self.rng.u8(..50) == 0 {
                self.farm.check_invariants();
            }
            if !is_settled {
                continue;
            }

            let next_report = self.reports.keys().next().map_or(Time::NEVER, |&(at, _)| at);
            let next = next_report.min(self.farm.poll_timeout());
            if next >= end {
                return;
            }
            self.now = next;
            if next == next_report {
                let (_, (host, news)) = self.reports.pop_first().unwrap();
                self.report(host, news);
            }
        }
    }

    fn run(mut self) -> Self {
        self.run_until(Time::NEVER);
        assert!(!self.farm.has_unfinished());
        self.farm.check_invariants();
        self
    }

    fn start_of(&self, task: TaskNumber) -> Duration {
        self.runs.iter().find(|run| run.task == task).unwrap().time.start - Time::default()
    }

    /// The share of the slots that were in use, from the start to the last task's end.
    fn use_of_slots(&self) -> f64 {
        let work =
            |run: &Run| (run.time.end - run.time.start).as_secs_f64() * f64::from(run.size.slots);
        let end = self.runs.iter().map(|run| run.time.end).max().unwrap();
        let slots = f64::from(self.capacity.slots) * self.holdings.len() as f64;
        self.runs.iter().map(work).sum::<f64>() / slots / (end - Time::default()).as_secs_f64()
    }

    /// The tries that were under way when this one began, with itself.
    fn beside<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().filter(|other| other.time.contains(&run.time.start))
    }

    fn held_slots(&self) -> u32 {
        self.holdings.values().map(|holding| holding.resources.slots).sum()
    }
}

#[test]
fn a_host_that_fails_every_task_is_set_aside_and_costs_none() {
    for seed in 0..50 {
        let hosts = 2 + seed as u32 % 3;
        let bench = Bench::short(seed, hosts, 1000, retries(0)).failing(|_, host| host == 1).run();
        assert_eq!((&bench.set_aside[..], bench.farm.tally.succeeded), (&[1][..], 1000), "{seed}");
    }
}

#[test]
fn tasks_that_fail_anywhere_set_no_host_aside() {
    for seed in 0..50 {
        let all = Bench::short(seed, 3, 300, retries(0)).failing(|_, _| true).run();
        assert_eq!((all.runs.len(), all.farm.tally.failed), (300, 300));
        let some =
            Bench::short(seed, 3, 1000, retries(0)).failing(|task, _| task / 100 % 2 == 1).run();
        assert_eq!((some.set_aside.len(), some.farm.tally.failed), (0, 500), "{seed}");
    }
}

#[test]
fn a_failed_task_is_tried_elsewhere_unless_there_is_only_one_host() {
    for (seed, hosts) in (0..50).flat_map(|seed| [(seed, 1), (seed, 2)]) {
        let bench =
            Bench::short(seed, hosts, 200, retries(2)).failing(|task, _| task % 50 == 0).run();
        let places =
            Vec::from_iter(bench.runs.iter().filter(|run| run.task == 100).map(|run| run.host));
        assert_eq!((bench.finished[&100].tries, places.len(), bench.runs.len()), (3, 3, 208));
        assert!(places.windows(2).all(|pair| (pair[0] == pair[1]) == (hosts == 1)));
    }
}

#[test]
fn a_quick_failure_is_not_held_until_a_long_task_beside_it_ends() {
    let lines = plain(2, LONG * 100).chain(plain(1, SHORT));
    let bench = Bench::new(0, 2, Resources::slots(2), retries(1), lines);
    let mut bench = bench.failing(|task, _| task == 3);
    bench.run_until(Time::default() + LONG);
    assert_eq!(bench.finished[&3].tries, 2);
}

#[test]
fn a_late_retry_goes_to_a_host_whose_slots_were_given_back() {
    let bench = Bench::new(0, 2, Resources::slots(2), retries(1), plain(1, LONG));
    let bench = bench.failing(|_, host| host == 1).run();
    assert_eq!(Vec::from_iter(bench.runs.iter().map(|run| run.host)), [1, 2]);
}

#[test]
fn a_new_head_is_sent_the_last_batches_again_and_an_executor_that_it_lacks_costs_no_try() {
    let mut bench = Bench::short(0, 2, 4, retries(0));
    let mut earlier = bench.dispatch();
    bench.farm.handle_news(ListNews::All(vec![executor(1, bench.holdings[&1])]));
    bench.holdings.remove(&2);
    earlier.retain(|it| !matches!(it, JobControl::ToExecutor { part, .. } if part.position.0 == 2));
    assert_eq!(bench.dispatch(), earlier);

    for control in earlier {
        bench.obey(control);
    }
    let bench = bench.run();
    assert_eq!(bench.finished.len(), 4);
    assert!(bench.finished.values().all(|it| it.tries == 1 && it.host == "h1"));
}

#[test]
fn each_piece_of_a_reports_output_goes_to_the_task_that_it_names() {
    let mut bench = Bench::short(0, 1, 2, retries(0));
    bench.dispatch();
    let output = |task, stream, length| TaskNews::Output { task, stream, length };
    let news = vec![output(1, Stream::Stdout, 3), output(2, Stream::Stderr, 2)];
    bench.farm.handle_report(part(1), TaskReport { news, output: "out--".into() });

    let events = Vec::from_iter(std::iter::from_fn(|| bench.farm.poll_event()));
    let event =
        |task, stream, text: &'static str| FarmEvent::Output { task, stream, bytes: text.into() };
    assert_eq!(events, [event(1, Stream::Stdout, "out"), event(2, Stream::Stderr, "--")]);
}

/// Tasks of 1 to 8 slots that take from 1 to 10 s. One in ten has a GPU, and some have memory.
fn mixed(seed: u64, count: usize) -> Vec<Line> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut task = || {
        let slots = [1, 1, 1, 1, 2, 2, 3, 4, 8][rng.usize(..9)];
        let size =
            Resources { slots, gpus: u32::from(rng.u8(..10) == 0), memory_bytes: rng.u64(..2) * 8 };
        Line::Task(size, Duration::from_millis(rng.u64(1000..10_000)))
    };
    (0..count).map(|_| task()).collect()
}

#[test]
fn mixed_sizes_overfill_no_host_and_keep_nine_tenths_of_the_slots_busy() {
    for (seed, hosts, slots) in [(1, 1, 8), (2, 4, 8), (3, 2, 12), (4, 3, 16)] {
        let capacity = Resources { slots, gpus: 2, memory_bytes: 64 };
        let bench = Bench::new(seed, hosts, capacity, retries(0), mixed(seed, 2000)).run();
        assert_eq!(bench.farm.tally.succeeded, 2000);
        for run in &bench.runs {
            let here = bench.beside(run).filter(|other| other.host == run.host);
            assert!(here.fold(Resources::NONE, |sum, other| sum + other.size).fits_in(capacity));
        }
        assert!(bench.use_of_slots() >= 0.9, "seed {seed}: {}", bench.use_of_slots());
    }
}

#[test]
fn a_wide_task_waits_for_one_round_of_those_that_overtake_it() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut lines = Vec::from_iter(
            (0..500).map(|_| Line::Task(Resources::slots(1), LONG.mul_f64(rng.f64()))),
        );
        lines[8] = Line::Task(Resources::slots(4), LONG);
        let bench = Bench::new(seed, 2, Resources::slots(4), retries(0), lines).run();
        assert!(bench.start_of(9) <= LONG * 2, "seed {seed}");
    }
}

#[test]
fn small_tasks_fill_the_gaps_for_as_long_as_an_earlier_task_keeps_a_wide_one_out() {
    let second = Duration::from_secs(1);
    let first = [Line::Task(Resources::slots(1), LONG), Line::Task(Resources::slots(4), second)];
    let lines = first.into_iter().chain(plain(100, second));
    let bench = Bench::new(0, 1, Resources::slots(4), retries(0), lines).run();
    assert!(bench.start_of(29) < LONG);
    assert!((LONG..LONG + second * 2).contains(&bench.start_of(2)));
}

#[test]
fn no_two_tasks_that_run_at_once_have_one_job_slot_and_n_bounds_them() {
    let rules = FarmRules { at_once: Some(5), ..retries(0) };
    let capacity = Resources { slots: 8, gpus: 2, memory_bytes: 64 };
    let bench = Bench::new(0, 3, capacity, rules, mixed(0, 300)).run();
    let all = BTreeSet::from_iter(bench.runs.iter().map(|run| run.argument.clone()));
    assert_eq!(all, (1..=5).map(|slot| format!("slot {slot}")).collect());
    for run in &bench.runs {
        assert_eq!(bench.beside(run).filter(|other| other.argument == run.argument).count(), 1);
    }
}

#[test]
fn the_tasks_below_a_barrier_start_only_when_all_above_have_succeeded() {
    let lines = || plain(3, LONG).chain([Line::Barrier, Line::Barrier]).chain(plain(2, SHORT));
    let whole = Bench::new(0, 1, Resources::slots(2), retries(0), lines()).run();
    assert!(whole.start_of(4) >= LONG * 2);
    assert_eq!((whole.farm.tally.succeeded, whole.farm.halt()), (5, None));

    let cut = Bench::new(0, 1, Resources::slots(2), retries(0), lines())
        .failing(|task, _| task == 1)
        .run();
    assert_eq!((cut.runs.len(), cut.farm.halt()), (3, Some(Halt::Barrier)));
}

#[test]
fn no_task_starts_after_the_failure_that_halts_the_list() {
    for hosts in [1, 3] {
        let rules = FarmRules { halt_after: Some(2), at_once: Some(1), ..retries(0) };
        let bench = Bench::short(0, hosts, 500, rules).failing(|task, _| task % 100 == 0).run();
        assert_eq!((bench.runs.len(), bench.farm.halt()), (200, Some(Halt::Failures)));
        assert_eq!((bench.farm.tally.succeeded, bench.farm.tally.failed), (198, 2));
    }
}

#[test]
fn slots_go_back_once_no_task_waits_for_them() {
    let lines = plain(1, LONG * 2).chain(plain(8, LONG / 4));
    let mut bench = Bench::new(0, 2, Resources::slots(4), retries(0), lines);
    bench.run_until(Time::default() + LONG / 8);
    assert_eq!(bench.held_slots(), 8);
    bench.run_until(Time::default() + LONG / 4 + IDLE_TIME * 2);
    assert_eq!(bench.held_slots(), 2);
    assert_eq!(bench.run().held_slots(), 0);
}

#[test]
fn a_try_counts_only_with_its_files_and_runs_again_without_them() {
    let rules = FarmRules { awaits_files: true, ..retries(0) };
    let mut bench = Bench::short(0, 2, 2, rules);
    bench.run_until(Time::NEVER);
    assert_eq!((bench.runs.len(), bench.finished.len()), (2, 0));

    bench.farm.handle_news(ListNews::Left(part(2)));
    bench.holdings.remove(&2);
    bench.run_until(Time::NEVER);
    bench.report(1, TaskNews::FilesSent { tasks: vec![1, 2], summary: FetchSummary::default() });
    let bench = bench.run();
    assert_eq!(bench.runs.len(), 3);
    assert!(bench.finished.values().all(|it| it.tries == 1 && it.end.is_success()));
}

#[test]
fn a_task_that_was_killed_does_not_run_again_even_if_its_host_is_lost() {
    let mut bench = Bench::new(0, 2, Resources::slots(1), retries(3), plain(3, LONG));
    bench.run_until(Time::default() + LONG / 2);
    assert!(!bench.farm.kill(3, Signal::TERM), "it only waits");
    assert!(bench.farm.kill(2, Signal::TERM));
    bench.farm.handle_news(ListNews::Left(part(2)));
    bench.holdings.remove(&2);
    let bench = bench.run();
    assert_eq!((bench.finished[&2].end.exit_code, bench.runs.len()), (143, 3));
}

#[test]
fn tasks_that_no_host_can_take_are_left_out_and_the_others_run() {
    let wide = Resources::slots(4);
    let lines = [Line::Task(wide, SHORT)].into_iter().chain(plain(3, SHORT));
    let mut bench = Bench::new(0, 1, Resources::slots(2), retries(0), lines);
    bench.run_until(Time::default() + LONG);
    assert!(bench.farm.has_unfinished());
    bench.farm.handle_news(ListNews::NoHostFor { size: wide, outcome: Outcome::default() });
    assert_eq!(bench.run().farm.tally.succeeded, 3);
}
