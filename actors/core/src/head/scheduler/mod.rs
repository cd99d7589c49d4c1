//! The queue, and what is in use on each host. Jobs get their slots first come, first served.

mod offers;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::BTreeMap;

use rlaunch_wire::client::{EventKind, HostState, Outcome};
use rlaunch_wire::job::{JobKind, JobRequest};
use rlaunch_wire::{JobId, Position, exit};

pub use self::offers::Offers;
pub use self::usage::Usage;
use super::context::Context;
use super::events::{HeadEvent, HostEvent, QueueEvent};
use super::ledger::{Change, LedgerEvent, Milestone, Record, Start};
use crate::placement::{Offer, Placement, Shortfall, Use};
use crate::text::count;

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
    /// Whether anything has been freed since it was last tried.
    is_worth_a_try: bool,
}

impl Scheduler {
    pub fn new(cx: &Context) -> Self {
        let mut scheduler = Self::default();
        for (id, job) in cx.ledger.jobs.unfinished() {
            job.claimed_hosts().for_each(|host| scheduler.update_usage(cx, id, host));
        }
        scheduler
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    pub fn submit(&self, cx: &mut Context, mut request: JobRequest) -> Result<JobId, Outcome> {
        request.launch.needs.fabric.complete_with(&cx.settings.fabric);
        if let Some(kill_wait) = cx.settings.slurm_kill_wait
            && request.launch.has_default_grace
        {
            request.launch.kill_grace = request.launch.kill_grace.max(kill_wait);
        }
        let (programs, debugger) = (&request.launch.programs, &request.launch.debugging.debugger);
        let is_complete = !programs.is_empty()
            && programs.len() == request.layout.demands.len()
            && programs.iter().chain(debugger).all(|program| !program.argv.is_empty());
        if !is_complete {
            return Err(Outcome::failure(exit::USAGE, "the job does not say what to run"));
        } else if cx.ledger.jobs.unfinished().len() >= MAX_UNFINISHED_JOBS {
            let message = format!(
                "this DVM is at its limit of {MAX_UNFINISHED_JOBS} unfinished jobs; wait for some to end"
            );
            return Err(Outcome::failure(exit::FAILED, message));
        } else if let Some(error) = &self.journal_error {
            return Err(Outcome::failure(exit::FAILED, format!("the job was not taken: {error}")));
        }
        // Until the hosts are up, nobody knows how many cores they have.
        let is_exec = request.launch.kind == JobKind::Exec && cx.is_running();
        if cx.is_running() && !is_exec {
            check_feasible(cx, &request).map_err(|why| Outcome::failure(exit::USAGE, why))?;
        }
        cx.ledger.commit(Record::Submitted(request.into()));
        let id = cx.ledger.jobs.newest();
        cx.mark(id, Milestone::Submitted);
        if is_exec {
            let event = start_at_once(cx, id);
            cx.emit(HeadEvent::Queue(id, event));
        }
        Ok(id)
    }

    /// Says how many jobs are ahead of this one, if it is queued behind any.
    pub fn tell_place_in_queue(&self, cx: &mut Context, id: JobId) {
        let queue = &cx.ledger.jobs.queued;
        // Counted from the back, which is where a job that has just come stands.
        let ahead = if queue.contains(&id) { queue.len() - queue.range(id..).count() } else { 0 };
        if ahead > 0 {
            let awaited = format!("{} ahead of it", count(ahead, "job"));
            cx.emit(HeadEvent::Queue(id, QueueEvent::Waiting(awaited)));
        }
    }

    /// Jobs that run are worth more than a journal, so they go on. New ones are refused.
    pub fn handle_journal(&mut self, cx: &mut Context, health: Result<(), String>) {
        match (std::mem::replace(&mut self.journal_error, health.clone().err()), health) {
            (None, Err(error)) => cx.log(EventKind::JournalFailed, None, None, error),
            (Some(_), Ok(())) => {
                let message = "the journal can be written again".into();
                cx.log(EventKind::JournalRestored, None, None, message);
            }
            _ => {}
        }
    }

    pub fn handle_event(&mut self, cx: &Context, event: &HeadEvent) {
        match event {
            HeadEvent::Ledger(LedgerEvent::Claims(job, hosts)) => {
                hosts.iter().for_each(|&host| self.update_usage(cx, *job, host));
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
        let event = match &self.blocked {
            _ if does_restart_wait => match self.told_of_restart.replace(id) == Some(id) {
                true => return false,
                false => QueueEvent::Waiting("an earlier job to restart".into()),
            },
            Some(blocked) if blocked.job == id && !blocked.is_worth_a_try => return false,
            _ => self.try_to_place(cx, id),
        };
        cx.emit(HeadEvent::Queue(id, event));
        true
    }

    fn try_to_place(&mut self, cx: &mut Context, job: JobId) -> QueueEvent {
        let request = &cx.ledger.jobs[job].request;
        let hosts = Offers::new(cx, |host| self.usage.by_all(host));
        self.blocked = None;
        let placement = match request.launch.kind.is_task_list() {
            // It takes its slots as they fall free.
            true if check_feasible(cx, request).is_ok() => Ok(Placement::default()),
            _ => hosts.place(cx, request),
        };
        let error = match placement {
            Ok(placement) => {
                let start = hosts.start(cx, job, &placement);
                return begin(cx, job, start);
            }
            Err(error) => error,
        };
        match check_feasible(cx, request) {
            Ok(()) => {
                let shortfall = Shortfall::new(&request.layout, &hosts.offers, &error);
                let offers = hosts.positions.into_iter().zip(0..).collect();
                self.blocked = Some(Blocked { job, shortfall, offers, is_worth_a_try: false });
                QueueEvent::Waiting("free slots on hosts that are up".into())
            }
            Err(why) if cx.settings.standing => QueueEvent::Unplaceable(format!(
                "hosts have left the DVM since the job came: {why}"
            )),
            Err(why) => QueueEvent::Unplaceable(why),
        }
    }

    fn update_usage(&mut self, cx: &Context, job: JobId, position: Position) {
        if self.usage.update(&cx.ledger, job, position)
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

fn begin(cx: &mut Context, job: JobId, start: Start) -> QueueEvent {
    cx.ledger.change_job(job, Change::Started(start));
    cx.mark(job, Milestone::Started);
    QueueEvent::Placed
}

/// For a job that takes no slot. A host that is cordoned may be just the one to look at.
fn start_at_once(cx: &mut Context, job: JobId) -> QueueEvent {
    let answers = |host| matches!(cx.host_state(host), HostState::Up | HostState::Cordoned);
    let hosts = Offers::of(cx, answers, |_| Use::default());
    match hosts.place(cx, &cx.ledger.jobs[job].request).map(|it| hosts.start(cx, job, &it)) {
        Ok(start) => begin(cx, job, start),
        Err(error) => QueueEvent::Unplaceable(error.to_string()),
    }
}

/// Whether the job would fit if nothing else ran.
fn check_feasible(cx: &Context, request: &JobRequest) -> Result<(), String> {
    Offers::at_best(cx).place(cx, request).map(drop).map_err(|error| error.to_string())
}
