//! Until when this host's ranks may run, and when its keeper must kill them.

use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::policy::{Policy, Tries};

use super::DaemonAction;
use super::channel::Channel;
use crate::Time;

/// After this many link timeouts without a grant, the head is more than briefly away. A change of
/// leader takes fewer.
const OVERDUE_LINK_TIMEOUTS: u32 = 3;

/// A lease counts from when it was asked for, so it ends here before it does at the head.
#[derive(Debug)]
pub(super) struct Lease {
    policy: Policy,
    /// Until the first grant, when a lease would end that the daemon had got at its start.
    end: Time,
    /// When the daemon asked for the last lease that it has got.
    last_asked: Time,
    /// What is left of the host's respawn budget. The keeper hears of it with each deadline.
    respawns: Tries,
}

impl Lease {
    pub fn new(now: Time, assignment: &Assignment) -> Self {
        Self {
            policy: assignment.policy,
            end: now + assignment.policy.lease,
            last_asked: Time::default(),
            respawns: assignment.respawns,
        }
    }

    pub fn end(&self) -> Time {
        self.end
    }

    pub fn has_ended(&self, now: Time) -> bool {
        self.end <= now
    }

    pub fn is_grant_overdue(&self, now: Time) -> bool {
        self.last_asked + self.policy.link_timeout.saturating_mul(OVERDUE_LINK_TIMEOUTS) <= now
    }

    /// For an incarnation's first grant.
    pub fn begin(&mut self, asked: Time, channel: &mut Channel) {
        self.end = asked;
        self.renew(asked, channel);
    }

    pub fn renew(&mut self, asked: Time, channel: &mut Channel) {
        self.last_asked = self.last_asked.max(asked);
        self.extend_to(asked + self.policy.lease, channel);
    }

    pub fn extend_to(&mut self, end: Time, channel: &mut Channel) {
        self.end = self.end.max(end);
        self.feed_keeper(self.end, channel);
    }

    pub fn set_respawns(&mut self, respawns: Tries, channel: &mut Channel) {
        if self.respawns != respawns {
            self.respawns = respawns;
            self.feed_keeper(self.end, channel);
        }
    }

    /// For a daemon that has no lease. It has no ranks to end, but should be replaced if it hangs.
    pub fn show_life_to_keeper(&self, now: Time, channel: &mut Channel) {
        self.feed_keeper(now + self.policy.lease, channel);
    }

    fn feed_keeper(&self, lease_end: Time, channel: &mut Channel) {
        let deadline = lease_end + self.policy.keeper_margin();
        channel.act(DaemonAction::FeedKeeper { deadline, respawns: self.respawns });
    }
}
