//! Starts ranks again: once their last attempt is known to be dead, their delay has passed, and
//! there is room. They stay on their own host if it is up.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::client::{Cause, EventKind, JobState};
use rlaunch_wire::job::{Share, Signal, Stdin, Stop};
use rlaunch_wire::policy::NEVER;
use rlaunch_wire::{JobId, PartId, Position, Rank, exit};

use super::ledger::{Change, Culprit, Grounds, Job, Retry, Verdict};
use super::scheduler::Usage;
use super::{Head, Timer};
use crate::placement::{Placement, Rooms};
use crate::text::{count, span};

const INPUT_IS_GONE: &str = "its standard input went with its front end";

/// The ranks that found no room, and why they needed it.
struct Stranded {
    ranks: u32,
    retry: Retry,
    /// There would be room if other jobs made way.
    is_crowded_out: bool,
}

/// A job's ranks on one host.
struct Neighbours {
    host_index: u32,
    local_size: u32,
    local_ranks: BTreeSet<u32>,
}

impl Head {
    /// Returns whether the job waits for slots that other jobs hold.
    pub(super) fn advance_restart(&mut self, id: JobId) -> bool {
        let job = &self.ledger.jobs[id];
        if job.is_suspended {
            return false;
        } else if let Some(cause) = self.obstacle_to_restart(job) {
            self.give_up(id, cause);
            return false;
        }
        let retries = job.restart.iter().chain(job.reruns.values().map(|rerun| &rerun.retry));
        if let Some(next) = retries.map(|retry| retry.due).filter(|&due| due > self.now).min() {
            self.timers.set_at_latest(Timer::Restart(id), next);
        }
        let stranded =
            if job.restart.is_some() { self.restart_all(id) } else { self.rerun_ranks(id) };
        match stranded {
            Some(stranded) => self.wait_for_room(id, stranded),
            None => false,
        }
    }

    /// Why a restart would run beside the last attempt, or with less than that had.
    fn obstacle_to_restart(&self, job: &Job) -> Option<Cause> {
        let retry_of = |rank| job.restart.as_ref().or(job.reruns.get(&rank).map(|r| &r.retry));
        let lacks_input = job.detached && job.has_had_input;
        let reader = match job.request.launch.stdin {
            Stdin::Rank(rank) if lacks_input => retry_of(rank),
            Stdin::All if lacks_input => retry_of(job.reruns.keys().next().map_or(0, |&r| r)),
            _ => None,
        };
        let survivor = job.survivor.and_then(|Culprit { part, rank }| {
            let host = self.ledger.hosts.name(part.position);
            Some((retry_of(rank)?, format!("a process of rank {rank} on {host} cannot be killed")))
        });
        let (Retry { cause, .. }, why) = survivor.or(reader.zip(Some(INPUT_IS_GONE.into())))?;
        let message = format!("{}\nthe job cannot restart, since {why}", cause.message);
        Some(Cause { message, ..cause.clone() })
    }

    /// For a job that has just lost its front end. The end of its input would pass for the real one.
    pub(super) fn check_replay(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        let stdin = job.request.launch.stdin;
        let mut owed = job.parts.values().filter(|part| part.is_owed_input);
        if !job.is_stopping() && owed.any(|part| part.running().any(|rank| stdin.reaches(rank))) {
            let message = format!("the job's restart cannot go on, since {INPUT_IS_GONE}");
            self.give_up(id, Cause::new(message));
        }
        self.reconsider();
    }

    fn give_up(&mut self, id: JobId, cause: Cause) {
        let grace = self.ledger.jobs[id].request.launch.kill_grace;
        let (state, exit_code, unstartable) = (JobState::Failed, exit::FAILED, Vec::new());
        let verdict = Verdict { state, exit_code, cause, culprit: None, unstartable };
        self.ledger.change_job(id, Change::Verdict(verdict));
        self.end(id, Stop { signal: Signal::TERM, grace });
    }

    fn restart_all(&mut self, id: JobId) -> Option<Stranded> {
        let job = &self.ledger.jobs[id];
        let retry =
            job.restart.clone().filter(|retry| retry.due <= self.now && job.parts.is_empty())?;
        match self.place_again(job, &self.usage(Some(id))) {
            Ok((positions, placement)) => {
                self.start_attempt(id, &positions, &placement, retry.charges);
                None
            }
            Err(ranks) => {
                let is_crowded_out = self.place_again(job, &Usage::new()).is_ok();
                Some(Stranded { ranks, retry, is_crowded_out })
            }
        }
    }

    /// Fails with the number of ranks that there is no room for.
    fn place_again(&self, job: &Job, usage: &Usage) -> Result<(Vec<Position>, Placement), u32> {
        let homes = job.start.as_ref().map_or(&[][..], |start| &start.homes);
        let (positions, mut rooms) = self.rooms(job, usage, &Usage::new());
        let offer_at = BTreeMap::from_iter(positions.iter().copied().zip(0..));
        let size: u32 = homes.iter().map(|(_, share)| share.size()).sum();
        let program_sizes = vec![0; job.request.launch.programs.len()];
        let mut placement = Placement { hosts: vec![0; size as usize], program_sizes };
        let mut homeless = BTreeMap::<_, Vec<Rank>>::new();
        for (position, share) in homes {
            let home = offer_at.get(position).filter(|&&offer| rooms.keep(offer, share.size()));
            for (rank, program) in share.ranks() {
                placement.program_sizes[program] += 1;
                match home {
                    Some(&offer) => placement.hosts[rank as usize] = offer,
                    None => homeless.entry((share.host_index, program)).or_default().push(rank),
                }
            }
        }
        let mut stranded = 0;
        for ((_, program), mut ranks) in homeless {
            while !ranks.is_empty()
                && let Some((offer, taken)) = rooms.take(program, ranks.len() as u32)
            {
                ranks
                    .drain(..taken as usize)
                    .for_each(|rank| placement.hosts[rank as usize] = offer);
            }
            stranded += ranks.len() as u32;
        }
        if stranded == 0 { Ok((positions, placement)) } else { Err(stranded) }
    }

    fn rerun_ranks(&mut self, id: JobId) -> Option<Stranded> {
        let job = &self.ledger.jobs[id];
        let ready = job
            .reruns
            .iter()
            .filter(|&(&rank, r)| r.retry.due <= self.now && job.is_clear_for(rank, r));
        let (staying, moving): (Vec<_>, Vec<_>) =
            ready.map(|(_, rerun)| rerun).partition(|rerun| self.is_up(rerun.last.position));
        // Its slot there has been kept for it.
        let mut placed = Vec::from_iter(staying.iter().map(|r| (r.last.position, r.share.clone())));
        let mut stranded = None;
        if !moving.is_empty() {
            let (own, mut neighbours) = (self.usage_by([job]), neighbours(job));
            let (positions, mut rooms) = self.rooms(job, &self.usage(None), &own);
            let mut full = BTreeSet::new();
            for rerun in moving {
                let program = rerun.share.runs[0].program as usize;
                match Some(program).filter(|p| !full.contains(p)).and_then(|p| rooms.take(p, 1)) {
                    Some((offer, _)) => {
                        let position = positions[offer];
                        placed.push((position, move_in(&rerun.share, position, &mut neighbours)));
                    }
                    None => {
                        full.insert(program);
                        let first = || Stranded {
                            ranks: 0,
                            retry: rerun.retry.clone(),
                            is_crowded_out: self
                                .rooms(job, &own, &own)
                                .1
                                .take(program, 1)
                                .is_some(),
                        };
                        stranded.get_or_insert_with(first).ranks += 1;
                    }
                }
            }
        }
        for (position, share) in placed {
            let part = PartId { attempt: self.ledger.jobs.next_attempt(id), position };
            self.ledger.change_job(id, Change::Reran(part, share));
            self.launch(&[part]);
            self.attendance_of(id).stranded_since = None;
        }
        stranded
    }

    fn rooms<'a>(&'a self, job: &'a Job, usage: &Usage, own: &Usage) -> (Vec<Position>, Rooms<'a>) {
        let (positions, offers) = self.offers(usage, |position| self.is_up(position));
        let own = positions.iter().map(|position| own.get(position).map_or(0, |used| used.slots));
        let latecomers =
            Vec::from_iter((0..positions.len()).filter(|&at| positions[at].0 >= job.hosts_end));
        let rooms = Rooms::new(&job.request.layout, offers, own.collect(), &latecomers);
        (positions, rooms)
    }

    fn wait_for_room(
        &mut self,
        id: JobId,
        Stranded { ranks, retry: Retry { mut cause, grounds, .. }, is_crowded_out }: Stranded,
    ) -> bool {
        let job = &self.ledger.jobs[id];
        let (timeout, ranks) = (job.recovery.timeout, count(ranks, "rank"));
        let Some(attendance) = self.attendance.get_mut(&id) else { return false };
        let deadline = *attendance.stranded_since.get_or_insert(self.now) + timeout;
        let is_hopeless = grounds != Grounds::Failure && !is_crowded_out;
        if is_hopeless || deadline <= self.now {
            cause.message += &match is_hopeless {
                true => format!("\nno other host has room for {ranks}"),
                false => format!(
                    "\nthere was no room to restart {ranks} within {} (job.restart_timeout)",
                    span(timeout)
                ),
            };
            self.give_up(id, cause);
            return false;
        }
        self.timers.set_at_latest(Timer::Restart(id), deadline);
        if !std::mem::replace(&mut attendance.wait_announced, true) {
            let host = cause.host.unwrap_or_default();
            let limit = if timeout == NEVER {
                String::new()
            } else {
                format!(", for up to {}", span(timeout))
            };
            let message = format!(
                "job {id} is waiting for room to restart {ranks}{limit}: \
                 free slots on its hosts, the return of {host}, or a new host from `rlaunch ctl add`"
            );
            self.announce(id, EventKind::RestartWaiting, None, message);
        }
        is_crowded_out
    }
}

fn neighbours(job: &Job) -> BTreeMap<Position, Neighbours> {
    let own = job.parts.iter().filter(|(id, _)| job.added_world(id.attempt).is_none());
    let running = own.map(|(id, part)| (id.position, &part.share));
    let waiting = job.reruns.values().map(|rerun| (rerun.last.position, &rerun.share));
    let mut all = BTreeMap::new();
    for (position, share) in running.chain(waiting) {
        let here = all.entry(position).or_insert_with(|| Neighbours::none_yet(share));
        here.local_size = here.local_size.max(share.local_size);
        here.local_ranks.extend(share.first_local_rank..share.first_local_rank + share.size());
    }
    all
}

impl Neighbours {
    fn none_yet(share: &Share) -> Self {
        Self {
            host_index: share.host_index,
            local_size: share.local_size,
            local_ranks: BTreeSet::new(),
        }
    }
}

/// A rank often picks its GPU by its local rank, so it keeps that unless another has it there.
fn move_in(share: &Share, position: Position, all: &mut BTreeMap<Position, Neighbours>) -> Share {
    let here = all.entry(position).or_insert_with(|| Neighbours::none_yet(share));
    let mut choices =
        [share.first_local_rank].into_iter().filter(|&own| own < here.local_size).chain(0..);
    let first_local_rank =
        choices.find(|&local| here.local_ranks.insert(local)).unwrap_or_default();
    here.local_size = here.local_size.max(first_local_rank + 1);
    let Neighbours { host_index, local_size, .. } = *here;
    Share { host_index, first_local_rank, local_size, runs: share.runs.clone() }
}
