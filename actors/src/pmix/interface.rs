//! What a daemon must know to start a server.

use std::collections::BTreeMap;
use std::sync::Arc;

use rlaunch_wire::Rank;
use rlaunch_wire::job::{JobSpec, Share};
use serde::{Deserialize, Serialize};

/// The first argument with which a daemon runs rlaunch as a PMIx server. Its directory follows.
pub const SERVER_FLAG: &str = "--pmix-server";

/// The first argument of a run that only sees whether libpmix loads. Its path may follow.
pub const PROBE_FLAG: &str = "--pmix-probe";

/// The only argument of a run that prints the host's topology.
pub const TOPOLOGY_FLAG: &str = "--hwloc-xml";

/// What the server calls itself, as rank 0.
pub(crate) const SERVER_NAME: &str = "rlaunch-server";

/// The first thing that a server reads.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ServerConfig {
    pub host: String,
    pub spec: Arc<JobSpec>,
    pub share: Share,
    /// The CPUs of the ranks that are bound.
    pub cpus: BTreeMap<Rank, BoundCpus>,
}

/// A rank's binding, in PMIx's notation.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BoundCpus {
    pub cpuset: String,
    pub locality: String,
}
