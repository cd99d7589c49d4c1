//! What a daemon's driver tells it, and is told to do.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rlaunch_wire::client::{CallerId, Opening, Reply, Request};
use rlaunch_wire::inspection::{Consumption, ExitDetails};
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal, StartError, TerminalSize};
use rlaunch_wire::leftovers::LeftoverNews;
use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::output::Chunk;
use rlaunch_wire::policy::Tries;
use rlaunch_wire::replica::Roster;
use rlaunch_wire::results::{Directories, FetchSummary, Fetched, Survey};
use rlaunch_wire::survey::{Inquirer, Question, SurveyAnswer};
use rlaunch_wire::tasks::{ExecutorOrder, TaskReport};
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::{Contact, Down, ReplicaContact, Up};
use rlaunch_wire::{AttemptId, JobId, Position, Rank, pmix};

use crate::Time;

/// One dial of an ancestor, and the link that comes of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub(super) u64);

/// Something that has happened to a daemon.
#[derive(Debug)]
pub enum DaemonInput {
    Parent(LinkId, Down),
    /// This transport has won the dial, and its handshake is done.
    Connected {
        link: LinkId,
        transport: Transport,
    },
    /// One of the dial's transports is out. [`Self::ParentLost`] follows the last.
    DialFailed {
        link: LinkId,
        transport: Transport,
        error: DialError,
    },
    /// Some of a message has come.
    ParentProgress(LinkId),
    ParentLost(LinkId),
    Child(Position, Up),
    ChildLost(Position),
    Job(AttemptId, JobInput),
    Resources(JobId, ResourceInput),
    Answer {
        inquirer: Inquirer,
        answer: SurveyAnswer,
    },
    /// The head has dialled from here.
    HeadAt(SocketAddr),
    /// One of several heads has dialled, and has named them all.
    Replicas(Roster),
    /// From a front end on this host. `None` says that it has hung up.
    Caller {
        caller: CallerId,
        request: Option<Request>,
    },
    /// Standard input has ended.
    Hangup(Hangup),
    /// The head has run the agent again, and its pipes are now the standard streams.
    Rejoined,
    KeeperGone,
    /// SIGTERM from anybody but Slurm.
    Sigterm,
    Slurm(SlurmSignal),
    Timeout,
}

/// A signal that Slurm has sent to the daemon's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlurmSignal {
    /// The step's task has had it. The ranks may have had it too.
    Relayed(Signal),
    /// The daemon itself has had it, and so have the ranks.
    Direct(Signal),
}

/// Who has closed the daemon's standard input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hangup {
    /// The agent is gone, as when ssh's connection breaks. That says nothing about the head.
    ByAgent,
    /// The agent still runs, so the head and its keeper have closed their end, or have died.
    ByHead,
}

/// What the driver tells of one part.
#[derive(Debug)]
pub enum JobInput {
    /// The host has all that the job needs, and waits for [`JobAction::Go`].
    Prepared(Option<Rendezvous>),
    /// Why the job would do better on another host.
    Unfit(String),
    /// For the user.
    Notes(Vec<String>),
    Started {
        warnings: Vec<String>,
        pids: Vec<u32>,
    },
    Output(Chunk),
    /// The next message about the files that the job fetches.
    Fetched(Fetched),
    Tasks(TaskReport),
    /// No task runs, and none will. With an error, the executor could start none. Only files and
    /// [`Self::Finished`] follow.
    ExecutorEnded(Option<StartError>),
    Pmi {
        rank: Rank,
        request: rlaunch_wire::pmi::PmiRequest,
    },
    /// A rank has connected to the PMIx server, or has said that it is done with it.
    PmixPresence {
        rank: Rank,
        is_connected: bool,
    },
    Pmix(pmix::PmixReport),
    /// What the host shows of a rank whose failure is about to be told.
    ExitDetails {
        rank: Rank,
        details: ExitDetails,
    },
    /// The rank's first process has exited 0, and [`Self::Exited`] waits for what it has left running.
    Lingers(Rank),
    Leftovers {
        rank: Rank,
        news: LeftoverNews,
    },
    Exited {
        rank: Rank,
        status: ExitStatus,
    },
    /// What all the ranks have used. It comes just before [`Self::Finished`].
    Consumed(Consumption),
    /// Every rank that reads stdin is done with the oldest [`JobAction::Stdin`].
    StdinConsumed,
    /// All that this rank will ever print has been handed over.
    OutputEnded(Rank),
    /// Answers [`JobAction::WatchStdin`].
    WaitsForStdin,
    /// Answers [`JobAction::TakePulse`] with the ranks that have shown life since the last one.
    Pulse(BTreeSet<Rank>),
    /// A process of this rank runs on, and cannot be killed.
    Survivor(Rank),
    /// Answers [`JobAction::Sweep`], once all the rank's output has been handed over too.
    Swept(Rank),
    /// Where the ranks, which are about to start, will leave their results.
    Directories(Directories),
    /// The last piece of the files that the job fetches has been handed over.
    FilesSent(FetchSummary),
    FolderSurveyed(Survey),
    /// No process of the job is left, and all its output has been handed over.
    Finished,
}

/// What the driver tells of what a job keeps on this host.
#[derive(Debug)]
pub enum ResourceInput {
    /// The oldest [`ResourceAction::Store`] is done.
    Stored,
    /// The files could not be stored. Another attempt begins them afresh.
    Discarded,
    Read {
        number: u64,
        piece: Result<Bytes, String>,
    },
    /// Answers [`ResourceAction::CleanUp`], with warnings for the user.
    CleanedUp(Vec<String>),
}

/// Something that the driver must do.
#[derive(Debug)]
pub enum DaemonAction {
    /// Races the transports, each with a head start on the next. The link takes messages at once, and
    /// sends them on the winner alone.
    Dial {
        link: LinkId,
        contact: Contact,
        transports: Vec<Transport>,
    },
    SendUp(LinkId, Up),
    HangUp(LinkId),
    SendDown(Position, Down),
    Job(AttemptId, JobAction),
    Resources(JobId, ResourceAction),
    /// [`DaemonInput::Answer`] must follow.
    Ask {
        inquirer: Inquirer,
        inquiry: Inquiry,
    },
    /// The log is kept only if it has a warning.
    Log {
        is_warning: bool,
        message: String,
    },
    /// Unless it hears more by the deadline, the keeper must kill this daemon and its ranks.
    FeedKeeper {
        deadline: Time,
        respawns: Tries,
    },
    /// The keeper's next daemon must know where the head is now.
    HeadMoved(SocketAddr),
    ReplicasChanged(Vec<ReplicaContact>),
    /// Hang up on the front ends that are calling, and give each new call this answer.
    OpenCallsWith(Opening),
    Reply {
        caller: CallerId,
        reply: Box<Reply>,
    },
    /// End every process, the keeper too.
    Exit(Departure),
}

/// A question about this host, with what the core knows towards its answer.
#[derive(Debug)]
pub struct Inquiry {
    pub question: Arc<Question>,
    /// The parents to try, each by name.
    pub parents: Vec<(String, Contact)>,
    pub transports: Vec<Transport>,
    /// The ranks that the question is about.
    pub subjects: Vec<Subject>,
}

/// What the daemon knows of a rank or a task that runs, without a look at its processes.
#[derive(Clone, Debug)]
pub struct Subject {
    pub job: JobId,
    /// For a task, its number.
    pub rank: Rank,
    pub is_task: bool,
    /// `None` until all the ranks here have started.
    pub pid: Option<u32>,
    pub has_joined: bool,
    pub is_in_barrier: bool,
    pub is_silent: bool,
    pub since_output: Duration,
}

/// What the driver must do with one part.
#[derive(Debug)]
pub enum JobAction {
    Spawn {
        spec: Arc<JobSpec>,
        share: Share,
    },
    /// Takes the place of [`Self::Spawn`] for a task list.
    RunExecutor(Arc<JobSpec>),
    /// Every host is prepared, so the ranks may start.
    Go(Option<Rendezvous>),
    Signal(Signal),
    /// Start no more ranks, and signal those that run.
    Stop(Signal),
    /// As [`Self::Stop`], for ranks that have had this signal already.
    BeginGrace(Signal),
    StopRank {
        rank: Rank,
        signal: Signal,
    },
    /// End whatever a rank that has exited left behind.
    Sweep(Rank),
    /// [`JobInput::Pulse`] must follow.
    TakePulse,
    /// Whether to stop reading the ranks' output.
    Throttle(bool),
    /// Empty at the end of the input.
    Stdin(Bytes),
    /// Tell when a rank waits for standard input.
    WatchStdin,
    /// It may come before the host is prepared, and after the executor has retired or was stopped.
    ToExecutor(ExecutorOrder),
    /// It may come more than once.
    RetireExecutor,
    Resize(TerminalSize),
    /// Nobody would store the job's files.
    GiveUpFetch,
    Pmi {
        rank: Rank,
        reply: rlaunch_wire::pmi::PmiReply,
    },
    Pmix(pmix::PmixMessage),
}

/// What the driver must do with what a job keeps on this host.
#[derive(Debug)]
pub enum ResourceAction {
    /// The next piece of the job's files.
    Store(Bytes),
    /// The piece with this number, for another host.
    Read(u64),
    /// What this attempt has sent back is stored, so its copy here need not be kept.
    Fetched(AttemptId),
    /// Give up all that the job keeps here. It must be answered even if that is nothing.
    CleanUp,
}

/// Why a daemon exits.
#[derive(Debug, PartialEq, Eq)]
pub enum Departure {
    /// It was dismissed or drained, or has given up.
    Done,
    /// A replica on this host may be the head that is ending the DVM.
    DvmEnded,
    /// No parent ever answered, not even the head at these addresses, for these reasons.
    NeverReached { addresses: Vec<SocketAddr>, errors: Vec<(Transport, DialError)> },
}
