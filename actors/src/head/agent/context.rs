//! What every run of the agent needs, and what it is given on its standard input.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use rlaunch_core::head::{AgentId, HeadInput};
use rlaunch_wire::Position;
use rlaunch_wire::bootstrap::{Assignment, Bootstrap, Welcome};
use rlaunch_wire::policy::Network;
use rlaunch_wire::transport::Transport;

use super::command::Agent;
use super::copy;
use super::forked::ForkedKeeper;
use super::process::{self, AgentLink};
use super::spawner::AgentSpawner;
use crate::driver::Feed;
use crate::head::fd_store::FdSender;
use crate::net::children::ChildDialled;
use crate::net::pipe::Pipe;
use crate::net::tls::Authority;
use crate::{os, state_dir};

/// What is the same for all of a DVM's launches.
pub(in crate::head) struct LaunchContext {
    pub agent: Agent,
    pub authority: Arc<Authority>,
    pub network: Network,
    pub dvm: String,
    pub origin: String,
    pub head_port: u16,
    pub keeper: Option<FdSender>,
    pub head: Recipient<Feed<HeadInput>>,
    pub links: Recipient<ChildDialled>,
    pub spawner: AgentSpawner,
    /// The first launch takes it.
    pub forked_keeper: Cell<Option<ForkedKeeper>>,
}

impl LaunchContext {
    /// With no credentials yet.
    pub(super) fn bootstrap(&self, host: &str, assignment: Assignment) -> Bootstrap {
        Bootstrap {
            assignment,
            host: host.into(),
            network: Network { advertised: Vec::new(), ..self.network.clone() },
            credentials: None,
            dvm: self.dvm.clone(),
            state_dir: state_dir::chosen(),
            has_agent: true,
            origin: self.origin.clone(),
        }
    }

    pub(super) fn input_for(&self, welcome: &Welcome) -> process::AgentInput {
        let build = self.agent.cache.as_ref().map(|_| os::build_id());
        let link = match welcome {
            Welcome::Personal(Bootstrap { assignment, network, .. }) => {
                let pipe = Transport::pipe_among(&network.transports);
                pipe.map(|pipe| self.listen(assignment.id.position, pipe, assignment.policy.lease))
            }
            Welcome::Shared(..) => None,
        };
        process::AgentInput::Welcome(welcome.encode(build).into(), self.keeper.clone(), link)
    }

    fn listen(&self, host: Position, transport: Transport, lease: Duration) -> AgentLink {
        let ((pipe, unwritten), links) = (Pipe::new(transport, lease), self.links.clone());
        let receive = move |line: &[u8]| {
            let Some((connection, links)) = pipe.accept(line).map(|it| (it, links.clone())) else {
                return;
            };
            actix::spawn(async move {
                connection.once_spoken().await.map(|it| links.do_send(ChildDialled(host, it)))
            });
        };
        AgentLink { unwritten, receive: Box::new(receive) }
    }

    /// The shell line and the input that copy rlaunch to these agents' hosts.
    pub(super) fn copying(
        &self,
        agents: Vec<AgentId>,
    ) -> io::Result<(std::ffi::OsString, process::AgentInput)> {
        let (binary, cache) = (copy::own_binary()?, self.agent.cache.clone().unwrap_or_default());
        let head = self.head.clone();
        let progress =
            move || agents.iter().for_each(|&id| head.do_send(Feed(HeadInput::Copying(id))));
        Ok((
            copy::line(&cache, binary.len()),
            process::AgentInput::File(binary, Box::new(progress)),
        ))
    }
}

/// What one run of the agent is for: to start a daemon, or to copy rlaunch to its host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Start,
    Copy,
}
