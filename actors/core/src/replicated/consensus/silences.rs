//! How long each other replica has been silent.

use std::collections::BTreeMap;

use rlaunch_wire::replica::ReplicaId;

use crate::head::Presence;

pub(in crate::replicated) const TICKS_PER_LINK_TIMEOUT: u32 = 20;
/// The longest that a follower waits before it stands for election.
const QUIET_TICKS: u32 = 15;

/// They are counted in ticks, so that a pause of this process counts against nobody.
#[derive(Debug, Default)]
pub(super) struct Silences(BTreeMap<ReplicaId, u32>);

impl Silences {
    pub fn tick(&mut self) {
        for ticks in self.0.values_mut() {
            *ticks = ticks.saturating_add(1);
        }
    }

    pub fn reset(&mut self, id: ReplicaId) {
        self.0.insert(id, 0);
    }

    pub fn forget(&mut self, id: ReplicaId) {
        self.0.remove(&id);
    }

    /// For a new leader. Followers have no reason to hear from each other, so each is given time to
    /// answer. Until it has, it does not count as heard.
    pub fn await_answer(&mut self, id: ReplicaId) {
        let was_just_heard = self.0.get(&id) == Some(&0);
        if !was_just_heard {
            self.0.insert(id, QUIET_TICKS);
        }
    }

    /// `None` for this replica itself, and for one that it knows nothing of.
    pub fn presence(&self, id: ReplicaId) -> Option<Presence> {
        let presence = match *self.0.get(&id)? {
            ..QUIET_TICKS => Presence::Heard,
            QUIET_TICKS..TICKS_PER_LINK_TIMEOUT => Presence::Quiet,
            TICKS_PER_LINK_TIMEOUT.. => Presence::Silent,
        };
        Some(presence)
    }
}
