//! Task lists: the real farm in the front end, made-up runners, and a log that outlives each run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use rlaunch_core::Time;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::farm::{Farm, FarmEvent, FarmRules, Finished, ListedTask};
use rlaunch_wire::client::{JobControl, Outcome};
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::output::{OutputItem, Stream};
use rlaunch_wire::tasks::ListNews;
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
        let farm = Farm::new(FarmRules { retries: plan.retries, ..FarmRules::default() });
        TaskRun { farm, plan, unread, finished: BTreeSet::new(), output: BTreeMap::new() }
    }
}

impl TaskRun {
    pub fn handle_news(&mut self, news: ListNews) {
        self.farm.handle_news(news);
        self.check_invariants();
    }

    pub fn handle_output(&mut self, part: PartId, item: OutputItem) {
        if let OutputItem::Tasks(report) = item {
            self.farm.handle_report(part, report);
            self.check_invariants();
        }
    }

    /// Returns what to tell the head.
    pub fn advance(&mut self, truth: &mut TaskTruth) -> Vec<JobControl> {
        while self.farm.wants_tasks()
            && let Some(number) = self.unread.pop_front()
        {
            self.farm.add(ListedTask {
                number,
                arguments: vec![number.to_string().into()],
                ..ListedTask::default()
            });
        }
        self.farm.dispatch(Time::default());
        self.check_invariants();

        let mut controls = Vec::new();
        while let Some(event) = self.farm.poll_event() {
            match event {
                FarmEvent::Tell(control) => controls.push(control),
                FarmEvent::Output { task, bytes, .. } => {
                    assert_eq!(bytes, LINE, "tasks: output is cut in the wrong place");
                    *self.output.entry(task).or_default() += 1;
                }
                FarmEvent::TryDiscarded { task, .. } => {
                    self.output.remove(&task);
                }
                FarmEvent::Leftovers(_) | FarmEvent::Began { .. } => {}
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

    fn check(&mut self, Finished { task, host, tries, end, .. }: Finished, truth: &mut TaskTruth) {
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
