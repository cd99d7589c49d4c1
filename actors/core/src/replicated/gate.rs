//! Holds each of a leader's actions until a majority has confirmed, since the action was decided,
//! that it still leads. A deposed leader therefore does nothing at all, and grants no lease.

use std::collections::VecDeque;

use rlaunch_wire::tree::Down;

use super::interface::ReplicaAction;
use crate::head::HeadAction;

#[derive(Debug, Default)]
pub(super) struct Gate {
    /// What keeps links and leases alive. It rests on no record, so it need not wait for large ones.
    urgent: VecDeque<Held>,
    /// All else, which also waits for the records that were made before it.
    ordered: VecDeque<Held>,
    /// A round asks a majority whether this replica still leads. Rounds count from 1.
    rounds_begun: u64,
    rounds_confirmed: u64,
    /// A batch is the records of one input.
    batches_proposed: u64,
    batches_committed: u64,
}

#[derive(Debug)]
struct Held {
    action: ReplicaAction,
    /// The round that must be confirmed first.
    round: u64,
    /// How many batches must be committed first.
    batches: u64,
}

impl Gate {
    pub fn note_proposal(&mut self) {
        self.batches_proposed += 1;
    }

    pub fn note_commit(&mut self) {
        self.batches_committed += 1;
    }

    pub fn is_all_committed(&self) -> bool {
        self.batches_committed >= self.batches_proposed
    }

    pub fn hold(&mut self, action: ReplicaAction) {
        let round = self.rounds_begun + 1;
        if keeps_leases_alive(&action) {
            self.urgent.push_back(Held { action, round, batches: 0 });
        } else {
            self.ordered.push_back(Held { action, round, batches: self.batches_proposed });
        }
    }

    /// The number of the round to begin now, if any. Only one is under way at a time, and the next
    /// serves all that has come meanwhile.
    pub fn begin_round(&mut self) -> Option<u64> {
        let awaits_new_round = |held: &Held| held.round > self.rounds_begun;
        let is_needed = self.urgent.back().is_some_and(awaits_new_round)
            || self.ordered.back().is_some_and(awaits_new_round);
        let is_idle = self.rounds_confirmed == self.rounds_begun;
        if !is_needed || !is_idle {
            return None;
        }
        self.rounds_begun += 1;
        Some(self.rounds_begun)
    }

    pub fn confirm(&mut self, round: u64) {
        self.rounds_confirmed = self.rounds_confirmed.max(round);
    }

    /// For a DVM whose end is committed. Its other replicas are about to go, with their hosts' daemons.
    pub fn open_for_good(&mut self) {
        self.rounds_confirmed = u64::MAX;
        self.batches_committed = u64::MAX;
    }

    /// The next action that may be carried out.
    pub fn release(&mut self) -> Option<ReplicaAction> {
        let is_free = |held: &mut Held| {
            held.round <= self.rounds_confirmed && held.batches <= self.batches_committed
        };
        let held = self.urgent.pop_front_if(is_free).or_else(|| self.ordered.pop_front_if(is_free));
        held.map(|held| held.action)
    }

    /// For a gate that has not been opened for good.
    pub fn check_invariants(&self) {
        let under_way = self.rounds_begun.checked_sub(self.rounds_confirmed);
        assert!(matches!(under_way, Some(0 | 1)), "invariant: rounds are not one at a time");
        assert!(
            self.batches_committed <= self.batches_proposed,
            "invariant: a batch is committed that this leader did not propose"
        );
        for held in self.urgent.front().into_iter().chain(self.ordered.front()) {
            let awaits_round = held.round > self.rounds_confirmed && under_way == Some(1);
            let awaits_batch = held.batches > self.batches_committed;
            assert!(awaits_round || awaits_batch, "invariant: an action is held for nothing");
        }
    }
}

fn keeps_leases_alive(action: &ReplicaAction) -> bool {
    let ReplicaAction::Head(HeadAction::SendDown(_, message)) = action else { return false };
    matches!(message, Down::Accept | Down::Pong | Down::Grants(_))
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::Position;

    use super::*;

    fn grant() -> ReplicaAction {
        ReplicaAction::Head(HeadAction::SendDown(Position(1), Down::Grants(Vec::new())))
    }

    #[test]
    fn a_grant_waits_for_a_round_that_began_after_it_and_for_no_record() {
        let mut gate = Gate::default();
        gate.note_proposal();
        gate.hold(ReplicaAction::Head(HeadAction::Exit));
        assert_eq!(gate.begin_round(), Some(1));
        gate.hold(grant());
        assert_eq!(gate.begin_round(), None);
        gate.confirm(1);
        assert!(gate.release().is_none());

        assert_eq!(gate.begin_round(), Some(2));
        gate.confirm(2);
        assert!(matches!(gate.release(), Some(ReplicaAction::Head(HeadAction::SendDown(..)))));
        assert!(gate.release().is_none());
        gate.note_commit();
        assert!(matches!(gate.release(), Some(ReplicaAction::Head(HeadAction::Exit))));
        assert_eq!(gate.begin_round(), None);
    }
}
