//! The actor for one job on this host. It knows when nothing of the job is left.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use bytes::Bytes;
use rlaunch_core::daemon::{Input, JobAction, JobInput};
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal, StartError};
use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::pmix::Mail;
use rlaunch_wire::{AttemptId, Rank};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::actor::DaemonActor;
use super::gateway::{Gateway, GatewayMessage};
use super::processes::{Command, Processes, Scope};
use super::program::{self, Programs};
use super::provisions::{Holdings, Outfit, Provisions};
use super::rank::{RankActor, RankMessage};
use super::spawn::Pipes;
use super::vitals::Vitals;
use crate::driver::Feed;
use crate::pmix::Briefing;

/// How long a rank's children may go on writing to its pipes once they are due to be
/// swept. It lets a `tee` finish, and is too short to hold the job up.
const LINGER: Duration = Duration::from_millis(250);
/// How long an order to stop waits for the job's programs to be looked up. One host's missing program
/// stops the job, and the message should name every host that lacks it.
const LOOKUP_WAIT: Duration = Duration::from_secs(1);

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
        provisions: &Rc<Provisions>,
    ) -> Self {
        let throttled = watch::Sender::new(false);
        let job = Job::create(|ctx| {
            let context = JobContext {
                id: spec.id,
                daemon,
                job: ctx.address(),
                throttled: throttled.subscribe(),
            };
            let running = share.size();
            let host = provisions.site.host.clone();
            let briefing = Briefing { host, spec: spec.clone(), share: share.clone() };
            let (gateway, port) = match Gateway::open(briefing, context.clone(), processes.clone())
            {
                Ok((gateway, port)) => (Some(gateway), Ok(port)),
                Err(error) => (None, Err(error)),
            };
            let go = Some(Job::prepare(&spec, &share, provisions, &context, ctx));
            processes.do_send(Command::Spawn(spec, share, port, ctx.address()));
            let (ranks, writing, vitals, endings, holdings) = Default::default();
            Job {
                context,
                processes,
                gateway,
                ranks,
                running,
                writing,
                vitals,
                killed: false,
                endings,
                go,
                holdings,
            }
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
    pub id: AttemptId,
    daemon: Addr<DaemonActor>,
    pub job: Addr<Job>,
    pub throttled: watch::Receiver<bool>,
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
    /// For the daemon, in its turn among the rest.
    Tell(JobInput),
    /// Also for a rank that never started.
    Reaped(Rank, ExitStatus),
    ExitReported,
    OutputEnded(Rank),
    Swept(Scope),
}

pub(super) struct Job {
    context: JobContext,
    processes: Addr<Processes>,
    gateway: Option<Addr<Gateway>>,
    ranks: BTreeMap<Rank, Addr<RankActor>>,
    /// The ranks whose exit the daemon has yet to hear of.
    running: u32,
    /// The ranks whose output has not ended, each with the word that it has been swept.
    writing: BTreeMap<Rank, watch::Sender<bool>>,
    vitals: BTreeMap<Rank, Arc<Vitals>>,
    killed: bool,
    endings: BTreeMap<Scope, Stage>,
    go: Option<oneshot::Sender<Option<Rendezvous>>>,
    holdings: Holdings,
}

/// How far the cleaning up after ranks that have exited has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Exited,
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
            JobMessage::Perform(action) => self.perform(action, ctx),
            JobMessage::Spawned(rank, pipes) => self.adopt(rank, pipes),
            JobMessage::Tell(input) => self.context.tell(input),
            JobMessage::Reaped(rank, status) => match self.ranks.remove(&rank) {
                Some(actor) => actor.do_send(RankMessage::Reaped(status)),
                None => {
                    self.context.tell(JobInput::Exited(rank, status));
                    self.running -= 1;
                }
            },
            JobMessage::ExitReported => self.running -= 1,
            JobMessage::OutputEnded(rank) => {
                self.writing.remove(&rank);
                self.advance(Scope::Rank(rank), ctx);
            }
            JobMessage::Swept(scope) => {
                self.endings.insert(scope, Stage::Draining);
                self.holdings.give_up(|rank| scope.ranks().contains(rank));
                self.writing
                    .range(scope.ranks())
                    .for_each(|(_, swept)| _ = swept.send_replace(true));
                self.advance(scope, ctx);
            }
        }
        if self.running == 0 {
            self.endings.entry(Scope::Job).or_insert(Stage::Exited);
            self.advance(Scope::Job, ctx);
        }
    }
}

impl Job {
    /// Returns the means to let the ranks start.
    fn prepare(
        spec: &Arc<JobSpec>,
        share: &Share,
        provisions: &Rc<Provisions>,
        context: &JobContext,
        ctx: &mut Context<Self>,
    ) -> oneshot::Sender<Option<Rendezvous>> {
        let (go, on_go) = oneshot::channel();
        let prepared =
            provisions.clone().prepare(spec.clone(), share.clone(), context.clone(), on_go);
        let mut prepared = Box::pin(prepared);
        // With needs it takes orders meanwhile, since it waits for one.
        if spec.launch.needs.are_any() {
            ctx.spawn(fut::wrap_future(prepared).map(Self::provide));
        } else {
            let soon = async { timeout(LOOKUP_WAIT, &mut prepared).await.map_err(|_| prepared) };
            ctx.wait(fut::wrap_future(soon).map(|soon, job: &mut Self, ctx| match soon {
                Ok(prepared) => Self::provide(prepared, job, ctx),
                Err(later) => _ = ctx.spawn(fut::wrap_future(later).map(Self::provide)),
            }));
        }
        go
    }

    fn provide(
        prepared: Result<(Outfit, Programs, Holdings), StartError>,
        job: &mut Self,
        _: &mut Context<Self>,
    ) {
        let outfit = prepared.map(|(outfit, programs, holdings)| {
            job.holdings = holdings;
            (outfit, programs).into()
        });
        job.processes.do_send(Command::Provide(job.context.id, outfit));
    }

    fn perform(&mut self, action: JobAction, ctx: &mut Context<Self>) {
        let id = self.context.id;
        match action {
            JobAction::Go(rendezvous) => drop(self.go.take().map(|go| go.send(rendezvous))),
            JobAction::Signal(signal) => self.processes.do_send(Command::Signal(id, signal)),
            JobAction::Stop(signal) => {
                self.killed |= signal == Signal::KILL;
                self.processes.do_send(Command::Stop(id, signal));
            }
            JobAction::StopRank(rank, signal) => {
                self.processes.do_send(Command::StopRank(id, rank, signal))
            }
            JobAction::Sweep(rank) => {
                self.endings.insert(Scope::Rank(rank), Stage::Exited);
                self.advance(Scope::Rank(rank), ctx);
            }
            JobAction::TakePulse => {
                let alive = self.vitals.iter().filter(|(_, vitals)| vitals.take_pulse());
                self.context.tell(JobInput::Pulse(alive.map(|(&rank, _)| rank).collect()));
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
            JobAction::Pmix(mail) => {
                if let Mail::Release(ranks) = &mail {
                    self.processes.do_send(Command::Release(id, ranks.clone()));
                }
                self.gateway
                    .iter()
                    .for_each(|gateway| gateway.do_send(GatewayMessage::Mail(mail.clone())));
            }
            JobAction::Spawn(..) | JobAction::Throttle(_) => {}
        }
    }

    fn adopt(&mut self, rank: Rank, pipes: Pipes) {
        let swept = watch::Sender::new(false);
        self.vitals.extend(pipes.vitals.clone().map(|vitals| (rank, vitals)));
        match RankActor::launch(rank, pipes, &swept, self.context.clone()) {
            Ok(actor) => {
                self.ranks.insert(rank, actor);
                self.writing.insert(rank, swept);
            }
            // This fails the job, which ends the rank's process; its second exit is ignored.
            Err(error) => {
                let error = program::failure("cannot read a rank's output", &error);
                self.context.tell(JobInput::Exited(rank, ExitStatus::NotStarted(error)));
            }
        }
    }

    fn advance(&mut self, scope: Scope, ctx: &mut Context<Self>) {
        let is_quiet = self.writing.range(scope.ranks()).next().is_none();
        match (self.endings.get(&scope), scope) {
            (Some(Stage::Exited | Stage::Lingering), _) if is_quiet || self.killed => {
                self.sweep(scope)
            }
            (Some(Stage::Exited), _) => {
                self.endings.insert(scope, Stage::Lingering);
                ctx.run_later(LINGER, move |job, _| job.sweep(scope));
            }
            (Some(Stage::Draining), Scope::Rank(rank)) if is_quiet => {
                self.endings.remove(&scope);
                self.context.tell(JobInput::Swept(rank));
            }
            (Some(Stage::Draining), Scope::Job) if is_quiet => {
                self.endings.insert(scope, Stage::Finished);
                self.context.tell(JobInput::Finished);
                self.gateway.iter().for_each(|gateway| gateway.do_send(GatewayMessage::Close));
                ctx.stop();
            }
            _ => {}
        }
    }

    fn sweep(&mut self, scope: Scope) {
        if let Some(stage @ (Stage::Exited | Stage::Lingering)) = self.endings.get_mut(&scope) {
            *stage = Stage::Sweeping;
            self.processes.do_send(Command::Sweep(self.context.id, scope));
        }
    }
}
