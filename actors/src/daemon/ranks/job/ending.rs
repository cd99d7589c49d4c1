//! The end of one rank or of a whole part: sweep what is left, read the last output, fetch files.

use actix::prelude::*;
use rlaunch_core::daemon::JobInput;

use super::JobActor;
use crate::daemon::gateway::GatewayMessage;
use crate::daemon::processes::{ProcessRequest, Scope};
use crate::daemon::ranks::fetch::Fetch;

/// How far the cleaning up after ranks that have exited has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JobStage {
    /// Their last processes are being killed.
    Sweeping,
    /// Their last output is being read.
    Draining,
    Fetching,
    Finished,
}

impl JobActor {
    pub(super) fn handle_sweep(&mut self, scope: Scope, ctx: &mut Context<Self>) {
        self.endings.insert(scope, JobStage::Draining);
        self.claims.release(scope.ranks());
        for (_, swept) in self.writing.range(scope.ranks()) {
            swept.send_replace(true);
        }
        self.advance(scope, ctx);
    }

    pub(super) fn end_if_all_exited(&mut self, ctx: &mut Context<Self>) {
        if self.running == 0 {
            if !self.endings.contains_key(&Scope::Job) {
                self.sweep(Scope::Job);
            }
            self.advance(Scope::Job, ctx);
        }
    }

    /// Goes on with the end of ranks that have been swept, once all their output has been read.
    pub(super) fn advance(&mut self, scope: Scope, ctx: &mut Context<Self>) {
        let is_draining = self.endings.get(&scope) == Some(&JobStage::Draining);
        if !is_draining || self.writing.range(scope.ranks()).next().is_some() {
            return;
        }
        match scope {
            Scope::Rank(rank) => {
                self.endings.remove(&scope);
                self.report(JobInput::Swept(rank));
            }
            Scope::Job => match self.fetch.take().filter(Fetch::has_begun) {
                Some(fetch) => self.send_files(fetch, ctx),
                None => self.finish(ctx),
            },
        }
    }

    fn send_files(&mut self, fetch: Fetch, ctx: &mut Context<Self>) {
        self.endings.insert(Scope::Job, JobStage::Fetching);
        let sending = fetch.run(self.context.reporter.clone(), self.context.throttled.clone());
        let then_finishing = sending.into_actor(self).map(|(), job, ctx| job.finish(ctx));
        self.fetching = Some(ctx.spawn(then_finishing));
    }

    pub(super) fn give_up_fetch(&mut self, ctx: &mut Context<Self>) {
        self.fetch = None;
        if let Some(fetching) = self.fetching.take() {
            ctx.cancel_future(fetching);
            self.finish(ctx);
        }
    }

    fn finish(&mut self, ctx: &mut Context<Self>) {
        self.endings.insert(Scope::Job, JobStage::Finished);
        self.report(JobInput::Finished);
        self.tell_gateway(GatewayMessage::Close);
        ctx.stop();
    }

    pub(super) fn sweep(&mut self, scope: Scope) {
        self.endings.insert(scope, JobStage::Sweeping);
        self.request(ProcessRequest::Sweep { attempt: self.context.reporter.id, scope });
    }
}
