//! Holds each of a leader's actions until a majority has confirmed, since the action was decided,
//! that it still leads. A deposed leader therefore does nothing at all, and grants no lease.

use std::collections::VecDeque;

use rlaunch_wire::tree::Down;

use crate::head::interface::HeadAction;

#[derive(Debug, Default)]
pub(super) struct Gate {
    /// What keeps links and leases alive rests on no record, so it need not wait for large ones.
    urgent: VecDeque<Held>,
    ordered: VecDeque<Held>,
    /// How many rounds of confirmation were begun, and the last that has ended.
    rounds: (u64, u64),
    /// How many batches of records were made, and how many of those are committed.
    batches: (u64, u64),
}

#[derive(Debug)]
struct Held {
    round: u64,
    batches: u64,
    action: HeadAction,
}

impl Gate {
    pub fn note_batch(&mut self) {
        self.batches.0 += 1;
    }

    pub fn note_commit(&mut self) {
        self.batches.1 += 1;
    }

    pub fn hold(&mut self, action: HeadAction) {
        let round = self.rounds.0 + 1;
        match action {
            HeadAction::SendDown(_, Down::Accept | Down::Pong | Down::Grants(_)) => {
                self.urgent.push_back(Held { round, batches: 0, action })
            }
            _ => self.ordered.push_back(Held { round, batches: self.batches.0, action }),
        }
    }

    /// The number of the round to begin now. One at a time serves all that has come meanwhile.
    pub fn next_round(&mut self) -> Option<u64> {
        let (begun, ended) = &mut self.rounds;
        let mut newest = self.urgent.back().into_iter().chain(self.ordered.back());
        (begun == ended && newest.any(|held| held.round > *begun)).then(|| {
            *begun += 1;
            *begun
        })
    }

    pub fn confirm(&mut self, round: u64) {
        self.rounds.1 = self.rounds.1.max(round);
    }

    /// For a DVM whose end is committed. Its other replicas are about to go, with their hosts' daemons.
    pub fn open_for_good(&mut self) {
        (self.rounds.1, self.batches.1) = (u64::MAX, u64::MAX);
    }

    pub fn release(&mut self) -> Option<HeadAction> {
        let is_free =
            |held: &mut Held| held.round <= self.rounds.1 && held.batches <= self.batches.1;
        let held = self.urgent.pop_front_if(is_free).or_else(|| self.ordered.pop_front_if(is_free));
        held.map(|held| held.action)
    }
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::Position;

    use super::*;

    fn grant() -> HeadAction {
        HeadAction::SendDown(Position(1), Down::Grants(Vec::new()))
    }

    #[test]
    fn a_grant_waits_for_a_round_that_began_after_it_and_for_no_record() {
        let mut gate = Gate::default();
        gate.note_batch();
        gate.hold(HeadAction::Exit);
        assert_eq!(gate.next_round(), Some(1));
        gate.hold(grant());
        assert_eq!(gate.next_round(), None);
        gate.confirm(1);
        assert!(gate.release().is_none());

        assert_eq!(gate.next_round(), Some(2));
        gate.confirm(2);
        assert!(matches!(gate.release(), Some(HeadAction::SendDown(..))));
        assert!(gate.release().is_none());
        gate.note_commit();
        assert!(matches!(gate.release(), Some(HeadAction::Exit)));
        assert_eq!(gate.next_round(), None);
    }
}
