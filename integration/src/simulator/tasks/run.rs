//! A front end's run of a list: it feeds the real farm, and holds what that tells against the truth.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use rlaunch_core::Time;
use rlaunch_core::farm::{ArgumentPlace, Farm, FarmEvent, Finished, ListedTask};
use rlaunch_wire::client::{JobControl, Outcome};
use rlaunch_wire::job::Signal;
use rlaunch_wire::output::OutputItem;
use rlaunch_wire::tasks::{ExecutorOrder, ListNews, TaskNumber};
use rlaunch_wire::{JobId, PartId, Position, exit};

use super::files::writer_of;
use super::plan::TaskPlan;
use super::truth::{Serial, TaskTruth};
use crate::simulator::ranks::number_of;
use crate::simulator::scenario::JobPlan;
use crate::simulator::{Situation, World};

/// A check of the farm walks all tasks that wait, which the benchmark's long list has no time for.
const MAX_TASKS_CHECKED: u32 = 10_000;
/// A pipe pauses after its first task, and then after about this many.
const TASKS_PER_BURST: u32 = 20;
/// How often the farm may give room on one host back with no task coming or going. A cordon, or a
/// size that is no longer wanted, each take one.
const MAX_IDLE_GIVE_BACKS: u32 = 20;
/// The user gives up on a list that has been interrupted this often.
const MAX_RUNS: usize = 6;

pub struct TaskRun {
    ticket: usize,
    plan: TaskPlan,
    farm: Farm,
    rng: Rng,
    /// The tasks that the log lacked as the run began, and that have not been read.
    unread: VecDeque<TaskNumber>,
    /// The last task above the last barrier that was read.
    last_barrier: TaskNumber,
    /// When the pipe has more.
    readable_at: Time,
    /// The kills that the user is going to ask for.
    kills: BTreeSet<(Time, TaskNumber)>,
    /// What each task has printed since its last try was discarded.
    output: BTreeMap<TaskNumber, Vec<Serial>>,
    failed: BTreeSet<TaskNumber>,
    /// The executor and the delivery of each batch, which a new head may be sent again.
    batches_sent: BTreeSet<(PartId, u64)>,
    /// For each host, since a task last came or went.
    give_backs: BTreeMap<Position, u32>,
    /// What the head was told once all tasks had finished.
    outcome: Option<Outcome>,
    alarm: Time,
}

impl TaskRun {
    pub fn new(ticket: usize, plan: TaskPlan, seed: u64, truth: &mut TaskTruth) -> Self {
        truth.begin_run(ticket, plan);
        let logged = &truth.list_of(ticket).logged;
        let mut farm = Farm::new(plan.rules());
        farm.tally.skipped = logged.len() as u64;
        Self {
            ticket,
            plan,
            farm,
            rng: Rng::with_seed(seed ^ ticket as u64),
            unread: (1..=plan.count).filter(|task| !logged.contains_key(task)).collect(),
            last_barrier: 0,
            readable_at: Time::default(),
            kills: BTreeSet::new(),
            output: BTreeMap::new(),
            failed: BTreeSet::new(),
            batches_sent: BTreeSet::new(),
            give_backs: BTreeMap::new(),
            outcome: None,
            alarm: Time::NEVER,
        }
    }

    pub fn ticket(&self) -> usize {
        self.ticket
    }

    pub fn handle_news(&mut self, news: ListNews) {
        if let ListNews::All(_) = news {
            self.give_backs.clear();
        }
        self.farm.handle_news(news);
        self.check_invariants();
    }

    pub fn handle_output(&mut self, part: PartId, item: OutputItem, truth: &mut TaskTruth) {
        match item {
            OutputItem::Tasks(report) => self.farm.handle_report(part, report),
            OutputItem::Fetched(fetched) => {
                let (task, serial) = writer_of(&fetched);
                let list = truth.list_of(self.ticket);
                assert!(!list.logged.contains_key(&task), "tasks: a logged one's file is replaced");
                list.files.insert(task, serial);
            }
            OutputItem::Printed(_) => panic!("output: a rank's in a task list"),
        }
    }

    /// Returns what to tell the head. Call it again at [`Self::new_alarm`].
    pub fn advance(&mut self, now: Time, truth: &mut TaskTruth) -> Vec<JobControl> {
        let mut controls = Vec::new();
        self.carry_out_events(now, truth, &mut controls);
        self.kill_tasks(now, truth);
        loop {
            self.read_list(now, truth);
            self.farm.dispatch(now);
            self.carry_out_events(now, truth, &mut controls);
            // A task that has finished just now may have been the last above a barrier.
            if !self.can_read(now) {
                break;
            }
        }
        self.check_invariants();

        truth.run(self.ticket).leaves_tasks_out =
            self.is_halted() || self.farm.lack_of_hosts.is_some();
        let takes_no_more = self.unread.is_empty() || self.farm.halt().is_some();
        if takes_no_more && !self.farm.has_unfinished() && self.outcome.is_none() {
            let outcome = self.sum_up();
            self.outcome = Some(outcome.clone());
            controls.extend([JobControl::Tally(self.farm.tally), JobControl::Finish(outcome)]);
        }
        controls
    }

    /// When to advance next, unless an earlier alarm is set.
    pub fn new_alarm(&mut self, now: Time) -> Option<Time> {
        let mut next = self.farm.poll_timeout();
        if now < self.readable_at {
            next = next.min(self.readable_at);
        }
        if let Some(&(at, _)) = self.kills.first() {
            next = next.min(at);
        }
        if self.alarm <= now {
            self.alarm = Time::NEVER;
        }
        if self.alarm <= next {
            return None;
        }
        self.alarm = next;
        Some(next)
    }

    fn can_read(&self, now: Time) -> bool {
        !self.unread.is_empty() && self.farm.wants_tasks() && self.readable_at <= now
    }

    fn read_list(&mut self, now: Time, truth: &mut TaskTruth) {
        while self.can_read(now) {
            let number = self.unread[0];
            let barrier = self.plan.last_above_barrier(number);
            if self.last_barrier < barrier {
                self.last_barrier = barrier;
                self.farm.add_barrier();
                continue;
            }

            self.unread.pop_front();
            self.farm.add(ListedTask {
                number,
                arguments: vec!["".into()],
                job_slot_places: vec![ArgumentPlace { argument: 0, offset: 0 }],
                needs: self.plan.needs_of(number),
            });
            truth.run(self.ticket).unfinished.insert(number);
            self.note_change(now, truth);
            let ends_burst = number == 1 || self.rng.u32(..TASKS_PER_BURST) == 0;
            if self.plan.pipe_pause > 0 && ends_burst {
                self.readable_at =
                    now + Duration::from_millis(self.rng.u64(..self.plan.pipe_pause));
            }
        }
    }

    fn kill_tasks(&mut self, now: Time, truth: &mut TaskTruth) {
        while let Some(&(at, task)) = self.kills.first()
            && at <= now
        {
            self.kills.pop_first();
            let signal = if self.rng.bool() { Signal::TERM } else { Signal::KILL };
            if self.farm.kill(task, signal) {
                truth.run(self.ticket).killed.insert(task);
            }
        }
    }

    fn carry_out_events(&mut self, now: Time, truth: &mut TaskTruth, told: &mut Vec<JobControl>) {
        while let Some(event) = self.farm.poll_event() {
            match event {
                FarmEvent::Tell(control) => {
                    self.check_control(&control);
                    told.push(control);
                }
                FarmEvent::Began { task, .. } => {
                    let has_earlier = self.output.insert(task, Vec::new()).is_some();
                    assert!(!has_earlier, "tasks: a try follows one that was not discarded");
                    if self.rng.u32(..self.plan.count) < self.plan.kills {
                        let delay = Duration::from_millis(self.rng.u64(..=self.plan.pace / 2));
                        self.kills.insert((now + delay, task));
                    }
                }
                FarmEvent::Output { task, bytes, .. } => {
                    let length = self.plan.output_bytes_of(task);
                    assert_eq!(bytes.len(), length, "tasks: output is cut in the wrong place");
                    let pieces = self.output.get_mut(&task).expect("tasks: output of no try");
                    pieces.push(number_of(&bytes));
                }
                FarmEvent::TryDiscarded { task, .. } => {
                    self.output.remove(&task);
                    self.note_change(now, truth);
                }
                FarmEvent::Leftovers(_) | FarmEvent::LeftOut(_) => {}
                FarmEvent::Finished(finished) => {
                    self.record(&finished, truth);
                    self.note_change(now, truth);
                }
            }
        }
    }

    fn note_change(&mut self, now: Time, truth: &mut TaskTruth) {
        truth.run(self.ticket).last_change = now;
        self.give_backs.clear();
    }

    fn check_invariants(&self) {
        if self.plan.count <= MAX_TASKS_CHECKED {
            self.farm.check_invariants();
        }
    }

    fn check_control(&mut self, control: &JobControl) {
        if let JobControl::ToExecutor { part, delivery } = control
            && let ExecutorOrder::Run(_) = delivery.order
            && self.batches_sent.insert((*part, delivery.number))
        {
            assert!(!self.is_halted(), "limits: tasks are sent out past --halt-after");
        }
        if let JobControl::Keeps { part, .. } = control {
            let count = self.give_backs.entry(part.position).or_default();
            *count += 1;
            assert!(*count <= MAX_IDLE_GIVE_BACKS, "idle slots: they are passed to and fro");
        }
    }

    fn is_halted(&self) -> bool {
        self.plan.halt_after.is_some_and(|limit| self.failed.len() >= limit as usize)
    }

    /// Writes the log.
    fn record(&mut self, finished: &Finished, truth: &mut TaskTruth) {
        let task = finished.task.number;
        let run = truth.run(self.ticket);
        assert!(!self.failed.contains(&task), "tasks: one has finished twice");
        assert!(!run.running.contains_key(&task), "tasks: one has finished while it runs");
        let history = run.histories.remove(&task).expect("tasks: one has finished with no try");
        let output = self.output.remove(&task).unwrap_or_default();
        run.unfinished.remove(&task);

        // A killed task has failed even if its host was lost before it could tell.
        let is_killed = run.killed.contains(&task);
        let printed = vec![history.last; history.pieces];
        let is_whole = output == printed || (is_killed && !finished.end.is_success());
        assert!(is_whole && printed.starts_with(&output), "tasks: output is missing or doubled");
        let failures = finished.tries - u32::from(finished.end.is_success());
        let real_failures = history.failures + u32::from(is_killed);
        assert!(failures <= real_failures, "tasks: a lost host has cost task {task} a try");
        assert!(finished.tries <= self.plan.retries + 1, "tasks: one has had too many tries");

        if finished.end.is_success() {
            assert!(history.has_completed, "tasks: an invented success");
            let list = truth.list_of(self.ticket);
            let has_file = list.files.get(&task) == Some(&history.last);
            assert!(
                has_file || !self.plan.writes_files,
                "whole work: a logged task lacks its file"
            );
            list.log(task, history.last);
        } else {
            let has_tried_all = finished.tries == self.plan.retries + 1;
            assert!(has_tried_all || is_killed || self.is_halted(), "tasks: a retry is missing");
            self.failed.insert(task);
        }
    }

    fn sum_up(&self) -> Outcome {
        match &self.farm.lack_of_hosts {
            Some(outcome) => outcome.clone(),
            None if self.farm.tally.failed > 0 => {
                Outcome::failure(exit::TASKS_FAILED, "tasks have failed")
            }
            None => Outcome::default(),
        }
    }

    /// For a list that has run to its end. Only a failure excuses a task that the log lacks.
    fn check_log(&self, outcome: &Outcome, truth: &mut TaskTruth) {
        assert_eq!(self.outcome.as_ref(), Some(outcome), "tasks: the list has ended early");
        assert_eq!(outcome.exit_code == 0, self.failed.is_empty(), "one status: a wrong exit code");
        let logged = &truth.list_of(self.ticket).logged;
        for task in (1..=self.plan.count).filter(|task| !logged.contains_key(task)) {
            let is_barred = self
                .failed
                .first()
                .is_some_and(|&first| first <= self.plan.last_above_barrier(task));
            let is_excused = self.failed.contains(&task) || is_barred || self.is_halted();
            assert!(is_excused, "tasks: task {task} is lost");
        }
    }
}

impl World {
    /// For a front end that has heard how its job has ended, other than for the loss of that front end.
    pub(in crate::simulator) fn check_list_outcome(&mut self, run: &TaskRun, outcome: &Outcome) {
        if [0, exit::TASKS_FAILED].contains(&outcome.exit_code) {
            run.check_log(outcome, &mut self.task_truth);
            self.summary.lists_finished += 1;
        } else {
            self.check_lack_of_hosts(&run.plan, outcome);
        }
    }

    /// For a front end that has died, or has lost its job. Its user runs the list again.
    pub(in crate::simulator) fn interrupt_list(&mut self, run: &TaskRun, job: Option<JobId>) {
        let list = self.task_truth.list_of(run.ticket);
        if list.runs.len() == MAX_RUNS {
            return;
        }
        if !list.logged.is_empty() && !self.task_truth.run(run.ticket).running.is_empty() {
            self.notice(Situation::FrontEndIsLostInMidList);
        }

        let mut plan: JobPlan = self.front_ends.plans[run.ticket].clone();
        match run.plan.further_deaths.checked_sub(1) {
            Some(further_deaths) => plan.tasks = Some(TaskPlan { further_deaths, ..run.plan }),
            None => plan.front_end_dies = None,
        }
        self.task_truth.interrupted.push((job, plan));
        self.resume_lists();
    }

    /// Resumes those whose jobs have ended. One whose front end never heard of a job has run no task.
    pub(in crate::simulator) fn resume_lists(&mut self) {
        let is_due = |(job, _): &mut (Option<JobId>, JobPlan)| {
            job.is_none_or(|job| self.truth.has_ended(job))
        };
        for (_, plan) in Vec::from_iter(self.task_truth.interrupted.extract_if(.., is_due)) {
            self.submit(plan);
            self.summary.lists_resumed += 1;
        }
    }
}
