//! What the head has heard from one daemon lately.

use std::collections::VecDeque;
use std::time::Duration;

use rlaunch_wire::client::{LINK_DROPS_WINDOW, UNSTABLE_LINK_DROPS};
use rlaunch_wire::policy::{Policy, Tries};

use crate::Time;

/// A daemon renews at each tick, and its relay may hold the renewal for another. After this many
/// the renewal is late.
const QUIET_TICKS: u32 = 3;
/// How many ticks lie between two dials of a quiet daemon.
const PROBE_TICKS: u32 = 4;

#[derive(Debug)]
pub(super) struct Lease {
    heard: Time,
    next_probe: Time,
    /// The daemon's own count of the links that it has lost. `None` until the first renewal.
    total_drops: Option<u32>,
    recent_drops: VecDeque<LinkDrops>,
    /// How many respawns the daemon's keeper was last told that it has left.
    pub respawns: Option<Tries>,
}

/// The lost links that one renewal told of.
#[derive(Debug)]
struct LinkDrops {
    heard: Time,
    count: u32,
}

impl LinkDrops {
    fn is_recent(&self, now: Time) -> bool {
        now < self.heard + LINK_DROPS_WINDOW
    }
}

impl Lease {
    pub fn new(now: Time) -> Self {
        Self {
            heard: now,
            next_probe: now,
            total_drops: None,
            recent_drops: VecDeque::new(),
            respawns: None,
        }
    }

    /// `drops` is the daemon's own count. Returns whether its link has just become unstable.
    pub fn renew(&mut self, now: Time, drops: u32) -> bool {
        self.heard = now;
        let was_stable = self.recent_drops(now) < UNSTABLE_LINK_DROPS;
        // Drops from before this head first heard from the daemon do not count.
        let known = *self.total_drops.get_or_insert(drops);
        if drops > known {
            self.total_drops = Some(drops);
            self.recent_drops.retain(|drops| drops.is_recent(now));
            self.recent_drops.push_back(LinkDrops { heard: now, count: drops - known });
        }
        was_stable && self.recent_drops(now) >= UNSTABLE_LINK_DROPS
    }

    /// Extends the lease by a `pause` in which the head could hear nobody.
    pub fn allow_for_pause(&mut self, now: Time, pause: Duration) {
        self.heard = now.min(self.heard + pause);
    }

    pub fn heard(&self) -> Time {
        self.heard
    }

    pub fn was_never_renewed(&self) -> bool {
        self.total_drops.is_none()
    }

    /// Whether the daemon's renewals are late.
    pub fn is_quiet(&self, now: Time, policy: &Policy) -> bool {
        now - self.heard > policy.tick() * QUIET_TICKS
    }

    /// Whether the daemon has been quiet for longer than it takes to notice a dead parent.
    pub fn is_unreachable(&self, now: Time, policy: &Policy) -> bool {
        now - self.heard > policy.link_timeout.saturating_add(policy.tick() * QUIET_TICKS)
    }

    /// By then the daemon has ended its ranks, unless it has been heard from.
    pub fn expiry(&self, policy: &Policy) -> Time {
        self.heard + policy.lease + policy.head_margin()
    }

    /// Returns whether the daemon may be dialled now. If so, the next turn is some ticks away.
    pub fn take_probe_turn(&mut self, now: Time, policy: &Policy) -> bool {
        let is_due = self.next_probe <= now;
        if is_due {
            self.next_probe = now + policy.tick() * PROBE_TICKS;
        }
        is_due
    }

    pub fn recent_drops(&self, now: Time) -> u32 {
        let recent = self.recent_drops.iter().filter(|drops| drops.is_recent(now));
        recent.map(|drops| drops.count).sum()
    }
}
