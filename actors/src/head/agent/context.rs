//! What every run of the agent needs, and what it is given on its standard input.

use std::io;
use std::sync::{Arc, LazyLock};

use actix::Recipient;
use rlaunch_core::head::{AgentId, HeadInput};
use rlaunch_wire::bootstrap::{Assignment, Bootstrap, Credentials, Welcome};
use rlaunch_wire::policy::Network;

use super::command::Agent;
use super::{copy, process};
use crate::driver::Feed;
use crate::head::fd_store::FdSender;
use crate::net::tls::Authority;
use crate::{os, state_dir};

/// What is the same for all of a DVM's launches.
pub(in crate::head) struct LaunchContext {
    pub agent: Agent,
    pub authority: Arc<LazyLock<Authority>>,
    pub network: Network,
    pub dvm: String,
    pub head_port: u16,
    pub keeper: Option<FdSender>,
    pub head: Recipient<Feed<HeadInput>>,
}

impl LaunchContext {
    pub(super) fn bootstrap(
        &self,
        host: &str,
        assignment: Assignment,
        credentials: Credentials,
    ) -> Bootstrap {
        let (network, dvm, state_dir) =
            (self.network.clone(), self.dvm.clone(), state_dir::chosen());
        Bootstrap {
            assignment,
            host: host.into(),
            network,
            credentials,
            dvm,
            state_dir,
            has_agent: true,
        }
    }

    pub(super) fn input_for(&self, welcome: &Welcome) -> process::AgentInput {
        let build = self.agent.cache.as_ref().map(|_| os::build_id());
        process::AgentInput::Welcome(welcome.encode(build).into(), self.keeper.clone())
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
