//! Describes worlds to PMIx servers. That takes room in proportion to a world's size, so it is
//! done only for a server that needs it.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::pmix::PmixMessage;
use rlaunch_wire::{AttemptId, PartId};

use super::delivery::post;
use super::layout::describe;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, PmiEvent};
use crate::head::ledger::{Change, Culprit};

/// The other worlds that each part's server has been told of.
#[derive(Debug, Default)]
pub(super) struct Introductions(BTreeMap<PartId, BTreeSet<AttemptId>>);

impl Introductions {
    pub fn introduce(
        &mut self,
        cx: &mut Context,
        world: AttemptId,
        to: impl IntoIterator<Item = PartId>,
    ) {
        let is_stranger =
            |&part: &PartId| part.attempt != world && self.0.entry(part).or_default().insert(world);
        let strangers = Vec::from_iter(to.into_iter().filter(is_stranger));
        if !strangers.is_empty()
            && let Some(world) = describe(cx, world)
        {
            post(cx, strangers, PmixMessage::World(world));
        }
    }

    pub fn forget(&mut self, part: PartId) {
        self.0.remove(&part);
    }
}

/// One of the part's ranks has connected to its server.
pub(super) fn serve(cx: &mut Context, part: PartId) {
    match cx.ledger.jobs[part.job()].worlds.get(&part.attempt) {
        None => blame_loner(cx, part),
        Some(world) if world.is_served => {}
        Some(_) => {
            cx.ledger.change_job(part.job(), Change::Served(part.attempt));
            describe_to_itself(cx, part.attempt);
            cx.emit(HeadEvent::Pmi(part.job(), PmiEvent::WorldServed));
        }
    }
}

/// A server ignores it the second time.
pub(super) fn describe_to_itself(cx: &mut Context, id: AttemptId) {
    let parts = Vec::from_iter(cx.ledger.jobs[id.job].parts_of(id).map(|(part, _)| part));
    if let Some(world) = describe(cx, id) {
        post(cx, parts, PmixMessage::World(world));
    }
}

/// For a rank that belongs to no world.
pub(super) fn blame_loner(cx: &mut Context, part: PartId) {
    let how = "was restarted alone, so it cannot meet the other ranks\n\
               an MPI program needs --on-failure restart-job";
    blame_part(cx, part, how);
}

/// For what concerns all of a part's ranks. The first stands for them.
pub(super) fn blame_part(cx: &mut Context, part: PartId, how: &str) {
    let first = cx.ledger.jobs[part.job()].parts[&part].running().next();
    if let Some(rank) = first {
        cx.emit(HeadEvent::Pmi(
            part.job(),
            PmiEvent::Stuck(Culprit { part, rank }, how.to_owned()),
        ));
    }
}
