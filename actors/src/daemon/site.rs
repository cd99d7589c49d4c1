//! What a daemon knows of its host.

use std::net::SocketAddr;
use std::sync::Arc;

use rlaunch_core::binding::Hardware;
use rlaunch_wire::ProcessId;

use super::log::Log;

#[derive(Clone)]
pub(super) struct Site {
    pub host: String,
    pub daemon: ProcessId,
    pub hardware: Arc<Hardware>,
    pub log: Log,
    /// Where others may dial its daemon.
    pub addresses: Vec<SocketAddr>,
    /// The whole DVM is on this machine.
    pub is_alone: bool,
}
