//! What a head's process starts with.

use std::os::unix::net::UnixListener;
use std::sync::{Arc, LazyLock};

use rlaunch_core::head::Settings;
use rlaunch_wire::client::Request;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::Network;

use super::agent::{Agent, ForkedKeeper};
use super::fd_store::FdSender;
use super::journal::LedgerLength;
use crate::net::Port;
use crate::net::tls::Authority;
use crate::state_dir::Registration;

/// Everything that a new DVM is made from.
#[derive(Debug)]
pub struct Plan {
    pub settings: Settings,
    pub hosts: Vec<HostSpec>,
    pub agent: Agent,
    pub network: Network,
    /// Served as if the caller had sent it.
    pub first_request: Request,
}

/// What every head of one DVM is given.
pub(super) struct HeadResources {
    pub plan: Plan,
    pub identity: u64,
    /// Made at its first use, by which time the agents are starting.
    pub authority: Arc<LazyLock<Authority>>,
    pub port: Port,
    pub listener: UnixListener,
    pub registration: Registration,
    pub forked_keeper: Option<ForkedKeeper>,
}

/// What a standing DVM's head has from its keeper besides.
pub(super) struct FromKeeper {
    pub fd_sender: FdSender,
    pub ledger_length: LedgerLength,
}
