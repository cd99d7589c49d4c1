//! The queue, and what is in use on each host. Jobs get their slots first come, first served.

mod offers;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::BTreeMap;

use rlaunch_wire::client::{EventKind, HostState, Outcome};
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::{JobId, Position, exit};

pub use self::offers::Offers;
pub use self::usage::Usage;
use super::context::Context;
use super::events::{HeadEvent, HostEvent, QueueEvent};
use super::ledger::{Change, LedgerEvent, Milestone, Record, Start};
use crate::cause::{Awaited, Reason};
use crate::placement::{Offer, Placement, PlacementError, Shortfall, Use};
use crate::wording;

/// Each holds its submitter's environment, in memory and in the journal.
const MAX_UNFINISHED_JOBS: usize = 10_000;

#[derive(Debug, Default)]
pub struct Scheduler {
    usage: Usage,
    /// The first job in the queue, if it did not fit the hosts as they are.
    blocked: Option<Blocked>,
    /// The last job that was told that it waits for a restart.
    told_of_restart: Option<JobId>,
    /// Why the journal cannot be written.
    journal_error: Option<String>,
}

#[derive(Debug)]
struct Blocked {
    job: JobId,
    shortfall: Shortfall,
    /// Each host's index among the offers that the shortfall knows.
    offers: BTreeMap<Position, usize>,
    /// Whether enough may have been freed since the job was last tried.
    is_worth_a_try: bool,
}

impl Scheduler {
    pub fn new(cx: &Context) -> Self {
        let mut scheduler = Self::default();
        for (id, job) in cx.ledger.jobs.unfinished() {
            for host in job.claimed_hosts() {
                scheduler.update_usage(cx, id, host);
            }
        }
        scheduler
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// Puts the job in the ledger, or fails with what its user is to be told.
    pub fn submit(&self, cx: &mut Context, mut request: JobRequest) -> Result<JobId, Outcome> {
        add_dvm_settings(cx, &mut request);
        self.check_admissible(cx, &request)?;

        // Until the hosts are up, nobody knows how many cores they have.
        let takes_slots = request.launch.kind.takes_slots();
        if cx.is_running() && takes_slots {
            check_feasible(cx, &request)
                .map_err(|error| Outcome::failure(exit::USAGE, error.to_string()))?;
        }

        cx.ledger.commit(Record::Submitted(request.into()));
        let id = cx.ledger.jobs.newest();
        cx.mark(id, Milestone::Submitted);
        if cx.is_running() && !takes_slots {
            let event = start_at_once(cx, id);
            cx.emit(HeadEvent::Queue(id, event));
        }
        Ok(id)
    }

    /// Says how many jobs are ahead of this one, if it is queued behind any.
    pub fn tell_place_in_queue(&self, cx: &mut Context, id: JobId) {
        let queue = &cx.ledger.jobs.queued;
        if !queue.contains(&id) {
            return;
        }
        // Counted from the back, which is where a job that has just come stands.
        let ahead = queue.len() - queue.range(id..).count();
        if ahead > 0 {
            cx.emit(HeadEvent::Queue(id, QueueEvent::Waiting(Awaited::JobsAhead(ahead))));
        }
    }

    /// Jobs that run are worth more than a journal, so they go on. New ones are refused.
    pub fn handle_journal(&mut self, cx: &mut Context, health: Result<(), String>) {
        match (&self.journal_error, &health) {
            (None, Err(error)) => cx.log(EventKind::JournalFailed, None, None, error.clone()),
            (Some(_), Ok(())) => {
                let message = wording::jobs::JOURNAL_RESTORED.into();
                cx.log(EventKind::JournalRestored, None, None, message);
            }
            _ => {}
        }
        self.journal_error = health.err();
    }

    pub fn handle_event(&mut self, cx: &Context, event: &HeadEvent) {
        match event {
            HeadEvent::Ledger(LedgerEvent::Claims { job, hosts }) => {
                for &host in hosts {
                    self.update_usage(cx, *job, host);
                }
            }
            HeadEvent::Host(host, HostEvent::Changed) => {
                self.usage.update_host(&cx.ledger, *host);
                self.blocked = None;
            }
            _ => {}
        }
    }

    /// Decides about the first job in the queue, and returns whether there was anything to decide.
    /// A restart that waits for slots came before any job there, which must not take them.
    pub fn step(&mut self, cx: &mut Context, does_restart_wait: bool) -> bool {
        let Some(&id) = cx.ledger.jobs.queued.first().filter(|_| cx.is_running()) else {
            return false;
        };
        let event = if does_restart_wait {
            if self.told_of_restart == Some(id) {
                return false;
            }
            self.told_of_restart = Some(id);
            QueueEvent::Waiting(Awaited::EarlierRestart)
        } else if self.is_still_blocked(id) {
            return false;
        } else {
            self.try_to_place(cx, id)
        };
        cx.emit(HeadEvent::Queue(id, event));
        true
    }

    pub fn check_invariants(&self, cx: &Context) {
        self.usage.check_invariants(&cx.ledger);
    }

    fn check_admissible(&self, cx: &Context, request: &JobRequest) -> Result<(), Outcome> {
        if !says_what_to_run(request) {
            Err(Outcome::failure(exit::USAGE, wording::jobs::NOTHING_TO_RUN))
        } else if cx.ledger.jobs.unfinished().len() >= MAX_UNFINISHED_JOBS {
            Err(Outcome::failure(exit::FAILED, wording::jobs::too_many_jobs(MAX_UNFINISHED_JOBS)))
        } else if let Some(error) = &self.journal_error {
            Err(Outcome::failure(exit::FAILED, wording::jobs::not_taken(error)))
        } else {
            Ok(())
        }
    }

    fn is_still_blocked(&self, job: JobId) -> bool {
        self.blocked.as_ref().is_some_and(|blocked| blocked.job == job && !blocked.is_worth_a_try)
    }

    fn try_to_place(&mut self, cx: &mut Context, job: JobId) -> QueueEvent {
        let request = &cx.ledger.jobs[job].request;
        let hosts = Offers::new(cx, |host| self.usage.by_all(host));
        self.blocked = None;

        // A task list starts with no slot, and takes them as they fall free.
        let needs_no_slot =
            request.launch.kind.is_task_list() && check_feasible(cx, request).is_ok();
        let placed =
            if needs_no_slot { Ok(Placement::default()) } else { hosts.place(cx, request) };
        let error = match placed {
            Ok(placement) => {
                let start = hosts.start(cx, job, &placement);
                return begin(cx, job, start);
            }
            Err(error) => error,
        };

        if let Err(error) = check_feasible(cx, request) {
            // A standing DVM took the job only because it was feasible then.
            let have_hosts_left = cx.settings.mode.is_standing();
            let why = error.to_string();
            return QueueEvent::Unplaceable(Reason::Unplaceable { why, have_hosts_left });
        }
        let shortfall = Shortfall::new(&request.layout, &hosts.offers, &error);
        let offers = hosts.positions.into_iter().zip(0..).collect();
        self.blocked = Some(Blocked { job, shortfall, offers, is_worth_a_try: false });
        QueueEvent::Waiting(Awaited::Slots)
    }

    fn update_usage(&mut self, cx: &Context, job: JobId, position: Position) {
        let has_changed = self.usage.update(&cx.ledger, job, position);
        if has_changed
            && let Some(blocked) = &mut self.blocked
            && let Some(&index) = blocked.offers.get(&position)
            && let Some(waiting) = cx.ledger.jobs.get(blocked.job)
        {
            let host = &cx.ledger.hosts[position];
            let offer = Offer::new(&host.spec, host.shape(), self.usage.by_all(position));
            blocked.shortfall.update(&waiting.request.layout, index, &offer);
            blocked.is_worth_a_try = blocked.shortfall.may_fit();
        }
    }
}

/// Fills in what the request has left to the DVM.
fn add_dvm_settings(cx: &Context, request: &mut JobRequest) {
    let launch = &mut request.launch;
    launch.needs.fabric.complete_with(&cx.settings.fabric);
    if let Some(kill_wait) = cx.settings.slurm_kill_wait
        && launch.has_default_grace
    {
        launch.kill_grace = launch.kill_grace.max(kill_wait);
    }
}

fn says_what_to_run(request: &JobRequest) -> bool {
    let programs = &request.launch.programs;
    let debugger = &request.launch.debugging.debugger;
    !programs.is_empty()
        && programs.len() == request.layout.demands.len()
        && programs.iter().chain(debugger).all(|program| !program.argv.is_empty())
}

fn begin(cx: &mut Context, job: JobId, start: Start) -> QueueEvent {
    cx.ledger.change_job(job, Change::Started(start));
    cx.mark(job, Milestone::Started);
    QueueEvent::Placed
}

/// For a job that takes no slot. A host that is cordoned may be just the one to look at.
fn start_at_once(cx: &mut Context, job: JobId) -> QueueEvent {
    let answers = |host| matches!(cx.host_state(host), HostState::Up | HostState::Cordoned);
    let hosts = Offers::of(cx, answers, |_| Use::default());
    match hosts.place(cx, &cx.ledger.jobs[job].request) {
        Ok(placement) => {
            let start = hosts.start(cx, job, &placement);
            begin(cx, job, start)
        }
        Err(error) => {
            let why = error.to_string();
            QueueEvent::Unplaceable(Reason::Unplaceable { why, have_hosts_left: false })
        }
    }
}

/// Whether the job would fit if nothing else ran.
fn check_feasible(cx: &Context, request: &JobRequest) -> Result<(), PlacementError> {
    Offers::at_best(cx).place(cx, request).map(drop)
}
