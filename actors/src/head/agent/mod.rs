//! Runs the agents and scribes, on a thread of their own so that starting one never holds up the tree.

mod command;
mod copy;
mod launch;
mod process;
mod slurm;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;

use actix::prelude::*;
use futures_util::future::join_all;
use rlaunch_core::head::AgentId;
use rlaunch_wire::JobId;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::host::HostSpec;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::command::{Agent, AgentKind};
use self::launch::Launcher;
pub(super) use self::launch::Terms;
use super::SCRIBE_FLAG;
use crate::driver;
use crate::os::{self, limits};

/// What agents and scribes must leave free, so that `ctl` always gets in.
pub(super) const DESCRIPTORS_FOR_CTL: u64 = 12;

pub(super) struct Agents {
    launcher: Rc<Launcher>,
    /// Each with its task, and the word that ends it.
    running: BTreeMap<AgentId, (JoinHandle<()>, watch::Sender<bool>)>,
    allocation_watch: Option<JoinHandle<()>>,
}

impl Actor for Agents {
    type Context = Context<Self>;
}

impl Agents {
    pub fn launch(terms: Terms) -> io::Result<Addr<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        driver::start_on_thread("rlaunch-agents", runtime, || Self {
            launcher: Launcher::new(terms),
            running: BTreeMap::new(),
            allocation_watch: None,
        })
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum AgentOrder {
    Start(HostSpec, Box<Assignment>),
    End(AgentId),
    Forget(AgentId),
    Scribe(JobId),
    /// Whether the DVM has no daemon left.
    Deserted(bool),
}

impl Handler<AgentOrder> for Agents {
    type Result = ();

    fn handle(&mut self, order: AgentOrder, ctx: &mut Context<Self>) {
        let Terms { agent, dvm, head, .. } = &self.launcher.terms;
        match order {
            AgentOrder::Start(host, assignment) => {
                let (id, launcher, me) =
                    (assignment.id.into(), self.launcher.clone(), ctx.address());
                let (dismiss, dismissed) = watch::channel(false);
                let task = actix::spawn(async move {
                    launcher.tend(host, *assignment, dismissed).await;
                    me.do_send(AgentOrder::Forget(id));
                });
                self.running.insert(id, (task, dismiss));
            }
            AgentOrder::End(id) => drop(self.running.get(&id).map(|(_, end)| end.send(true))),
            AgentOrder::Forget(id) => drop(self.running.remove(&id)),
            AgentOrder::Scribe(job) => {
                let mut scribe = Command::new("/proc/self/exe");
                scribe.arg0(&agent.binary).args([SCRIBE_FLAG, dvm, &job.to_string()]);
                actix::spawn(async move {
                    // The head asks again if no scribe turns up.
                    if let Err(error) = run_scribe(scribe).await {
                        let why = os::diagnose(&error);
                        super::log(&format!("cannot start a scribe for job {job}: {why}"));
                    }
                });
            }
            AgentOrder::Deserted(is_deserted) => {
                self.allocation_watch.take().inspect(|watch| watch.abort());
                if is_deserted && agent.kind == AgentKind::Slurm {
                    self.allocation_watch =
                        Some(actix::spawn(slurm::end_with_allocation(head.clone())));
                }
            }
        }
    }
}

async fn run_scribe(mut scribe: Command) -> io::Result<()> {
    limits::spare_descriptors(io::stdin().as_fd().try_clone_to_owned()?, 2 * DESCRIPTORS_FOR_CTL)?;
    scribe.process_group(0).status().await.map(drop)
}

/// Answered when no agent is left.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct EndAll;

impl Handler<EndAll> for Agents {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: EndAll, _: &mut Context<Self>) -> Self::Result {
        let tasks = std::mem::take(&mut self.running).into_values().map(|(task, _)| task);
        let (tasks, launcher) = (join_all(Vec::from_iter(tasks)), self.launcher.clone());
        Box::pin(async move {
            tasks.await;
            launcher.steps.all_ended().await;
        })
    }
}
