//! Runs the agents, fence commands and output writers.

mod command;
mod context;
mod copy;
mod fence;
mod forked;
mod launch;
mod process;
mod slurm;
mod spawner;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use actix::prelude::*;
use futures_util::future::join_all;
use rlaunch_core::head::{AgentId, FenceOrder, HeadInput};
use rlaunch_os::{self as os, limits};
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::{DaemonId, JobId};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::command::{Agent, AgentKind, PROXY_FLAG, PROXY_IN_FLAG};
pub(super) use self::context::LaunchContext;
pub(super) use self::forked::ForkedKeeper;
use self::launch::Launcher;
pub(super) use self::process::DESCRIPTORS_FOR_CTL;
pub(super) use self::spawner::AgentSpawner;

/// The first argument with which a head runs rlaunch as an output writer. The DVM and the job follow,
/// and its standard input is its line to the head.
pub const OUTPUT_WRITER_FLAG: &str = "--output-writer";

pub(super) struct Agents {
    launcher: Rc<Launcher>,
    running: BTreeMap<AgentId, RunningAgent>,
    /// The task that watches the Slurm allocation while the DVM has no daemon.
    allocation_watch: Option<JoinHandle<()>>,
    /// Each fence command that runs holds a receiver, and ends when it is sent to.
    end_fences: watch::Sender<()>,
}

struct RunningAgent {
    task: JoinHandle<()>,
    /// The agent is ended when this is set, or dropped.
    cancelled: watch::Sender<bool>,
    is_remote: bool,
}

impl RunningAgent {
    fn end(&self) {
        self.cancelled.send_replace(true);
    }
}

impl Actor for Agents {
    type Context = Context<Self>;
}

impl Agents {
    pub fn new(context: LaunchContext) -> Self {
        Self {
            launcher: Launcher::new(context),
            running: BTreeMap::new(),
            allocation_watch: None,
            end_fences: watch::Sender::new(()),
        }
    }

    fn start_agent(&mut self, host: HostSpec, assignment: Assignment, me: Addr<Self>) {
        let id = assignment.id.into();
        let is_remote = self.launcher.context.agent.is_needed_for(&host);
        let launcher = self.launcher.clone();
        let (cancelled, cancellation) = watch::channel(false);
        let task = actix::spawn(async move {
            launcher.launch(host, assignment, cancellation).await;
            me.do_send(AgentRequest::Forget(id));
        });
        self.running.insert(id, RunningAgent { task, cancelled, is_remote });
    }

    fn start_fence(&self, daemon: DaemonId, order: FenceOrder) {
        let context = self.launcher.context.clone();
        let dvm_ends = self.end_fences.subscribe();
        actix::spawn(async move {
            let result = fence::run(&context.spawner, order, dvm_ends).await;
            context.tell_head(HeadInput::Fenced { daemon, result });
        });
    }

    fn start_output_writer(&self, job: JobId, line: OwnedFd) {
        let context = self.launcher.context.clone();
        actix::spawn(async move {
            // The head asks again if no output writer turns up.
            if let Err(error) = run_output_writer(&context, job, line).await {
                let why = os::diagnose(&error);
                log::error!("cannot start an output writer for job {job}: {why}");
            }
        });
    }

    /// While the DVM has daemons, their end shows that of the allocation.
    fn watch_allocation(&mut self, is_deserted: bool) {
        if let Some(watch) = self.allocation_watch.take() {
            watch.abort();
        }
        let context = &self.launcher.context;
        if is_deserted && context.agent.kind == AgentKind::Slurm {
            let watch = slurm::end_with_allocation(context.head.clone());
            self.allocation_watch = Some(actix::spawn(watch));
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum AgentRequest {
    Start {
        host: HostSpec,
        assignment: Box<Assignment>,
    },
    End(AgentId),
    /// Ends all agents but the keepers on this machine, which would take that for a shutdown.
    EndRemote,
    /// The agent has ended.
    Forget(AgentId),
    Fence {
        daemon: DaemonId,
        order: FenceOrder,
    },
    OutputWriter {
        job: JobId,
        /// The writer's end of its line to the head.
        line: OwnedFd,
    },
    /// Whether the DVM has no daemon left.
    Deserted(bool),
}

impl Handler<AgentRequest> for Agents {
    type Result = ();

    fn handle(&mut self, request: AgentRequest, ctx: &mut Context<Self>) {
        match request {
            AgentRequest::Start { host, assignment } => {
                self.start_agent(host, *assignment, ctx.address());
            }
            AgentRequest::End(id) => {
                if let Some(agent) = self.running.get(&id) {
                    agent.end();
                }
            }
            AgentRequest::EndRemote => {
                for agent in self.running.values().filter(|agent| agent.is_remote) {
                    agent.end();
                }
            }
            AgentRequest::Forget(id) => {
                self.running.remove(&id);
            }
            AgentRequest::Fence { daemon, order } => self.start_fence(daemon, order),
            AgentRequest::OutputWriter { job, line } => self.start_output_writer(job, line),
            AgentRequest::Deserted(is_deserted) => self.watch_allocation(is_deserted),
        }
    }
}

async fn run_output_writer(context: &LaunchContext, job: JobId, line: OwnedFd) -> io::Result<()> {
    limits::spare_descriptors(&line, 2 * DESCRIPTORS_FOR_CTL)?;
    let mut command = Command::new(os::OWN_BINARY);
    command.arg0(&context.agent.binary).args([OUTPUT_WRITER_FLAG, &context.dvm, &job.to_string()]);
    command.stdin(line).process_group(0);

    let mut writer = context.spawner.spawn(command).await?;
    writer.wait().await?;
    Ok(())
}

/// Ends all agents and fence commands. Answered when none is left.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct EndAll;

impl Handler<EndAll> for Agents {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: EndAll, _: &mut Context<Self>) -> Self::Result {
        // All but an agent's task is dropped here, which ends the agent.
        let running = std::mem::take(&mut self.running);
        let tasks = Vec::from_iter(running.into_values().map(|agent| agent.task));
        self.end_fences.send_replace(());

        let fences = self.end_fences.clone();
        let launcher = self.launcher.clone();
        Box::pin(async move {
            fences.closed().await;
            join_all(tasks).await;
            if let Some(unused) = launcher.context.forked_keeper.take() {
                unused.dismiss().await;
            }
            launcher.steps.all_ended().await;
        })
    }
}
