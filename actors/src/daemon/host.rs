//! What a daemon knows of its host.

use std::net::SocketAddr;
use std::sync::Arc;

use rlaunch_core::binding::Hardware;
use rlaunch_wire::ProcessId;

use super::log::HostLog;

#[derive(Clone)]
pub struct HostInfo {
    pub name: String,
    pub daemon: ProcessId,
    pub hardware: Arc<Hardware>,
    pub log: HostLog,
    /// Where others may dial its daemon.
    pub addresses: Vec<SocketAddr>,
    /// The whole DVM is on this machine.
    pub is_single_machine: bool,
}
