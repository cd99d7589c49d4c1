//! Jobs with `--nnodes MIN:MAX`, of which each attempt takes as many hosts as there are.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_wire::JobId;
use rlaunch_wire::layout::{HostCount, HostSlots, Layout};

use crate::head::context::Context;
use crate::head::ledger::{Job, Phase, Start};
use crate::head::scheduler::Offers;
use crate::{Time, backoff, placement};

/// However often hosts come and go, a job takes new ones within this time.
const MAX_GROW_DELAY: Duration = Duration::from_secs(600);

/// `None` if there are too few hosts.
pub(super) fn place(cx: &Context, id: JobId, hosts: Offers) -> Option<Start> {
    let job = &cx.ledger.jobs[id];
    let hosts = own_hosts_first(job, hosts);
    let layout = with_latecomers(cx, job);
    let layout = hosts.narrow(cx, &layout);
    let try_with = |layout: &Layout| {
        placement::place_job(layout, job.request.launch.stdin, &hosts.offers).ok()
    };

    let hosts_before = job.homes().len();
    if let Some(placement) = try_with(&layout)
        && placement.shares().len() >= hosts_before
    {
        return Some(hosts.start(cx, id, &placement));
    }

    // Spares make up for hosts that are gone, and are not there to grow on.
    let HostCount { min, .. } = layout.host_count?;
    let host_count = Some(HostCount { min, max: min.max(hosts_before as u32) });
    let placement = try_with(&Layout { spares: 0, host_count, ..layout.into_owned() })?;
    Some(hosts.start(cx, id, &placement))
}

/// So that ranks keep their places as far as they can.
fn own_hosts_first<'a>(job: &Job, hosts: Offers<'a>) -> Offers<'a> {
    let indexes = job.homes().iter().map(|(host, share)| (*host, share.host_index));
    let index_of = BTreeMap::from_iter(indexes);
    let mut sorted = Vec::from_iter(hosts.positions.into_iter().zip(hosts.offers));
    sorted.sort_by_key(|(host, _)| index_of.get(host).copied().unwrap_or(u32::MAX));
    let (positions, offers) = sorted.into_iter().unzip();
    Offers { positions, offers }
}

/// A job that names its hosts may also use those that were added after it came.
fn with_latecomers(cx: &Context, job: &Job) -> Layout {
    let mut latecomers = Vec::new();
    for (position, host) in cx.ledger.hosts.listed() {
        if job.is_latecomer(position) && cx.is_up(position) {
            latecomers.push(HostSlots::all_of(&host.spec.name));
        }
    }
    let mut layout = job.request.layout.clone();
    for demand in &mut layout.demands {
        for named in [&mut demand.hosts, &mut demand.turns] {
            if !named.is_empty() {
                named.extend_from_slice(&latecomers);
            }
        }
    }
    layout
}

/// Whether the job has fewer hosts than it would take.
pub fn is_short(job: &Job) -> bool {
    let layout = &job.request.layout;
    if !layout.is_elastic() || job.start.is_none() || job.phase.is_ending() {
        return false;
    }
    layout.host_count.is_some_and(|count| job.homes().len() < count.max as usize)
}

/// Whether a restart now would do no harm: not to a job that is finishing, nor to any in the queue.
pub(super) fn can_be_interrupted(cx: &Context, job: &Job) -> bool {
    let intact = job.own_parts().filter(|(_, part)| part.has_started && part.fates.is_empty());
    let do_all_ranks_run = intact.count() == job.homes().len();
    let is_running = matches!(job.phase, Phase::Running { .. }) && !job.signals.is_suspended;
    let can_restart = job.restarts_as_one() && !job.lacks_input_for_restart();
    is_running && do_all_ranks_run && can_restart && cx.ledger.jobs.queued.is_empty()
}

/// How many times in a row the job has grown. A calm restart window ends the row.
pub(super) fn recent_growths(job: &Job, now: Time) -> u32 {
    let growths = job.restarts.growths;
    if now < growths.last + job.recovery.window { growths.in_a_row } else { 0 }
}

/// The delay doubles with each growth, so that a host which comes and goes costs few restarts.
pub fn grow_delay(job: &Job, now: Time) -> Duration {
    let first = job.recovery.grow_delay;
    backoff::steady_delay(first, MAX_GROW_DELAY.max(first), recent_growths(job, now) + 1)
}
