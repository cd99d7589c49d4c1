//! Where a task list's runners go. The runners that start together on one host are one part.

use rlaunch_wire::client::Reply;
use rlaunch_wire::job::{Run, Share};
use rlaunch_wire::tasks::{RunnerGroup, RunnerGroupNews};
use rlaunch_wire::{JobId, PartId, Position};

use crate::head::context::Context;
use crate::head::job::common::Common;
use crate::head::ledger::{Change, Job};
use crate::head::scheduler::{Offers, Usage};
use crate::placement::Use;

/// The slots that the list could have on the usable hosts, if nothing else ran there.
pub(super) fn total_slots(cx: &Context, job: &Job, is_usable: impl Fn(Position) -> bool) -> u64 {
    let hosts = Offers::of(cx, is_usable, |_| Use::default());
    hosts.rooms_for(job, |_| 0).free_slots(0)
}

/// Shares for as many more runners as the list may have, and as there are free slots for.
pub(super) fn place(
    cx: &Context,
    usage: &Usage,
    id: JobId,
    is_usable: impl Fn(Position) -> bool,
) -> Vec<(Position, Share)> {
    let job = &cx.ledger.jobs[id];
    let hosts = Offers::of(cx, is_usable, |host| usage.by_all(host));
    let runners_on = |host| usage.by_job(id, host).slots;
    let most = job.request.layout.demands[0].ranks;
    let wanted = most.map(|most| most.saturating_sub(job.slots()));

    let mut homes = Vec::new();
    let mut next_rank = job.next_rank();
    for (offer, count) in hosts.rooms_for(job, runners_on).fill(wanted) {
        let host = hosts.positions[offer];
        let share = Share {
            host_index: homes.len() as u32,
            first_local_rank: runners_on(host),
            local_size: runners_on(host) + count,
            runs: vec![Run { program: 0, ranks: next_rank..next_rank + count }],
        };
        homes.push((host, share));
        next_rank += count;
    }
    homes
}

/// Starts runners in these places, and tells the front end of them.
pub(super) fn launch(common: &mut Common, cx: &mut Context, homes: Vec<(Position, Share)>) {
    if homes.is_empty() {
        return;
    }
    let attempt = cx.ledger.jobs.next_attempt(common.id);
    let parts = Vec::from_iter(homes.iter().map(|&(position, _)| PartId { attempt, position }));
    common.record(cx, Change::RunnersAdded { attempt, homes });
    common.parts.launch(cx, &parts);

    let news = RunnerGroupNews::Joined(groups(cx, &parts));
    cx.reply(common.audience.output_client(), Reply::RunnerGroups(news));
}

/// The parts as the front end knows them.
pub(super) fn groups(cx: &Context, parts: &[PartId]) -> Vec<RunnerGroup> {
    let group_of = |&part: &PartId| {
        let ranks = cx.ledger.jobs.part(part)?.share.runs.first()?.ranks.clone();
        Some(RunnerGroup { part, host: cx.ledger.hosts.name(part.position).to_owned(), ranks })
    };
    parts.iter().filter_map(group_of).collect()
}
