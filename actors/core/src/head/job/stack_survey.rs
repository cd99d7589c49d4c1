//! Asks a job's hosts where its ranks are, before a timeout stops them.
//!
//! A survey is in no ledger. Under a new head, the timeout comes up again.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::inspection::{Place, StackGroup, Stacks};
use rlaunch_wire::survey::{Inquirer, Question};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{JobId, Position};

use crate::Time;
use crate::head::context::Context;
use crate::head::ledger::{Culprit, Ledger};
use crate::head::timer::{HeadTimer, JobTimer};
use crate::stacks::{StackFolder, TOOL_TIME};
use crate::wording;

/// `--timeout` promises an end within a bounded time, of which the stacks may take only this much.
const TOOL_TIME_AT_TIMEOUT: Duration = Duration::from_secs(3);
/// For the question to go down the tree, and the answers to come up.
const TRAVEL_TIME: Duration = Duration::from_millis(500);

/// The timeout that a survey is for.
#[derive(Debug)]
pub(super) enum Occasion {
    Timeout,
    Silence,
    /// With the ranks whose timers have fired.
    Hang(Vec<Culprit>),
}

#[derive(Debug)]
pub(super) struct StackSurvey {
    job: JobId,
    pub occasion: Occasion,
    pub began: Time,
    asked: BTreeSet<Position>,
    awaited: BTreeSet<Position>,
    has_given_up: bool,
    folder: StackFolder,
}

impl StackSurvey {
    pub fn new(now: Time, job: JobId, occasion: Occasion) -> Self {
        Self {
            job,
            occasion,
            began: now,
            asked: BTreeSet::new(),
            awaited: BTreeSet::new(),
            has_given_up: false,
            folder: StackFolder::default(),
        }
    }

    /// No host is asked twice.
    pub fn ask(&mut self, cx: &mut Context, hosts: Vec<Position>) {
        let mut reachable = Vec::new();
        for host in hosts {
            if !self.asked.insert(host) {
                continue;
            }
            self.awaited.insert(host);
            if cx.links.is_unreachable(host) {
                self.give_up_on(&cx.ledger, host);
            } else {
                reachable.push(host);
            }
        }

        let time_limit = match self.occasion {
            Occasion::Timeout => TOOL_TIME_AT_TIMEOUT,
            Occasion::Silence | Occasion::Hang(_) => TOOL_TIME,
        };
        let inquirer = Inquirer::Job { job: self.job, number: self.number() };
        let question = Question::Stacks { job: self.job, time_limit }.into();
        cx.links.order(reachable, Order::Ask { inquirer, question, parents: Vec::new() });
        cx.timers.set_at_latest(self.timer(), cx.now + time_limit + TRAVEL_TIME);
    }

    /// An answer to an earlier survey has another `number`.
    pub fn hear(&mut self, ledger: &Ledger, number: u64, host: Position, stacks: Stacks) {
        if number == self.number() && self.awaited.remove(&host) {
            self.folder.merge(ledger.hosts.name(host), stacks);
        }
    }

    pub fn give_up_on(&mut self, ledger: &Ledger, host: Position) {
        if self.awaited.remove(&host) {
            self.has_given_up = true;
            self.folder.merge(ledger.hosts.name(host), unanswered(ledger, self.job, host));
        }
    }

    pub fn is_complete(&self) -> bool {
        self.awaited.is_empty()
    }

    pub fn have_all_answered(&self) -> bool {
        self.is_complete() && !self.has_given_up
    }

    pub fn close(mut self, cx: &mut Context) -> (Occasion, Stacks) {
        cx.timers.cancel(self.timer());
        while let Some(&host) = self.awaited.first() {
            self.give_up_on(&cx.ledger, host);
        }
        (self.occasion, self.folder.finish())
    }

    fn number(&self) -> u64 {
        self.began.as_micros()
    }

    fn timer(&self) -> HeadTimer {
        HeadTimer::Job(self.job, JobTimer::Stacks)
    }
}

/// Stands in for the answer of a host that gives none.
pub fn unanswered(ledger: &Ledger, job: JobId, host: Position) -> Stacks {
    let parts = ledger.jobs.parts_of_job_on(job, host).filter_map(|part| ledger.jobs.part(part));
    let ranks = BTreeSet::from_iter(parts.flat_map(|part| part.running()));
    let mut stacks = Stacks::default();
    if ledger.jobs.get(job).is_some_and(|job| job.kind().has_executors()) {
        stacks.advice.insert(wording::tasks::out_of_reach(ledger.hosts.name(host)));
    }
    if !ranks.is_empty() {
        let place = Place { state: wording::jobs::OUT_OF_REACH.into(), ..Place::default() };
        stacks.groups.push(StackGroup { place, ranks, ..StackGroup::default() });
    }
    stacks
}
