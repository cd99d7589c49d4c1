//! Sends out a job's ranks, the worlds that they spawn, and its debuggers.

use rlaunch_wire::AttemptId;
use rlaunch_wire::client::{EventKind, Reply};
use rlaunch_wire::job::{Run, Share, Signal};
use rlaunch_wire::pmix::Role;

use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::job::common::Common;
use crate::head::job::timeouts;
use crate::head::ledger::{Job, Ledger, Start, World};
use crate::head::scheduler::Offers;
use crate::head::timer::JobTimer;
use crate::placement::Use;
use crate::wording;
use crate::wording::jobs::Size;

/// For the start of all ranks that the ledger has just got, be it the first or a restart.
pub(super) fn launch_job(common: &mut Common, cx: &mut Context) {
    let job = common.job(cx);
    let Some(start) = &job.start else { return };
    let world = start.attempt;
    let message = wording::jobs::started(size_of(start), job.attempt);
    let map = job.request.layout.is_shown.then(|| draw_map(&cx.ledger, job));

    cx.log_job(EventKind::JobStarted, common.id, message);
    if let Some(map) = map {
        common.audience.tell(cx, Reply::Note(map));
    }
    cx.timers.cancel(common.timer(JobTimer::Growth));
    timeouts::arm(common, cx);
    launch_world(common, cx, world);
    launch_debuggers(common, cx, world);
}

pub(super) fn launch_world(common: &mut Common, cx: &mut Context, world: AttemptId) {
    common.audience.tell_status(cx);
    common.audience.start_writer(cx);
    let parts = Vec::from_iter(common.job(cx).parts_of(world).map(|(part, _)| part));
    common.parts.launch(cx, &parts);
    common.emit(cx, JobEvent::WorldLaunched(world));
}

pub(super) fn size_of(start: &Start) -> Size {
    Size { ranks: start.size, hosts: start.homes.len() }
}

/// For a job that has just been placed. A DVM of its own has named its missing hosts already.
pub(super) fn warn_of_missing_spares(common: &Common, cx: &mut Context) {
    let layout = &common.job(cx).request.layout;
    if layout.spares == 0 || !cx.settings.mode.is_standing() {
        return;
    }
    let away = Offers::new(cx, |_| Use::default()).away(cx, layout);
    if !away.is_empty() {
        let names = away.iter().map(|&host| cx.ledger.hosts.name(host));
        let left = layout.spares.saturating_sub(away.len() as u32);
        let note = wording::restarts::missing_spares(names, left);
        common.audience.tell(cx, Reply::Note(note));
    }
}

/// Debuggers that have outlived all ranks get the grace period to finish, and no say in the result.
pub(super) fn stop_lone_debuggers(common: &Common, cx: &mut Context) {
    let job = common.job(cx);
    if job.is_restarting() || !job.parts.keys().all(|part| job.is_debugger(part.attempt)) {
        return;
    }
    let stop = job.stop_with(Signal::CONT);
    let unstopped = job.parts.iter().filter(|(_, part)| part.stop.is_none()).map(|(&id, _)| id);
    for part in Vec::from_iter(unstopped) {
        common.parts.dismiss(cx, part, stop);
    }
}

/// One on each of the target's hosts.
fn launch_debuggers(common: &mut Common, cx: &mut Context, target: AttemptId) {
    let job = common.job(cx);
    let Some(debugger) = job.request.launch.debugging.debugger.clone() else { return };
    let mut homes = Vec::new();
    for (&(host, _), index) in job.homes_of(target).iter().zip(0..) {
        let runs = vec![Run { program: 0, ranks: index..index + 1 }];
        homes.push((host, Share { host_index: index, first_local_rank: 0, local_size: 1, runs }));
    }
    let role = Role::Debugger { target };
    let world = World { role, programs: vec![debugger], homes, ..World::default() };
    let attempt = cx.ledger.add_world(common.id, world);
    launch_world(common, cx, attempt);
}

fn draw_map(ledger: &Ledger, job: &Job) -> String {
    wording::jobs::map(job.homes().iter().map(|(host, share)| {
        let ranks = share.ranks().map(|(rank, _)| rank).collect();
        (ledger.hosts.name(*host), ranks)
    }))
}
