//! What every run of the agent needs, and what it is given on its standard input.

use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use rlaunch_core::head::{AgentId, HeadInput};
use rlaunch_os as os;
use rlaunch_os::state_dir;
use rlaunch_wire::Position;
use rlaunch_wire::bootstrap::{Assignment, Bootstrap, Welcome};
use rlaunch_wire::policy::Network;
use rlaunch_wire::transport::Transport;

use super::command::Agent;
use super::copy;
use super::forked::ForkedKeeper;
use super::process::{AgentInput, AgentLink};
use super::spawner::AgentSpawner;
use crate::driver::Feed;
use crate::head::fd_store::FdSender;
use crate::net::children::ChildDialled;
use crate::net::pipe::Pipe;
use crate::net::tls::Authority;

/// What is the same for all of a DVM's launches.
pub(in crate::head) struct LaunchContext {
    pub agent: Agent,
    pub authority: Arc<Authority>,
    pub network: Network,
    /// The DVM's name.
    pub dvm: String,
    /// The name of the machine where the DVM was started.
    pub origin: String,
    pub head_port: u16,
    /// The way to the head's keeper, if it has one.
    pub keeper: Option<FdSender>,
    pub head: Recipient<Feed<HeadInput>>,
    /// Takes the links that daemons open on their agents' pipes.
    pub links: Recipient<ChildDialled>,
    pub spawner: AgentSpawner,
    /// The first launch takes it.
    pub forked_keeper: Cell<Option<ForkedKeeper>>,
}

impl LaunchContext {
    pub(super) fn tell_head(&self, input: HeadInput) {
        self.head.do_send(Feed(input));
    }

    /// The settings of a keeper that an agent starts, with no credentials yet.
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

    pub(super) fn input_for(&self, welcome: &Welcome) -> AgentInput {
        let mut link = None;
        if let Welcome::Personal(Bootstrap { assignment, network, .. }) = welcome
            && let Some(pipe) = Transport::pipe_among(&network.transports)
        {
            link = Some(self.listen(assignment.id.position, pipe, assignment.policy.lease));
        }
        // If the right build can be copied over, no other is accepted.
        let build = self.agent.cache.is_some().then(os::build_id);
        let settings = welcome.encode(build).into();
        AgentInput::Welcome { settings, heads_keeper: self.keeper.clone(), link }
    }

    /// Accepts the links that the host's daemon opens on its agent's pipes.
    fn listen(&self, host: Position, transport: Transport, lease: Duration) -> AgentLink {
        let (pipe, unwritten) = Pipe::new(transport, lease);
        let links = self.links.clone();
        let receive = move |line: &[u8]| {
            let Some(connection) = pipe.accept(line) else { return };
            let links = links.clone();
            actix::spawn(async move {
                if let Some(connection) = connection.once_spoken().await {
                    links.do_send(ChildDialled(host, connection));
                }
            });
        };
        AgentLink { unwritten, receive: Rc::new(receive) }
    }

    /// The shell line and the input that copy rlaunch to these agents' hosts.
    pub(super) fn copying(&self, agents: Vec<AgentId>) -> io::Result<(OsString, AgentInput)> {
        let binary = copy::own_binary()?;
        let cache = self.agent.cache.clone().unwrap_or_default();
        let line = copy::line(&cache, binary.len());

        let head = self.head.clone();
        let on_progress = move || {
            for &agent in &agents {
                head.do_send(Feed(HeadInput::Copying(agent)));
            }
        };
        Ok((line, AgentInput::File { contents: binary, on_progress: Box::new(on_progress) }))
    }
}

/// What one run of the agent is for: to start a daemon, or to copy rlaunch to its host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Start,
    Copy,
}
