//! Brings Raft's members into line with the ledger's replicas, one change at a time.

use std::collections::BTreeMap;

use rlaunch_wire::replica::ReplicaId;

use crate::head::{Presence, ReplicaHealth, ReplicaStage, ReplicaTable};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The leader is to leave, so this voter leads from now on.
    HandOver(ReplicaId),
    Remove(ReplicaId),
    /// A learner is sent the log, and has no vote.
    AddLearner(ReplicaId),
    MakeVoter(ReplicaId),
}

/// What `leader` should do next, if anything.
pub(super) fn next_step(
    leader: ReplicaId,
    table: &ReplicaTable,
    members: &BTreeMap<ReplicaId, ReplicaHealth>,
    is_caught_up: impl Fn(ReplicaId) -> bool,
) -> Option<Step> {
    let serving = || table.at_stage(ReplicaStage::Serving);
    let is_current_voter = |id: &ReplicaId| members.get(id).is_some_and(ReplicaHealth::is_current);
    let is_ready_learner = |id: &ReplicaId| {
        let heard_learner = ReplicaHealth { is_voter: false, presence: Presence::Heard };
        members.get(id) == Some(&heard_learner) && is_caught_up(*id)
    };

    let is_leaving = table.get(leader).is_some_and(|own| own.stage != ReplicaStage::Serving);
    if is_leaving && let Some(successor) = serving().find(is_current_voter) {
        return Some(Step::HandOver(successor));
    }
    if let Some(dismissed) = next_to_remove(leader, table, members) {
        return Some(Step::Remove(dismissed));
    }
    if let Some(recruit) = serving().find(|id| !members.contains_key(id)) {
        return Some(Step::AddLearner(recruit));
    }
    serving().find(is_ready_learner).map(Step::MakeVoter)
}

/// Those that are not heard go first. Otherwise the rest might be no majority.
fn next_to_remove(
    leader: ReplicaId,
    table: &ReplicaTable,
    members: &BTreeMap<ReplicaId, ReplicaHealth>,
) -> Option<ReplicaId> {
    let is_dismissed = |id| id != leader && table.stage_of(id) == ReplicaStage::Dismissed;
    let dismissed = members.iter().filter(|(id, _)| is_dismissed(**id));
    let (&id, _) = dismissed.min_by_key(|(_, health)| health.presence == Presence::Heard)?;
    Some(id)
}
