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
use crate::head::ledger::{Change, Job};

#[derive(Debug, Default)]
pub(super) struct Preparation {
    /// The parts whose hosts have yet to say that they are prepared.
    awaited: BTreeSet<PartId>,
    /// What one host of an attempt has found for all of them.
    rendezvous: Option<(AttemptId, Rendezvous)>,
    /// The hosts that may be keeping files or credentials for the job.
    holders: BTreeSet<Position>,
    /// How long a holder may take to release the job's credentials.
    release_time: Duration,
    /// Once the holders have been told to clean up, when their time for that is up.
    cleanup_due: Option<Time>,
}

impl Preparation {
    pub fn release_time(&self) -> Duration {
        self.release_time
    }

    pub fn begin(&mut self, part: PartId, needs: &Needs) {
        for source in &needs.fabric.credentials {
            if !source.release.is_empty() {
                self.release_time = self.release_time.max(source.timeout);
            }
        }
        if needs.are_any() {
            self.awaited.insert(part);
        }
        if needs.outlast_attempts() {
            self.holders.insert(part.position);
        }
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
        if self.awaited.remove(&part) && !self.awaits_any_of(part.attempt) {
            self.start_ranks(cx, part.attempt);
        }
    }

    fn awaits_any_of(&self, attempt: AttemptId) -> bool {
        let first = PartId { attempt, position: Position::ROOT };
        self.awaited.range(first..).next().is_some_and(|part| part.attempt == attempt)
    }

    fn start_ranks(&mut self, cx: &mut Context, attempt: AttemptId) {
        cx.ledger.change_job(attempt.job, Change::Prepared(attempt));
        let parts = || cx.ledger.jobs[attempt.job].parts_of(attempt);
        let signals_to_skip = parts().find_map(|(_, part)| part.early_signals).unwrap_or_default();
        let unstopped = parts().filter(|(_, part)| part.stop.is_none()).map(|(id, _)| id.position);

        let found = self.rendezvous.take_if(|(found_for, _)| *found_for == attempt);
        let rendezvous = found.map(|(_, rendezvous)| rendezvous);
        let hosts = Vec::from_iter(unstopped);
        if !hosts.is_empty() {
            cx.links.order(hosts, Order::StartRanks { attempt, rendezvous, signals_to_skip });
        }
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

    /// The hosts that were told to clean up, and are out of time or out of reach.
    pub fn late_holders(&self, cx: &Context) -> impl Iterator<Item = Position> {
        let is_late = |host| {
            self.cleanup_due.is_some_and(|due| cx.now >= due || cx.links.is_unreachable(host))
        };
        self.holders.iter().copied().filter(move |&host| is_late(host))
    }

    pub fn check_invariants(&self, job: &Job) {
        for part in &self.awaited {
            assert!(job.parts.contains_key(part), "invariant: {part:?} has ended, and is awaited");
        }
    }
}
