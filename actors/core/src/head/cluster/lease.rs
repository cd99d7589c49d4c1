//! What the head has heard from one daemon lately.

use std::collections::VecDeque;
use std::time::Duration;

use rlaunch_wire::client::{LINK_DROPS_WINDOW, UNSTABLE_LINK_DROPS};
use rlaunch_wire::policy::{Policy, Tries};

use crate::Time;

/// How many ticks lie between two dials of a quiet daemon.
const PROBE_TICKS: u32 = 4;

#[derive(Debug)]
pub(super) struct Lease {
    heard: Time,
    next_probe: Time,
    /// How often it has lost its link in all, and when it did so lately.
    drops: Option<u32>,
    recent_drops: VecDeque<(Time, u32)>,
    /// How many respawns its keeper was last told that it has left.
    pub respawns: Option<Tries>,
}

impl Lease {
    pub fn new(now: Time) -> Self {
        Self {
            heard: now,
            next_probe: now,
            drops: None,
            recent_drops: VecDeque::new(),
            respawns: None,
        }
    }

    /// `drops` is the daemon's own count. Returns whether its link has just become unstable.
    pub fn renew(&mut self, now: Time, drops: u32) -> bool {
        self.heard = now;
        let was_stable = self.recent_drops(now) < UNSTABLE_LINK_DROPS;
        // Drops from before this head first heard from it do not count.
        let known = *self.drops.get_or_insert(drops);
        if drops > known {
            self.drops = Some(drops);
            self.recent_drops.retain(|&(at, _)| now < at + LINK_DROPS_WINDOW);
            self.recent_drops.push_back((now, drops - known));
        }
        was_stable && self.recent_drops(now) >= UNSTABLE_LINK_DROPS
    }

    /// How long it has been silent, not counting a `pause` in which the head could hear nobody.
    pub fn silence(&mut self, now: Time, pause: Duration) -> Duration {
        self.heard = now.min(self.heard + pause);
        now - self.heard
    }

    pub fn heard(&self) -> Time {
        self.heard
    }

    pub fn was_never_renewed(&self) -> bool {
        self.drops.is_none()
    }

    /// Whether its renewals are late.
    pub fn is_quiet(&self, now: Time, policy: &Policy) -> bool {
        now - self.heard > policy.tick() * 3
    }

    /// By then the daemon has ended its ranks, unless it has been heard from.
    pub fn expiry(&self, policy: &Policy) -> Time {
        self.heard + policy.lease + policy.head_margin()
    }

    pub fn take_probe_turn(&mut self, now: Time, policy: &Policy) -> bool {
        let is_due = self.next_probe <= now;
        if is_due {
            self.next_probe = now + policy.tick() * PROBE_TICKS;
        }
        is_due
    }

    pub fn recent_drops(&self, now: Time) -> u32 {
        let recent = self.recent_drops.iter().filter(|&&(at, _)| now < at + LINK_DROPS_WINDOW);
        recent.map(|&(_, drops)| drops).sum()
    }
}
