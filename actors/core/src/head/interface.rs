//! What a head is made from, what its driver tells it, and what it asks its driver to do.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::needs::Fabric;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::replica::{ReplicaId, Roster};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{Contact, Down, Lane, Up};
use rlaunch_wire::{DaemonId, JobId, Position};
use serde::{Deserialize, Serialize};

use super::causes::EndCause;
use super::cluster::causes::{FenceError, LaunchError};
use super::ledger::Clock;
use super::mode::Mode;
use crate::Time;

/// What is fixed for the life of a DVM, and the same for all its heads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub name: String,
    pub mode: Mode,
    /// How many children each node of the tree has, while none is lost.
    pub fanout: u32,
    pub policy: Policy,
    pub launch: LaunchPolicy,
    /// What all jobs need, besides their own.
    pub fabric: Fabric,
    /// The command that makes sure that a silent host is off. Empty if there is none.
    pub fence: Vec<String>,
    /// The name of the machine where the DVM was started.
    pub origin: String,
    /// Daemons take the calls of front ends on their hosts.
    pub takes_remote_calls: bool,
    /// In a Slurm allocation, the site's time from SIGTERM to SIGKILL.
    pub slurm_kill_wait: Option<Duration>,
}

/// How daemons are started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LaunchPolicy {
    /// How many hosts may be coming up at a time.
    pub concurrency: u32,
    /// How long one host may take over it.
    pub timeout: Duration,
    pub attempts: Tries,
    /// How many hosts must be up for the DVM to start. `None` means all.
    pub min_hosts: Option<u32>,
}

/// What the head knows of the process that it runs in.
#[derive(Clone, Debug)]
pub struct HeadInfo {
    pub host: String,
    pub pid: u32,
    pub addresses: Vec<SocketAddr>,
    /// The date at which the head was made.
    pub date: SystemTime,
    /// Tells this boot of this machine from any other.
    pub boot: u64,
    /// Random, and the same for all the heads of one DVM.
    pub identity: u64,
    pub replica: ReplicaId,
}

impl HeadInfo {
    /// The moment at which the head was made, given the driver's and the DVM's time then.
    pub fn clock(&self, reading: Time, dvm_time: Time) -> Clock {
        Clock { boot: self.boot, reading, date: self.date, dvm_time }
    }
}

/// What the leader knows of one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaHealth {
    /// A replica has no vote while it is still being given the ledger.
    pub is_voter: bool,
    pub presence: Presence,
}

impl ReplicaHealth {
    /// Whether it could take over from the leader now.
    pub fn is_current(&self) -> bool {
        self.is_voter && self.presence == Presence::Heard
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Heard,
    /// Its answers are late, or it has yet to learn who the replicas are.
    Quiet,
    /// Nothing has come from it for a whole link timeout.
    Silent,
}

/// One connection of a front end or an output writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub u64);

impl ClientId {
    /// The front end that started the head.
    pub const FIRST: Self = Self(0);
}

/// One run of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentId {
    pub position: Position,
    pub launch: u32,
}

impl AgentId {
    /// The range that holds every run for this host.
    pub(super) fn all_of(position: Position) -> RangeInclusive<Self> {
        Self { position, launch: 0 }..=Self { position, launch: u32::MAX }
    }
}

impl From<DaemonId> for AgentId {
    fn from(daemon: DaemonId) -> Self {
        Self { position: daemon.position, launch: daemon.incarnation.launch }
    }
}

#[derive(Debug)]
pub enum HeadInput {
    /// A message from one of the head's children in the tree.
    Child(Position, Up),
    /// The link to that child has ended.
    ChildLost(Position),
    /// What a keeper has said through its agent.
    Notice {
        agent: AgentId,
        notice: Notice,
    },
    /// The agent has taken more of the rlaunch that is being copied to its host.
    Copying(AgentId),
    /// The error counts only if its daemon had not come up.
    AgentEnded {
        agent: AgentId,
        error: LaunchError,
    },
    /// A probe was refused at all this daemon's addresses, by its host or by a firewall.
    Refused(DaemonId),
    /// Answers [`HeadAction::Fence`].
    Fenced {
        daemon: DaemonId,
        result: Result<(), FenceError>,
    },
    /// Where the head can be dialled now.
    Addresses(Vec<SocketAddr>),
    Client(ClientId, Request),
    ClientGone(ClientId),
    /// Answers [`HeadAction::ReadPiece`].
    Piece {
        job: JobId,
        number: u64,
        piece: Result<Bytes, String>,
    },
    /// Why the journal cannot be written, or that it can be again.
    Journal(Result<(), String>),
    /// Answers [`HeadAction::Recruit`] with where the replica listens.
    Recruited {
        replica: ReplicaId,
        result: Result<Vec<SocketAddr>, String>,
    },
    /// Of each replica that is one of Raft's members, whenever any has changed.
    ReplicaHealth(BTreeMap<ReplicaId, ReplicaHealth>),
    /// The replica got SIGTERM, and asks to be replaced.
    RetireReplica(ReplicaId),
    /// The DVM is to end.
    End(EndCause),
    /// The time that [`Head::poll_timeout`](super::Head::poll_timeout) gave has come.
    Timeout,
}

impl HeadInput {
    /// Whether leases and links depend on it. It may then pass any other input that is waiting.
    pub fn is_urgent(&self) -> bool {
        match self {
            Self::Child(_, message) => message.lane() == Lane::Lease,
            Self::ChildLost(_) | Self::Notice { notice: Notice::Rejoined(_), .. } => true,
            Self::Timeout => true,
            _ => false,
        }
    }
}

/// One run of the site's fence command.
#[derive(Debug)]
pub struct FenceOrder {
    pub command: Vec<String>,
    pub host: String,
    /// By then the host's lease has run out, and the command is of no more use.
    pub timeout: Duration,
}

#[derive(Debug)]
pub enum HeadAction {
    SendDown(Position, Down),
    StartAgent {
        host: HostSpec,
        assignment: Assignment,
    },
    EndAgent(AgentId),
    /// Dial this daemon, to tell it where the heads are, and to see whether its port refuses.
    Probe {
        daemon: DaemonId,
        addresses: Vec<SocketAddr>,
        transport: Transport,
        roster: Roster,
    },
    /// Have this daemon start a replica.
    Recruit {
        replica: ReplicaId,
        contact: Contact,
    },
    Fence {
        daemon: DaemonId,
        order: FenceOrder,
    },
    Reply(ClientId, Reply),
    StartOutputWriter(JobId),
    /// Read the piece with this number of the files that the job preloads.
    ReadPiece {
        job: JobId,
        request: Arc<JobRequest>,
        number: u64,
    },
    /// New clients will find the DVM gone.
    StopListening,
    Exit,
}
