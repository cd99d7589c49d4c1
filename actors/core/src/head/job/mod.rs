//! The jobs that have not ended, each with a [`Supervisor`] of its own.

mod audience;
mod hang;
mod hiring;
mod inquest;
mod leftovers;
mod output;
mod preload;
mod preparation;
mod restart;
mod results;
mod spec;
mod status;
mod stdin;
mod supervisor;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::job::Signal;
use rlaunch_wire::{JobId, Position, exit};

pub use self::inquest::unanswered;
use self::restart::elastic;
pub use self::restart::rules::doomed_by_eviction;
pub use self::status::{all_statuses, find_status};
pub use self::supervisor::{CONFIRMATION_WAIT, Supervisor};
use super::context::Context;
use super::events::{DvmEvent, HeadEvent, HostEvent, JobEvent};
use super::ledger::LedgerEvent;
use super::scheduler::Usage;
use super::timer::JobTimer;

/// A DVM's end cannot tell a slow release of credentials from a host that is out of reach.
const MAX_RELEASE_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Jobs {
    supervisors: BTreeMap<JobId, Supervisor>,
    may_finish: BTreeSet<JobId>,
    may_restart: BTreeSet<JobId>,
    may_grow: BTreeSet<JobId>,
    /// The elastic jobs and task lists that would take more hosts.
    short: BTreeSet<JobId>,
    /// Those that wait for room to restart, each with whether other jobs hold that room.
    stranded: BTreeMap<JobId, bool>,
    release_time: Duration,
}

impl Jobs {
    /// For a job that the ledger has.
    pub fn add(&mut self, cx: &Context, id: JobId) {
        self.supervisors.insert(id, Supervisor::new(cx, id));
    }

    /// Takes over the last head's jobs.
    pub fn resume(&mut self, cx: &mut Context) {
        let mut parts = Vec::new();
        for id in cx.ledger.jobs.ids() {
            self.add(cx, id);
            self.with(cx, id, Supervisor::resume);
            parts.extend(cx.ledger.jobs[id].part_ids());
        }
        // A daemon takes an attempt that is older than its newest for a repeat.
        parts.sort_unstable();
        for parts in parts.chunk_by(|a, b| a.attempt == b.attempt) {
            self.with(cx, parts[0].job(), |job, cx| job.relaunch(cx, parts));
        }
    }

    /// Has the job's supervisor do something, unless the job has ended.
    pub fn with<T>(
        &mut self,
        cx: &mut Context,
        id: JobId,
        act: impl FnOnce(&mut Supervisor, &mut Context) -> T,
    ) -> Option<T> {
        let supervisor = self.supervisors.get_mut(&id)?;
        let result = act(supervisor, cx);
        let due = supervisor.take_due();
        self.may_restart.extend(due.restart.then_some(id));
        self.may_finish.extend(due.finish.then_some(id));
        self.release_time = supervisor.release_time().clamp(self.release_time, MAX_RELEASE_WAIT);
        self.may_grow.extend(due.growth.then_some(id));
        if !cx.ledger.jobs.get(id).is_some_and(|job| job.takes_tasks() || elastic::is_short(job)) {
            self.short.remove(&id);
        } else if self.short.insert(id) {
            supervisor.plan_growth(cx);
        }
        if cx.ledger.jobs.get(id).is_none() {
            self.supervisors.remove(&id);
            self.stranded.remove(&id);
        }
        Some(result)
    }

    /// Whether a restart waits for slots that other jobs hold.
    pub fn is_any_crowded_out(&self) -> bool {
        self.stranded.values().any(|&is_crowded_out| is_crowded_out)
    }

    /// The longest that a daemon may take to give credentials back.
    pub fn release_time(&self) -> Duration {
        self.release_time
    }

    /// Whether some job's files are still coming back.
    pub fn is_any_fetching(&self, cx: &Context) -> bool {
        self.supervisors.values().any(|job| job.is_fetching(cx))
    }

    pub fn cancel_all(&mut self, cx: &mut Context, signal: Signal, reason: &str) {
        for id in cx.ledger.jobs.ids() {
            self.with(cx, id, |job, cx| job.cancel(cx, signal, exit::FAILED, reason.to_owned()));
        }
    }

    /// The jobs there may be waiting for the host's link, which is no hang of theirs.
    pub fn excuse_ranks_on(&mut self, cx: &mut Context, host: Position) {
        for part in Vec::from_iter(cx.ledger.jobs.parts_on(host)) {
            self.with(cx, part.job(), |job, cx| job.excuse(cx));
        }
    }

    /// If it is `late`, the head was not running, and signs of life may be waiting to be read.
    pub fn handle_timer(&mut self, cx: &mut Context, id: JobId, timer: JobTimer, late: Duration) {
        self.with(cx, id, |job, cx| {
            if late > cx.settings.policy.tick() {
                job.excuse(cx);
            }
            job.handle_timer(cx, timer)
        });
    }

    pub fn handle_event(&mut self, cx: &mut Context, event: &HeadEvent) {
        match *event {
            HeadEvent::Tick(_) => self.with_started(cx, Supervisor::show_progress),
            HeadEvent::Dvm(DvmEvent::Ending(ref reason)) => {
                self.cancel_all(cx, Signal::TERM, reason)
            }
            HeadEvent::Dvm(DvmEvent::Overdue) => {
                cx.ledger
                    .jobs
                    .ids()
                    .into_iter()
                    .for_each(|id| _ = self.with(cx, id, Supervisor::finish_now));
            }
            HeadEvent::Ledger(LedgerEvent::Claims(..)) | HeadEvent::Host(_, HostEvent::Changed) => {
                if let HeadEvent::Host(host, ref event) = *event {
                    self.handle_host_event(cx, host, event);
                }
                self.may_restart.extend(self.stranded.keys());
                self.short
                    .clone()
                    .into_iter()
                    .for_each(|id| _ = self.with(cx, id, Supervisor::plan_growth));
            }
            HeadEvent::Host(host, ref event) => self.handle_host_event(cx, host, event),
            HeadEvent::Queue(id, ref event) => {
                _ = self.with(cx, id, |job, cx| job.handle_queue_event(cx, event))
            }
            HeadEvent::Pmi(id, ref event) => {
                _ = self.with(cx, id, |job, cx| job.handle_pmi_event(cx, event))
            }
            HeadEvent::Job(id, JobEvent::RanksWrittenOff { host, ref headline, is_verdict }) => {
                self.with(cx, id, |job, cx| job.announce_write_off(cx, host, headline, is_verdict));
            }
            _ => {}
        }
    }

    /// Finishes, restarts or grows one job, and returns whether any was due. Only here, and when the DVM's
    /// end is overdue, does a job leave the ledger.
    pub fn step(&mut self, cx: &mut Context, usage: &Usage) -> bool {
        if let Some(id) = self.may_finish.pop_first() {
            self.with(cx, id, Supervisor::finish_if_done);
        } else if let Some(id) = self.may_restart.pop_first() {
            match self.with(cx, id, |job, cx| job.restart(cx, usage)).flatten() {
                Some(wait) => self.stranded.insert(id, wait.is_crowded_out),
                None => self.stranded.remove(&id),
            };
        } else if let Some(id) = self.may_grow.pop_first() {
            self.with(cx, id, |job, cx| job.grow(cx, usage));
        } else {
            return false;
        }
        true
    }

    fn handle_host_event(&mut self, cx: &mut Context, host: Position, event: &HostEvent) {
        for part in Vec::from_iter(cx.ledger.jobs.parts_on(host)) {
            self.with(cx, part.job(), |job, cx| match event {
                HostEvent::Renewed => job.follow_up(cx, part),
                HostEvent::Changed => job.review_crew(cx, part),
                HostEvent::Quiet => job.stop_asking(cx, host),
                HostEvent::Lost { reason, is_crash } => job.lose_part(cx, part, reason, *is_crash),
                HostEvent::FenceFailed(message) => job.pass_on(cx, host, message),
                HostEvent::Evicted(eviction, why) => job.evict(cx, part, *eviction, why),
                _ => {}
            });
        }
        if let HostEvent::Lost { .. } = event {
            self.with_started(cx, |job, cx| job.forget_host(cx, host));
        }
    }

    fn with_started(&mut self, cx: &mut Context, act: impl Fn(&mut Supervisor, &mut Context)) {
        cx.ledger.jobs.started.clone().into_iter().for_each(|id| _ = self.with(cx, id, &act));
    }
}
