//! The actor for one part: a job's ranks on this host. It knows when nothing of the part is left.

mod ending;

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

use self::ending::JobStage;
use super::context::RankContext;
use super::fetch::Fetch;
use super::rank::{RankActor, RankEvent, RankMessage};
use super::stdin::SharedStdin;
use super::stdin_watch::StdinWatch;
use crate::daemon::gateway::{Gateway, GatewayMessage};
use crate::daemon::prepare::{HeldResources, Prepared, Preparer};
use crate::daemon::processes::{
    Heartbeat, Pipes, ProcessEvent, ProcessRequest, Processes, Scope, start_error,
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
        let context = RankContext {
            reporter,
            throttled: throttled.subscribe(),
            topology: share.shares_topology().then(|| preparer.topology.clone()),
        };
        let preparer = preparer.clone();
        let job =
            JobActor::create(|ctx| JobActor::new(spec, share, context, processes, preparer, ctx));
        Self { job, throttled }
    }

    pub fn perform(&self, action: JobAction) {
        match action {
            JobAction::Throttle(throttled) => {
                self.throttled.send_replace(throttled);
            }
            action => self.job.do_send(Perform(action)),
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Perform(JobAction);

struct JobActor {
    context: RankContext,
    processes: Addr<Processes>,
    gateway: Option<Addr<Gateway>>,
    preparer: Rc<Preparer>,
    /// The ranks that have started and have not been reaped.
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
    /// Lets the ranks start, once all the job's hosts are prepared.
    go: Option<oneshot::Sender<Option<Rendezvous>>>,
    claims: HeldResources,
    /// `None` once there is no use in sending files back.
    fetch: Option<Fetch>,
    fetching: Option<SpawnHandle>,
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
            ProcessEvent::Spawned { rank, pipes } => self.adopt(rank, pipes, ctx),
            ProcessEvent::Report(input) => self.report(input),
            ProcessEvent::Lingers(rank) => {
                self.lingering.insert(rank);
                self.report(JobInput::Lingers(rank));
                self.tell_if_output_closed(rank);
            }
            ProcessEvent::Reaped { rank, status } => self.handle_exit(rank, status),
            ProcessEvent::Swept(scope) => self.handle_sweep(scope, ctx),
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
                self.report(JobInput::OutputEnded(rank));
                self.writing.remove(&rank);
                self.tell_if_output_closed(rank);
                self.advance(Scope::Rank(rank), ctx);
            }
        }
        self.end_if_all_exited(ctx);
    }
}

impl JobActor {
    fn new(
        spec: Arc<JobSpec>,
        share: Share,
        context: RankContext,
        processes: Addr<Processes>,
        preparer: Rc<Preparer>,
        ctx: &mut Context<Self>,
    ) -> Self {
        let config = ServerConfig {
            host: preparer.host.name.clone(),
            spec: spec.clone(),
            share: share.clone(),
            cpus: BTreeMap::new(),
        };
        let opened = Gateway::open(config, context.reporter.clone(), processes.clone());
        let (gateway, gateway_port) = match opened {
            Ok((gateway, port)) => (Some(gateway), Ok(port)),
            Err(error) => (None, Err(error)),
        };
        let mut job = Self {
            context,
            processes,
            gateway,
            preparer,
            ranks: BTreeMap::new(),
            running: share.size(),
            writing: BTreeMap::new(),
            heartbeats: BTreeMap::new(),
            stdin_watch: StdinWatch::default(),
            lingering: BTreeSet::new(),
            endings: BTreeMap::new(),
            go: None,
            claims: HeldResources::default(),
            fetch: Fetch::of(&spec),
            fetching: None,
        };
        job.prepare(&spec, &share, ctx);
        let events = ctx.address().recipient();
        job.request(ProcessRequest::AddJob { spec, share, gateway_port, events });
        job
    }

    fn report(&self, input: JobInput) {
        self.context.reporter.tell(input);
    }

    fn request(&self, request: ProcessRequest) {
        self.processes.do_send(request);
    }

    fn tell_rank(&self, rank: Rank, message: RankMessage) {
        if let Some(actor) = self.ranks.get(&rank) {
            actor.do_send(message);
        }
    }

    fn tell_all_ranks(&self, message: impl Fn() -> RankMessage) {
        for actor in self.ranks.values() {
            actor.do_send(message());
        }
    }

    fn tell_gateway(&self, message: GatewayMessage) {
        if let Some(gateway) = &self.gateway {
            gateway.do_send(message);
        }
    }

    fn prepare(&mut self, spec: &Arc<JobSpec>, share: &Share, ctx: &mut Context<Self>) {
        let (go, on_go) = oneshot::channel();
        self.go = Some(go);
        let reporter = self.context.reporter.clone();
        let preparation =
            self.preparer.clone().prepare(spec.clone(), share.clone(), reporter, on_go);
        let mut preparation = Box::pin(preparation);

        // A job with needs waits for the head's `Go`, so its mailbox must stay open.
        if spec.launch.needs.are_any() {
            ctx.spawn(fut::wrap_future(preparation).map(Self::finish_preparing));
            return;
        }
        let first_moments = async {
            match timeout(LOOKUP_WAIT, &mut preparation).await {
                Ok(prepared) => Ok(prepared),
                Err(_) => Err(preparation),
            }
        };
        ctx.wait(first_moments.into_actor(self).map(|outcome, job, ctx| match outcome {
            Ok(prepared) => Self::finish_preparing(prepared, job, ctx),
            Err(unfinished) => {
                ctx.spawn(fut::wrap_future(unfinished).map(Self::finish_preparing));
            }
        }));
    }

    fn finish_preparing(
        prepared: Result<Prepared, StartError>,
        job: &mut Self,
        ctx: &mut Context<Self>,
    ) {
        let mut watching = None;
        let result = match prepared {
            Ok(Prepared { resources, held }) => {
                job.claims = held;
                job.describe_binding(&resources.cpus);
                if let Some(fetch) = &mut job.fetch {
                    let RankContext { reporter, throttled, .. } = &job.context;
                    watching = fetch.begin(
                        &resources.programs,
                        &job.preparer,
                        reporter,
                        throttled.clone(),
                    );
                }
                Ok(Box::new(resources))
            }
            Err(error) => Err(error),
        };
        let attempt = job.context.reporter.id;
        let Some(watching) = watching else {
            return job.request(ProcessRequest::Prepared { attempt, result });
        };
        ctx.spawn(watching.into_actor(job).map(move |watched, job, _| {
            job.request(ProcessRequest::Prepared { attempt, result: watched.and(result) });
        }));
    }

    /// Tells the PMIx server which CPUs each rank has.
    fn describe_binding(&self, bound: &BTreeMap<Rank, Cpus>) {
        let described = bound.iter().map(|(&rank, cpus)| {
            let locality = self.preparer.host.hardware.locality(cpus);
            (rank, BoundCpus { cpuset: format!("hwloc:{}", ranges_of(cpus)), locality })
        });
        self.tell_gateway(GatewayMessage::Bound(described.collect()));
    }

    fn perform(&mut self, action: JobAction, ctx: &mut Context<Self>) {
        let attempt = self.context.reporter.id;
        match action {
            JobAction::Go(rendezvous) => {
                if let Some(go) = self.go.take() {
                    let _ = go.send(rendezvous);
                }
            }
            JobAction::Signal(signal) => self.request(ProcessRequest::Signal { attempt, signal }),
            JobAction::Stop(signal) => self.request(ProcessRequest::Stop { attempt, signal }),
            JobAction::BeginGrace(signal) => {
                self.request(ProcessRequest::BeginGrace { attempt, signal })
            }
            JobAction::StopRank { rank, signal } => {
                self.request(ProcessRequest::StopRank { attempt, rank, signal })
            }
            JobAction::Sweep(rank) => self.sweep(Scope::Rank(rank)),
            JobAction::TakePulse => self.report_pulse(),
            JobAction::Stdin(bytes) => {
                let chunk =
                    Arc::new(SharedStdin { bytes, reporter: self.context.reporter.clone() });
                self.tell_all_ranks(|| RankMessage::Stdin(chunk.clone()));
            }
            JobAction::WatchStdin => {
                let watch = self.stdin_watch.clone().run(self.context.reporter.clone());
                ctx.spawn(fut::wrap_future(watch));
            }
            JobAction::Resize(size) => self.tell_all_ranks(|| RankMessage::Resize(size)),
            JobAction::GiveUpFetch => self.give_up_fetch(ctx),
            JobAction::Pmi { rank, reply } => self.tell_rank(rank, RankMessage::Pmi(reply)),
            JobAction::Pmix(message) => {
                if let PmixMessage::Release(ranks) = &message {
                    self.request(ProcessRequest::Release { attempt, ranks: ranks.clone() });
                }
                self.tell_gateway(GatewayMessage::ToServer(message));
            }
            // `JobHandle` is made for the one, and carries out the other.
            JobAction::Spawn { .. } | JobAction::Throttle(_) => {}
            // These are for a task list.
            JobAction::RunExecutor(_) | JobAction::ToExecutor(_) | JobAction::RetireExecutor => {}
        }
    }

    fn report_pulse(&self) {
        // A rank that lingers has done its part, so its silence is no hang.
        let mut alive = self.lingering.clone();
        for (&rank, heartbeat) in &self.heartbeats {
            if heartbeat.take_activity() {
                alive.insert(rank);
            }
        }
        self.report(JobInput::Pulse(alive));
    }

    fn adopt(&mut self, rank: Rank, pipes: Pipes, ctx: &Context<Self>) {
        if let Some(heartbeat) = &pipes.heartbeat {
            self.heartbeats.insert(rank, heartbeat.clone());
        }
        if let Some(stdin) = &pipes.stdin {
            self.stdin_watch.add(stdin);
        }
        let swept = watch::Sender::new(false);
        let events = ctx.address().recipient();
        match RankActor::launch(rank, pipes, &swept, self.context.clone(), events) {
            Ok(actor) => {
                self.ranks.insert(rank, actor);
                self.writing.insert(rank, swept);
            }
            // This fails the job, which ends the rank's process; its second exit is ignored.
            Err(error) => {
                let error = start_error::from_io("cannot read a rank's output", &error);
                self.report(JobInput::Exited { rank, status: ExitStatus::NotStarted(error) });
            }
        }
    }

    fn handle_exit(&mut self, rank: Rank, status: ExitStatus) {
        self.lingering.remove(&rank);
        if let Some(actor) = self.ranks.remove(&rank) {
            actor.do_send(RankMessage::Reaped(status));
        } else {
            self.report(JobInput::Exited { rank, status });
            self.running -= 1;
        }
    }

    fn tell_if_output_closed(&self, rank: Rank) {
        if self.lingering.contains(&rank) && !self.writing.contains_key(&rank) {
            self.request(ProcessRequest::OutputClosed { attempt: self.context.reporter.id, rank });
        }
    }
}
