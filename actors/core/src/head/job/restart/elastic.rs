//! Jobs with `--nnodes MIN:MAX`, of which each attempt takes as many hosts as there are.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_wire::JobId;
use rlaunch_wire::layout::{HostCount, Layout};
use rlaunch_wire::policy::OnFailure;

use crate::head::context::Context;
use crate::head::ledger::{Job, Start};
use crate::head::scheduler::Offers;
use crate::placement::{self, Placement};
use crate::{Time, backoff};

/// However often hosts come and go, a job takes new ones within this time.
const MAX_GROW_DELAY: Duration = Duration::from_secs(600);

/// `None` if there are too few hosts.
pub(super) fn place(cx: &Context, id: JobId, hosts: Offers) -> Option<Start> {
    let job = &cx.ledger.jobs[id];
    let homes = &job.start.as_ref()?.homes;
    // Its own hosts come first, so that ranks keep their places as far as they can.
    let order = BTreeMap::from_iter(homes.iter().map(|(host, share)| (*host, share.host_index)));
    let mut sorted = Vec::from_iter(hosts.positions.into_iter().zip(hosts.offers));
    sorted.sort_by_key(|(host, _)| order.get(host).copied().unwrap_or(u32::MAX));
    let (positions, offers) = sorted.into_iter().unzip();
    let hosts = Offers { positions, offers };

    let layout = with_latecomers(cx, job);
    let layout = hosts.narrow(cx, &layout);
    let try_with = |layout: &Layout| {
        placement::place_job(layout, job.request.launch.stdin, &hosts.offers).ok()
    };
    // Spares make up for hosts that are gone, and are not there to grow on.
    let with_spares = || {
        let HostCount { min, .. } = layout.host_count?;
        let host_count = Some(HostCount { min, max: min.max(homes.len() as u32) });
        try_with(&Layout { spares: 0, host_count, ..layout.clone().into_owned() })
    };
    let is_enough = |placement: &Placement| placement.shares().len() >= homes.len();
    let placement = try_with(&layout).filter(is_enough).or_else(with_spares)?;
    Some(hosts.start(cx, id, &placement))
}

/// A job that names its hosts may also use those that were added after it came.
fn with_latecomers(cx: &Context, job: &Job) -> Layout {
    let late = cx.ledger.hosts.listed().filter(|(at, _)| at.0 >= job.hosts_end && cx.is_up(*at));
    let late = Vec::from_iter(late.map(|(_, host)| (host.spec.name.clone(), None)));
    let mut layout = job.request.layout.clone();
    let lists = layout.demands.iter_mut().flat_map(|demand| [&mut demand.hosts, &mut demand.turns]);
    lists.filter(|list| !list.is_empty()).for_each(|list| list.extend(late.clone()));
    layout
}

/// Whether it has fewer hosts than it would take.
pub fn is_short(job: &Job) -> bool {
    let (layout, start) = (&job.request.layout, job.start.as_ref());
    let is_below = |(count, start): (HostCount, &Start)| start.homes.len() < count.max as usize;
    layout.is_elastic() && layout.host_count.zip(start).is_some_and(is_below) && !job.is_ending
}

/// Whether a restart now would do no harm: not to a job that is finishing, nor to any in the queue.
pub fn can_be_interrupted(cx: &Context, job: &Job) -> bool {
    let homes = job.start.as_ref().map_or(0, |start| start.homes.len());
    let own = job.parts.iter().filter(|(id, _)| job.added_world(id.attempt).is_none());
    let is_whole =
        own.filter(|(_, part)| part.has_started && part.fates.is_empty()).count() == homes;
    let lacks_input = job.detached && job.has_had_input;
    let is_running = is_whole && !job.is_stopping() && !job.is_suspended;
    job.policy() == OnFailure::RestartJob
        && is_running
        && !lacks_input
        && cx.ledger.jobs.queued.is_empty()
}

/// How many times in a row it has grown. A calm restart window ends the row.
pub fn recent_growths(job: &Job, now: Time) -> u32 {
    let (count, last) = job.growths;
    if now < last + job.recovery.window { count } else { 0 }
}

/// It doubles with each growth, so that a host which comes and goes costs few restarts.
pub fn grow_delay(job: &Job, now: Time) -> Duration {
    let first = job.recovery.grow_delay;
    backoff::steady_delay(first, MAX_GROW_DELAY.max(first), recent_growths(job, now) + 1)
}
