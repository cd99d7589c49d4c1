//! Carries out what the core has decided.

use std::io;

use actix::prelude::*;
use rlaunch_core::daemon::{DaemonAction, DaemonInput, JobAction, ResourceAction, ResourceInput};
use rlaunch_os as os;
use rlaunch_wire::client::Opening;
use rlaunch_wire::{AttemptId, JobId};

use super::DaemonActor;
use crate::daemon::callers::CallerSockets;
use crate::daemon::executor::ExecutorHandle;
use crate::daemon::keeper::ToKeeper;
use crate::daemon::ranks::JobHandle;
use crate::daemon::reporter::Reporter;
use crate::daemon::survey;

impl DaemonActor {
    pub(super) fn perform(&mut self, action: DaemonAction, ctx: &mut Context<Self>) {
        match action {
            DaemonAction::Dial { link, contact, transports } => {
                self.uplinks.dial(link, contact, transports, self.endpoint.clone(), ctx);
            }
            DaemonAction::SendUp(link, message) => self.uplinks.send(link, message),
            DaemonAction::HangUp(link) => self.uplinks.hang_up(link, ctx),
            DaemonAction::SendDown(child, message) => self.children.send(child, message),

            DaemonAction::Job(attempt, action) => self.perform_for_part(attempt, action, ctx),
            DaemonAction::Resources(job, action) => self.perform_for_resources(job, action, ctx),
            DaemonAction::Ask { inquirer, inquiry } => {
                let answer = survey::answer(inquiry, self.endpoint.clone(), self.processes.clone());
                let input = async move { DaemonInput::Answer { inquirer, answer: answer.await } };
                self.feed_later(input, ctx);
            }

            DaemonAction::FeedKeeper { deadline, respawns } => self.keeper.feed(deadline, respawns),
            DaemonAction::HeadMoved(address) => self.keeper.tell(&ToKeeper::HeadAt(address)),
            DaemonAction::ReplicasChanged(replicas) => {
                self.keeper.tell(&ToKeeper::Replicas(replicas));
            }

            DaemonAction::OpenCallsWith(opening) => {
                if let Err(error) = self.open_calls_with(opening, ctx) {
                    log::warn!("cannot take calls: {}", os::diagnose(&error));
                }
            }
            DaemonAction::Reply { caller, reply } => {
                if let Some(callers) = &self.callers {
                    callers.send(caller, *reply);
                }
            }

            DaemonAction::Log { is_warning: true, message } => log::warn!("{message}"),
            DaemonAction::Log { is_warning: false, message } => log::info!("{message}"),
            DaemonAction::Exit(departure) => self.exit(departure),
        }
    }

    fn perform_for_part(&mut self, attempt: AttemptId, action: JobAction, ctx: &Context<Self>) {
        let reporter = || Reporter { id: attempt, daemon: ctx.address().recipient() };
        match action {
            JobAction::Spawn { spec, share } => {
                let processes = self.processes.clone();
                let job = JobHandle::start(spec, share, reporter(), processes, &self.preparer);
                self.jobs.insert(attempt, job);
            }
            JobAction::RunExecutor(spec) => {
                let processes = self.processes.clone();
                let executor = ExecutorHandle::start(spec, reporter(), processes, &self.preparer);
                self.executors.insert(attempt, executor);
            }
            action => {
                if let Some(job) = self.jobs.get(&attempt) {
                    job.perform(action);
                } else if let Some(executor) = self.executors.get(&attempt) {
                    executor.perform(action);
                }
            }
        }
    }

    fn perform_for_resources(
        &mut self,
        job: JobId,
        action: ResourceAction,
        ctx: &mut Context<Self>,
    ) {
        match action {
            ResourceAction::Store(piece) => self.preparer.store(job, piece),
            ResourceAction::Read(number) => {
                let reading = self.preparer.read(job, number);
                let input = async move {
                    let piece = reading.await;
                    DaemonInput::Resources(job, ResourceInput::Read { number, piece })
                };
                self.feed_later(input, ctx);
            }
            ResourceAction::Fetched(attempt) => self.preparer.note_fetched(attempt),
            ResourceAction::CleanUp => {
                let cleaning = self.preparer.clean_up(Some(job));
                let input = async move {
                    let warnings = cleaning.await;
                    DaemonInput::Resources(job, ResourceInput::CleanedUp(warnings))
                };
                self.feed_later(input, ctx);
            }
        }
    }

    /// With the first opening, the daemon begins to take the calls of front ends.
    fn open_calls_with(&mut self, opening: Opening, ctx: &Context<Self>) -> io::Result<()> {
        if let Some(callers) = &self.callers {
            callers.open_with(opening);
            return Ok(());
        }
        let listener = match self.early_listener.take() {
            Some(listener) => listener,
            None => self.dvm.listen()?,
        };
        self.callers = Some(CallerSockets::accept(listener, opening, ctx.address().recipient())?);
        Ok(())
    }
}
