//! Carries out the head's orders about a part.

use std::sync::Arc;

use rlaunch_wire::job::{Share, Signal};
use rlaunch_wire::pmix::{PmixMessage, PmixReport};
use rlaunch_wire::tasks::Delivery;
use rlaunch_wire::tree::{JobReport, Order};
use rlaunch_wire::{PartId, Rank};

use super::observations::Observations;
use super::{Clearing, Part, Stage};
use crate::Time;
use crate::daemon::JobAction;
use crate::daemon::channel::Channel;
use crate::daemon::timer::PartTimer;
use crate::text::count;

impl Part {
    pub fn run(&mut self, now: Time, share: Share, channel: &mut Channel) {
        if !self.begin(channel) {
            return;
        }
        self.pmi.expect(&share);
        self.observations = Observations::new(now, &self.spec, &share);
        if share.ranks().any(|(rank, _)| self.spec.launch.stdin.reaches(rank)) {
            self.input.expect_stdin();
        }

        let job = self.spec.id.job;
        let ranks = count(share.size(), "rank");
        channel.log(format!("job {job}: starting {ranks} of attempt {}", self.spec.attempt));
        self.act(JobAction::Spawn { spec: self.spec.clone(), share }, channel);
    }

    /// Returns false if the part has begun already.
    fn begin(&mut self, channel: &mut Channel) -> bool {
        if self.stage == Stage::Defined {
            self.stage = Stage::Running;
            return true;
        }
        // Only a new head asks again, and it does not know how far the part has come.
        if let Some(report) = self.prepared.clone() {
            self.report(report, channel);
        }
        false
    }

    pub fn run_executor(&mut self, channel: &mut Channel) {
        if self.begin(channel) {
            channel.log(format!("job {}: taking tasks", self.spec.id.job));
            self.act(JobAction::RunExecutor(self.spec.clone()), channel);
        }
    }

    /// A copy is dropped, and so is one that has overtaken another which was lost with a head.
    fn deliver(&mut self, Delivery { number, order }: Delivery, channel: &mut Channel) {
        if number == self.last_delivery + 1 {
            self.last_delivery = number;
            self.act(JobAction::ToExecutor(order), channel);
        }
    }

    /// For the orders that follow [`Order::Run`] or [`Order::RunExecutor`].
    pub fn obey(&mut self, now: Time, order: Order, channel: &mut Channel) {
        match order {
            Order::StartRanks { rendezvous, signals_to_skip, .. } => {
                self.signals.withhold_up_to(signals_to_skip);
                self.act(JobAction::Go(rendezvous), channel);
            }
            Order::Signal { number, signal, .. } => self.signals.send(number, signal, channel),
            Order::Stop { stop, .. } => self.signals.stop(now, stop, channel),
            Order::Clear { rank, .. } => self.clear(now, rank, channel),

            Order::CloseStdin(_) => self.input.close_stdin(channel),
            Order::WatchStdin(_) => self.act(JobAction::WatchStdin, channel),
            Order::Resize { size, .. } => self.act(JobAction::Resize(size), channel),

            Order::ToExecutor { delivery, .. } => self.deliver(delivery, channel),
            Order::RetireExecutor(_) => self.act(JobAction::RetireExecutor, channel),

            Order::Publish { barrier, keys, .. } => self.pmi.publish(barrier, keys),
            Order::Release { barrier, .. } => self.release_barrier(barrier, channel),
            Order::Pmix { number, message, .. } => self.receive_pmix(number, message, channel),

            // The daemon itself sees to these.
            Order::Ancestors(_)
            | Order::Respawns(_)
            | Order::Heads { .. }
            | Order::Leave
            | Order::Ask { .. }
            | Order::ReadPiece { .. }
            | Order::CleanUp(_)
            | Order::Define(_)
            | Order::Run { .. }
            | Order::RunExecutor(_)
            | Order::Large { .. } => {}
        }
    }

    /// Ends one rank and all that it has started.
    fn clear(&mut self, now: Time, rank: Rank, channel: &mut Channel) {
        if self.clearing.contains_key(&rank) {
            return;
        }
        self.clearing.insert(rank, Clearing::Underway);
        let grace_end = now + self.spec.launch.kill_grace;
        channel.timers.set_at_latest(self.timer(PartTimer::RankGrace(rank)), grace_end);

        if !self.pmi.is_running(rank) {
            self.act(JobAction::Sweep(rank), channel);
            return;
        }
        // Where the others run on, MPICH 5 returns from MPI_Abort, and may yet send to them.
        if !self.pmi.has_aborted(rank) {
            self.act(JobAction::StopRank { rank, signal: Signal::TERM }, channel);
        }
    }

    fn release_barrier(&mut self, barrier: u32, channel: &mut Channel) {
        self.pmi.release(barrier, channel);
        // Ranks that have waited for a slow link have had no chance to show life.
        if self.spec.launch.silence_timeout.is_some() {
            self.report(JobReport::Alive, channel);
        }
    }

    fn receive_pmix(&mut self, number: u64, message: Arc<PmixMessage>, channel: &mut Channel) {
        self.report(JobReport::Pmix(PmixReport::Received(number)), channel);
        if number <= self.last_pmix_message {
            return;
        }
        self.last_pmix_message = number;

        let mut message = Arc::unwrap_or_clone(message);
        match &mut message {
            PmixMessage::Release(ranks) => self.pmi.let_go(ranks.as_deref(), channel),
            PmixMessage::Answer { callers, answer } => {
                // The PMI server takes the answers to its own calls, and the rest go on.
                let own =
                    PartId { attempt: self.spec.id, position: channel.origin.daemon.position };
                callers.retain(|caller| caller.part == own);
                callers.retain_mut(|caller| self.pmi.route_answer(caller, answer, channel));
                if callers.is_empty() {
                    return;
                }
            }
            _ => {}
        }
        self.act(JobAction::Pmix(message), channel);
    }
}
