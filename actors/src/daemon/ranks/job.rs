//! The actor for one job on this host. It knows when nothing of the job is left.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rlaunch_core::binding::Cpus;
use rlaunch_core::daemon::{JobAction, JobInput};
use rlaunch_core::text::ranges_of;
use rlaunch_wire::Rank;
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, StartError};
use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::pmix::PmixMessage;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::fetch::Fetch;
use super::rank::{RankActor, RankContext, RankEvent, RankMessage, SharedStdin};
use super::stdin_watch::StdinWatch;
use crate::daemon::gateway::{Gateway, GatewayMessage};
use crate::daemon::prepare::{HeldResources, Preparer, TopologyFile};
use crate::daemon::processes::{
    Heartbeat, Pipes, ProcessEvent, ProcessRequest, Processes, Programs, RankResources, Scope,
    start_error,
};
use crate::daemon::reporter::Reporter;
use crate::pmix::{BoundCpus, ServerConfig};

/// How long an order to stop waits for the job's programs to be looked up. One host's missing program
/// stops the job, and the message should name every host that lacks it.
const LOOKUP_WAIT: Duration = Duration::from_secs(1);

/// The daemon actor's handle on a job.
pub(in crate::daemon) struct JobHandle {
    job: Addr<JobActor>,
    /// Set directly, so that a rank's next read already sees it.
    throttled: watch::Sender<bool>,
}

impl JobHandle {
    pub fn start(
        spec: Arc<JobSpec>,
        share: Share,
        reporter: Reporter,
        processes: Addr<Processes>,
        preparer: &Rc<Preparer>,
    ) -> Self {
        let throttled = watch::Sender::new(false);
        let job = JobActor::create(|ctx| {
            let running = share.size();
            let host = preparer.host.name.clone();
            let config = ServerConfig {
                host,
                spec: spec.clone(),
                share: share.clone(),
                cpus: BTreeMap::new(),
            };
            let (gateway, port) = match Gateway::open(config, reporter.clone(), processes.clone()) {
                Ok((gateway, port)) => (Some(gateway), Ok(port)),
                Err(error) => (None, Err(error)),
            };
            let go = Some(JobActor::prepare(&spec, &share, preparer, &reporter, ctx));
            let fetch = Fetch::of(&spec, &share);
            let topology = share.shares_topology().then(|| preparer.topology.clone());
            processes.do_send(ProcessRequest::AddJob(spec, share, port, ctx.address().recipient()));
            JobActor {
                reporter,
                throttled: throttled.subscribe(),
                processes,
                gateway,
                preparer: preparer.clone(),
                topology,
                ranks: BTreeMap::new(),
                running,
                writing: BTreeMap::new(),
                heartbeats: BTreeMap::new(),
                stdin_watch: StdinWatch::default(),
                lingering: BTreeSet::new(),
                endings: BTreeMap::new(),
                go,
                claims: HeldResources::default(),
                fetch,
                fetching: None,
            }
        });
        Self { job, throttled }
    }

    pub fn perform(&self, action: JobAction) {
        match action {
            JobAction::Throttle(throttled) => drop(self.throttled.send_replace(throttled)),
            action => self.job.do_send(Perform(action)),
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Perform(JobAction);

struct JobActor {
    reporter: Reporter,
    throttled: watch::Receiver<bool>,
    processes: Addr<Processes>,
    gateway: Option<Addr<Gateway>>,
    preparer: Rc<Preparer>,
    topology: Option<Rc<TopologyFile>>,
    ranks: BTreeMap<Rank, Addr<RankActor>>,
    /// How many ranks' exits the daemon has yet to hear of.
    running: u32,
    /// The ranks whose output has not ended, each with a flag to set once it has been swept.
    writing: BTreeMap<Rank, watch::Sender<bool>>,
    heartbeats: BTreeMap<Rank, Arc<Heartbeat>>,
    stdin_watch: StdinWatch,
    /// The ranks whose first process has exited, and whose others are waited for.
    lingering: BTreeSet<Rank>,
    endings: BTreeMap<Scope, JobStage>,
    go: Option<oneshot::Sender<Option<Rendezvous>>>,
    claims: HeldResources,
    /// `None` once there is no use in sending files back.
    fetch: Option<Fetch>,
    fetching: Option<SpawnHandle>,
}

/// How far the cleaning up after ranks that have exited has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JobStage {
    Sweeping,
    Draining,
    Fetching,
    Finished,
}

impl Actor for JobActor {
    type Context = Context<Self>;
}

impl Handler<Perform> for JobActor {
    type Result = ();

    fn handle(&mut self, Perform(action): Perform, ctx: &mut Context<Self>) {
        self.perform(action, ctx);
        self.end_if_all_exited(ctx);
    }
}

impl Handler<ProcessEvent> for JobActor {
    type Result = ();

    fn handle(&mut self, event: ProcessEvent, ctx: &mut Context<Self>) {
        match event {
            ProcessEvent::Spawned(rank, pipes) => self.adopt(rank, pipes, ctx),
            ProcessEvent::Report(input) => self.reporter.tell(input),
            ProcessEvent::Lingers(rank) => {
                self.lingering.insert(rank);
                self.reporter.tell(JobInput::Lingers(rank));
                self.tell_if_output_closed(rank);
            }
            ProcessEvent::Reaped(rank, status) => {
                self.lingering.remove(&rank);
                match self.ranks.remove(&rank) {
                    Some(actor) => actor.do_send(RankMessage::Reaped(status)),
                    None => {
                        self.reporter.tell(JobInput::Exited(rank, status));
                        self.running -= 1;
                    }
                }
            }
            ProcessEvent::Swept(scope) => {
                self.endings.insert(scope, JobStage::Draining);
                self.claims.release(scope.ranks());
                self.writing
                    .range(scope.ranks())
                    .for_each(|(_, swept)| _ = swept.send_replace(true));
                self.advance(scope, ctx);
            }
        }
        self.end_if_all_exited(ctx);
    }
}

impl Handler<RankEvent> for JobActor {
    type Result = ();

    fn handle(&mut self, event: RankEvent, ctx: &mut Context<Self>) {
        match event {
            RankEvent::ExitReported => self.running -= 1,
            RankEvent::OutputEnded(rank) => {
                self.reporter.tell(JobInput::OutputEnded(rank));
                self.writing.remove(&rank);
                self.tell_if_output_closed(rank);
                self.advance(Scope::Rank(rank), ctx);
            }
        }
        self.end_if_all_exited(ctx);
    }
}

impl JobActor {
    /// Returns the sender for the head's `Go`, which lets the ranks start.
    fn prepare(
        spec: &Arc<JobSpec>,
        share: &Share,
        preparer: &Rc<Preparer>,
        reporter: &Reporter,
        ctx: &mut Context<Self>,
    ) -> oneshot::Sender<Option<Rendezvous>> {
        let (go, on_go) = oneshot::channel();
        let prepared =
            preparer.clone().prepare(spec.clone(), share.clone(), reporter.clone(), on_go);
        let mut prepared = Box::pin(prepared);
        // A job with needs waits for the head's `Go`, so its mailbox must stay open.
        if spec.launch.needs.are_any() {
            ctx.spawn(fut::wrap_future(prepared).map(Self::finish_preparing));
        } else {
            let soon = async { timeout(LOOKUP_WAIT, &mut prepared).await.map_err(|_| prepared) };
            ctx.wait(fut::wrap_future(soon).map(|soon, job: &mut Self, ctx| match soon {
                Ok(prepared) => Self::finish_preparing(prepared, job, ctx),
                Err(later) => _ = ctx.spawn(fut::wrap_future(later).map(Self::finish_preparing)),
            }));
        }
        go
    }

    fn finish_preparing(
        prepared: Result<(RankResources, Programs, HeldResources), StartError>,
        job: &mut Self,
        _: &mut Context<Self>,
    ) {
        let resources = prepared.map(|(resources, programs, claims)| {
            job.claims = claims;
            job.tell_gateway(&resources.cpus);
            if let Some(fetch) = &mut job.fetch {
                fetch.begin(&programs, &job.preparer, &job.reporter);
            }
            (resources, programs).into()
        });
        job.processes.do_send(ProcessRequest::Prepared(job.reporter.id, resources));
    }

    fn tell_gateway(&self, bound: &BTreeMap<Rank, Cpus>) {
        let described = bound.iter().map(|(&rank, cpus)| {
            let locality = self.preparer.host.hardware.locality(cpus);
            (rank, BoundCpus { cpuset: format!("hwloc:{}", ranges_of(cpus)), locality })
        });
        if let Some(gateway) = &self.gateway {
            gateway.do_send(GatewayMessage::Bound(described.collect()));
        }
    }

    fn perform(&mut self, action: JobAction, ctx: &mut Context<Self>) {
        let id = self.reporter.id;
        match action {
            JobAction::Go(rendezvous) => drop(self.go.take().map(|go| go.send(rendezvous))),
            JobAction::Signal(signal) => self.processes.do_send(ProcessRequest::Signal(id, signal)),
            JobAction::Stop(signal) => self.processes.do_send(ProcessRequest::Stop(id, signal)),
            JobAction::BeginGrace(signal) => {
                self.processes.do_send(ProcessRequest::BeginGrace(id, signal))
            }
            JobAction::StopRank(rank, signal) => {
                self.processes.do_send(ProcessRequest::StopRank(id, rank, signal))
            }
            JobAction::Sweep(rank) => self.sweep(Scope::Rank(rank)),
            JobAction::TakePulse => {
                let alive =
                    self.heartbeats.iter().filter(|(_, heartbeat)| heartbeat.take_activity());
                // A rank that lingers has done its part, so its silence is no hang.
                let alive = alive.map(|(rank, _)| rank).chain(&self.lingering);
                self.reporter.tell(JobInput::Pulse(alive.copied().collect()));
            }
            JobAction::Stdin(bytes) => {
                let chunk = Arc::new(SharedStdin { bytes, reporter: Some(self.reporter.clone()) });
                self.ranks
                    .values()
                    .for_each(|rank| rank.do_send(RankMessage::Stdin(chunk.clone())));
            }
            JobAction::WatchStdin => {
                ctx.spawn(fut::wrap_future(self.stdin_watch.clone().run(self.reporter.clone())));
            }
            JobAction::Batch(rank, bytes) => {
                let batch = RankMessage::Stdin(SharedStdin { bytes, reporter: None }.into());
                if let Some(runner) = self.ranks.get(&rank) {
                    runner.do_send(batch);
                }
            }
            JobAction::Resize(size) => {
                self.ranks.values().for_each(|rank| rank.do_send(RankMessage::Resize(size)))
            }
            JobAction::GiveUpFetch => {
                self.fetch = None;
                if let Some(fetching) = self.fetching.take() {
                    ctx.cancel_future(fetching);
                    self.finish(ctx);
                }
            }
            JobAction::Pmi(rank, reply) => {
                if let Some(rank) = self.ranks.get(&rank) {
                    rank.do_send(RankMessage::Pmi(reply));
                }
            }
            JobAction::Pmix(message) => {
                if let PmixMessage::Release(ranks) = &message {
                    self.processes.do_send(ProcessRequest::Release(id, ranks.clone()));
                }
                self.gateway
                    .iter()
                    .for_each(|gateway| gateway.do_send(GatewayMessage::ToServer(message.clone())));
            }
            JobAction::Spawn(..) | JobAction::Throttle(_) => {}
        }
    }

    fn adopt(&mut self, rank: Rank, pipes: Pipes, ctx: &Context<Self>) {
        let swept = watch::Sender::new(false);
        self.heartbeats.extend(pipes.heartbeat.clone().map(|heartbeat| (rank, heartbeat)));
        self.stdin_watch.add(pipes.stdin.as_ref());
        let context = RankContext {
            reporter: self.reporter.clone(),
            job: ctx.address().recipient(),
            throttled: self.throttled.clone(),
            topology: self.topology.clone(),
        };
        match RankActor::launch(rank, pipes, &swept, context) {
            Ok(actor) => {
                self.ranks.insert(rank, actor);
                self.writing.insert(rank, swept);
            }
            // This fails the job, which ends the rank's process; its second exit is ignored.
            Err(error) => {
                let error = start_error::from_io("cannot read a rank's output", &error);
                self.reporter.tell(JobInput::Exited(rank, ExitStatus::NotStarted(error)));
            }
        }
    }

    fn tell_if_output_closed(&self, rank: Rank) {
        if self.lingering.contains(&rank) && !self.writing.contains_key(&rank) {
            self.processes.do_send(ProcessRequest::OutputClosed(self.reporter.id, rank));
        }
    }

    fn end_if_all_exited(&mut self, ctx: &mut Context<Self>) {
        if self.running == 0 {
            if !self.endings.contains_key(&Scope::Job) {
                self.sweep(Scope::Job);
            }
            self.advance(Scope::Job, ctx);
        }
    }

    fn advance(&mut self, scope: Scope, ctx: &mut Context<Self>) {
        let is_quiet = self.writing.range(scope.ranks()).next().is_none();
        match (self.endings.get(&scope), scope) {
            (Some(JobStage::Draining), Scope::Rank(rank)) if is_quiet => {
                self.endings.remove(&scope);
                self.reporter.tell(JobInput::Swept(rank));
            }
            (Some(JobStage::Draining), Scope::Job) if is_quiet => {
                match self.fetch.take().filter(Fetch::has_begun) {
                    Some(fetch) => self.send_files(fetch, ctx),
                    None => self.finish(ctx),
                }
            }
            _ => {}
        }
    }

    fn send_files(&mut self, fetch: Fetch, ctx: &mut Context<Self>) {
        self.endings.insert(Scope::Job, JobStage::Fetching);
        let sent = fetch.run(self.reporter.clone(), self.throttled.clone()).into_actor(self);
        self.fetching = Some(ctx.spawn(sent.map(|(), job, ctx| job.finish(ctx))));
    }

    fn finish(&mut self, ctx: &mut Context<Self>) {
        self.endings.insert(Scope::Job, JobStage::Finished);
        self.reporter.tell(JobInput::Finished);
        self.gateway.iter().for_each(|gateway| gateway.do_send(GatewayMessage::Close));
        ctx.stop();
    }

    fn sweep(&mut self, scope: Scope) {
        self.endings.insert(scope, JobStage::Sweeping);
        self.processes.do_send(ProcessRequest::Sweep(self.reporter.id, scope));
    }
}
