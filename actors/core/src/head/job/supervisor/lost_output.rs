//! A host that is lost may take with it the last output of ranks that had finished.

use std::collections::BTreeSet;

use rlaunch_wire::client::{Cause, JobState};
use rlaunch_wire::{PartId, exit};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::ledger::{Change, Fate, Verdict};
use crate::text::listed;

impl Supervisor {
    /// For a part whose host is lost. Such ranks do not run again, so the job runs on but cannot succeed.
    pub(super) fn fail_if_output_is_lost(&self, cx: &mut Context, id: PartId) {
        let job = &cx.ledger.jobs[self.id];
        if !job.outlives_finished_ranks() || job.verdict.is_some() || job.is_debugger(id.attempt) {
            return;
        }
        let part = &job.parts[&id];
        let finished = part.fates.iter().filter(|(_, fate)| **fate == Fate::Settled);
        let ranks = finished.map(|(&rank, _)| rank).filter(|rank| !part.delivered.contains(rank));
        let ranks = BTreeSet::from_iter(ranks);
        if ranks.is_empty() {
            return;
        }
        let host = cx.ledger.hosts.name(id.position);
        let ranks = listed("rank", &ranks);
        let message = format!("{host} was lost before all the output of {ranks} had arrived");
        let verdict = Verdict::blameless(JobState::Failed, exit::FAILED, Cause::new(message));
        cx.ledger.change_job(self.id, Change::Verdict(verdict));
    }
}
