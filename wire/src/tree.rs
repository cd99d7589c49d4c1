//! The messages that travel along the tree's links.
//!
//! Any of them may be lost when a link breaks. What must arrive travels in a [`Segment`].

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::client::{CallerId, Greeting, Request};
use crate::cpus::Shape;
use crate::frame::Message;
use crate::inspection::{Autopsy, Consumption};
use crate::job::{ExitStatus, JobSpec, Share, Signal, Stop, TerminalSize};
use crate::leftovers::LeftoverNews;
use crate::needs::Rendezvous;
use crate::output::Chunk;
use crate::policy::Tries;
use crate::results::ResultsReport;
use crate::survey::{Inquirer, Question, SurveyAnswer};
use crate::tasks::Delivery;
use crate::transport::Transport;
use crate::{AttemptId, DaemonId, JobId, Peer, ProcessId, Rank, pmix};

/// From a child to its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// The first message on a link: will you be my parent?
    Attach,
    /// With the child's own renewal, which the parent holds to batch it with its siblings'.
    Ping(Option<Renewal>),
    /// Renewals to pass on at once.
    Renewals(Vec<Renewal>),
    ToHead(Origin, ToHead),
}

/// From a parent to its child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Down {
    Accept,
    /// The parent has no way to the head, or is a head that no longer leads.
    Refuse,
    /// From a head that follows this one, to a daemon that waits for its answer.
    LeaderIs(ReplicaContact),
    Pong,
    /// A link further up was replaced, and what was on it is gone.
    Rerouted,
    /// The DVM is ending.
    Shutdown,
    /// Each daemon's [`Renewal::stamp`], handed back.
    Grants(Vec<(DaemonId, u64)>),
    /// One order for many daemons, each with its own sequence number. It crosses a link once.
    Order(Vec<(DaemonId, u64)>, Arc<Order>),
    ToDaemon(DaemonId, ToDaemon),
    /// This too crosses a link once.
    Piece(Vec<(DaemonId, ())>, Payload, Segment<Bytes>),
}

/// One of several heads, as daemons know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaContact {
    pub host: String,
    pub addresses: Vec<SocketAddr>,
}

/// What goes down the tree in pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload {
    /// A job's preloaded files.
    Files(JobId),
    /// The [`Order::Large`] with this number.
    Order(u64),
}

/// Each lane keeps its own order, and is sent before the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// What keeps links and leases alive. Its receiver also acts on it before other work.
    Lease,
    Control,
    Bulk,
}

impl Up {
    pub fn lane(&self) -> Lane {
        match self {
            Self::ToHead(_, ToHead::Output(..) | ToHead::OutputWaits { .. }) => Lane::Bulk,
            Self::Attach
            | Self::Ping(_)
            | Self::Renewals(_)
            | Self::ToHead(_, ToHead::Join { .. }) => Lane::Lease,
            Self::ToHead(..) => Lane::Control,
        }
    }
}

impl Down {
    pub fn lane(&self) -> Lane {
        match self {
            Self::ToDaemon(_, ToDaemon::Stdin(..)) | Self::Piece(..) => Lane::Bulk,
            Self::ToDaemon(_, ToDaemon::Evict | ToDaemon::Dismiss) => Lane::Lease,
            Self::ToDaemon(..) | Self::Order(..) => Lane::Control,
            _ => Lane::Lease,
        }
    }
}

impl Message for Up {
    fn bulk(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::ToHead(_, ToHead::Output(_, Segment::Item(_, chunk))) => Some(&mut chunk.bytes),
            _ => None,
        }
    }
}

impl Message for Down {
    fn bulk(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::ToDaemon(_, ToDaemon::Stdin(_, Segment::Item(_, bytes)))
            | Self::Piece(.., Segment::Item(_, bytes)) => Some(bytes),
            _ => None,
        }
    }
}

/// Who sent a message up. Relays learn their routes down from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub daemon: DaemonId,
    /// Rises whenever the daemon's way to the head changes, which exposes stragglers on the old way.
    pub path: u32,
}

/// A daemon asks the head for a new lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewal {
    pub origin: Origin,
    pub parent: Peer,
    pub transport: Transport,
    /// When it asked, by its own clock. Nobody else can read that.
    pub stamp: u64,
    /// How often this daemon has lost its link to a parent.
    pub drops: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHead {
    /// The renewal of a daemon that has no lease yet.
    Join {
        profile: Box<Profile>,
        renewal: Renewal,
        /// The host's member, which this daemon's keeper has found dead, with all its ranks.
        outlived: Option<ProcessId>,
    },
    Report(Segment<Report>),
    Output(AttemptId, Segment<Chunk>),
    /// Sent at each tick for as long as the reader holds the ranks or their end up.
    OutputWaits {
        attempt: AttemptId,
        /// How many chunks there are in all, once the ranks are gone.
        end: Option<u64>,
    },
    OrdersAck(Ack),
    StdinAck(AttemptId, Ack),
    PiecesAck(Payload, Ack),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToDaemon {
    /// The head has written this incarnation off: end its ranks and join as a new one.
    Evict,
    /// The head has no use for this daemon.
    Dismiss,
    OrdersProbe(Probe),
    Stdin(AttemptId, Segment<Bytes>),
    ReportsAck(Ack),
    OutputAck(AttemptId, Ack),
}

/// What a daemon tells the head about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub addresses: Vec<SocketAddr>,
    pub pid: u32,
    pub cores: u32,
    /// Whether its network needs each job to be set up.
    #[serde(default)]
    pub has_fabric: bool,
    /// `None` in a journal from before ranks could be bound.
    #[serde(default)]
    pub shape: Option<Shape>,
    /// The path of its log.
    #[serde(default)]
    pub log: Option<String>,
    #[serde(default)]
    pub process: ProcessId,
    /// Those that it may use, best first.
    #[serde(default)]
    pub transports: Vec<Transport>,
}

/// A possible parent, and where to dial it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub peer: Peer,
    pub addresses: Vec<SocketAddr>,
}

/// Part of a sequence that arrives exactly once and in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Segment<T> {
    Item(u64, T),
    /// The sender keeps these items, and all before them were consumed: how many came?
    Probe(Probe),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub kept: Range<u64>,
    /// How often the sender has gone back to send items again.
    pub resends: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// Items that the receiver has.
    pub received: u64,
    /// Items that their final reader has taken. The sender keeps the rest.
    pub consumed: u64,
    /// A probe overtook some items, so they were lost rather than held up. With that probe's
    /// [`Probe::resends`], since on a slow link many probes report one loss.
    pub missing: Option<u32>,
}

pub type KeyValues = Vec<(Bytes, Bytes)>;

/// What the head wants of a daemon. A new head repeats orders, so none does anything twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The daemons to attach to, nearest first. The head is always the last resort.
    Ancestors(Vec<Contact>),
    /// What is left of the host's respawn budget, for its keeper.
    Respawns(Tries),
    Define(Arc<JobSpec>),
    Run(AttemptId, Share),
    /// Every host is prepared, so the ranks may start. This many signals came too early for them.
    Go(AttemptId, Option<Rendezvous>, u32),
    /// With its number among the job's signals.
    Signal(AttemptId, u32, Signal),
    Stop(AttemptId, Stop),
    /// End one rank and all that it has started, and report [`JobReport::Cleared`].
    Clear(AttemptId, Rank),
    CloseStdin(AttemptId),
    /// Standard input was cut off. Keep it open, and report [`JobReport::WaitsForStdin`] when that is so.
    WatchStdin(AttemptId),
    Resize(AttemptId, TerminalSize),
    Batch(AttemptId, Delivery),
    /// Keys that other hosts put before the barrier with this ordinal.
    Publish(AttemptId, u32, KeyValues),
    /// Every rank has entered the barrier with this ordinal.
    Release(AttemptId, u32),
    /// For the PMIx server, with a number that rises from each to the next.
    Pmix(AttemptId, u64, Arc<pmix::PmixMessage>),
    /// Give up what was kept for the job's next attempt, and report [`Report::CleanedUp`].
    CleanUp(JobId),
    /// With the parents to try, each by name.
    Ask(Inquirer, Arc<Question>, Vec<(String, Contact)>),
    /// Send this piece of the job's preloaded files, as [`Report::Preloaded`].
    ReadPiece(JobId, u64),
    /// What to greet front ends with, and the DVM's replicas if it has several, the leader first.
    Heads(Greeting, Vec<ReplicaContact>),
    /// Some of the frame of a reply to a front end on this host.
    Reply {
        caller: CallerId,
        bytes: Bytes,
        is_last: bool,
    },
    Leave,
    /// Stands in the place of an order that follows as a [`Payload`], so as to hold no other up.
    Large {
        number: u64,
        attempt: Option<AttemptId>,
        pieces: u64,
    },
}

impl Order {
    pub fn attempt(&self) -> Option<AttemptId> {
        match *self {
            Self::Define(ref spec) => Some(spec.id),
            Self::Run(id, _)
            | Self::Go(id, ..)
            | Self::Signal(id, ..)
            | Self::Stop(id, _)
            | Self::Clear(id, _)
            | Self::CloseStdin(id)
            | Self::WatchStdin(id)
            | Self::Resize(id, _)
            | Self::Batch(id, _)
            | Self::Publish(id, ..)
            | Self::Release(id, _)
            | Self::Pmix(id, ..) => Some(id),
            Self::Large { attempt, .. } => attempt,
            Self::Ancestors(_)
            | Self::Respawns(_)
            | Self::CleanUp(_)
            | Self::Ask(..)
            | Self::ReadPiece(..)
            | Self::Heads(..)
            | Self::Reply { .. }
            | Self::Leave => None,
        }
    }
}

/// What a daemon tells the head. A new head may hear again what the last one has acted on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Job(AttemptId, JobReport),
    /// With warnings.
    CleanedUp(JobId, Vec<String>),
    Answer(Inquirer, SurveyAnswer),
    Preloaded(JobId, u64, Result<Bytes, String>),
    /// From a front end on this host. `None` says that it has hung up.
    Request(CallerId, Option<Request>),
    /// The daemon got SIGTERM, as when its machine shuts down.
    Retiring,
    /// Slurm has sent the daemons' step SIGTERM. The daemon has stopped its ranks itself.
    SlurmStepEnds,
    /// Some of the frame of a large report, so that a broken link costs only what was on it.
    Piece {
        bytes: Bytes,
        is_last: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobReport {
    /// The host has all that the job needs. Rank 0's may have chosen where the ranks meet.
    Prepared(Option<Rendezvous>),
    /// Why the job would do better on another host. Its ranks then fail to start.
    Unfit(String),
    /// For the user, at once.
    Notes(Vec<String>),
    /// Every rank here was started, or has failed to start.
    Started {
        warnings: Vec<String>,
        /// In the order of their local ranks.
        pids: Vec<u32>,
    },
    /// Keys for the barrier with this ordinal.
    Put(u32, KeyValues),
    /// Every rank that is still running here is in the barrier with this ordinal.
    Barrier(u32),
    Aborted {
        rank: Rank,
        code: i32,
    },
    Pmix(pmix::PmixReport),
    /// Of a rank that has exited 0. Its [`Self::Exited`] waits for what it has left running.
    Leftovers(Rank, LeftoverNews),
    Exited(RankExit),
    /// The rank has shown no sign of life for the hang timeout.
    Hung(Rank),
    /// Under a silence timeout: some rank has shown life since the last such report.
    Alive,
    /// Taking stacks for a user has stopped ranks here for long enough to pass for a hang.
    HeldUp,
    /// A rank waits for standard input that was cut off.
    WaitsForStdin,
    /// The rank's output has ended, and has all been read. Only under [`JobSpec::confirms_output`].
    OutputDelivered(Rank),
    /// Nothing of the rank is left, and its output has been read.
    Cleared(Rank),
    /// A process of this rank runs on, and cannot be killed.
    Survivor(Rank),
    /// How the stderr of a rank that failed ended.
    LastWords(Rank, String),
    Results(ResultsReport),
    /// Nothing of the attempt is left here, and its output has been read.
    Finished(Consumption),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankExit {
    pub rank: Rank,
    pub status: ExitStatus,
    /// How many barriers it entered.
    pub barriers: u32,
    /// It began to speak PMI and never said that it was done.
    pub unfinalized: bool,
    pub has_joined_pmix: bool,
    pub autopsy: Autopsy,
}
