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
    AwaitJobs,
    /// The jobs have had their time, and so have the front ends.
    Overdue,
    AwaitDaemons,
    /// The other components are saying their last.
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
        let daemons_wait = jobs.release_time() + CLOSING_WAIT;
        match self {
            Self::NotBegun if cx.end_reason().is_some() => {
                *self = Self::AwaitJobs;
                let graces =
                    cx.ledger.jobs.unfinished().map(|(_, job)| job.request.launch.kill_grace);
                let last_kill = cx.now + graces.max().unwrap_or_default();
                let mut deadline = last_kill + CONFIRMATION_WAIT + daemons_wait;
                // A front end that is out of touch could hear of its job's end from nobody else.
                if owes_answers
                    && cx.own_job().is_some_and(|job| cx.ledger.jobs.open(job).is_none())
                {
                    deadline = deadline.max(cx.now + time_to_return(cx.settings.policy.lease));
                }
                cx.timers.set(HeadTimer::Shutdown, deadline);
            }
            Self::AwaitJobs if owes_answers => return false,
            Self::AwaitJobs | Self::Overdue if cx.ledger.jobs.all_open().next().is_none() => {
                *self = Self::AwaitDaemons;
                cx.timers.set(HeadTimer::Shutdown, cx.now + daemons_wait);
                cx.act(HeadAction::StopListening);
                cx.links.down.shut_down();
                cx.emit(HeadEvent::Dvm(DvmEvent::Closing));
            }
            // They would not take the death of one head of several for the DVM's end.
            Self::AwaitDaemons if cx.settings.is_replicated() && cx.links.down.has_children() => {
                return false;
            }
            // An agent ends when its keeper has: nothing is left on that host.
            Self::AwaitDaemons if !cluster.launches().has_agents() => self.close(cx),
            Self::Closed => {
                *self = Self::Exited;
                cx.act(HeadAction::Exit);
            }
            _ => return false,
        }
        true
    }

    fn close(&mut self, cx: &mut Context) {
        *self = Self::Closed;
        cx.emit(HeadEvent::Dvm(DvmEvent::Closed));
    }
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::policy::OnFailure;

    use super::*;
    use crate::head::ledger::Change;
    use crate::head::testing;

    #[test]
    fn daemons_are_told_to_leave_only_once_the_jobs_have_ended() {
        let (mut cx, mut shutdown) = (testing::running(1), Shutdown::default());
        let job = testing::start(&mut cx, testing::request(1, OnFailure::Abort))[0].job();
        let (cluster, jobs) = (Cluster::new(&cx), Jobs::default());
        cx.end_dvm("enough");
        while shutdown.step(&mut cx, &cluster, &jobs, false) {}
        assert!(!cx.links.down.is_shut_down());
        shutdown.handle_timer(&mut cx);
        assert!(matches!(testing::events(&mut cx)[..], [_, HeadEvent::Dvm(DvmEvent::Overdue)]));

        cx.ledger.change_job(job, Change::Closed);
        while shutdown.step(&mut cx, &cluster, &jobs, false) {}
        assert!(cx.links.down.is_shut_down());
        assert!(matches!(
            cx.actions.make_contiguous(),
            [HeadAction::StopListening, HeadAction::Exit]
        ));
    }
}
