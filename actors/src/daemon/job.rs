//! The actor for one job on this host. It knows when nothing of the job is left.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use bytes::Bytes;
use rlaunch_core::daemon::{Input, JobAction, JobInput};
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal, StartError};
use rlaunch_wire::{JobId, Rank, exit};
use tokio::sync::watch;

use super::actor::DaemonActor;
use super::processes::{Command, Processes};
use super::rank::{RankActor, RankMessage};
use super::spawn::Pipes;
use crate::driver::Feed;

/// How long a rank's children may go on writing to its pipes after the host's last rank has
/// exited. It lets a `tee` finish, and is too short to hold the job up.
const LINGER: Duration = Duration::from_millis(250);

/// The daemon actor's handle on a job.
pub(super) struct JobHandle {
    job: Addr<Job>,
    /// Set directly, so that a rank's next read already sees it.
    throttled: watch::Sender<bool>,
}

impl JobHandle {
    pub fn start(
        spec: Arc<JobSpec>,
        share: Share,
        daemon: Addr<DaemonActor>,
        processes: Addr<Processes>,
    ) -> Self {
        let (throttled, swept) = (watch::Sender::new(false), watch::Sender::new(false));
        let job = Job::create(|ctx| {
            let context = JobContext {
                id: spec.id,
                daemon,
                job: ctx.address(),
                throttled: throttled.subscribe(),
                swept: swept.subscribe(),
            };
            let running = share.size();
            processes.do_send(Command::Spawn(spec, share, ctx.address()));
            let (ranks, stage) = (BTreeMap::new(), Stage::Running);
            Job { context, processes, ranks, running, writing: 0, killed: false, stage, swept }
        });
        Self { job, throttled }
    }

    pub fn perform(&self, action: JobAction) {
        match action {
            JobAction::Throttle(throttled) => drop(self.throttled.send_replace(throttled)),
            action => self.job.do_send(JobMessage::Perform(action)),
        }
    }
}

/// What a job shares with its ranks.
#[derive(Clone)]
pub(super) struct JobContext {
    id: JobId,
    daemon: Addr<DaemonActor>,
    pub job: Addr<Job>,
    pub throttled: watch::Receiver<bool>,
    /// Set once no process of the job is left to write.
    pub swept: watch::Receiver<bool>,
}

impl JobContext {
    pub fn tell(&self, input: JobInput) {
        self.daemon.do_send(Feed(Input::Job(self.id, input)));
    }

    /// Returns when the daemon has acted on it.
    pub async fn tell_and_wait(&self, input: JobInput) {
        let _ = self.daemon.send(Feed(Input::Job(self.id, input))).await;
    }
}

/// Some input, which counts as consumed when the last rank that reads it lets it go.
pub(super) struct StdinChunk {
    pub bytes: Bytes,
    context: JobContext,
}

impl Drop for StdinChunk {
    fn drop(&mut self) {
        self.context.tell(JobInput::StdinConsumed);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum JobMessage {
    Perform(JobAction),
    Spawned(Rank, Pipes),
    AllSpawned {
        warnings: Vec<String>,
    },
    /// Also for a rank that never started.
    Reaped(Rank, ExitStatus),
    ExitReported,
    OutputEnded,
    Swept,
}

pub(super) struct Job {
    context: JobContext,
    processes: Addr<Processes>,
    ranks: BTreeMap<Rank, Addr<RankActor>>,
    /// The ranks whose exit the daemon has yet to hear of.
    running: u32,
    /// The ranks whose output has not ended.
    writing: u32,
    killed: bool,
    stage: Stage,
    swept: watch::Sender<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    Lingering,
    Sweeping,
    Draining,
    Finished,
}

impl Actor for Job {
    type Context = Context<Self>;
}

impl Handler<JobMessage> for Job {
    type Result = ();

    fn handle(&mut self, message: JobMessage, ctx: &mut Context<Self>) {
        match message {
            JobMessage::Perform(action) => self.perform(action),
            JobMessage::Spawned(rank, pipes) => self.adopt(rank, pipes),
            JobMessage::AllSpawned { warnings } => {
                self.context.tell(JobInput::Started { warnings })
            }
            JobMessage::Reaped(rank, status) => match self.ranks.remove(&rank) {
                Some(actor) => actor.do_send(RankMessage::Reaped(status)),
                None => {
                    self.context.tell(JobInput::Exited(rank, status));
                    self.running -= 1;
                }
            },
            JobMessage::ExitReported => self.running -= 1,
            JobMessage::OutputEnded => self.writing -= 1,
            JobMessage::Swept => {
                self.stage = Stage::Draining;
                self.swept.send_replace(true);
            }
        }
        self.advance(ctx);
    }
}

impl Job {
    fn perform(&mut self, action: JobAction) {
        let id = self.context.id;
        match action {
            JobAction::Signal(signal) => self.processes.do_send(Command::Signal(id, signal)),
            JobAction::Stop(signal) => {
                self.killed |= signal == Signal::KILL;
                self.processes.do_send(Command::Stop(id, signal));
            }
            JobAction::Stdin(bytes) => {
                let chunk = Arc::new(StdinChunk { bytes, context: self.context.clone() });
                self.ranks
                    .values()
                    .for_each(|rank| rank.do_send(RankMessage::Stdin(chunk.clone())));
            }
            JobAction::Pmi(rank, reply) => {
                if let Some(rank) = self.ranks.get(&rank) {
                    rank.do_send(RankMessage::Pmi(reply));
                }
            }
            JobAction::Spawn(..) | JobAction::Throttle(_) => {}
        }
    }

    fn adopt(&mut self, rank: Rank, pipes: Pipes) {
        match RankActor::launch(rank, pipes, self.context.clone()) {
            Ok(actor) => {
                self.ranks.insert(rank, actor);
                self.writing += 1;
            }
            // This fails the job, which ends the rank's process; its second exit is ignored.
            Err(error) => {
                let message = format!("cannot read a rank's output: {error}");
                let error = StartError { exit_code: exit::FAILED, message };
                self.context.tell(JobInput::Exited(rank, ExitStatus::NotStarted(error)));
            }
        }
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        match self.stage {
            _ if self.running > 0 => {}
            Stage::Running | Stage::Lingering if self.writing == 0 || self.killed => self.sweep(),
            Stage::Running => {
                self.stage = Stage::Lingering;
                ctx.run_later(LINGER, |job, _| job.sweep());
            }
            Stage::Draining if self.writing == 0 => {
                self.context.tell(JobInput::Finished);
                self.stage = Stage::Finished;
                ctx.stop();
            }
            _ => {}
        }
    }

    fn sweep(&mut self) {
        if matches!(self.stage, Stage::Running | Stage::Lingering) {
            self.stage = Stage::Sweeping;
            self.processes.do_send(Command::Sweep(self.context.id));
        }
    }
}
