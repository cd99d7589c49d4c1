//! Starts ranks again once their last attempt is known to be dead, their delay has passed, and
//! there is room.

use std::collections::BTreeSet;

use rlaunch_wire::client::Cause;
use rlaunch_wire::policy::NEVER;
use rlaunch_wire::{JobId, PartId, Rank};

use super::places::{Stranded, move_ranks, place_job};
use super::rules::obstacle;
use crate::Time;
use crate::head::context::Context;
use crate::head::ledger::{Change, Grounds, Retry};
use crate::head::scheduler::Usage;
use crate::head::timer::{HeadTimer, JobTimer};
use crate::text::{count, span};

/// Sorts one job's reruns by what they wait for. One that is in no set waits for its last attempt's end.
#[derive(Debug, Default)]
pub struct Restarts {
    candidates: BTreeSet<Rank>,
    delayed: BTreeSet<(Time, Rank)>,
    stranded: BTreeSet<Rank>,
    stranded_since: Option<Time>,
}

/// What the ledger now has, and is yet to be launched.
#[derive(Debug, PartialEq)]
pub enum Restarted {
    /// With how many hosts and ranks it had before.
    Job(usize, u32),
    Ranks(Vec<PartId>),
}

/// For room.
#[derive(Debug, PartialEq)]
pub struct Wait {
    pub message: String,
    /// There would be room if other jobs made way.
    pub is_crowded_out: bool,
}

/// Fails with why the job must end instead.
type Waiting = Result<Option<Wait>, Cause>;

impl Restarts {
    /// These ranks may have become able to start again.
    pub fn consider(&mut self, ranks: impl IntoIterator<Item = Rank>) {
        self.candidates.extend(ranks);
    }

    pub fn advance(
        &mut self,
        cx: &mut Context,
        usage: &Usage,
        id: JobId,
    ) -> (Option<Restarted>, Waiting) {
        let job = &cx.ledger.jobs[id];
        if job.is_suspended || !job.is_restarting() {
            (None, Ok(None))
        } else if let Some(cause) = obstacle(&cx.ledger, job) {
            (None, Err(cause))
        } else if let Some(retry) = &job.restart {
            self.restart_job(cx, usage, id, retry.due)
        } else {
            self.restart_ranks(cx, usage, id)
        }
    }

    fn restart_job(
        &mut self,
        cx: &mut Context,
        usage: &Usage,
        id: JobId,
        due: Time,
    ) -> (Option<Restarted>, Waiting) {
        if due > cx.now {
            wake_at(cx, id, due);
        }
        if due > cx.now || !cx.ledger.jobs[id].parts.is_empty() {
            return (None, Ok(None));
        }
        match place_job(cx, usage, id) {
            Ok(start) => {
                *self = Self::default();
                let last = cx.ledger.jobs[id].start.as_ref();
                let restarted = last.map(|last| Restarted::Job(last.homes.len(), last.size));
                cx.ledger.change_job(id, Change::Started(start));
                (restarted, Ok(None))
            }
            Err(stranded) => (None, self.wait_for_room(cx, id, stranded)),
        }
    }

    fn restart_ranks(
        &mut self,
        cx: &mut Context,
        usage: &Usage,
        id: JobId,
    ) -> (Option<Restarted>, Waiting) {
        let due = self.delayed.extract_if(..=(cx.now, Rank::MAX), |_| true);
        self.candidates.extend(due.map(|(_, rank)| rank));
        self.candidates.append(&mut self.stranded);
        let (job, mut placed) = (&cx.ledger.jobs[id], Vec::new());
        for rank in std::mem::take(&mut self.candidates) {
            let Some(rerun) = job.reruns.get(&rank).filter(|r| job.is_clear_for(rank, r)) else {
                continue;
            };
            if rerun.retry.due > cx.now {
                self.delayed.insert((rerun.retry.due, rank));
            } else if cx.is_up(rerun.last.position) {
                // Its slot there has been kept for it.
                placed.push((rerun.last.position, rerun.share.clone()));
            } else {
                self.stranded.insert(rank);
            }
        }
        let (moved, stranded) = match self.stranded.is_empty() {
            true => (Vec::new(), None),
            false => move_ranks(cx, usage, id, &mut self.stranded),
        };
        let parts = Vec::from_iter(placed.into_iter().chain(moved).map(|(position, share)| {
            let part = PartId { attempt: cx.ledger.jobs.next_attempt(id), position };
            cx.ledger.change_job(id, Change::Reran(part, share));
            part
        }));
        self.stranded_since.take_if(|_| !parts.is_empty());
        self.delayed.first().inspect(|&&(due, _)| wake_at(cx, id, due));
        let waiting = stranded.map_or(Ok(None), |stranded| self.wait_for_room(cx, id, stranded));
        (Some(Restarted::Ranks(parts)), waiting)
    }

    fn wait_for_room(&mut self, cx: &mut Context, id: JobId, stranded: Stranded) -> Waiting {
        let (job, Stranded { ranks, is_crowded_out }) = (&cx.ledger.jobs[id], stranded);
        let of_rank = || Some(&job.reruns.get(self.stranded.first()?)?.retry);
        let Some(Retry { cause, grounds, .. }) = job.restart.as_ref().or_else(of_rank) else {
            return Ok(None);
        };
        let (timeout, ranks) = (job.recovery.timeout, count(ranks, "rank"));
        let deadline = *self.stranded_since.get_or_insert(cx.now) + timeout;
        let give_up =
            |why| Err(Cause { message: format!("{}\n{why}", cause.message), ..cause.clone() });
        if *grounds != Grounds::Failure && !is_crowded_out {
            return give_up(format!("no other host has room for {ranks}"));
        } else if deadline <= cx.now {
            let timeout = span(timeout);
            return give_up(format!(
                "there was no room to restart {ranks} within {timeout} (job.restart_timeout)"
            ));
        }
        let host = cause.host.as_deref().unwrap_or("a host");
        let limit =
            if timeout == NEVER { String::new() } else { format!(", for up to {}", span(timeout)) };
        let message = format!(
            "job {id} is waiting for room to restart {ranks}{limit}: \
             free slots on its hosts, the return of {host}, or a new host from `rlaunch ctl add`"
        );
        wake_at(cx, id, deadline);
        Ok(Some(Wait { message, is_crowded_out }))
    }
}

fn wake_at(cx: &mut Context, id: JobId, time: Time) {
    cx.timers.set_at_latest(HeadTimer::Job(id, JobTimer::Restart), time);
}
