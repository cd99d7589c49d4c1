//! The jobs that have not ended, each with a [`Supervisor`] of its own.
//!
//! A job's life cycle is in the ledger, in `ledger/job/phase.rs`. This module moves jobs through
//! it. From the top down:
//!
//! | Files | What they do |
//! |---|---|
//! | `supervisor` | Takes all that concerns one job, and hands it on |
//! | `reports`, `control`, `front_end`, `timeouts`, `finish` | Handle what is the same for any job |
//! | `ranks/`, `tasks/` | The two kinds of [`work::Work`] |
//! | `stop`, `cordons`, `input` | Steps that all of those take |
//! | `common`, and the files that it names | The state that they share |

mod audience;
mod common;
mod control;
mod cordons;
mod fetch;
mod finish;
mod front_end;
mod hang;
mod incident;
mod input;
mod leftovers;
mod output;
mod parts;
mod preload;
mod preparation;
mod ranks;
mod reader_pace;
mod reports;
mod spec;
mod stack_survey;
mod status;
mod stdin;
mod stop;
mod supervisor;
mod tasks;
#[cfg(test)]
mod tests;
mod timeouts;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::job::Signal;
use rlaunch_wire::{JobId, Position};

pub use self::ranks::doomed_by_eviction;
pub use self::stack_survey::unanswered;
pub use self::status::{all_statuses, find_status};
pub use self::stop::CONFIRMATION_WAIT;
pub use self::supervisor::Supervisor;
use self::work::RoomWait;
use super::context::Context;
use super::events::{DvmEvent, HeadEvent, HostEvent, JobEvent};
use super::interface::ClientId;
use super::ledger::LedgerEvent;
use super::scheduler::Usage;
use super::timer::JobTimer;
use crate::cause::Reason;

/// A DVM's end cannot tell a slow release of credentials from a host that is out of reach.
const MAX_RELEASE_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Jobs {
    supervisors: BTreeMap<JobId, Supervisor>,
    may_finish: BTreeSet<JobId>,
    may_restart: BTreeSet<JobId>,
    may_grow: BTreeSet<JobId>,
    /// The elastic jobs and task lists that would take more hosts.
    short_of_hosts: BTreeSet<JobId>,
    /// The jobs that wait for room to restart.
    stranded: BTreeMap<JobId, RoomWait>,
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
        supervisor.stop_after_illegal_transition(cx);

        let due = supervisor.take_due();
        if due.finish {
            self.may_finish.insert(id);
        }
        if due.restart {
            self.may_restart.insert(id);
        }
        if due.growth {
            self.may_grow.insert(id);
        }
        self.release_time = supervisor.release_time().clamp(self.release_time, MAX_RELEASE_WAIT);

        if !supervisor.is_short_of_hosts(cx) {
            self.short_of_hosts.remove(&id);
        } else if self.short_of_hosts.insert(id) {
            supervisor.plan_growth(cx);
        }
        if cx.ledger.jobs.get(id).is_none() {
            self.supervisors.remove(&id);
            self.stranded.remove(&id);
        }
        Some(result)
    }

    pub fn output_client_of(&self, id: JobId) -> Option<ClientId> {
        self.supervisors.get(&id)?.output_client()
    }

    /// Whether a restart waits for slots that other jobs hold.
    pub fn is_any_crowded_out(&self) -> bool {
        self.stranded.values().any(|&wait| wait == RoomWait::ForOtherJobs)
    }

    /// The longest that a daemon may take to give credentials back.
    pub fn release_time(&self) -> Duration {
        self.release_time
    }

    /// Whether some job's files are still coming back.
    pub fn is_any_fetching(&self, cx: &Context) -> bool {
        self.supervisors.values().any(|job| job.is_fetching(cx))
    }

    /// Ends every job, since the DVM ends for this reason.
    pub fn cancel_all(&mut self, cx: &mut Context, signal: Signal, reason: &str) {
        self.with_each(cx, cx.ledger.jobs.ids(), |job, cx| {
            job.call_off(cx, signal, Reason::DvmEnds(reason.to_owned()));
        });
    }

    /// The jobs there may be waiting for the host's link, which is no hang of theirs.
    pub fn reset_hang_timers_on(&mut self, cx: &mut Context, host: Position) {
        let jobs = cx.ledger.jobs.parts_on(host).map(|part| part.job()).collect();
        self.with_each(cx, jobs, |job, cx| job.reset_hang_timer(cx));
    }

    /// If it is `late`, the head was not running, and signs of life may be waiting to be read.
    pub fn handle_timer(&mut self, cx: &mut Context, id: JobId, timer: JobTimer, late: Duration) {
        self.with(cx, id, |job, cx| {
            if late > cx.settings.policy.tick() {
                job.reset_hang_timer(cx);
            }
            job.handle_timer(cx, timer);
        });
    }

    pub fn handle_event(&mut self, cx: &mut Context, event: &HeadEvent) {
        match event {
            HeadEvent::Tick(_) => self.with_each(cx, started(cx), Supervisor::show_progress),
            HeadEvent::Dvm(DvmEvent::Ending(reason)) => self.cancel_all(cx, Signal::TERM, reason),
            HeadEvent::Dvm(DvmEvent::Overdue) => {
                self.with_each(cx, cx.ledger.jobs.ids(), Supervisor::finish_now);
            }
            HeadEvent::Ledger(LedgerEvent::Claims { .. }) => self.look_for_room(cx),
            HeadEvent::Host(host, event) => self.handle_host_event(cx, *host, event),
            HeadEvent::Queue(id, event) => {
                self.with(cx, *id, |job, cx| job.handle_queue_event(cx, event));
            }
            HeadEvent::Pmi(id, event) => {
                self.with(cx, *id, |job, cx| job.handle_pmi_event(cx, event));
            }
            HeadEvent::Job(id, JobEvent::RanksWrittenOff(write_off)) => {
                self.with(cx, *id, |job, cx| job.announce_write_off(cx, write_off));
            }
            _ => {}
        }
    }

    /// Finishes, restarts or grows one job, and returns whether any was due. Only here, and when the
    /// DVM's end is overdue, does a job leave the ledger.
    pub fn step(&mut self, cx: &mut Context, usage: &Usage) -> bool {
        if let Some(id) = self.may_finish.pop_first() {
            self.with(cx, id, Supervisor::finish_if_done);
        } else if let Some(id) = self.may_restart.pop_first() {
            if let Some(wait) = self.with(cx, id, |job, cx| job.restart(cx, usage)).flatten() {
                self.stranded.insert(id, wait);
            } else {
                self.stranded.remove(&id);
            }
        } else if let Some(id) = self.may_grow.pop_first() {
            self.with(cx, id, |job, cx| job.grow(cx, usage));
        } else {
            return false;
        }
        true
    }

    pub fn check_invariants(&self, cx: &Context) {
        let unfinished = cx.ledger.jobs.unfinished().map(|(id, _)| id);
        let supervised = self.supervisors.keys().copied();
        assert!(supervised.eq(unfinished), "invariant: jobs and supervisors are not one to one");

        let is_any_due = !self.may_finish.is_empty()
            || !self.may_restart.is_empty()
            || !self.may_grow.is_empty();
        assert!(!is_any_due, "invariant: a job's next step was left undone");

        for (id, supervisor) in &self.supervisors {
            supervisor.check_invariants(cx);
            let is_listed = self.short_of_hosts.contains(id);
            assert_eq!(is_listed, supervisor.is_short_of_hosts(cx), "invariant: job {id} as short");
        }
        for &id in self.stranded.keys() {
            let is_restarting = cx.ledger.jobs[id].is_restarting();
            assert!(is_restarting, "invariant: job {id} waits for room, and has no restart");
        }
    }

    fn handle_host_event(&mut self, cx: &mut Context, host: Position, event: &HostEvent) {
        for part in Vec::from_iter(cx.ledger.jobs.parts_on(host)) {
            self.with(cx, part.job(), |job, cx| job.handle_host_event(cx, part, event));
        }
        match event {
            HostEvent::Lost(_) => {
                self.with_each(cx, started(cx), |job, cx| job.forget_host(cx, host));
            }
            HostEvent::Changed => self.look_for_room(cx),
            _ => {}
        }
    }

    /// For when hosts or slots may have become free.
    fn look_for_room(&mut self, cx: &mut Context) {
        self.may_restart.extend(self.stranded.keys());
        let short = self.short_of_hosts.iter().copied().collect();
        self.with_each(cx, short, Supervisor::plan_growth);
    }

    fn with_each(
        &mut self,
        cx: &mut Context,
        jobs: Vec<JobId>,
        act: impl Fn(&mut Supervisor, &mut Context),
    ) {
        for id in jobs {
            self.with(cx, id, &act);
        }
    }
}

fn started(cx: &Context) -> Vec<JobId> {
    cx.ledger.jobs.started.iter().copied().collect()
}
