//! What a daemon knows of its host.

use std::net::SocketAddr;
use std::sync::Arc;

use rlaunch_core::binding::Hardware;
use rlaunch_wire::ProcessId;

#[derive(Clone)]
pub struct HostInfo {
    /// As the user wrote it.
    pub name: String,
    pub daemon: ProcessId,
    pub hardware: Arc<Hardware>,
    /// Where others may dial its daemon.
    pub addresses: Vec<SocketAddr>,
    /// The whole DVM is on this machine.
    pub is_single_machine: bool,
}
