//! Holds a job's ranks until all their hosts are prepared, and its end until all are vacated.
//!
//! None of this is in the ledger. A new head asks every host again.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{AttemptId, JobId, PartId, Position};

use super::Head;
use super::ledger::Change;
use crate::Time;

/// A DVM's end cannot tell a slow release from a host that is out of reach.
const MAX_RELEASE_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Preparation {
    awaited: BTreeSet<PartId>,
    /// The hosts that may be keeping something for the job.
    tenancies: BTreeSet<Position>,
    /// How long they may take to release its credentials.
    release_time: Duration,
    /// Once they have been told to vacate, when that time is up.
    vacancy_due: Option<Time>,
    rendezvous: Option<(AttemptId, Rendezvous)>,
}

impl Preparation {
    /// The hosts that have yet to give up what they kept for the job, each with when it should have.
    pub fn unvacated(&self) -> impl Iterator<Item = (Position, Time)> {
        self.tenancies.iter().filter_map(|&host| Some((host, self.vacancy_due?)))
    }
}

impl Head {
    pub(super) fn await_preparation(&mut self, part: PartId) {
        let needs = self.ledger.jobs[part.job()].needs_of(part.attempt);
        let released = needs.fabric.credentials.iter().filter(|source| !source.release.is_empty());
        let release_time = released.map(|source| source.timeout).max().unwrap_or_default();
        self.release_time = release_time.min(MAX_RELEASE_WAIT).max(self.release_time);
        let (are_any, are_kept) = (needs.are_any(), needs.outlast_attempts());
        let has_files = needs.preload.is_some();
        let preparation = &mut self.attendance_of(part.job()).preparation;
        preparation.release_time = release_time.max(preparation.release_time);
        preparation.awaited.extend(are_any.then_some(part));
        preparation.tenancies.extend(are_kept.then_some(part.position));
        if has_files {
            self.join_preload(part);
        }
    }

    pub(super) fn handle_prepared(&mut self, part: PartId, rendezvous: Option<Rendezvous>) {
        if let Some(rendezvous) = rendezvous {
            self.attendance_of(part.job()).preparation.rendezvous =
                Some((part.attempt, rendezvous));
        }
        self.stop_awaiting(part);
    }

    /// The part is prepared, or has ended.
    pub(super) fn stop_awaiting(&mut self, part: PartId) {
        let Some(attendance) = self.attendance.get_mut(&part.job()) else { return };
        let Preparation { awaited, rendezvous, .. } = &mut attendance.preparation;
        let first = PartId { position: Position::ROOT, ..part };
        if awaited.remove(&part)
            && awaited.range(first..).next().is_none_or(|p| p.attempt != part.attempt)
        {
            self.ledger.change_job(part.job(), Change::Prepared(part.attempt));
            let parts = || self.ledger.jobs[part.job()].parts_of(part.attempt);
            let early = parts().find_map(|(_, part)| part.early_signals).unwrap_or_default();
            let unstopped = parts().filter(|(_, part)| part.stop.is_none()).map(|(id, _)| id);
            let rendezvous = rendezvous.take_if(|(of, _)| *of == part.attempt).map(|(_, at)| at);
            self.order_parts(&Vec::from_iter(unstopped), |id| {
                Order::Go(id, rendezvous.clone(), early)
            });
        }
    }

    pub(super) fn handle_unfit(&mut self, part: PartId, reason: String) {
        let job = &self.ledger.jobs[part.job()];
        let restarts = matches!(job.policy(), OnFailure::RestartJob | OnFailure::RestartRank);
        if (restarts || job.request.layout.spares > 0) && !job.is_ending {
            let headline = reason.lines().next().unwrap_or_default();
            self.note(part.job(), part.position, vec![format!("cordoned, since {headline}")]);
            self.cordon(part.position, Some(headline.to_owned()));
            self.move_off_unfit_host(part, &reason);
        }
    }

    /// The last head may have run it anywhere.
    pub(super) fn resume_tenancies(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        if job.start.is_some() && job.request.launch.needs.outlast_attempts() {
            self.attendance_of(id).preparation.tenancies = self.sessions.keys().copied().collect();
        }
    }

    /// For a job that is over.
    pub(super) fn is_vacated(&mut self, id: JobId) -> bool {
        let now = self.now;
        let preparation = &mut self.attendance_of(id).preparation;
        let hosts = preparation.tenancies.clone();
        if !hosts.is_empty() && preparation.vacancy_due.is_none() {
            preparation.vacancy_due = Some(now + preparation.release_time);
            self.order(hosts.iter().copied(), Order::Vacate(id));
        }
        hosts.is_empty()
    }

    pub(super) fn handle_vacated(&mut self, id: JobId, host: Position, warnings: Vec<String>) {
        let Some(Preparation { tenancies, vacancy_due: Some(_), .. }) =
            self.attendance.get_mut(&id).map(|attendance| &mut attendance.preparation)
        else {
            return;
        };
        if tenancies.remove(&host) {
            self.ending.extend(tenancies.is_empty().then_some(id));
            self.note(id, host, warnings);
        }
    }

    /// A daemon that is written off gives up all that it kept, or its keeper does.
    pub(super) fn forget_tenancies_on(&mut self, host: Position) {
        for (&id, attendance) in &mut self.attendance {
            self.ending.extend(attendance.preparation.tenancies.remove(&host).then_some(id));
        }
    }
}
