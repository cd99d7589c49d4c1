//! How each [`Change`] alters a job, and the indexes that follow it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use rlaunch_wire::client::Bookmark;
use rlaunch_wire::job::{JobKind, Share};
use rlaunch_wire::{AttemptId, PartId};

use super::change::Change;
use super::facts::{Barrier, Culprit, Milestone, Part, Rerun, SentSignal, Start, World};
use super::{Job, parts_in};

/// Far more than anybody sends while one head gives way to the next.
const SIGNALS_KEPT: usize = 32;

impl Job {
    /// `None` if the change concerns something that is gone.
    pub fn apply(&mut self, change: Change) -> Option<()> {
        match change {
            Change::Recovery(recovery) => self.recovery = recovery,
            Change::Detached => self.detached = true,
            Change::OutputDir(directory) => self.output_dir = Some(directory),
            Change::Signalled(count) => self.signals = self.ctl_signals + count,
            Change::SignalSent(signal, ticket) => {
                self.ctl_signals += u32::from(ticket.is_some());
                self.signals += u32::from(ticket.is_some());
                if self.recent_signals.len() == SIGNALS_KEPT {
                    self.recent_signals.pop_front();
                }
                self.recent_signals.push_back(SentSignal { number: self.signals, signal, ticket });
            }
            Change::Reached(Milestone::Submitted, date) => self.history.submitted = Some(date),
            Change::Reached(Milestone::Started, date) => self.history.started = Some(date),
            Change::Reached(Milestone::Ended, date) => self.history.ended = Some(date),
            Change::Consumed(consumption) => self.history.consumption.add(consumption),
            Change::Results(part, report) => self.results.apply(part, report),
            Change::Failure(failure) => self.history.add_failure(failure),
            Change::AwaitsCause(awaits_cause) => self.awaits_cause = awaits_cause,
            Change::Suspicion(step) => self.suspicion.apply(step),
            Change::Grows(count, at) => self.growths = (count, at),
            Change::OutputSaved(news, host) => self.move_bookmark(news, host),
            Change::Hired(attempt, homes) => {
                for (position, share) in homes {
                    self.added_ranks += share.size();
                    self.insert_part(PartId { attempt, position }, self.new_part(share, 0));
                }
            }
            Change::Tallied(tally) => self.tally = tally,
            Change::Suspended(is_suspended) => self.is_suspended = is_suspended,
            Change::Started(start) => self.begin(start),
            Change::PartStarted(part) => self.parts.get_mut(&part)?.has_started = true,
            Change::Fate(part, ranks, fate) => {
                let part = self.parts.get_mut(&part)?;
                let was_busy = part.is_busy();
                part.fates.extend(ranks.into_iter().map(|rank| (rank, fate)));
                self.busy_parts -= usize::from(was_busy && !part.is_busy());
            }
            Change::Stop(Some(part), stop) => self.parts.get_mut(&part)?.stop = Some(stop),
            Change::Stop(None, stop) => {
                self.parts.values_mut().for_each(|part| part.stop = Some(stop))
            }
            Change::PartEnded(part) => self.remove_part(part)?,
            Change::Restart(mut retry) => {
                retry.inherit(mem::take(&mut self.start.as_mut()?.charges));
                // A rank that had failed for good gets another chance with the rest.
                (self.restart, self.verdict, self.awaits_cause) = (Some(retry), None, false);
                self.cancel_reruns();
            }
            Change::Rerun(Culprit { part: last, rank }, mut retry) => {
                let part = self.parts.get_mut(&last)?;
                let (share, attempt) = (part.share.only(rank)?, part.attempt + 1);
                // Only a part of one rank has charges.
                retry.inherit(mem::take(&mut part.charges));
                part.slots -= 1;
                self.reruns.insert(rank, Rerun { last, share, attempt, retry });
            }
            Change::Reran(id, share) => {
                let rerun = self.reruns.remove(&share.ranks().next()?.0)?;
                self.claims.change(rerun.last.position, |claim| claim.own -= 1);
                self.attempt = self.attempt.max(rerun.attempt);
                let part = self.new_part(share, rerun.attempt);
                self.insert_part(
                    id,
                    Part { charges: rerun.retry.charges, omen: rerun.retry.omen, ..part },
                );
            }
            Change::Put(entries) => self.barrier.entries.extend(entries),
            Change::Arrived(position) => drop(self.barrier.arrived.insert(position)),
            Change::BarrierReleased => {
                self.barrier.released = mem::take(&mut self.barrier.entries);
                self.barrier.arrived.clear();
                self.barrier.ordinal += 1;
            }
            Change::Left(entered, culprit) => {
                self.barrier.first_to_leave = Some((entered, culprit))
            }
            Change::Unfinalized(culprit) => self.unfinalized = Some(culprit),
            Change::Verdict(verdict) => self.verdict = Some(verdict),
            Change::AlsoUnstartable(position) => self.verdict.as_mut()?.unstartable.push(position),
            Change::Pids(part, pids) => self.parts.get_mut(&part)?.pids = pids,
            Change::WorldAdded(attempt, world) => self.add_world(attempt, world),
            Change::Served(world) => self.worlds.get_mut(&world)?.is_served = true,
            Change::Serving(part, server) => self.parts.get_mut(&part)?.server = Some(server),
            Change::Absent(culprit) => {
                self.worlds.get_mut(&culprit.part.attempt)?.absentee = Some(culprit);
            }
            Change::Casualties(ranks) => self.casualties += ranks,
            Change::ReleasedByUser => self.is_released = true,
            Change::Prepared(attempt) => {
                for (_, part) in self.parts.range_mut(parts_in(attempt)) {
                    part.early_signals.get_or_insert(self.signals);
                }
            }
            Change::InputGiven => self.has_had_input = true,
            Change::InputIsEmpty => self.is_input_empty = true,
            Change::OutputDelivered(Culprit { part, rank }) => {
                self.parts.get_mut(&part)?.delivered.insert(rank);
            }
            Change::InputLost(why) => self.input_loss = Some(why),
            Change::InputDelivered(part) => self.parts.get_mut(&part)?.is_owed_input = false,
            Change::Survivor(culprit) => self.survivor = Some(culprit),
            Change::Deadline(deadline) => self.deadline = Some(deadline),
            Change::Abandoned => self.is_abandoned = true,
            Change::Closed => self.is_closed = true,
            Change::Ending => {
                (self.is_ending, self.restart, self.awaits_cause) = (true, None, false);
                self.cancel_reruns();
            }
        }
        Some(())
    }

    /// For a job that comes from a snapshot, which has no indexes.
    pub fn reindex(&mut self) {
        (self.claims, self.busy_parts) = Default::default();
        mem::take(&mut self.parts).into_iter().for_each(|(id, part)| self.insert_part(id, part));
        for rerun in self.reruns.values() {
            self.claims.change(rerun.last.position, |claim| claim.own += 1);
        }
        self.claims.set_homes(self.start.as_ref().map_or(&[], |start| &start.homes));
    }

    fn begin(&mut self, mut start: Start) {
        self.attempt = self.next_attempt();
        self.results.start_over();
        (start.charges, start.omen) =
            self.restart.take().map(|retry| (retry.charges, retry.omen)).unwrap_or_default();
        (self.barrier, self.unfinalized) = (Barrier::default(), None);
        self.claims.set_homes(&start.homes);
        for (position, share) in start.homes.iter().cloned() {
            let part = self.new_part(share, self.attempt);
            self.insert_part(PartId { attempt: start.attempt, position }, part);
        }
        self.worlds.insert(start.attempt, World::default());
        (self.start, self.casualties) = (Some(start), 0);
    }

    fn add_world(&mut self, attempt: AttemptId, world: World) {
        let homes = world.homes.clone();
        self.worlds.insert(attempt, world);
        for (position, share) in homes {
            self.added_ranks += share.size();
            let slots = if self.is_debugger(attempt) { 0 } else { share.size() };
            let part = Part { slots, is_owed_input: false, ..self.new_part(share, self.attempt) };
            self.insert_part(PartId { attempt, position }, part);
        }
    }

    fn new_part(&self, share: Share, attempt: u32) -> Part {
        let reads = |(rank, _)| self.request.launch.stdin.reaches(rank);
        let is_owed_input = share.ranks().any(reads);
        Part {
            slots: if self.kind() == JobKind::Exec { 0 } else { share.size() },
            share,
            attempt,
            charges: VecDeque::new(),
            signals_before: self.signals,
            has_started: false,
            fates: BTreeMap::new(),
            stop: None,
            pids: Vec::new(),
            server: None,
            early_signals: None,
            is_owed_input,
            delivered: BTreeSet::new(),
            omen: None,
        }
    }

    fn insert_part(&mut self, id: PartId, part: Part) {
        let is_added = self.added_world(id.attempt).is_some();
        self.claims.change(id.position, |claim| *claim.of_world(is_added) += part.slots);
        self.busy_parts += usize::from(part.is_busy());
        self.parts.insert(id, part);
    }

    fn remove_part(&mut self, id: PartId) -> Option<()> {
        let (part, is_added) = (self.parts.remove(&id)?, self.added_world(id.attempt).is_some());
        self.claims.change(id.position, |claim| *claim.of_world(is_added) -= part.slots);
        self.busy_parts -= usize::from(part.is_busy());
        self.bookmark.chunks.remove(&id);
        // It has given a slot up to each rank that starts again.
        self.results.end_part(id, part.slots == 0);
        if self.parts_of(id.attempt).next().is_none() {
            self.worlds.remove(&id.attempt);
        }
        Some(())
    }

    fn move_bookmark(&mut self, Bookmark { token, chunks, lengths }: Bookmark, host: String) {
        if mem::replace(&mut self.bookmark.token, token) != token {
            self.bookmark.lengths.clear();
            self.output_places.push((host, self.output_dir.clone().unwrap_or_default()));
        }
        let running = chunks.into_iter().filter(|(part, _)| self.parts.contains_key(part));
        self.bookmark.chunks.extend(running);
        self.bookmark.lengths.extend(lengths);
    }

    fn cancel_reruns(&mut self) {
        for rerun in mem::take(&mut self.reruns).into_values() {
            self.claims.change(rerun.last.position, |claim| claim.own -= 1);
        }
    }
}
