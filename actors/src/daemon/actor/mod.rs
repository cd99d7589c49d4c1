//! The actor that owns the daemon's state machine: it feeds it inputs, and carries out its actions.

mod actions;
mod exit;
mod head_calls;
mod keeper_link;
mod start;
mod uplinks;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixListener;
use std::rc::Rc;

use actix::prelude::*;
use rlaunch_core::daemon::{Daemon, DaemonInput, JobInput, ReplicaSlot, ResourceInput};
use rlaunch_os as os;
use rlaunch_os::logger::HostLog;
use rlaunch_wire::AttemptId;

use self::keeper_link::KeeperLink;
use self::uplinks::Uplinks;
use super::agent_pipes::AgentPipes;
use super::callers::CallerSockets;
use super::executor::ExecutorHandle;
use super::prepare::Preparer;
use super::processes::Processes;
use super::ranks::JobHandle;
use super::replica::HostedReplica;
use crate::daemon_socket;
use crate::driver::{Alarm, Feed};
use crate::net::Endpoint;
use crate::net::child::{LinkChange, LinkEvent};
use crate::net::children::{ChildDialled, Children};

pub(super) struct DaemonActor {
    core: Daemon,
    alarm: Alarm,
    dvm: DvmAddress,
    log: HostLog,
    endpoint: Rc<Endpoint>,
    agent_pipes: AgentPipes,
    /// The task that serves the agent's pipes.
    pipes_task: Option<SpawnHandle>,
    uplinks: Uplinks,
    children: Children,
    keeper: KeeperLink,
    processes: Addr<Processes>,
    preparer: Rc<Preparer>,
    jobs: BTreeMap<AttemptId, JobHandle>,
    executors: BTreeMap<AttemptId, ExecutorHandle>,
    /// `None` until the head has said that front ends may call.
    callers: Option<CallerSockets>,
    /// The socket that front ends call, if it is open before that. Calls wait in its backlog.
    early_listener: Option<UnixListener>,
    replica: Rc<RefCell<ReplicaSlot<HostedReplica>>>,
}

/// What a front end on this host knows the DVM by.
struct DvmAddress {
    name: String,
    /// The machine where the DVM was started.
    origin: String,
    /// The state directory that was chosen there.
    state_dir: Option<OsString>,
}

impl DvmAddress {
    fn listen(&self) -> io::Result<UnixListener> {
        daemon_socket::listen(&self.name, &self.origin, self.state_dir.as_deref())
    }
}

impl Actor for DaemonActor {
    type Context = Context<Self>;
}

impl DaemonActor {
    fn feed(&mut self, input: DaemonInput, ctx: &mut Context<Self>) {
        self.observe(&input, ctx);
        self.core.handle(os::now(), input);
        while let Some(action) = self.core.poll_action() {
            self.perform(action, ctx);
        }
        self.alarm.set(self.core.poll_timeout(), ctx, |daemon, ctx| {
            daemon.alarm.rang();
            daemon.feed(DaemonInput::Timeout, ctx);
        });
    }

    /// Feeds the core what `work` comes to, whenever that is.
    fn feed_later(
        &mut self,
        work: impl Future<Output = DaemonInput> + 'static,
        ctx: &mut Context<Self>,
    ) -> SpawnHandle {
        ctx.spawn(work.into_actor(self).map(|input, daemon, ctx| daemon.feed(input, ctx)))
    }

    /// Keeps the actor's own state in step with what the core is about to hear.
    fn observe(&mut self, input: &DaemonInput, ctx: &mut Context<Self>) {
        match *input {
            DaemonInput::ParentLost(link) => self.uplinks.forget(link),
            DaemonInput::Rejoined => self.serve_agent_pipes(ctx),
            DaemonInput::Job(attempt, JobInput::Finished) => {
                self.jobs.remove(&attempt);
                self.executors.remove(&attempt);
            }
            DaemonInput::Resources(job, ResourceInput::Discarded) => {
                self.preparer.forget_download(job);
            }
            _ => {}
        }
    }

    fn serve_agent_pipes(&mut self, ctx: &mut Context<Self>) {
        let hangup = self.agent_pipes.serve(&self.endpoint);
        let task = self.feed_later(async { DaemonInput::Hangup(hangup.await) }, ctx);
        if let Some(old_task) = self.pipes_task.replace(task) {
            ctx.cancel_future(old_task);
        }
    }
}

impl Handler<Feed<DaemonInput>> for DaemonActor {
    type Result = ();

    fn handle(&mut self, Feed(input): Feed<DaemonInput>, ctx: &mut Context<Self>) {
        self.feed(input, ctx);
    }
}

impl Handler<ChildDialled> for DaemonActor {
    type Result = ();

    fn handle(&mut self, dialled: ChildDialled, ctx: &mut Context<Self>) {
        let me = ctx.address();
        let deliver = move |child, message| me.do_send(Feed(DaemonInput::Child(child, message)));
        self.children.connect(dialled, deliver);
    }
}

impl Handler<LinkEvent> for DaemonActor {
    type Result = ();

    fn handle(&mut self, event: LinkEvent, ctx: &mut Context<Self>) {
        self.children.note(&event);
        log::info!("the child at position {}, {}: {}", event.child.0, event.way, event.change);
        if let LinkChange::Lost(_) = event.change {
            self.feed(DaemonInput::ChildLost(event.child), ctx);
        }
    }
}
