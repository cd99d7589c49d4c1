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
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::{DaemonId, JobId};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::command::{Agent, AgentKind, PROXY_FLAG};
pub(super) use self::context::LaunchContext;
pub(super) use self::forked::ForkedKeeper;
use self::launch::Launcher;
pub(super) use self::process::DESCRIPTORS_FOR_CTL;
pub(super) use self::spawner::AgentSpawner;
use crate::driver::Feed;
use crate::os::{self, limits};

/// The first argument with which a head runs rlaunch as an output writer. The DVM and the job follow,
/// and its standard input is its line to the head.
pub const OUTPUT_WRITER_FLAG: &str = "--output-writer";

pub(super) struct Agents {
    launcher: Rc<Launcher>,
    running: BTreeMap<AgentId, Launch>,
    allocation_watch: Option<JoinHandle<()>>,
    /// Each fence command that runs holds a receiver, and ends when it is sent to.
    end_fences: watch::Sender<()>,
}

struct Launch {
    task: JoinHandle<()>,
    cancel: watch::Sender<bool>,
    is_remote: bool,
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
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum AgentRequest {
    Start(HostSpec, Box<Assignment>),
    End(AgentId),
    /// All but the keepers on this machine, which would take it for a shutdown.
    EndRemote,
    Forget(AgentId),
    Fence(DaemonId, FenceOrder),
    /// With its line to the head.
    OutputWriter(JobId, OwnedFd),
    /// Whether the DVM has no daemon left.
    Deserted(bool),
}

impl Handler<AgentRequest> for Agents {
    type Result = ();

    fn handle(&mut self, order: AgentRequest, ctx: &mut Context<Self>) {
        let LaunchContext { agent, dvm, head, .. } = &*self.launcher.context;
        match order {
            AgentRequest::Start(host, assignment) => {
                let (id, launcher, me) =
                    (assignment.id.into(), self.launcher.clone(), ctx.address());
                let ((cancel, cancelled), is_remote) =
                    (watch::channel(false), agent.is_needed_for(&host));
                let task = actix::spawn(async move {
                    launcher.launch(host, *assignment, cancelled).await;
                    me.do_send(AgentRequest::Forget(id));
                });
                self.running.insert(id, Launch { task, cancel, is_remote });
            }
            AgentRequest::End(id) => drop(self.running.get(&id).map(|it| it.cancel.send(true))),
            AgentRequest::EndRemote => self
                .running
                .values()
                .filter(|it| it.is_remote)
                .for_each(|it| _ = it.cancel.send(true)),
            AgentRequest::Forget(id) => drop(self.running.remove(&id)),
            AgentRequest::Fence(daemon, order) => {
                let (context, ended) = (self.launcher.context.clone(), self.end_fences.subscribe());
                actix::spawn(async move {
                    let result = fence::run(&context.spawner, order, ended).await;
                    context.head.do_send(Feed(HeadInput::Fenced(daemon, result)));
                });
            }
            AgentRequest::OutputWriter(job, line) => {
                let mut writer = Command::new(os::OWN_BINARY);
                writer.arg0(&agent.binary).args([OUTPUT_WRITER_FLAG, dvm, &job.to_string()]);
                let context = self.launcher.context.clone();
                actix::spawn(async move {
                    // The head asks again if no output writer turns up.
                    if let Err(error) = run_output_writer(&context.spawner, writer, line).await {
                        let why = os::diagnose(&error);
                        log::error!("cannot start an output writer for job {job}: {why}");
                    }
                });
            }
            AgentRequest::Deserted(is_deserted) => {
                self.allocation_watch.take().inspect(|watch| watch.abort());
                if is_deserted && agent.kind == AgentKind::Slurm {
                    self.allocation_watch =
                        Some(actix::spawn(slurm::end_with_allocation(head.clone())));
                }
            }
        }
    }
}

async fn run_output_writer(
    spawner: &AgentSpawner,
    mut writer: Command,
    line: OwnedFd,
) -> io::Result<()> {
    limits::spare_descriptors(&line, 2 * DESCRIPTORS_FOR_CTL)?;
    writer.stdin(line).process_group(0);
    spawner.spawn(writer).await?.wait().await.map(drop)
}

/// Answered when no agent is left.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct EndAll;

impl Handler<EndAll> for Agents {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: EndAll, _: &mut Context<Self>) -> Self::Result {
        let tasks = std::mem::take(&mut self.running).into_values().map(|launch| launch.task);
        let (tasks, launcher) = (join_all(Vec::from_iter(tasks)), self.launcher.clone());
        self.end_fences.send_replace(());
        let fences = self.end_fences.clone();
        Box::pin(async move {
            fences.closed().await;
            tasks.await;
            if let Some(unused) = launcher.context.forked_keeper.take() {
                unused.dismiss().await;
            }
            launcher.steps.all_ended().await;
        })
    }
}
