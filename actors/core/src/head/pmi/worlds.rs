//! Describes worlds to PMIx servers. That takes room in proportion to a world's size, so it is
//! done only for a server that needs it.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::pmix::PmixMessage;
use rlaunch_wire::{AttemptId, PartId};

use super::delivery::post;
use super::layout::describe;
use crate::cause::Stuck;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, PmiEvent};
use crate::head::ledger::{Change, Culprit, WorldChange};

#[derive(Debug, Default)]
pub(super) struct Introductions {
    /// The other worlds that each part's server has been told of.
    known: BTreeMap<PartId, BTreeSet<AttemptId>>,
}

impl Introductions {
    /// Describes the world to those of these parts' servers that do not know it.
    pub fn introduce(
        &mut self,
        cx: &mut Context,
        world: AttemptId,
        to: impl IntoIterator<Item = PartId>,
    ) {
        let mut strangers = Vec::new();
        for part in to.into_iter().filter(|part| part.attempt != world) {
            let is_news = self.known.entry(part).or_default().insert(world);
            if is_news {
                strangers.push(part);
            }
        }

        if !strangers.is_empty()
            && let Some(layout) = describe(cx, world)
        {
            post(cx, strangers, PmixMessage::World(layout));
        }
    }

    pub fn forget(&mut self, part: PartId) {
        self.known.remove(&part);
    }
}

/// One of the part's ranks has connected to its server.
pub(super) fn serve(cx: &mut Context, part: PartId) {
    let Some(world) = cx.ledger.jobs[part.job()].worlds.get(&part.attempt) else {
        return report_stuck_part(cx, part, Stuck::RestartedAlone);
    };
    if !world.is_served {
        cx.ledger.change_job(part.job(), Change::Worlds(WorldChange::Served(part.attempt)));
        describe_to_itself(cx, part.attempt);
        cx.emit(HeadEvent::Pmi(part.job(), PmiEvent::WorldServed));
    }
}

/// Describes the world to its own servers, which ignore a second description.
pub(super) fn describe_to_itself(cx: &mut Context, world: AttemptId) {
    let parts = Vec::from_iter(cx.ledger.jobs[world.job].parts_of(world).map(|(part, _)| part));
    if let Some(layout) = describe(cx, world) {
        post(cx, parts, PmixMessage::World(layout));
    }
}

/// For what concerns all of a part's ranks. The first that runs stands for them.
pub(super) fn report_stuck_part(cx: &mut Context, part: PartId, how: Stuck) {
    let first = cx.ledger.jobs[part.job()].parts[&part].running().next();
    if let Some(rank) = first {
        report_stuck(cx, Culprit { part, rank }, how);
    }
}

pub(super) fn report_stuck(cx: &mut Context, culprit: Culprit, how: Stuck) {
    let event = PmiEvent::Stuck { culprit, how };
    cx.emit(HeadEvent::Pmi(culprit.part.job(), event));
}
