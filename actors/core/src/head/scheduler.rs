//! Gives jobs their slots, first come first served.

use std::collections::BTreeMap;

use rlaunch_wire::client::{EventKind, HostState, JobState, Outcome, Reply};
use rlaunch_wire::job::{JobRequest, MAX_RANKS, Signal};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::{JobId, Position, exit};

use super::Head;
use super::attendance::Attendance;
use super::ledger::{Change, Job, Record, Start};
use crate::Time;
use crate::placement::{self, Offer, Placement, Use};
use crate::text::count;

/// Each holds its submitter's environment, in memory and in the journal.
const MAX_UNFINISHED_JOBS: usize = 10_000;

pub(super) type Usage = BTreeMap<Position, Use>;

impl Head {
    /// Something has changed that may let a job start.
    pub(super) fn reconsider(&mut self) {
        self.worth_a_look = true;
    }

    pub(super) fn submit(&mut self, mut request: JobRequest) -> Result<JobId, Outcome> {
        request.launch.needs.fabric.complete_with(&self.settings.fabric);
        let programs = &request.launch.programs;
        let complete = !programs.is_empty()
            && programs
                .iter()
                .chain(&request.launch.debugging.debugger)
                .all(|p| !p.argv.is_empty());
        if !complete || programs.len() != request.layout.demands.len() {
            return Err(Outcome::failure(exit::USAGE, "the job does not say what to run"));
        } else if self.ledger.jobs.unfinished().len() >= MAX_UNFINISHED_JOBS {
            let message = format!(
                "this DVM is at its limit of {MAX_UNFINISHED_JOBS} unfinished jobs; wait for some to end"
            );
            return Err(Outcome::failure(exit::FAILED, message));
        } else if let Some(trouble) = &self.journal_trouble {
            return Err(Outcome::failure(
                exit::FAILED,
                format!("the job was not taken: {trouble}"),
            ));
        }
        // Until the hosts are up, nobody knows how many cores they have.
        if self.phase.is_running() {
            self.check_feasible(&request).map_err(|why| Outcome::failure(exit::USAGE, why))?;
        }
        self.ledger.commit(Record::Submitted(request.into()));
        let id = self.ledger.jobs.newest();
        self.attendance.insert(id, Attendance::default());
        self.reconsider();
        Ok(id)
    }

    pub(super) fn schedule(&mut self) {
        if !self.phase.is_running() || !std::mem::take(&mut self.worth_a_look) {
            return;
        }
        let jobs = &self.ledger.jobs;
        let restarting =
            Vec::from_iter(jobs.started.iter().copied().filter(|&id| jobs[id].is_restarting()));
        // They came before any job in the queue, which must not take what they wait for.
        let crowded_out = restarting.into_iter().filter(|&id| self.advance_restart(id)).count();
        while let Some(&id) = self.ledger.jobs.queued.first() {
            if crowded_out > 0 {
                return self.announce_wait(id, "an earlier job to restart");
            }
            let request = &self.ledger.jobs[id].request;
            let (positions, offers) =
                self.offers(&self.usage(None), |position| self.is_up(position));
            match placement::place_job(request, &offers) {
                Ok(placement) => self.start_attempt(id, &positions, &placement, Vec::new()),
                Err(_) => match self.check_feasible(request) {
                    Ok(()) => return self.announce_wait(id, "free slots on hosts that are up"),
                    Err(mut why) => {
                        if self.settings.standing {
                            why.insert_str(0, "hosts have left the DVM since the job came: ");
                        }
                        self.call_off(id, Signal::TERM, JobState::Failed, exit::USAGE, why);
                    }
                },
            }
        }
    }

    pub(super) fn announce_wait(&mut self, id: JobId, awaited: &str) {
        if let Some(attendance) = self.attendance.get_mut(&id)
            && !std::mem::replace(&mut attendance.wait_announced, true)
        {
            self.out.reply(
                attendance.attendant,
                Reply::Note(format!("job {id} is waiting for {awaited}")),
            );
        }
    }

    /// Whether the job would fit if nothing else ran.
    fn check_feasible(&self, request: &JobRequest) -> Result<(), String> {
        let (_, offers) =
            self.offers(&Usage::new(), |position| self.ledger.hosts[position].may_serve());
        placement::place_job(request, &offers).map(drop).map_err(|error| error.to_string())
    }

    pub(super) fn is_up(&self, position: Position) -> bool {
        self.host_state(position) == HostState::Up
    }

    pub(super) fn usage(&self, except: Option<JobId>) -> Usage {
        let jobs = &self.ledger.jobs;
        self.usage_by(jobs.started.iter().filter(|&&id| Some(id) != except).map(|&id| &jobs[id]))
    }

    pub(super) fn usage_by<'a>(&self, jobs: impl IntoIterator<Item = &'a Job>) -> Usage {
        let mut usage = Usage::new();
        for job in jobs {
            for (position, slots) in job.claims(|_| true) {
                let (used, shape) =
                    (usage.entry(position).or_default(), self.ledger.hosts[position].shape());
                let cores = job.request.layout.binding.map_or(0, |b| b.cores_held_by(slots, shape));
                used.slots += slots;
                used.cores = used.cores.saturating_add(cores);
            }
            let Some(gpus) = job.request.layout.gpus else { continue };
            for (position, slots) in job.claims(|role| role == Role::Main) {
                let used = usage.entry(position).or_default();
                used.gpus = used.gpus.saturating_add(slots.saturating_mul(gpus.per_rank));
            }
        }
        usage
    }

    pub(super) fn offers(
        &self,
        usage: &Usage,
        usable: impl Fn(Position) -> bool,
    ) -> (Vec<Position>, Vec<Offer<'_>>) {
        let hosts = self.ledger.hosts.listed().filter(|&(position, _)| usable(position));
        let used = |position| usage.get(&position).copied().unwrap_or_default();
        hosts.map(|(at, host)| (at, Offer::new(&host.spec, host.shape(), used(at)))).unzip()
    }

    /// Starts all the job's ranks, for the first time or again.
    pub(super) fn start_attempt(
        &mut self,
        id: JobId,
        positions: &[Position],
        placement: &Placement,
        charges: Vec<Time>,
    ) {
        let job = &self.ledger.jobs[id];
        let (_, offers) = self.offers(&Usage::new(), |position| self.is_up(position));
        let slots =
            offers.iter().map(|offer| u64::from(placement::slots(&job.request.layout, offer)));
        let (shares, size) = (placement.shares(), placement.hosts.len() as u32);
        let mut message = format!("{} on {}", count(size, "rank"), count(shares.len(), "host"));
        if job.next_attempt() > 0 {
            message += &format!(", as attempt {}", job.next_attempt());
        }
        let attempt = self.ledger.jobs.next_attempt(id);
        let start = Start {
            attempt,
            since: job.start.as_ref().map_or(self.now, |last| last.since),
            size,
            universe_size: slots.sum::<u64>().clamp(size.into(), MAX_RANKS.into()) as u32,
            process_mapping: placement.process_mapping(&shares),
            homes: shares.into_iter().map(|(at, share)| (positions[at], share)).collect(),
            charges,
        };
        self.ledger.change_job(id, Change::Started(start));
        self.event(EventKind::JobStarted, None, Some(id), message);
        self.handle_start(id);
        self.arm_timeout(id);
        self.launch_world(attempt);
        self.start_debuggers(attempt);
    }
}
