//! How a DVM and its hosts stand.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{EventKind, JobStatus};
use crate::transport::Transport;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub dvm: String,
    pub head_host: String,
    pub head_pid: u32,
    /// The hosts that hold a current copy of the ledger.
    pub heads: Vec<String>,
    /// The release of rlaunch that the DVM runs.
    pub version: String,
    pub hosts: Vec<HostStatus>,
    pub jobs: Vec<JobStatus>,
    /// How many events of each kind there have been since the DVM started.
    pub event_counts: Vec<(EventKind, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostStatus {
    pub name: String,
    pub state: HostState,
    /// `None` for the head's machine, and for a host with no daemon.
    pub parent: Option<String>,
    pub slots: u32,
    pub used: u32,
    pub pid: Option<u32>,
    pub incarnation: u32,
    /// Why the host is cordoned, unless the user did that.
    pub reason: Option<String>,
    /// Where its daemon's log is, on that host.
    pub log: Option<String>,
    /// How often it has lost its link to a parent within [`LINK_DROPS_WINDOW`].
    pub link_drops: u32,
    /// What carries the host's link to its parent. `None` for a host with no daemon.
    pub transport: Option<Transport>,
}

pub const LINK_DROPS_WINDOW: Duration = Duration::from_secs(300);
/// A link that has dropped this often within that window is called unstable.
pub const UNSTABLE_LINK_DROPS: u32 = 3;

vocabulary!(HostState {
    Starting = "starting",
    Up = "up",
    Cordoned = "cordoned",
    Draining = "draining",
    Drained = "drained",
    Unreachable = "unreachable",
    Lost = "lost",
    Quarantined = "quarantined",
});
