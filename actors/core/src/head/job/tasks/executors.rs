//! A task list's executors, and what each may use of its host. An executor is one part.

use rlaunch_wire::client::Reply;
use rlaunch_wire::tasks::{Executor, Holding, ListNews, Resources};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{JobId, PartId, Position};

use super::GROWTH_DELAY;
use crate::head::context::Context;
use crate::head::job::common::Common;
use crate::head::ledger::{Change, Intent};
use crate::head::scheduler::{Offers, Usage};
use crate::head::timer::JobTimer;
use crate::placement::Grant;

/// Gives the list all the room on the usable hosts that tasks of the wanted sizes can use.
pub(super) fn grow(
    common: &mut Common,
    cx: &mut Context,
    usage: &Usage,
    wanted: &[Resources],
    is_usable: impl Fn(&Context, Position) -> bool,
) {
    let id = common.id;
    let attempt = cx.ledger.jobs.next_attempt(id);
    let mut added = Vec::new();
    let mut granted = Vec::new();
    for (host, Grant { resources, at_once, .. }) in plan(cx, usage, id, wanted, is_usable) {
        match cx.ledger.jobs.executor_on(id, host) {
            Some((part, last)) => {
                let holding = Holding { resources, at_once, grant: last.grant + 1, ..last };
                common.record(cx, Change::HoldingChanged(part, holding));
                granted.push(part);
            }
            None => added.push((host, Holding { resources, at_once, ..Holding::default() })),
        }
    }

    if !added.is_empty() {
        let parts = Vec::from_iter(added.iter().map(|&(position, _)| PartId { attempt, position }));
        common.record(cx, Change::ExecutorsAdded { attempt, holdings: added });
        common.parts.launch(cx, &parts);
        granted.extend(parts);
    }
    if !granted.is_empty() {
        tell_of(common, cx, &granted);
    }
}

/// The front end needs only this much of the executor's host.
pub(super) fn shrink(common: &Common, cx: &mut Context, part: PartId, kept: Holding) {
    let Some(held) = common.job(cx).parts.get(&part).and_then(|part| part.holding()) else {
        return;
    };
    let resources = held.resources.at_most(kept.resources);
    let holding = Holding { resources, finishing: kept.finishing.at_most(resources), ..held };
    if kept.grant == held.grant && holding != held {
        common.record(cx, Change::HoldingChanged(part, holding));
        // What is finishing bears on how much the list can use, even if no slot has fallen free.
        cx.timers.set_at_latest(common.timer(JobTimer::Growth), cx.now + GROWTH_DELAY);
        close_if_out_of_use(common, cx, part);
    }
}

/// On a host that is cordoned or draining, no task starts. The executor stays until the front end has
/// given all its room back, so that it can go on at once if the host is put in use again.
pub(super) fn close_if_out_of_use(common: &Common, cx: &mut Context, part: PartId) {
    let Some(held) = common.job(cx).parts.get(&part).and_then(|part| part.holding()) else {
        return;
    };
    if cx.ledger.hosts[part.position].intent == Intent::Serve {
        return;
    }
    if held.at_once > 0 {
        let closed = Holding { at_once: 0, grant: held.grant + 1, ..held };
        common.record(cx, Change::HoldingChanged(part, closed));
        tell_of(common, cx, &[part]);
    }
    if held.resources == Resources::NONE {
        cx.links.order([part.position], Order::RetireExecutor(part.attempt));
    }
}

fn tell_of(common: &Common, cx: &mut Context, parts: &[PartId]) {
    let news = ListNews::Granted(describe(cx, parts));
    cx.reply(common.audience.output_client(), Reply::List(news));
}

/// The parts as the front end knows them.
pub(super) fn describe(cx: &Context, parts: &[PartId]) -> Vec<Executor> {
    let executor_of = |&part: &PartId| {
        let holding = cx.ledger.jobs.part(part)?.holding()?;
        Some(Executor { part, host: cx.ledger.hosts.name(part.position).to_owned(), holding })
    };
    parts.iter().filter_map(executor_of).collect()
}

fn plan(
    cx: &Context,
    usage: &Usage,
    id: JobId,
    wanted: &[Resources],
    is_usable: impl Fn(&Context, Position) -> bool,
) -> Vec<(Position, Grant)> {
    if wanted.is_empty() {
        return Vec::new();
    }
    let job = &cx.ledger.jobs[id];
    // A host gets a new executor only when nothing of its last one is left.
    let is_open = |host| {
        let executor = cx.ledger.jobs.executor_on(id, host).map(|(part, _)| &job.parts[&part]);
        is_usable(cx, host) && executor.is_none_or(|part| part.takes_tasks())
    };
    let offers = Offers::of(cx, is_open, |host| usage.by_others(id, host));
    let holds = |offer: usize| {
        let executor = cx.ledger.jobs.executor_on(id, offers.positions[offer]);
        executor.map(|(_, holding)| holding).unwrap_or_default()
    };
    let grants = offers.for_tasks(job).grants(wanted, holds);
    grants.into_iter().map(|grant| (offers.positions[grant.offer], grant)).collect()
}
