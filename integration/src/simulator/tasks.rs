//! Task lists: the real farm in the front end, made-up runners, and a log that outlives each run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use rlaunch_core::Time;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::farm::{Farm, FarmEvent, Finished};
use rlaunch_wire::client::{JobControl, Outcome};
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::output::{OutputItem, Stream};
use rlaunch_wire::tasks::{
    Batch, RunnerGroupNews, RunnerNews, RunnerReport, Task, TaskEnd, TaskRules,
};
use rlaunch_wire::{AttemptId, PartId, Rank, exit};

use super::scenario::{TaskPlan, name_of};
use super::{Event, Pid, Work, World};

/// One in this many tasks fails on any host.
pub(super) const FAILING: u32 = 100;
/// One in this many takes fifty times as long.
const SLOW: u32 = 37;
/// A check of the farm walks all tasks that wait, which the benchmark's long list has no time for.
const MAX_TASKS_CHECKED: u32 = 10_000;
/// What each task prints.
const LINE: &[u8] = b"line\n";

/// What has really become of the one list that a run may have.
#[derive(Default)]
pub(super) struct TaskTruth {
    /// Those that the log has as succeeded.
    logged: BTreeSet<u32>,
    completed: BTreeSet<u32>,
    /// Where each was last begun.
    places: BTreeMap<u32, (Pid, AttemptId, Rank)>,
}

#[derive(Default)]
pub(super) struct Runner {
    tasks: VecDeque<u32>,
    /// When the first of those began, and when it will end.
    span: Option<(Time, Time)>,
    patience_ends: Option<Time>,
    /// The news and the output of its next report.
    news: Vec<RunnerNews>,
    output: Vec<u8>,
}

/// A front end's run of the list.
pub(super) struct TaskRun {
    farm: Farm,
    plan: TaskPlan,
    unread: VecDeque<u32>,
    finished: BTreeSet<u32>,
    /// How many pieces of output each task has had since it last began.
    output: BTreeMap<u32, u32>,
}

impl TaskTruth {
    pub fn succeeded(&self) -> u32 {
        self.logged.len() as u32
    }

    pub fn resume(&self, plan: TaskPlan) -> TaskRun {
        let unread = (1..=plan.count).filter(|task| !self.logged.contains(task)).collect();
        let farm = Farm::new(TaskRules::default(), plan.retries);
        TaskRun { farm, plan, unread, finished: BTreeSet::new(), output: BTreeMap::new() }
    }
}

impl TaskRun {
    pub fn handle_runner_groups(&mut self, news: RunnerGroupNews) {
        self.farm.handle_runner_groups(news);
        self.check_invariants();
    }

    pub fn handle_output(&mut self, part: PartId, item: OutputItem) {
        if let OutputItem::Runner { rank, report } = item {
            self.farm.handle_report(part, rank, report);
            self.check_invariants();
        }
    }

    /// Returns what to tell the head.
    pub fn advance(&mut self, truth: &mut TaskTruth) -> Vec<JobControl> {
        while self.farm.wants_tasks()
            && let Some(number) = self.unread.pop_front()
        {
            self.farm.add(Task { number, arguments: vec![number.to_string().into()] });
        }
        self.farm.dispatch();
        self.check_invariants();

        let mut controls = Vec::new();
        while let Some(event) = self.farm.poll_event() {
            match event {
                FarmEvent::Tell(control) => controls.push(control),
                FarmEvent::Output { task, bytes, .. } => {
                    assert_eq!(bytes, LINE, "tasks: output is cut in the wrong place");
                    *self.output.entry(task).or_default() += 1;
                }
                FarmEvent::DiscardOutput(task) => {
                    self.output.remove(&task);
                }
                FarmEvent::Leftovers(_) => {}
                FarmEvent::Finished(finished) => self.check(finished, truth),
            }
        }
        if self.is_over() {
            controls.push(JobControl::Finish(self.outcome()));
        }
        controls
    }

    fn check_invariants(&self) {
        if self.plan.count <= MAX_TASKS_CHECKED {
            self.farm.check_invariants();
        }
    }

    fn is_over(&self) -> bool {
        self.unread.is_empty() && !self.farm.has_unfinished()
    }

    fn outcome(&self) -> Outcome {
        match self.farm.tally.failed {
            0 => Outcome::default(),
            _ => Outcome::failure(exit::TASKS_FAILED, "tasks have failed"),
        }
    }

    fn check(&mut self, Finished { task, host, tries, end }: Finished, truth: &mut TaskTruth) {
        let number = task.number;
        assert!(self.finished.insert(number), "tasks: one has finished twice");
        assert_eq!(self.output.remove(&number), Some(1), "tasks: output is missing or doubled");
        if end.exit_code == 0 {
            assert!(truth.completed.contains(&number), "tasks: an invented success");
            truth.logged.insert(number);
        } else {
            assert!(
                number % FAILING == 0 || self.plan.sick_host.map(name_of) == Some(host),
                "tasks: an invented failure"
            );
        }
        let has_tried_all = end.exit_code == 0 || tries == self.plan.retries + 1;
        assert!(
            has_tried_all && (tries == 1 || number % FAILING == 0 || self.plan.sick_host.is_some()),
            "tasks: a lost host has cost a try"
        );
    }

    pub fn check_outcome(&self, outcome: &Outcome) {
        let is_whole = [0, exit::TASKS_FAILED].contains(&outcome.exit_code);
        assert!(
            !is_whole || (self.is_over() && *outcome == self.outcome()),
            "tasks: the list has ended early"
        );
    }
}

impl World {
    fn runner(&mut self, (pid, id, rank): (Pid, AttemptId, Rank)) -> Option<&mut Runner> {
        Some(&mut self.daemon(pid)?.jobs.get_mut(&id)?.ranks.get_mut(&rank)?.runner)
    }

    pub(super) fn receive_batch(
        &mut self,
        at @ (pid, id, rank): (Pid, AttemptId, Rank),
        batch: Batch,
    ) {
        let now = self.now;
        let Some(runner) = self.runner(at) else { return };
        assert!(runner.tasks.is_empty(), "tasks: a runner has two batches");
        runner.tasks = batch.tasks.iter().map(|task| task.number).collect();
        runner.patience_ends = Some(now + Batch::PATIENCE);
        self.schedule(Duration::ZERO, Event::In(pid, Work::Rank(id, rank)));
    }

    /// Returns its exit status, once it leaves.
    pub(super) fn step_runner(
        &mut self,
        at @ (pid, id, rank): (Pid, AttemptId, Rank),
        plan: TaskPlan,
        has_input: bool,
    ) -> Option<ExitStatus> {
        let now = self.now;
        let is_sick = plan.sick_host == Some(self.processes[pid].machine);
        let mut runner = std::mem::take(self.runner(at)?);
        if let Some((began, _)) = runner.span.take_if(|(_, end)| *end <= now) {
            let task = runner.tasks.pop_front().unwrap();
            let exit_code = u8::from(is_sick || task % FAILING == 0);
            if exit_code == 0 {
                self.task_truth.completed.insert(task);
            }
            let end = TaskEnd { exit_code, started: SystemTime::UNIX_EPOCH, time: now - began };
            runner.output.extend(LINE);
            runner.news.push(RunnerNews::Output {
                task,
                stream: Stream::Stdout,
                length: LINE.len(),
            });
            runner.news.push(RunnerNews::Ended { task, end });
        }
        if let (None, Some(&task)) = (runner.span, runner.tasks.front()) {
            self.observe_task(task, at);
            let time =
                self.up_to(if task % SLOW == 0 && !is_sick { plan.pace * 50 } else { plan.pace });
            runner.span = Some((now, now + time));
            self.schedule(time, Event::In(pid, Work::Rank(id, rank)));
            if let Some(patience) = runner.patience_ends.filter(|&ends| ends < now + time) {
                self.schedule(patience - now, Event::In(pid, Work::Rank(id, rank)));
            }
        }
        let gives_back =
            runner.span.is_some() && runner.patience_ends.take_if(|ends| *ends <= now).is_some();
        let leaves = runner.tasks.is_empty() && !has_input;
        if gives_back {
            let unbegun = runner.tasks.split_off(1);
            runner.news.push(RunnerNews::GivesBack(unbegun.into()));
        }
        if leaves {
            runner.news.push(RunnerNews::Leaves);
        }
        if (gives_back || runner.tasks.is_empty()) && !runner.news.is_empty() {
            let news = std::mem::take(&mut runner.news);
            let output = std::mem::take(&mut runner.output).into();
            let report = RunnerReport { news, output };
            self.tell_job(pid, id, JobInput::RunnerReport { rank, report });
        }
        *self.runner(at)? = runner;
        leaves.then_some(ExitStatus::Code(0))
    }

    fn observe_task(&mut self, task: u32, at: (Pid, AttemptId, Rank)) {
        // A list that was ended without some of its hosts has said that tasks may still run there.
        if self.truth.is_abandoned(at.1.job) {
            return;
        }
        assert!(
            !self.task_truth.logged.contains(&task),
            "tasks: one that has succeeded runs again"
        );
        let last = self
            .task_truth
            .places
            .insert(task, at)
            .filter(|last| !self.truth.is_abandoned(last.1.job));
        let runner = last.and_then(|last| self.runner(last));
        assert!(
            runner.is_none_or(|it| it.span.is_none() || it.tasks[0] != task),
            "never twice: a task runs in two places"
        );
    }
}
