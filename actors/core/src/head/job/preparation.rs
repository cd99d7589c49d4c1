//! Holds a job's ranks until all their hosts are prepared, and its end until all have cleaned up.
//!
//! None of this is in the ledger. A new head asks every host again.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::needs::{Needs, Rendezvous};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{AttemptId, JobId, PartId, Position};

use crate::Time;
use crate::head::context::Context;
use crate::head::ledger::Change;

#[derive(Debug, Default)]
pub(super) struct Preparation {
    awaited: BTreeSet<PartId>,
    rendezvous: Option<(AttemptId, Rendezvous)>,
    /// The hosts that may be keeping files or credentials for the job.
    holders: BTreeSet<Position>,
    /// How long they may take to release its credentials.
    release_time: Duration,
    /// Once they have been told to clean up, when that time is up.
    cleanup_due: Option<Time>,
}

impl Preparation {
    pub fn release_time(&self) -> Duration {
        self.release_time
    }

    pub fn begin(&mut self, part: PartId, needs: &Needs) {
        let released = needs.fabric.credentials.iter().filter(|source| !source.release.is_empty());
        self.release_time = released.map(|source| source.timeout).fold(self.release_time, Ord::max);
        self.awaited.extend(needs.are_any().then_some(part));
        self.holders.extend(needs.outlast_attempts().then_some(part.position));
    }

    /// The last head may have run the job anywhere.
    pub fn resume(&mut self, cx: &Context, id: JobId) {
        let job = &cx.ledger.jobs[id];
        if job.start.is_some() && job.request.launch.needs.outlast_attempts() {
            self.holders = cx.links.hosts().collect();
        }
    }

    pub fn handle_prepared(
        &mut self,
        cx: &mut Context,
        part: PartId,
        rendezvous: Option<Rendezvous>,
    ) {
        if let Some(rendezvous) = rendezvous {
            self.rendezvous = Some((part.attempt, rendezvous));
        }
        self.stop_awaiting(cx, part);
    }

    /// The part is prepared, or has ended. If it was its attempt's last, the ranks may start.
    pub fn stop_awaiting(&mut self, cx: &mut Context, part: PartId) {
        let (attempt, first) = (part.attempt, PartId { position: Position::ROOT, ..part });
        if !self.awaited.remove(&part)
            || self.awaited.range(first..).next().is_some_and(|other| other.attempt == attempt)
        {
            return;
        }
        cx.ledger.change_job(attempt.job, Change::Prepared(attempt));
        let parts = || cx.ledger.jobs[attempt.job].parts_of(attempt);
        let early = parts().find_map(|(_, part)| part.early_signals).unwrap_or_default();
        let unstopped = parts().filter(|(_, part)| part.stop.is_none()).map(|(id, _)| id);
        let rendezvous = self.rendezvous.take_if(|(of, _)| *of == attempt).map(|(_, at)| at);
        cx.links
            .order_parts(&Vec::from_iter(unstopped), |id| Order::Go(id, rendezvous.clone(), early));
    }

    /// For a job that is over. Returns whether all its hosts have cleaned up, and asks those that have not.
    pub fn ensure_cleaned_up(&mut self, cx: &mut Context, id: JobId) -> bool {
        if !self.holders.is_empty() && self.cleanup_due.is_none() {
            self.cleanup_due = Some(cx.now + self.release_time);
            cx.links.order(self.holders.iter().copied(), Order::CleanUp(id));
        }
        self.holders.is_empty()
    }

    /// Returns whether this was awaited.
    pub fn handle_cleaned_up(&mut self, host: Position) -> bool {
        self.cleanup_due.is_some() && self.holders.remove(&host)
    }

    /// A daemon that is written off gives up all that it kept, or its keeper does. Returns whether
    /// it may have kept anything.
    pub fn forget_host(&mut self, host: Position) -> bool {
        self.holders.remove(&host)
    }

    pub fn has_holders(&self) -> bool {
        !self.holders.is_empty()
    }

    /// The hosts that were told to clean up, and are out of time or out of reach.
    pub fn late_holders(&self, cx: &Context) -> impl Iterator<Item = Position> {
        let is_late = |host| {
            self.cleanup_due.is_some_and(|due| cx.now >= due || cx.links.is_unreachable(host))
        };
        self.holders.iter().copied().filter(move |&host| is_late(host))
    }
}
