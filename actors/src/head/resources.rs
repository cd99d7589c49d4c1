//! What a head's process starts with.

use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::sync::Arc;

use rlaunch_core::head::Settings;
use rlaunch_os::state_dir::Registration;
use rlaunch_wire::client::Request;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::Network;
use rlaunch_wire::replica::ReplicaId;
use serde::{Deserialize, Serialize};

use super::agent::{Agent, ForkedKeeper};
use super::fd_store::FdSender;
use super::journal::LedgerLength;
use crate::net::Port;
use crate::net::tls::{Authority, AuthorityKey};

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

/// What every head of one DVM has.
pub(super) struct HeadResources {
    pub replica: ReplicaId,
    pub identity: u64,
    pub settings: Settings,
    pub agent: Agent,
    pub network: Network,
    pub authority: Arc<Authority>,
    pub port: Port,
}

/// What a leader sends a new replica, from which that makes its [`HeadResources`].
#[derive(Serialize, Deserialize)]
pub(super) struct ReplicaSetup {
    pub replica: ReplicaId,
    pub identity: u64,
    pub settings: Settings,
    pub agent: Agent,
    pub network: Network,
    pub authority: AuthorityKey,
}

/// What a head has besides, on the machine where the DVM was started.
pub(super) struct Origin {
    pub listener: UnixListener,
    pub registration: Registration,
    /// `None` for a head that takes over from the journal.
    pub first_head: Option<FirstHead>,
    /// `None` in a DVM that has no journal.
    pub from_keeper: Option<FromKeeper>,
}

/// What only a DVM's first head has.
pub(super) struct FirstHead {
    pub hosts: Vec<HostSpec>,
    /// The connection of the front end that started the DVM.
    pub client: Rc<UnixStream>,
    pub request: Request,
    pub forked_keeper: Option<ForkedKeeper>,
}

/// What a standing DVM's only head has from its keeper.
pub(super) struct FromKeeper {
    pub fd_sender: FdSender,
    pub ledger_length: LedgerLength,
}
