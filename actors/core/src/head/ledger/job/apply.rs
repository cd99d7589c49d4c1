//! How each [`Change`] alters a job, and the indexes that follow it.

use std::mem;

use rlaunch_wire::job::Share;
use rlaunch_wire::tasks::Holding;
use rlaunch_wire::{AttemptId, PartId, Position};

use super::Job;
use super::change::{Change, Milestone};
use super::claims::{Claims, Holder};
use super::parts::{Culprit, Fate, Part};
use super::phase::Transition;
use super::restarts::{Rerun, Retry, Start};
use super::worlds::{Barrier, World};

impl Job {
    /// A change that concerns something which is gone does nothing.
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Phase(transition) => self.advance(transition),
            Change::PolicyChanged(recovery) => self.recovery = recovery,
            Change::Signalled { signal, sender } => self.signals.add(signal, sender),

            Change::Started(start) => self.begin(start),
            Change::RerunOrdered { culprit, retry } => self.order_rerun(culprit, retry),
            Change::RerunStarted { part, share } => self.start_rerun(part, share),
            Change::WorldAdded(attempt, world) => self.add_world(attempt, world),
            Change::ExecutorsAdded { attempt, holdings } => self.add_executors(attempt, holdings),
            Change::HoldingChanged(part, holding) => self.change_holding(part, holding),

            Change::Prepared(attempt) => self.parts.mark_prepared(attempt, self.signals.count()),
            Change::Part(part, change) => self.parts.apply(part, change),
            Change::AllPartsStopped(stop) => self.parts.stop_all(stop),
            Change::PartEnded(part) => self.remove_part(part),

            Change::Restarts(change) => self.restarts.apply(change),
            Change::Worlds(change) => self.worlds.apply(change),
            Change::Barrier(change) => self.barrier.apply(change),
            Change::Input(change) => self.input.apply(change),
            Change::Output(change) => {
                self.output.apply(change, |part| self.parts.contains_key(&part));
            }
            Change::Results(part, report) => self.results.apply(part, report),

            Change::Reached(Milestone::Submitted, date) => self.history.submitted = Some(date),
            Change::Reached(Milestone::Started, date) => self.history.started = Some(date),
            Change::Reached(Milestone::Ended, date) => self.history.ended = Some(date),
            Change::Consumed(consumption) => self.history.consumption.add(consumption),
            Change::FailureSeen(failure) => self.history.add_failure(failure),
            Change::Tallied(tally) => self.tally = tally,
        }
    }

    /// For a change that is about to be applied: the hosts where it may alter [`Self::slots_on`].
    /// `None` if it is not of a kind that does.
    pub fn hosts_affected_by(&self, change: &Change) -> Option<Vec<Position>> {
        let hosts_of = |homes: &[(Position, Share)]| -> Vec<Position> {
            homes.iter().map(|&(host, _)| host).collect()
        };
        Some(match change {
            Change::PartEnded(part) | Change::HoldingChanged(part, _) => vec![part.position],
            Change::RerunStarted { part, share } => {
                let (rank, _) = share.ranks().next()?;
                vec![part.position, self.restarts.reruns.get(&rank)?.last.position]
            }
            Change::WorldAdded(_, World { homes, .. }) => hosts_of(homes),
            Change::ExecutorsAdded { holdings, .. } => {
                holdings.iter().map(|&(host, _)| host).collect()
            }
            Change::Started(start) => self.claimed_hosts().chain(hosts_of(&start.homes)).collect(),
            Change::PolicyChanged(_)
            | Change::Phase(
                Transition::RestartOrdered(_)
                | Transition::Stopped(_)
                | Transition::DeadlinePassed { .. },
            ) => self.claimed_hosts().collect(),
            _ => return None,
        })
    }

    /// For a job that comes from a snapshot, which has no indexes.
    pub fn reindex(&mut self) {
        self.parts.reindex();

        let mut claims = Claims::default();
        for (id, part) in self.parts.iter() {
            claims.take(id.position, self.holder_of(id.attempt), part.slots);
        }
        for rerun in self.restarts.reruns.values() {
            claims.take(rerun.last.position, Holder::OwnRanks, 1);
        }
        claims.set_homes(self.homes());
        self.claims = claims;
    }

    fn advance(&mut self, transition: Transition) {
        match mem::take(&mut self.phase).after(transition) {
            Ok(next) => self.phase = next,
            Err(same) => {
                self.phase = same;
                self.has_had_illegal_transition = true;
            }
        }
        if self.is_stopping() {
            self.cancel_reruns();
        }
    }

    fn begin(&mut self, start: Start) {
        self.attempt = self.next_attempt();
        if let Some(retry) = self.phase.retry() {
            self.restarts.track.add(retry);
        }
        self.advance(Transition::Started);

        self.results.start_over();
        self.worlds.start_over(start.attempt);
        self.barrier = Barrier::default();
        self.claims.set_homes(&start.homes);
        for (position, share) in start.homes.iter().cloned() {
            let part = self.new_own_part(share, self.attempt);
            self.insert_part(PartId { attempt: start.attempt, position }, part);
        }
        self.start = Some(start);
    }

    /// The rank's slot stays claimed, and passes from its part to the rerun.
    fn order_rerun(&mut self, Culprit { part: last, rank }: Culprit, retry: Retry) {
        let Some(part) = self.parts.get_mut(last) else { return };
        let Some(share) = part.share.only(rank) else { return };
        part.slots -= 1;
        // Only a part of one rank has a track.
        let track = mem::take(&mut part.track);
        let rerun = Rerun { last, share, attempt: part.attempt + 1, track, retry };
        self.restarts.reruns.insert(rank, rerun);
    }

    fn start_rerun(&mut self, id: PartId, share: Share) {
        let Some((rank, _)) = share.ranks().next() else { return };
        let Some(rerun) = self.restarts.reruns.remove(&rank) else { return };
        self.claims.release(rerun.last.position, Holder::OwnRanks, 1);
        self.attempt = self.attempt.max(rerun.attempt);

        let mut part = self.new_own_part(share, rerun.attempt);
        part.track = rerun.track;
        part.track.add(&rerun.retry);
        self.insert_part(id, part);
    }

    /// A rank that may still be dying gets its slot back, so that no other job starts beside it.
    fn cancel_reruns(&mut self) {
        for (rank, rerun) in mem::take(&mut self.restarts.reruns) {
            match self.parts.get_mut(rerun.last) {
                Some(part) if part.fates.get(&rank) != Some(&Fate::Cleared) => part.slots += 1,
                _ => self.claims.release(rerun.last.position, Holder::OwnRanks, 1),
            }
        }
    }

    fn add_world(&mut self, attempt: AttemptId, world: World) {
        let homes = world.homes.clone();
        self.worlds.insert(attempt, world);
        for (position, share) in homes {
            self.added_ranks += share.size();
            let mut part = Part::new(share, self.attempt, self.signals.count());
            if self.is_debugger(attempt) {
                part.slots = 0;
            }
            self.insert_part(PartId { attempt, position }, part);
        }
    }

    fn add_executors(&mut self, attempt: AttemptId, holdings: Vec<(Position, Holding)>) {
        for (position, holding) in holdings {
            let part = Part::of_executor(holding, self.signals.count());
            self.insert_part(PartId { attempt, position }, part);
        }
    }

    fn change_holding(&mut self, id: PartId, holding: Holding) {
        let Some(part) = self.parts.get_mut(id) else { return };
        let Some(executor) = &mut part.executor else { return };
        executor.holding = holding;
        self.claims.release(id.position, Holder::OwnRanks, part.slots);
        part.slots = holding.resources.slots;
        self.claims.take(id.position, Holder::OwnRanks, part.slots);
    }

    fn new_own_part(&self, share: Share, attempt: u32) -> Part {
        let stdin = self.request.launch.stdin;
        let mut part = Part::new(share, attempt, self.signals.count());
        part.is_owed_input = part.share.ranks().any(|(rank, _)| stdin.reaches(rank));
        if !self.kind().takes_slots() {
            part.slots = 0;
        }
        part
    }

    fn insert_part(&mut self, id: PartId, part: Part) {
        self.claims.take(id.position, self.holder_of(id.attempt), part.slots);
        self.parts.insert(id, part);
    }

    fn remove_part(&mut self, id: PartId) {
        let Some(part) = self.parts.remove(id) else { return };
        self.claims.release(id.position, self.holder_of(id.attempt), part.slots);
        self.output.bookmark.chunks.remove(&id);
        // It has given a slot up to each rank that starts again, and so makes its files again.
        if part.executor.is_some() {
            self.results.excuse(id);
        } else if part.slots > 0 {
            self.results.give_up_on(id);
        }
        if self.parts_of(id.attempt).next().is_none() {
            self.worlds.remove(id.attempt);
        }
    }
}
