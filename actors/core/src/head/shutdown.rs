//! The DVM's end: waits for its jobs and then for its daemons, each for a bounded time.

use std::time::Duration;

use super::cluster::Cluster;
use super::context::Context;
use super::events::{DvmEvent, HeadEvent};
use super::interface::HeadAction;
use super::job::{CONFIRMATION_WAIT, Jobs};
use super::timer::HeadTimer;
use crate::output_client::time_to_return;

/// How long the head waits for daemons to leave. One that misses this finds out by itself.
const CLOSING_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shutdown {
    #[default]
    NotBegun,
    /// The jobs have been told to end.
    AwaitJobs,
    /// The jobs have had their time, and so have the front ends.
    Overdue,
    /// The daemons have been told to leave.
    AwaitDaemons,
    /// The other components send their last replies, and then the head exits.
    Closed,
    Exited,
}

impl Shutdown {
    pub fn handle_timer(&mut self, cx: &mut Context) {
        match self {
            // Some reader of output is stuck.
            Self::AwaitJobs => {
                *self = Self::Overdue;
                cx.emit(HeadEvent::Dvm(DvmEvent::Overdue));
            }
            Self::AwaitDaemons => self.close(cx),
            Self::NotBegun | Self::Overdue | Self::Closed | Self::Exited => {}
        }
    }

    /// Takes the next step if it can. Returns whether it did.
    pub fn step(
        &mut self,
        cx: &mut Context,
        cluster: &Cluster,
        jobs: &Jobs,
        owes_answers: bool,
    ) -> bool {
        match self {
            Self::NotBegun if cx.end_reason().is_some() => self.await_jobs(cx, jobs, owes_answers),
            Self::AwaitJobs if owes_answers => return false,
            Self::AwaitJobs | Self::Overdue if !cx.ledger.has_open_jobs() => {
                self.await_daemons(cx, jobs);
            }
            Self::AwaitDaemons if are_daemons_gone(cx, cluster) => self.close(cx),
            Self::Closed => {
                *self = Self::Exited;
                cx.act(HeadAction::Exit);
            }
            _ => return false,
        }
        true
    }

    fn await_jobs(&mut self, cx: &mut Context, jobs: &Jobs, owes_answers: bool) {
        *self = Self::AwaitJobs;
        let graces = cx.ledger.jobs.unfinished().map(|(_, job)| job.request.launch.kill_grace);
        let last_kill = cx.now + graces.max().unwrap_or_default();
        let mut deadline = last_kill + CONFIRMATION_WAIT + time_for_daemons(jobs);

        // A front end that is out of touch could hear of its job's end from nobody else.
        let has_own_job_ended = cx.own_job().is_some_and(|job| cx.ledger.jobs.open(job).is_none());
        if owes_answers && has_own_job_ended {
            deadline = deadline.max(cx.now + time_to_return(cx.settings.policy.lease));
        }
        cx.timers.set(HeadTimer::Shutdown, deadline);
    }

    fn await_daemons(&mut self, cx: &mut Context, jobs: &Jobs) {
        *self = Self::AwaitDaemons;
        cx.timers.set(HeadTimer::Shutdown, cx.now + time_for_daemons(jobs));
        cx.act(HeadAction::StopListening);
        cx.links.down.shut_down();
        cx.emit(HeadEvent::Dvm(DvmEvent::Closing));
    }

    fn close(&mut self, cx: &mut Context) {
        *self = Self::Closed;
        cx.emit(HeadEvent::Dvm(DvmEvent::Closed));
    }
}

/// How long daemons have to give up what the jobs held, and to leave.
fn time_for_daemons(jobs: &Jobs) -> Duration {
    jobs.release_time() + CLOSING_WAIT
}

fn are_daemons_gone(cx: &Context, cluster: &Cluster) -> bool {
    // A child would not take the death of one head of several for the DVM's end.
    let must_outlast_children = cx.settings.mode.head_can_move() && cx.links.down.has_children();
    !must_outlast_children && cluster.have_daemons_left()
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::policy::OnFailure;

    use super::*;
    use crate::head::ledger::{Change, Transition};
    use crate::head::testing;

    #[test]
    fn daemons_are_told_to_leave_only_once_the_jobs_have_ended() {
        let mut cx = testing::running(1);
        let mut shutdown = Shutdown::default();
        let job = testing::start(&mut cx, testing::request(1, OnFailure::Abort))[0].job();
        let cluster = Cluster::new(&cx);
        let jobs = Jobs::default();
        cx.end_dvm("enough");
        while shutdown.step(&mut cx, &cluster, &jobs, false) {}
        assert!(!cx.links.down.is_shut_down());
        shutdown.handle_timer(&mut cx);
        assert!(matches!(testing::events(&mut cx)[..], [_, HeadEvent::Dvm(DvmEvent::Overdue)]));

        for transition in [
            Transition::Stopped(None),
            Transition::DeadlineSet(cx.now),
            Transition::DeadlinePassed { fetch: Ok(()) },
            Transition::Announced,
        ] {
            cx.ledger.change_job(job, Change::Phase(transition));
        }
        while shutdown.step(&mut cx, &cluster, &jobs, false) {}
        assert!(cx.links.down.is_shut_down());
        assert!(matches!(
            cx.actions.make_contiguous(),
            [HeadAction::StopListening, HeadAction::Exit]
        ));
    }
}
