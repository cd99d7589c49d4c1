//! Gives jobs their slots, first come first served.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rlaunch_wire::client::{EventKind, HostState, JobStatus, Outcome, Reply};
use rlaunch_wire::job::{JobRequest, JobSpec, MAX_RANKS, Signal};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{JobId, Position, exit};

use super::host::Host;
use super::job::{Job, Part};
use super::{ClientId, Head, Timer};
use crate::placement::{self, Offer, Placement};
use crate::text::count;

const FINISHED_JOBS_KEPT: usize = 1000;

/// The output that one job may have on its way is shared among its hosts, within these bounds.
/// One host needs about a megabyte to keep a fast link busy.
const JOB_WINDOW_BYTES: u32 = 16 << 20;
const HOST_WINDOW_BYTES: (u32, u32) = (4 << 10, 1 << 20);

#[derive(Debug, Default)]
pub(super) struct Jobs {
    unfinished: BTreeMap<JobId, Job>,
    queue: VecDeque<JobId>,
    finished: VecDeque<JobStatus>,
    submitted: u64,
    /// Something has changed that may let the first job in the queue start.
    worth_a_look: bool,
    /// The answer to new work once the DVM is ending.
    pub refusal: Option<Outcome>,
}

impl Jobs {
    pub fn reconsider(&mut self) {
        self.worth_a_look = true;
    }

    pub fn is_empty(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub fn unfinished(&self) -> Vec<JobId> {
        self.unfinished.keys().copied().collect()
    }

    pub fn has_seen(&self, id: JobId) -> bool {
        (1..=self.submitted).contains(&id.0)
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.unfinished.get(&id)
    }

    pub fn get_mut(&mut self, id: JobId) -> Option<&mut Job> {
        self.unfinished.get_mut(&id)
    }

    pub fn statuses(&self) -> Vec<JobStatus> {
        let mut all = Vec::from_iter(self.finished.iter().cloned());
        all.extend(self.unfinished.values().map(Job::status));
        all.sort_by_key(|job| job.id);
        all
    }

    /// Replaces a job with the record of how it ended.
    pub fn retire(&mut self, status: JobStatus) {
        self.unfinished.remove(&status.id);
        self.queue.retain(|&queued| queued != status.id);
        if self.finished.len() == FINISHED_JOBS_KEPT {
            self.finished.pop_front();
        }
        self.finished.push_back(status);
        self.reconsider();
    }
}

impl Index<JobId> for Jobs {
    type Output = Job;

    fn index(&self, id: JobId) -> &Job {
        &self.unfinished[&id]
    }
}

impl IndexMut<JobId> for Jobs {
    fn index_mut(&mut self, id: JobId) -> &mut Job {
        self.get_mut(id).expect("the caller has looked the job up")
    }
}

impl Head {
    pub(super) fn submit(
        &mut self,
        client: ClientId,
        request: JobRequest,
    ) -> Result<JobId, Outcome> {
        let programs = &request.launch.programs;
        let complete = !programs.is_empty() && programs.iter().all(|p| !p.argv.is_empty());
        if !complete || programs.len() != request.layout.demands.len() {
            return Err(Outcome::failure(exit::USAGE, "the job does not say what to run"));
        }
        // Until the hosts are up, nobody knows how many cores they have.
        if self.phase.is_running() {
            self.check_feasible(&request).map_err(|why| Outcome::failure(exit::USAGE, why))?;
        }
        self.jobs.submitted += 1;
        let id = JobId(self.jobs.submitted);
        self.jobs.unfinished.insert(id, Job::new(id, client, request));
        self.jobs.queue.push_back(id);
        if self.jobs.queue.len() > 1 {
            self.announce_wait(
                id,
                &format!("{} ahead of it", count(self.jobs.queue.len() - 1, "job")),
            );
        }
        self.jobs.reconsider();
        Ok(id)
    }

    pub(super) fn schedule(&mut self) {
        if !self.phase.is_running() || !std::mem::take(&mut self.jobs.worth_a_look) {
            return;
        }
        while let Some(&id) = self.jobs.queue.front() {
            let request = &self.jobs[id].request;
            let (positions, offers) = self.offers(|host| host.state() == HostState::Up);
            let slots =
                offers.iter().map(|offer| u64::from(placement::slots(&request.layout, offer)));
            let universe = slots.sum::<u64>().min(MAX_RANKS.into()) as u32;
            match placement::place_job(request, &offers) {
                Ok(placement) => self.start_job(id, &positions, &placement, universe),
                Err(_) => match self.check_feasible(request) {
                    Ok(()) => return self.announce_wait(id, "free slots on hosts that are up"),
                    Err(why) => self.fail(id, Signal::TERM, exit::USAGE, why, None),
                },
            }
        }
    }

    fn announce_wait(&mut self, id: JobId, awaited: &str) {
        let job = &mut self.jobs[id];
        if !std::mem::replace(&mut job.wait_announced, true) {
            self.out.reply(job.client, Reply::Note(format!("job {id} is waiting for {awaited}")));
        }
    }

    /// Whether the job would fit if nothing else ran.
    fn check_feasible(&self, request: &JobRequest) -> Result<(), String> {
        let (_, mut offers) = self.offers(Host::may_serve);
        offers.iter_mut().for_each(|offer| offer.used = 0);
        placement::place_job(request, &offers).map(drop).map_err(|error| error.to_string())
    }

    fn offers(&self, usable: impl Fn(&Host) -> bool) -> (Vec<Position>, Vec<Offer<'_>>) {
        let hosts = self.hosts.listed().filter(|(_, host)| usable(host));
        hosts
            .map(|(at, h)| (at, Offer { host: &h.spec, cores: h.cores, used: h.used_slots }))
            .unzip()
    }

    fn start_job(
        &mut self,
        id: JobId,
        positions: &[Position],
        placement: &Placement,
        universe: u32,
    ) {
        self.jobs.queue.pop_front();
        let shares = placement.shares();
        let (size, host_count) = (placement.hosts.len() as u32, shares.len() as u32);
        let job = &mut self.jobs[id];
        let spec = JobSpec {
            id,
            namespace: format!("rlaunch-{:x}-{id}", self.surroundings.seed),
            launch: job.request.launch.clone(),
            size,
            universe_size: universe.max(size),
            host_count,
            process_mapping: placement.process_mapping(&shares),
            output_window_bytes: (JOB_WINDOW_BYTES / host_count)
                .clamp(HOST_WINDOW_BYTES.0, HOST_WINDOW_BYTES.1),
        };
        self.out.reply(job.client, Reply::Placed(size));
        if let Some(timeout) = job.request.timeout {
            self.timers.set(Timer::JobTimeout(id), self.now + timeout);
        }
        let shares = Vec::from_iter(shares.into_iter().map(|(at, share)| (positions[at], share)));
        job.begin(
            size,
            shares.iter().map(|(at, share)| (*at, Part::new(share, spec.launch.stdin))),
        );

        self.order(shares.iter().map(|&(position, _)| position), Order::Define(Arc::new(spec)));
        for (position, share) in shares {
            let host = &mut self.hosts[position];
            host.used_slots += share.size();
            if let Some(session) = &mut host.session {
                session.jobs.insert(id);
            }
            self.order([position], Order::Run(id, share));
        }
        let message = format!("{} on {}", count(size, "rank"), count(host_count, "host"));
        self.event(EventKind::JobStarted, None, Some(id), message);
    }
}
