//! Keeps a wide task from being starved by the small ones that fill the gaps.
//!
//! Nobody knows how long a task will take. So small tasks overtake a wide one freely for a while, and
//! then a host is reserved: it takes no task that would be in the wide one's way. Slots stand idle as
//! that host empties, so a list that has needed this once lets its wide tasks gather for longer. They
//! then follow one another on the host, with no gap.

use std::collections::BTreeSet;

use rlaunch_wire::Position;

use super::backlog::Candidate;
use super::executor::ExecutorState;
use super::executors::Executors;

/// In rounds, a round being a batch for each slot. Emptying a host wastes about half a round of it,
/// so in the long run this costs 3% of the slots.
const MAX_PATIENCE: u64 = 16;

#[derive(Debug, Default)]
pub(super) struct Reservations {
    hosts: BTreeSet<Position>,
    /// By how many rounds a wide task may be overtaken before a host is reserved for it.
    patience: u64,
}

/// A task that fits now, and the oldest before it that does not.
pub(super) struct Overtaking<'a> {
    pub blocked: &'a Candidate,
    pub small: &'a Candidate,
    /// How many tasks like the small one make a round.
    pub round: u64,
}

impl Reservations {
    /// Whether the small task must keep off this host. That may reserve the host.
    pub fn bars(&mut self, host: &ExecutorState, overtaking: &Overtaking, all: &Executors) -> bool {
        let Overtaking { blocked, small, round } = *overtaking;
        let rounds_behind = (small.turn - blocked.turn) / round;
        let Some(rounds_overdue) = rounds_behind.checked_sub(self.patience) else {
            self.hosts.clear();
            return false;
        };
        if !is_worth_emptying(host, blocked) {
            return false;
        }
        let (_, by_later) = host.used_around(blocked.turn);
        if (blocked.size() + by_later + small.size()).fits_in(host.holding.resources) {
            return false;
        }

        // A reserved host may have a task that runs for hours, so each further round reserves one more.
        self.hosts.retain(|at| all.get(at).is_some_and(|other| is_worth_emptying(other, blocked)));
        if self.hosts.len() as u64 <= rounds_overdue {
            self.hosts.insert(host.part.position);
        }
        self.hosts.contains(&host.part.position)
    }

    /// The oldest task that waits has gone to this host.
    pub fn note_served(&mut self, host: Position) {
        if self.hosts.remove(&host) {
            self.patience = (self.patience * 2).clamp(2, MAX_PATIENCE);
        }
    }
}

/// Whether only tasks that have overtaken the blocked one keep it off this host. As long as an earlier
/// task does, the gaps may as well be filled.
fn is_worth_emptying(host: &ExecutorState, blocked: &Candidate) -> bool {
    let (by_earlier, _) = host.used_around(blocked.turn);
    blocked.kind.failed_on != Some(host.part.position)
        && host.could_take(blocked.size() + by_earlier)
}
