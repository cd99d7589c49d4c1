//! What must always hold of a job's entry in the ledger.

use super::Job;
use super::claims::Claim;
use super::phase::Phase;

impl Job {
    pub fn has_had_illegal_transition(&self) -> bool {
        self.has_had_illegal_transition
    }

    pub fn check_invariants(&self) {
        self.check_phase();
        self.parts.check_invariants();
        self.check_claims();

        for &attempt in self.worlds.keys() {
            // A task list's start has a world, and no ranks.
            let has_parts = self.parts_of(attempt).next().is_some() || self.kind().is_task_list();
            assert!(has_parts, "invariant: the world of {attempt:?} has outlived its parts");
        }
        for (&rank, rerun) in &self.restarts.reruns {
            let runs = self.parts.get(&rerun.last).is_some_and(|part| part.runs(rank));
            assert!(!runs, "invariant: rank {rank} runs, and is to start again");
        }
    }

    fn check_phase(&self) {
        let phase = &self.phase;
        assert!(!self.has_had_illegal_transition, "invariant: an illegal transition in {phase:?}");

        let has_started = self.start.is_some();
        let are_all_stopped = || self.parts.values().all(|part| part.stop.is_some());
        let is_list = self.kind().is_task_list();
        let holds = match phase {
            Phase::Queued => !has_started && self.parts.is_empty(),
            Phase::Running { .. } => has_started,
            Phase::AwaitingCause { .. } | Phase::Overtime { .. } => has_started && !is_list,
            Phase::Restarting { .. } => has_started && !is_list && are_all_stopped(),
            // After `--timeout`, parts are stopped only once their stacks have been taken.
            Phase::Ending { verdict, .. } => verdict.is_some() || is_list,
            Phase::CleaningUp { .. } => self.parts.is_empty(),
            Phase::Abandoned { .. } | Phase::Closed { .. } => true,
        };
        assert!(holds, "invariant: {phase:?} does not fit the job's parts: {:?}", self.parts);

        let may_rerun = !self.is_stopping() && !is_list;
        assert!(may_rerun || self.restarts.reruns.is_empty(), "invariant: a rerun in {phase:?}");
    }

    fn check_claims(&self) {
        let mut total = Claim::default();
        for (id, part) in self.parts.iter() {
            let holder = self.holder_of(id.attempt);
            let claimed = *self.claims.on(id.position).of(holder);
            assert!(claimed >= part.slots, "invariant: {id:?} has slots that are not claimed");
            *total.of(holder) += part.slots;
        }
        for rerun in self.restarts.reruns.values() {
            let claim = self.claims.on(rerun.last.position);
            assert!(claim.own > 0, "invariant: no slot is kept for {rerun:?}");
            total.own += 1;
        }
        for (host, share) in self.homes() {
            let claim = self.claims.on(*host);
            assert_eq!(claim.home, share.size(), "invariant: the home on {host:?} is miscounted");
            total.home += share.size();
        }
        assert_eq!(self.claims.total(), total, "invariant: slots are claimed for nobody");
    }
}
