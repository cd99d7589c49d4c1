//! What happens to hosts, and why. `wording/` puts all of it into sentences.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use rlaunch_wire::JobId;
use rlaunch_wire::client::{EventKind, HostState};
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::survey::Check;
use serde::{Deserialize, Serialize};

/// Why a daemon was written off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostLoss {
    /// The daemon died, and its keeper has ended the ranks. `how` is the keeper's account, unless
    /// the next daemon brought the news first.
    Crashed { how: Option<String> },
    /// The daemon and its keeper have exited of their own accord.
    Left,
    /// A new keeper found the daemon and the old keeper dead.
    FoundDead,
    /// The head heard nothing from the daemon for a lease of this length.
    Silent { lease: Duration },
    /// The daemon found that its lease had run out, ended its ranks, and has asked to join again.
    CutOff,
    /// The user's fence command says that the host is off.
    Fenced,
}

impl HostLoss {
    /// Whether only the daemon has died, and the host is up.
    pub fn is_crash(&self) -> bool {
        matches!(self, Self::Crashed { .. })
    }

    /// Whether the daemon may still be alive, with no ranks, and come back by itself.
    pub(super) fn may_be_alive(&self) -> bool {
        matches!(self, Self::Silent { .. } | Self::CutOff | Self::Fenced)
    }
}

/// Why a drain stops a host's ranks instead of waiting for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EvictionCause {
    /// The time that the user allowed is up.
    Deadline,
    /// The host's daemon got SIGTERM.
    Sigterm,
}

/// Why the fence command did not confirm that a host is off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FenceError {
    CannotRun { error: String },
    Failed { status: ExitStatus, last_line: Option<String> },
    TimedOut(Duration),
}

/// Why a daemon did not come up. `agent` is the name of the agent's program.
#[derive(Clone, Debug)]
pub enum LaunchError {
    CannotRunAgent {
        agent: String,
        error: String,
    },
    /// The agent gave the keeper a terminal for its standard streams.
    Terminal {
        agent: String,
    },
    /// sshd refused the login.
    LoginRefused(AgentExit),
    /// The remote shell found nothing that it could run at `path`.
    NoBinary {
        exit: AgentExit,
        path: PathBuf,
    },
    /// The agent ended for any other reason.
    AgentEnded(AgentExit),
    /// The rlaunch there refused to start, in these words, which may be another release's.
    Rejected(String),
    Copy(CopyError),
    /// The keeper ran, and says in these words why its daemon cannot.
    DaemonFailed(String),
    TimedOut(Duration),
}

/// How an agent ended, and the last that it printed.
#[derive(Clone, Debug)]
pub struct AgentExit {
    pub agent: String,
    pub status: ExitStatus,
    pub last_lines: Vec<String>,
}

/// Why a host that lacks rlaunch cannot be given a copy.
#[derive(Clone, Debug)]
pub enum CopyError {
    /// Both are as `uname -sm` prints them.
    OtherMachine {
        theirs: String,
        ours: String,
    },
    CannotWrite {
        cache: PathBuf,
        error: String,
    },
    NotExecutable {
        cache: PathBuf,
    },
    /// `needed` is a symbol version, such as `GLIBC_2.34`.
    OldLibc {
        needed: String,
    },
    CannotRun {
        output: String,
    },
}

/// When a launch that has failed is worth another try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retry {
    /// Another try would end the same way.
    Useless,
    Soon,
    /// sshd may ban an address that tries again at once.
    AfterPenalty,
}

impl LaunchError {
    /// The step that failed, as `rlaunch doctor` names them.
    pub(crate) fn check(&self) -> Check {
        match self {
            Self::CannotRunAgent { .. }
            | Self::Terminal { .. }
            | Self::LoginRefused(_)
            | Self::AgentEnded(_)
            | Self::TimedOut(_) => Check::Agent,
            Self::NoBinary { .. } | Self::Rejected(_) | Self::Copy(_) => Check::Binary,
            Self::DaemonFailed(_) => Check::Udp,
        }
    }

    pub(super) fn retry(&self) -> Retry {
        match self {
            Self::AgentEnded(_) | Self::TimedOut(_) => Retry::Soon,
            Self::LoginRefused(_) => Retry::AfterPenalty,
            Self::CannotRunAgent { .. }
            | Self::Terminal { .. }
            | Self::NoBinary { .. }
            | Self::Rejected(_)
            | Self::Copy(_)
            | Self::DaemonFailed(_) => Retry::Useless,
        }
    }
}

/// Why the cluster refuses a command. Hosts go by the names that the user knows.
#[derive(Debug)]
pub enum HostRefusal {
    Unknown {
        host: String,
        nearest: String,
    },
    /// `uncordon` came too late to call the drain off.
    HasLeft {
        host: String,
        state: HostState,
    },
    /// A host cannot be added while it drains.
    IsDraining {
        host: String,
    },
    TooManyHosts,
}

/// The ranks that a drain has to wait for, or to stop.
#[derive(Debug)]
pub struct RunningRanks {
    pub count: usize,
    /// Some of the jobs are lists, whose tasks the head cannot count.
    pub has_tasks: bool,
    pub jobs: BTreeSet<JobId>,
}

/// The steps that a drain of one machine will take.
#[derive(Debug)]
pub struct DrainPlan {
    pub replaces_head: bool,
    pub ranks: Option<RunningRanks>,
    /// How long it waits for the ranks before it stops them. `None` is for ever.
    pub deadline: Option<Duration>,
    /// The hosts that must move to another parent.
    pub children: Vec<String>,
    /// False for a head's machine that is not among the hosts.
    pub ends_daemon: bool,
}

/// An entry about one host in what `rlaunch ctl events` shows.
#[derive(Debug)]
pub enum HostLogEntry<'a> {
    LaunchRetry {
        delay: Duration,
        error: &'a LaunchError,
    },
    LaunchFailed {
        attempts: u32,
        error: &'a LaunchError,
    },
    Up {
        incarnation: u32,
    },
    Rewired {
        old_parent: String,
        new_parent: String,
    },
    LinkUnstable {
        drops: u32,
    },
    Silent(Duration),
    RefusesPackets,
    Reachable,
    FenceFailed(&'a FenceError),
    Lost(&'a HostLoss),
    Quarantined,
    /// A job gives a reason, and the user none.
    Cordoned {
        reason: Option<&'a str>,
    },
    Uncordoned {
        reason: Option<&'a str>,
    },
    /// Its drain was called off, since it has the last head.
    KeepsHead,
    Draining(DrainPlan),
    Drained,
}

impl HostLogEntry<'_> {
    pub(super) fn kind(&self) -> EventKind {
        match self {
            Self::LaunchRetry { .. } => EventKind::LaunchRetry,
            Self::LaunchFailed { .. } => EventKind::LaunchFailed,
            Self::Up { .. } => EventKind::HostUp,
            Self::Rewired { .. } => EventKind::Rewire,
            Self::LinkUnstable { .. } => EventKind::LinkUnstable,
            Self::Silent(_) | Self::RefusesPackets => EventKind::HostUnreachable,
            Self::Reachable => EventKind::HostReachable,
            Self::FenceFailed(_) => EventKind::FenceFailed,
            Self::Lost(_) => EventKind::HostLost,
            Self::Quarantined => EventKind::HostQuarantined,
            Self::Cordoned { .. } | Self::KeepsHead => EventKind::Cordon,
            Self::Uncordoned { .. } => EventKind::Uncordon,
            Self::Draining(_) => EventKind::Drain,
            Self::Drained => EventKind::Drained,
        }
    }
}
