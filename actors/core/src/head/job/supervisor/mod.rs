//! Sees one job through, from its first start to its result.

mod causes;
mod control;
mod crews;
mod end;
mod failures;
mod front_end;
mod hosts;
mod input;
mod lost_output;
mod reports;
mod results;
mod spawns;
mod start;
mod timeouts;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::client::{EventKind, JobState};
use rlaunch_wire::job::Signal;
use rlaunch_wire::{JobId, PartId, Position, Rank, exit};

use super::audience::Audience;
use super::hiring::Hiring;
use super::inquest::Inquest;
use super::output::OutputRelay;
use super::preload::Preloader;
use super::preparation::Preparation;
use super::restart::{FailureKind, Restarts};
use super::results::FetchProgress;
use super::stdin::StdinRelay;
use crate::Time;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, JobEvent, PmiEvent, QueueEvent};
use crate::head::timer::JobTimer;

/// How long past its grace period a job that was called off waits for its hosts. It covers a link
/// timeout and a redial.
pub const CONFIRMATION_WAIT: Duration = Duration::from_secs(5);

/// What the head knows of a job beyond the ledger.
#[derive(Debug)]
pub struct Supervisor {
    id: JobId,
    audience: Audience,
    output: OutputRelay,
    stdin: StdinRelay,
    preparation: Preparation,
    preloader: Preloader,
    fetch_progress: FetchProgress,
    restarts: Restarts,
    hiring: Hiring,
    /// The parts whose ranks are yet to start.
    starting: BTreeSet<PartId>,
    /// When a stalled reader, a silent host or a slow link last held some of its ranks up.
    held_up: Option<Time>,
    /// When it last knew of a sign of life, for the silence timeout.
    last_life: Time,
    inquest: Option<Inquest>,
    /// The hosts that seem sick, each with the ranks that would leave it.
    suspects: BTreeMap<Position, Vec<Rank>>,
    /// The user knows that it waits for slots.
    is_wait_announced: bool,
    due: Due,
}

/// What may have become possible for a job.
#[derive(Debug, Default)]
pub(super) struct Due {
    pub restart: bool,
    pub growth: bool,
    pub finish: bool,
}

impl Supervisor {
    pub(super) fn new(cx: &Context, id: JobId) -> Self {
        Self {
            id,
            audience: Audience::new(id),
            output: OutputRelay::default(),
            stdin: StdinRelay::default(),
            preparation: Preparation::default(),
            preloader: Preloader::new(id, cx.ledger.jobs[id].request.launch.needs.preload.as_ref()),
            fetch_progress: FetchProgress::default(),
            restarts: Restarts::default(),
            hiring: Hiring::default(),
            starting: BTreeSet::new(),
            held_up: None,
            last_life: cx.now,
            inquest: None,
            suspects: BTreeMap::new(),
            is_wait_announced: false,
            due: Due::default(),
        }
    }

    pub(super) fn take_due(&mut self) -> Due {
        std::mem::take(&mut self.due)
    }

    pub(super) fn handle_timer(&mut self, cx: &mut Context, timer: JobTimer) {
        match timer {
            JobTimer::Timeout => self.time_out(cx),
            JobTimer::Deadline => self.handle_deadline(cx),
            JobTimer::Restart => self.due.restart = true,
            JobTimer::OutputClient => self.stop_awaiting_output_client(cx),
            JobTimer::Notes => self.audience.tell_notes(cx),
            JobTimer::Unfinalized => self.fail_unfinalized(cx),
            JobTimer::Echo => self.handle_echo_timer(cx),
            JobTimer::Silence => self.check_silence(cx),
            JobTimer::Inquest => self.close_inquest(cx),
            JobTimer::Growth => self.due.growth = true,
        }
    }

    pub(super) fn handle_queue_event(&mut self, cx: &mut Context, event: &QueueEvent) {
        match event {
            QueueEvent::Placed if cx.ledger.jobs[self.id].takes_tasks() => {
                cx.log_job(EventKind::JobStarted, self.id, "a task list");
                self.arm_timeouts(cx);
                self.audience.tell_status(cx);
                self.due.growth = true;
            }
            QueueEvent::Placed => {
                self.warn_of_missing_spares(cx);
                self.launch_job(cx);
            }
            QueueEvent::Waiting(awaited) => self.announce_wait(cx, awaited),
            QueueEvent::Unplaceable(why) => {
                self.call_off(cx, Signal::TERM, JobState::Failed, exit::USAGE, why.clone());
            }
        }
    }

    pub(super) fn handle_pmi_event(&mut self, cx: &mut Context, event: &PmiEvent) {
        match event {
            PmiEvent::Stuck(culprit, how) => {
                self.blame(cx, *culprit, FailureKind::Collective, exit::FAILED, how)
            }
            PmiEvent::WorldServed => self.arm_unfinalized(cx),
            PmiEvent::Spawned(world) => self.launch_world(cx, *world),
            PmiEvent::SpawnTimedOut(world) => self.time_spawn_out(cx, *world),
            PmiEvent::SpawnRefused(why) => {
                self.audience.announce(cx, EventKind::JobSpawned, None, why.clone())
            }
        }
    }

    fn emit(&self, cx: &mut Context, event: JobEvent) {
        cx.emit(HeadEvent::Job(self.id, event));
    }
}
