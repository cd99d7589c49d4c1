//! What happens to a host that is in the DVM. Most of these sentences follow the host's name.

use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::client::LINK_DROPS_WINDOW;

use crate::head::cluster::{
    DrainPlan, EvictionCause, FenceError, HostLogEntry, HostLoss, RunningRanks,
};
use crate::text::{count, fold, name_jobs, span};

impl Display for HostLogEntry<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::LaunchRetry { delay, error } => {
                write!(f, "trying again in {}: {error}", span(*delay))
            }
            Self::LaunchFailed { attempts, error } => {
                write!(f, "gave up after {}: {error}", count(*attempts, "attempt"))
            }
            Self::Up { incarnation } => write!(f, "its daemon is up, as incarnation {incarnation}"),
            Self::Rewired { old_parent, new_parent } => {
                write!(f, "its parent is now {new_parent}, in place of {old_parent}")
            }
            Self::LinkUnstable { drops } => {
                write!(f, "it has lost its link {drops} times within {}", span(LINK_DROPS_WINDOW))
            }
            Self::Silent(silence) => write!(f, "no word from it for {}", span(*silence)),
            Self::RefusesPackets => write!(f, "its port refuses packets"),
            Self::Reachable => write!(f, "it answers again"),
            Self::FenceFailed(error) => error.fmt(f),
            Self::Lost(loss) => loss.fmt(f),
            Self::Quarantined => write!(
                f,
                "it has no restart left (respawn.max_attempts); `rlaunch ctl add` brings it back"
            ),
            Self::Cordoned { reason: None } => write!(f, "it takes no new ranks"),
            Self::Cordoned { reason: Some(reason) } => write!(f, "it takes no new ranks: {reason}"),
            Self::Uncordoned { reason: None } => write!(f, "it takes ranks again"),
            Self::Uncordoned { reason: Some(reason) } => {
                write!(f, "it takes ranks again: {reason}")
            }
            Self::KeepsHead => {
                write!(f, "no other host can take over its head, so it is only cordoned")
            }
            Self::Draining(plan) => plan.fmt(f),
            Self::Drained => write!(f, "it has left the DVM"),
        }
    }
}

impl Display for HostLoss {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Crashed { how: Some(how) } => write!(f, "its daemon {how}"),
            Self::Crashed { how: None } => write!(f, "its daemon died"),
            Self::Left => write!(f, "its daemon left"),
            Self::FoundDead => write!(f, "its daemon and keeper are gone"),
            Self::Silent { lease } => {
                write!(f, "no word from it for its lease of {}", span(*lease))
            }
            Self::CutOff => write!(f, "it was cut off until its lease ran out"),
            Self::Fenced => write!(f, "it fell silent, and reconnect.fence says that it is off"),
        }
    }
}

impl Display for FenceError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "reconnect.fence ")?;
        match self {
            Self::CannotRun { error } => write!(f, "cannot be run: {error}")?,
            Self::Failed { status, last_line: None } => write!(f, "{status}")?,
            Self::Failed { status, last_line: Some(line) } => write!(f, "{status}: {line}")?,
            Self::TimedOut(timeout) => write!(f, "did not end within {}", span(*timeout))?,
        }
        write!(f, "\nit is tried again until the lease runs out")
    }
}

impl Display for RunningRanks {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let what = match (self.count, self.has_tasks) {
            (0, _) => "the tasks".into(),
            (ranks, true) => format!("{} and the tasks", count(ranks, "rank")),
            (ranks, false) => count(ranks, "rank"),
        };
        write!(f, "{what} of {}", name_jobs(self.jobs.iter().copied()))
    }
}

impl Display for DrainPlan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut steps = Vec::new();
        if self.replaces_head {
            steps.push("replace its head".to_owned());
        }
        if let Some(ranks) = &self.ranks {
            steps.push(match self.deadline {
                None => format!("wait for {ranks}"),
                Some(Duration::ZERO) => format!("stop {ranks}"),
                Some(deadline) => format!("wait {} for {ranks}, then stop them", span(deadline)),
            });
        }
        if !self.children.is_empty() {
            let children = fold(self.children.iter().map(String::as_str));
            steps.push(format!("move {children} to another parent"));
        }
        if self.ends_daemon {
            steps.push("end its daemon".to_owned());
        }
        write!(f, "a drain will {}", steps.join(", then "))
    }
}

/// Why a job's ranks on this host were stopped.
pub fn drained(host: &str, cause: EvictionCause) -> String {
    match cause {
        EvictionCause::Deadline => format!("{host} was drained"),
        EvictionCause::Sigterm => format!("{host} was drained: its daemon got SIGTERM"),
    }
}

pub fn head_moved(addresses: &[SocketAddr]) -> String {
    let addresses = Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
    format!("it is now at {}", addresses.join(", "))
}
