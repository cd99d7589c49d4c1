//! Asks a job's hosts where its ranks are, before a timeout stops them.
//!
//! It is in no ledger. Under a new head, the timeout comes up again.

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

/// `--timeout` promises an end within a bounded time, of which the stacks may take only this much.
const TOOL_TIME_AT_TIMEOUT: Duration = Duration::from_secs(3);
const TRAVEL_TIME: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) enum Occasion {
    Timeout,
    Silence,
    /// With the ranks whose timers have fired.
    Hang(Vec<Culprit>),
}

#[derive(Debug)]
pub(super) struct Inquest {
    job: JobId,
    pub occasion: Occasion,
    pub began: Time,
    asked: BTreeSet<Position>,
    awaited: BTreeSet<Position>,
    has_given_up: bool,
    folder: StackFolder,
}

impl Inquest {
    pub fn new(now: Time, job: JobId, occasion: Occasion) -> Self {
        let (asked, awaited, has_given_up, folder) = Default::default();
        Self { job, occasion, began: now, asked, awaited, has_given_up, folder }
    }

    /// No host is asked twice.
    pub fn ask(&mut self, cx: &mut Context, hosts: Vec<Position>) {
        let new = hosts.into_iter().filter(|&host| self.asked.insert(host));
        let (away, new): (Vec<_>, Vec<_>) = new.partition(|&host| cx.links.is_unreachable(host));
        self.awaited.extend(away.iter().chain(&new));
        away.into_iter().for_each(|host| self.give_up_on(&cx.ledger, host));
        let is_timeout = matches!(self.occasion, Occasion::Timeout);
        let time = if is_timeout { TOOL_TIME_AT_TIMEOUT } else { TOOL_TIME };
        let inquirer = Inquirer::Job(self.job, self.began.as_micros());
        cx.links
            .order(new, Order::Ask(inquirer, Question::Stacks(self.job, time).into(), Vec::new()));
        cx.timers.set_at_latest(
            HeadTimer::Job(self.job, JobTimer::Inquest),
            cx.now + time + TRAVEL_TIME,
        );
    }

    pub fn hear(&mut self, ledger: &Ledger, number: u64, host: Position, stacks: Stacks) {
        if number == self.began.as_micros() && self.awaited.remove(&host) {
            self.folder.merge(ledger.hosts.name(host), stacks);
        }
    }

    pub fn give_up_on(&mut self, ledger: &Ledger, host: Position) {
        self.has_given_up |= self.awaited.contains(&host);
        self.hear(ledger, self.began.as_micros(), host, unanswered(ledger, self.job, host));
    }

    pub fn is_complete(&self) -> bool {
        self.awaited.is_empty()
    }

    pub fn have_all_answered(&self) -> bool {
        self.is_complete() && !self.has_given_up
    }

    pub fn close(mut self, cx: &mut Context) -> (Occasion, Stacks) {
        cx.timers.cancel(HeadTimer::Job(self.job, JobTimer::Inquest));
        self.awaited.clone().into_iter().for_each(|host| self.give_up_on(&cx.ledger, host));
        (self.occasion, self.folder.finish())
    }
}

/// Stands in for the answer of a host that gives none.
pub fn unanswered(ledger: &Ledger, job: JobId, host: Position) -> Stacks {
    let parts = ledger.jobs.parts_of_job_on(job, host).filter_map(|part| ledger.jobs.part(part));
    let ranks = BTreeSet::from_iter(parts.flat_map(|part| part.running()));
    let place = Place { state: "out of reach".into(), ..Place::default() };
    let group = (!ranks.is_empty()).then(|| StackGroup { place, ranks, ..StackGroup::default() });
    Stacks { groups: Vec::from_iter(group), ..Stacks::default() }
}
