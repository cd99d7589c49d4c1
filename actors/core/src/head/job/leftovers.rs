//! Folds what daemons say of the processes that a job's ranks have left running.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::leftovers::{Handling, LeftoverNews, LeftoverNotice, Owner};
use rlaunch_wire::{JobId, Position, Rank};

use crate::head::context::Context;
use crate::head::timer::{HeadTimer, JobTimer};
use crate::text::fold;
use crate::wording::leftovers::describe;

/// Ranks that end together do so within about this long, and then share one message.
const FOLDING_DELAY: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub(super) struct LeftoverNotices {
    job: JobId,
    held: BTreeMap<Likeness, Alike>,
}

/// What news must have in common to share a message.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    handling: Handling,
    programs: Vec<String>,
}

#[derive(Debug)]
struct Alike {
    ranks: BTreeSet<Rank>,
    hosts: BTreeSet<Position>,
    first: LeftoverNews,
}

impl LeftoverNotices {
    pub fn new(job: JobId) -> Self {
        Self { job, held: BTreeMap::new() }
    }

    pub fn add(&mut self, cx: &mut Context, host: Position, rank: Rank, news: LeftoverNews) {
        let programs = news.processes.keys().cloned().collect();
        let likeness = Likeness { handling: news.handling, programs };
        let new = Alike { ranks: BTreeSet::new(), hosts: BTreeSet::new(), first: news };
        let alike = self.held.entry(likeness).or_insert(new);
        alike.ranks.insert(rank);
        alike.hosts.insert(host);
        cx.timers.set_at_latest(HeadTimer::Job(self.job, JobTimer::Notes), cx.now + FOLDING_DELAY);
    }

    pub fn take(&mut self, cx: &Context) -> Vec<LeftoverNotice> {
        let mut notices = Vec::new();
        for Alike { ranks, hosts, first } in std::mem::take(&mut self.held).into_values() {
            let is_exec = cx.ledger.jobs[self.job].kind().is_exec();
            let owner = if is_exec { Owner::Command } else { Owner::Ranks(ranks) };
            let hosts = fold(hosts.iter().map(|&host| cx.ledger.hosts.name(host)));
            notices.push(LeftoverNotice { owner, hosts, news: first });
        }
        notices
    }

    /// What was stopped goes into the DVM's events, since nobody may be watching the job.
    pub fn log(&self, cx: &mut Context, notice: &LeftoverNotice) {
        if notice.news.were_stopped() {
            cx.log_job(EventKind::LeftoversStopped, self.job, describe(notice));
        }
    }
}
