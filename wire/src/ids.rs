//! Names for the parts of a DVM.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A host's place in the tree, which it keeps for the life of the DVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u32);

impl Position {
    /// The head's machine. The head relays for it, so its daemon is always a leaf.
    pub const ROOT: Self = Self(0);
}

/// One end of a link. Parents sort before their children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Peer {
    Head,
    Daemon(Position),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head => f.write_str("the head"),
            Self::Daemon(Position(position)) => write!(f, "the daemon at position {position}"),
        }
    }
}

/// Tells apart the daemons that a host has had. Each begins with no ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Incarnation {
    /// Which run of the agent started the keeper.
    pub launch: u32,
    /// How often that keeper has replaced its daemon.
    pub respawn: u32,
    /// How often that daemon has ended its ranks and joined again.
    pub term: u32,
}

/// One incarnation of one host's daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DaemonId {
    pub position: Position,
    pub incarnation: Incarnation,
}

/// One process, told apart from any other that has had or will have its pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    /// Stands for one boot of one machine, and one pid namespace.
    pub space: u64,
    pub pid: u32,
    /// In clock ticks since that boot.
    pub started: u64,
    /// A checksum of its cgroups, which what it starts inherits.
    pub cgroups: u32,
}

/// As it stands in a rank's environment, and in the state directory.
impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}-{}-{}", self.space, self.pid, self.started, self.cgroups)
    }
}

impl ProcessId {
    /// The reverse of `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        let [space, pid, started, cgroups] = Vec::from_iter(text.split('-'))[..] else {
            return None;
        };
        let space = u64::from_str_radix(space, 16).ok()?;
        Some(Self {
            space,
            pid: pid.parse().ok()?,
            started: started.parse().ok()?,
            cgroups: cgroups.parse().ok()?,
        })
    }
}

/// Counts from 1 in each DVM, and is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One start of all of a job's ranks, or of one rank again. Later starts sort later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    pub serial: u64,
    pub job: JobId,
}

/// The ranks of one attempt on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartId {
    pub attempt: AttemptId,
    pub position: Position,
}

impl PartId {
    pub fn job(self) -> JobId {
        self.attempt.job
    }
}

pub type Rank = u32;

/// A world's name in PMIx. Open MPI 5 hashes what comes before the `@` to 16 bits, and takes
/// the rest as it is.
pub fn namespace(dvm_identity: u64, world: AttemptId) -> String {
    format!("rlaunch-{dvm_identity:x}-{}@{}", world.job, world.serial)
}
