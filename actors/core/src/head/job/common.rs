//! What the head knows of a job beyond the ledger, whatever its kind of work.

use std::time::Duration;

use rlaunch_wire::JobId;

use super::audience::Audience;
use super::fetch::FetchProgress;
use super::parts::Parts;
use super::stack_survey::StackSurvey;
use crate::Time;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, JobEvent};
use crate::head::ledger::{Change, Job, Transition};
use crate::head::timer::{HeadTimer, JobTimer};

#[derive(Debug)]
pub(super) struct Common {
    pub id: JobId,
    pub audience: Audience,
    pub parts: Parts,
    pub fetch: FetchProgress,
    pub liveness: Liveness,
    pub survey: Option<StackSurvey>,
    pub due: Due,
}

/// What may have become possible for a job. It is looked into once the input has been handled.
#[derive(Debug, Default)]
pub(super) struct Due {
    pub restart: bool,
    pub growth: bool,
    pub finish: bool,
}

/// What tells ranks that hang from ranks that wait for rlaunch.
#[derive(Debug)]
pub(super) struct Liveness {
    /// The last sign of life that the head knows of.
    pub last_sign: Time,
    /// When a stalled reader, a silent host or a slow link last held some of the ranks up.
    pub held_up: Option<Time>,
}

impl Liveness {
    pub fn was_held_up_within(&self, span: Duration, now: Time) -> bool {
        self.held_up.is_some_and(|at| now < at + span)
    }
}

impl Common {
    pub fn new(cx: &Context, id: JobId) -> Self {
        Self {
            id,
            audience: Audience::new(id),
            parts: Parts::new(cx, id),
            fetch: FetchProgress::default(),
            liveness: Liveness { last_sign: cx.now, held_up: None },
            survey: None,
            due: Due::default(),
        }
    }

    pub fn job<'a>(&self, cx: &'a Context) -> &'a Job {
        &cx.ledger.jobs[self.id]
    }

    pub fn record(&self, cx: &mut Context, change: Change) {
        cx.ledger.change_job(self.id, change);
    }

    pub fn advance(&self, cx: &mut Context, transition: Transition) {
        let was_faulty = self.job(cx).has_had_illegal_transition();
        self.record(cx, Change::Phase(transition));
        // The tests that run real processes have no other invariant check.
        debug_assert!(was_faulty || !self.job(cx).has_had_illegal_transition(), "job {}", self.id);
    }

    pub fn emit(&self, cx: &mut Context, event: JobEvent) {
        cx.emit(HeadEvent::Job(self.id, event));
    }

    pub fn timer(&self, timer: JobTimer) -> HeadTimer {
        HeadTimer::Job(self.id, timer)
    }

    /// Sets the timer for one tick from now.
    pub fn look_again_soon(&self, cx: &mut Context, timer: JobTimer) {
        cx.timers.set(self.timer(timer), cx.now + cx.settings.policy.tick());
    }

    /// The ranks may be waiting for rlaunch just now, which is no hang of theirs.
    pub fn reset_hang_timer(&mut self, cx: &Context) {
        self.liveness.held_up = Some(cx.now);
    }
}
