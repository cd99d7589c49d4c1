//! What a host's PMIx server and the head say to each other.
//!
//! A world is a PMIx name space: a job's own ranks, those that it has spawned, or its debuggers.
//! Within a job, each world's ranks are numbered after the last one's, except in a [`WorldRank`].

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::frame::Message;
pub use crate::ids::namespace;
use crate::job::{Environment, Program, Share};
use crate::layout::{Demand, MapBy};
use crate::output::Chunk;
use crate::{AttemptId, JobId, PartId, Rank};

/// The most that one request may carry, and that all hosts may bring to one collective.
pub const MAX_DATA_BYTES: usize = crate::frame::MAX_FRAME_BYTES / 4 * 3;

/// `None` unless it names a world of this DVM.
pub fn world_named(dvm_identity: u64, name: &str) -> Option<AttemptId> {
    let (_, suffix) = name.rsplit_once('-')?;
    let (job, serial) = suffix.split_once('@')?;
    let job = JobId(job.parse().ok()?);
    let world = AttemptId { serial: serial.parse().ok()?, job };
    (namespace(dvm_identity, world) == name).then_some(world)
}

/// One rank of a world, counted within that world. With no rank, the whole world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorldRank {
    pub world: AttemptId,
    pub rank: Option<Rank>,
}

/// A process as PMIx names it: a name space and a rank. It may be a tool of no world.
pub type Name = (String, u32);

/// What a world is to its job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Main,
    Spawned {
        parent: WorldRank,
    },
    Debugger {
        target: AttemptId,
    },
}

/// All that a server must know of a world to register it with libpmix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorldLayout {
    pub id: AttemptId,
    pub role: Role,
    pub first_rank: Rank,
    /// How often its job had restarted when it began.
    pub attempt: u32,
    /// 0 if there is no limit to what can be spawned.
    pub universe_size: u32,
    pub programs: Vec<WorldProgram>,
    pub hosts: Vec<WorldHost>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorldProgram {
    pub command: OsString,
    /// `None` if it may differ from host to host.
    pub directory: Option<OsString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorldHost {
    pub name: String,
    /// Its place among the DVM's hosts, which is the same for every world.
    pub node_id: u32,
    pub share: Share,
    /// The number that the share's first rank has among the host's ranks of all worlds.
    pub first_node_rank: u32,
    /// The ranks of other worlds that ran there when this was written.
    pub neighbours: Vec<WorldRank>,
}

/// One request, by its number among those of its part's server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Caller {
    pub part: PartId,
    pub number: u64,
}

impl Caller {
    /// The range that holds all of this part's requests.
    pub fn all_of(part: PartId) -> RangeInclusive<Self> {
        Self { part, number: 0 }..=Self { part, number: u64::MAX }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PmixRequest {
    pub call: Call,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// Answered once every host that still runs one of the members has made the same call.
    Gather {
        collective: Collective,
        members: Vec<WorldRank>,
        data: Bytes,
    },
    /// What a rank of another server has committed.
    Fetch(WorldRank),
    Publish(Vec<(String, Publication)>),
    Lookup {
        keys: Vec<String>,
        wait: bool,
    },
    /// With no keys, all that are the owner's.
    Unpublish {
        owner: Name,
        keys: Vec<String>,
    },
    /// Answered once all the new ranks have started, or nothing is left of them.
    Spawn(SpawnRequest),
    Notify {
        scope: EventScope,
        event: PmixEvent,
    },
    /// Lets ranks go that were stopped for a debugger.
    Release(EventScope),
    ProcessTable {
        world: AttemptId,
        on_this_host: bool,
    },
    Worlds,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpawnRequest {
    /// The rank that spawns, counted within its world.
    pub parent: Rank,
    pub programs: Vec<(Program, Demand)>,
    pub map_by: Option<MapBy>,
    pub oversubscribe: bool,
    /// The job's binding is not to apply.
    pub is_unbound: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collective {
    Fence,
    Connect,
    Disconnect,
    FormGroup(String),
    DissolveGroup(String),
    /// Shares what `PMIx_server_setup_application` returned.
    Setup,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventScope {
    Procs(Vec<WorldRank>),
    /// Every world of the caller's job.
    Job,
    JobOnThisHost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PmixEvent {
    pub code: i32,
    pub source: Name,
    pub range: u8,
    /// The event's attributes, as libpmix packs them.
    pub details: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    pub owner: Name,
    /// As libpmix packs it.
    pub value: Bytes,
    pub is_read_once: bool,
    /// Whether other jobs of the DVM can look it up.
    pub is_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Refused(Refusal),
    /// With a number that no other gathering in the DVM has.
    Gathered {
        data: Bytes,
        number: u64,
    },
    Fetched(Bytes),
    Found(Vec<(String, Publication)>),
    Spawned(AttemptId),
    Processes(Vec<ProcessEntry>),
    Worlds(Vec<AttemptId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NotFound,
    Duplicate,
    TimedOut,
    NoRoom,
    /// A process that the collective names has ended without joining it, or never was.
    MemberMissing,
    /// A spawn names a host that cannot take ranks.
    UnknownHost,
    NoProgram,
    NotExecutable,
    /// A spawn has failed for any other reason.
    NotStarted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessEntry {
    pub world: AttemptId,
    pub namespace: String,
    pub rank: Rank,
    pub rank_in_world: Rank,
    pub host: String,
    pub program: String,
    /// `None` until it has started.
    pub pid: Option<u32>,
    pub is_running: bool,
    pub server: Option<ServerContact>,
}

/// What a tool needs to find a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerContact {
    pub pid: u32,
    pub directory: String,
}

/// From the head. Each arrives once and in order, whatever becomes of links and heads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PmixMessage {
    /// A server's own world comes first. Others come before the answer that needs them.
    World(WorldLayout),
    Answer {
        callers: Vec<Caller>,
        answer: Answer,
    },
    /// Another server wants this rank's data.
    Fetch {
        caller: Caller,
        rank: Rank,
    },
    Event(PmixEvent),
    /// Under ULFM, these ranks have failed.
    Lost(Vec<WorldRank>),
    /// These ranks, or all, need wait no longer for a debugger.
    Release(Option<Vec<Rank>>),
}

/// To the head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PmixReport {
    /// A rank has connected, so the server needs its world, and all the other ranks must come too.
    Wanted,
    Serving(ServerContact),
    /// No server could be had, for this reason.
    Failed(String),
    Request {
        number: u64,
        request: PmixRequest,
    },
    /// The server itself has refused a spawn, in these words for the user.
    SpawnRefused(String),
    Fetched {
        caller: Caller,
        data: Option<Bytes>,
    },
    /// The message with this number has come.
    Received(u64),
}

/// From a daemon to its server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToServer {
    Message(PmixMessage),
    /// Answers the oldest [`FromServer::Finalized`]. Only now may that rank exit.
    Noted,
}

impl Message for ToServer {}

/// From a server to its daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromServer {
    /// The variables that the fabric has for each rank, which may now start.
    Prepared(Vec<(Rank, Environment)>),
    Listening {
        port: u16,
    },
    Joined(Rank),
    Finalized(Rank),
    Aborted {
        rank: Rank,
        code: i32,
    },
    /// What a rank has asked to have shown as its output.
    Logged(Chunk),
    Report(PmixReport),
}

impl Message for FromServer {}
