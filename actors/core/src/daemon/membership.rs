//! The daemon's own life cycle. Every change of its [`Phase`] is in this file.
//!
//! ```text
//! Joining ── a grant ──> Member ── eviction, or the lease's end ──> Fencing
//!    ^                                                                 │
//!    └───────────────────── the last rank is dead ─────────────────────┘
//!
//! any ── the DVM ends ──> ShuttingDown ── its children have heard ──> Gone
//! any ── it is dismissed, drained or stranded ──────────────────────> Gone
//! ```

use rlaunch_wire::tree::{Down, Report};

use super::orders::Orders;
use super::timer::DaemonTimer;
use super::upstream::Path;
use super::{Daemon, DaemonAction, Departure};
use crate::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Asking for this incarnation's first lease.
    Joining,
    Member,
    /// Ending the last incarnation's ranks. To join again is to vouch that they are dead.
    Fencing,
    /// Waiting for the children to hear that the DVM ends.
    ShuttingDown,
    Gone,
}

impl Daemon {
    /// For each tick while it is joining.
    pub(super) fn keep_waiting_for_lease(&mut self, now: Time) {
        self.lease.show_life_to_keeper(now, &mut self.channel);
        if self.is_stranded(now) {
            self.give_up("its agent is gone, and it knows no other way to the head");
        }
    }

    /// The head has granted the lease that was asked for at this time.
    pub(super) fn receive_grant(&mut self, asked: Time) {
        match self.phase {
            Phase::Joining => {
                self.phase = Phase::Member;
                self.lease.begin(asked, &mut self.channel);
            }
            Phase::Member => self.lease.renew(asked, &mut self.channel),
            Phase::Fencing | Phase::ShuttingDown | Phase::Gone => {}
        }
    }

    /// Gives up this incarnation, with all its ranks and streams.
    pub(super) fn fence(&mut self, now: Time, why: &str) {
        self.channel.warn(format!("ending all ranks, since {why}"));
        self.parts.fence(&mut self.channel);
        self.orders = Orders::default();
        self.callers.turn_all_away(&mut self.channel);
        self.channel.begin_incarnation();
        self.phase = Phase::Fencing;
        self.rejoin_once_fenced(now);
    }

    pub(super) fn rejoin_once_fenced(&mut self, now: Time) {
        if self.phase == Phase::Fencing && !self.parts.has_fenced_processes() {
            self.resources.clean_up_all(&mut self.channel);
            self.phase = Phase::Joining;
            self.lease.show_life_to_keeper(now, &mut self.channel);
            self.follow_up(now, Path::Same);
        }
    }

    /// Asks the head to drain this host. If it cannot be reached in time, the daemon goes anyway.
    pub(super) fn retire(&mut self, now: Time) {
        self.channel.log("got SIGTERM".into());
        if self.phase != Phase::Member {
            self.leave(Departure::Done);
            return;
        }
        self.channel.report(Report::Retiring);
        self.leave_by(now + self.parts.longest_grace() + self.policy.link_timeout);
    }

    /// The head has drained this host.
    pub(super) fn leave_when_drained(&mut self, now: Time) {
        if self.callers.are_any() {
            // One of them may have asked for this drain, and its answer comes next.
            self.leave_by(now + self.policy.tick());
        } else {
            self.leave(Departure::Done);
        }
    }

    /// The DVM is ending.
    pub(super) fn shut_down(&mut self, now: Time) {
        self.phase = Phase::ShuttingDown;
        self.callers.dismiss_all(&mut self.channel);
        self.relay.broadcast(Down::Shutdown, &mut self.channel);
        self.leave_by(now + self.policy.tick());
    }

    pub(super) fn give_up(&mut self, why: &str) {
        if self.slurm.postponed_departure.is_none() {
            self.channel.warn(format!("leaving, since {why}"));
        }
        self.leave(Departure::Done);
    }

    pub(super) fn leave(&mut self, departure: Departure) {
        if self.has_ranks_saving() {
            self.slurm.postponed_departure.get_or_insert(departure);
        } else if self.phase != Phase::Gone {
            self.phase = Phase::Gone;
            self.channel.act(DaemonAction::Exit(departure));
        }
    }

    fn leave_by(&mut self, deadline: Time) {
        self.channel.timers.set_at_latest(DaemonTimer::Leave, deadline);
    }
}
