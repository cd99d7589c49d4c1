//! Starts ranks again once their last attempt is known to be dead, their delay has passed, and
//! there is room.

use std::collections::BTreeSet;
use std::mem;

use rlaunch_wire::job::Share;
use rlaunch_wire::{JobId, PartId, Position, Rank};

use super::places::{Stranded, move_ranks, place_job};
use super::rules;
use crate::cause::{Obstacle, Reason};
use crate::head::context::Context;
use crate::head::job::ranks::launch::size_of;
use crate::head::job::work::RoomWait;
use crate::head::ledger::{Change, Fate};
use crate::head::scheduler::Usage;
use crate::head::timer::{HeadTimer, JobTimer};
use crate::wording::jobs::Size;
use crate::{Time, wording};

/// Sorts one job's reruns by what they wait for. One that is in no set waits for its last attempt's end.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// Those to look at next time.
    candidates: BTreeSet<Rank>,
    /// Each with the end of its delay.
    delayed: BTreeSet<(Time, Rank)>,
    /// Those that have found no room.
    stranded: BTreeSet<Rank>,
    /// Since when the job, or some of its ranks, have found no room.
    stranded_since: Option<Time>,
}

/// What has come of one look at a job's restarts.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub restarted: Restarted,
    pub pending: Option<Pending>,
}

/// What the ledger now has, and is yet to be launched.
#[derive(Debug)]
pub(super) enum Restarted {
    Job { size_before: Size },
    Ranks(Vec<PartId>),
}

impl Default for Restarted {
    fn default() -> Self {
        Self::Ranks(Vec::new())
    }
}

/// A restart that is due, and has not happened.
#[derive(Debug)]
pub(super) enum Pending {
    Waiting {
        wait: RoomWait,
        message: String,
    },
    /// The job must end instead.
    Hopeless(Reason),
}

impl Schedule {
    /// These ranks may have become able to start again.
    pub fn consider(&mut self, ranks: impl IntoIterator<Item = Rank>) {
        self.candidates.extend(ranks);
    }

    pub fn advance(&mut self, cx: &mut Context, usage: &Usage, id: JobId) -> Progress {
        let job = &cx.ledger.jobs[id];
        if job.signals.is_suspended || !job.is_restarting() {
            Progress::default()
        } else if let Some(reason) = rules::obstacle(&cx.ledger, job) {
            Progress { pending: Some(Pending::Hopeless(reason)), ..Progress::default() }
        } else if let Some(retry) = job.phase.retry() {
            self.restart_job(cx, usage, id, retry.due)
        } else {
            self.restart_ranks(cx, usage, id)
        }
    }

    fn restart_job(&mut self, cx: &mut Context, usage: &Usage, id: JobId, due: Time) -> Progress {
        if cx.now < due {
            wake_at(cx, id, due);
            return Progress::default();
        }
        let job = &cx.ledger.jobs[id];
        let Some(last) = job.start.as_ref().filter(|_| job.parts.is_empty()) else {
            return Progress::default();
        };
        let size_before = size_of(last);
        match place_job(cx, usage, id) {
            Ok(start) => {
                *self = Self::default();
                cx.ledger.change_job(id, Change::Started(start));
                Progress { restarted: Restarted::Job { size_before }, pending: None }
            }
            Err(stranded) => {
                Progress { pending: self.wait_for_room(cx, id, stranded), ..Progress::default() }
            }
        }
    }

    fn restart_ranks(&mut self, cx: &mut Context, usage: &Usage, id: JobId) -> Progress {
        let mut placed = self.sort_candidates(cx, id);
        let mut stranded = None;
        if !self.stranded.is_empty() {
            let moves = move_ranks(cx, usage, id, &mut self.stranded);
            placed.extend(moves.placed);
            stranded = moves.stranded;
        }

        let mut parts = Vec::new();
        for (position, share) in placed {
            let part = PartId { attempt: cx.ledger.jobs.next_attempt(id), position };
            cx.ledger.change_job(id, Change::RerunStarted { part, share });
            parts.push(part);
        }
        if !parts.is_empty() {
            self.stranded_since = None;
        }
        if let Some(&(due, _)) = self.delayed.first() {
            wake_at(cx, id, due);
        }
        let pending = stranded.and_then(|stranded| self.wait_for_room(cx, id, stranded));
        Progress { restarted: Restarted::Ranks(parts), pending }
    }

    /// Returns the places of the reruns that can start where they were. The rest go into their sets.
    fn sort_candidates(&mut self, cx: &Context, id: JobId) -> Vec<(Position, Share)> {
        let due = self.delayed.extract_if(..=(cx.now, Rank::MAX), |_| true);
        self.candidates.extend(due.map(|(_, rank)| rank));
        self.candidates.append(&mut self.stranded);

        let job = &cx.ledger.jobs[id];
        let mut placed = Vec::new();
        for rank in mem::take(&mut self.candidates) {
            let Some(rerun) = job.restarts.reruns.get(&rank) else { continue };
            let last_part = job.parts.get(&rerun.last);
            let may_still_run =
                last_part.is_some_and(|part| part.fates.get(&rank) != Some(&Fate::Cleared));
            if may_still_run {
                continue;
            }
            if cx.now < rerun.retry.due {
                self.delayed.insert((rerun.retry.due, rank));
            } else if cx.is_up(rerun.last.position) {
                // Its slot there has been kept for it.
                placed.push((rerun.last.position, rerun.share.clone()));
            } else {
                self.stranded.insert(rank);
            }
        }
        placed
    }

    fn wait_for_room(
        &mut self,
        cx: &mut Context,
        id: JobId,
        stranded: Stranded,
    ) -> Option<Pending> {
        let Stranded { ranks, wait } = stranded;
        let job = &cx.ledger.jobs[id];
        let first_rank = self.stranded.first().copied().unwrap_or_default();
        let grounds = &rules::retry_of(job, first_rank)?.grounds;
        let limit = job.recovery.timeout;
        let deadline = *self.stranded_since.get_or_insert(cx.now) + limit;

        let obstacle = if wait == RoomWait::ForHosts && !rules::waits_for_hosts(grounds) {
            Obstacle::NoOtherHost { ranks }
        } else if deadline <= cx.now {
            Obstacle::NoRoomInTime { ranks, limit }
        } else {
            let host = grounds.failure().and_then(|failure| failure.host_at_fault());
            let message = wording::restarts::waiting_for_room(id, ranks, limit, host);
            wake_at(cx, id, deadline);
            return Some(Pending::Waiting { wait, message });
        };
        Some(Pending::Hopeless(Reason::CannotRestart { grounds: grounds.clone(), obstacle }))
    }
}

fn wake_at(cx: &mut Context, id: JobId, time: Time) {
    cx.timers.set_at_latest(HeadTimer::Job(id, JobTimer::Restart), time);
}
