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
use rlaunch_wire::replica::{PeerMessage, ReplicaId, Roster};
use rlaunch_wire::survey::Check;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{Contact, Down, Lane, Up};
use rlaunch_wire::{DaemonId, JobId, Position};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub name: String,
    /// Otherwise the DVM ends with its first client's job.
    pub standing: bool,
    pub fanout: u32,
    pub policy: Policy,
    pub launch: LaunchPolicy,
    /// What all jobs need, besides their own.
    pub fabric: Fabric,
    /// The command that makes sure that a silent host is off. Empty if there is none.
    pub fence: Vec<String>,
    /// How many machines are to hold the ledger.
    pub replicas: u32,
    /// The name of the machine where the DVM was started.
    pub origin: String,
    /// Daemons take the calls of front ends on their hosts.
    pub takes_remote_calls: bool,
    /// In a Slurm allocation, the site's time from SIGTERM to SIGKILL.
    pub slurm_kill_wait: Option<Duration>,
}

impl Settings {
    pub fn is_replicated(&self) -> bool {
        self.replicas > 1
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LaunchPolicy {
    pub concurrency: u32,
    pub timeout: Duration,
    pub attempts: Tries,
    /// `None` means all.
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

/// How a replica stands with the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// Otherwise it is still being given the ledger.
    pub is_voter: bool,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Heard,
    Quiet,
    /// For a whole link timeout.
    Silent,
}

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
    pub(super) fn all_of(position: Position) -> RangeInclusive<Self> {
        Self { position, launch: 0 }..=Self { position, launch: u32::MAX }
    }
}

impl From<DaemonId> for AgentId {
    fn from(daemon: DaemonId) -> Self {
        Self { position: daemon.position, launch: daemon.incarnation.launch }
    }
}

/// Why a daemon did not come up.
#[derive(Clone, Debug)]
pub struct LaunchError {
    /// The step that failed.
    pub check: Check,
    pub reason: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// Another try would end the same way.
    Useless,
    Soon,
    /// sshd has refused the login, and may ban an address that tries again at once.
    AfterPenalty,
}

#[derive(Debug)]
pub enum HeadInput {
    Child(Position, Up),
    ChildLost(Position),
    Notice(AgentId, Notice),
    /// The agent has taken more of the rlaunch that is being copied to its host.
    Copying(AgentId),
    /// The error counts only if its daemon had not come up.
    AgentEnded(AgentId, LaunchError),
    /// A probe was refused at all this daemon's addresses, by its host or by a firewall.
    Refused(DaemonId),
    /// Answers [`HeadAction::Fence`]. An error is worded to follow the command's name.
    Fenced(DaemonId, Result<(), String>),
    /// Where the head can be dialled now.
    Addresses(Vec<SocketAddr>),
    Client(ClientId, Request),
    ClientGone(ClientId),
    /// Answers [`HeadAction::ReadPiece`].
    Piece(JobId, u64, Result<Bytes, String>),
    /// Why the journal cannot be written, or that it can be again.
    Journal(Result<(), String>),
    /// Answers [`HeadAction::Recruit`] with where the replica listens.
    Recruited(ReplicaId, Result<Vec<SocketAddr>, String>),
    Peer(PeerMessage),
    /// Of each replica that Raft knows, whenever any has changed.
    Standings(BTreeMap<ReplicaId, Standing>),
    /// This replica got SIGTERM.
    Retire(ReplicaId),
    /// The DVM is to end, for this reason.
    End(&'static str),
    Timeout,
}

impl HeadInput {
    /// Whether leases and links depend on it. It may then pass any other input that is waiting.
    pub fn is_urgent(&self) -> bool {
        match self {
            Self::Child(_, message) => message.lane() == Lane::Lease,
            Self::ChildLost(_) | Self::Notice(_, Notice::Rejoined(_)) => true,
            Self::Peer(_) | Self::Timeout => true,
            _ => false,
        }
    }
}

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
    StartAgent(HostSpec, Assignment),
    EndAgent(AgentId),
    Probe(DaemonId, Vec<SocketAddr>, Transport, Roster),
    /// Have this daemon start a replica.
    Recruit(ReplicaId, Contact),
    Peer(PeerMessage),
    Fence(DaemonId, FenceOrder),
    Reply(ClientId, Reply),
    StartOutputWriter(JobId),
    /// The piece with this number of the files that the job preloads.
    ReadPiece(JobId, Arc<JobRequest>, u64),
    /// New clients will find the DVM gone.
    StopListening,
    Exit,
    /// This replica has begun to lead.
    StepUp,
    /// It no longer leads, so its clients must find the one that does.
    StepDown,
    /// Exit, and leave the agents running.
    Resign,
    /// The same for one that has found no leader for too long, but its sessions on other hosts end too.
    GiveUp,
}
