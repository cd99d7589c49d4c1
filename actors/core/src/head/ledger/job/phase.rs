//! A job's life cycle. Read this first: all else about a job happens within one of these phases.
//!
//! ```text
//!                         RestartOrdered
//!              Restarting <────────────── AwaitingCause
//!                 │  ^                        ^   │
//!         Started │  │ RestartOrdered         │   │
//!                 v  │              EchoHeard │   │ CauseNotFound
//! Queued ──────> Running ─────────────────────┘   │
//!       Started   │  │ ^──────────────────────────┘
//!                 │  │ DeadlineSet
//!                 │  v                    Queued, Running, AwaitingCause,
//!                 │ Overtime              Restarting, Overtime, CleaningUp
//!                 │  │                        │ Stopped
//!       PartsGone │  │ PartsGone              │
//!                 v  v        PartsGone       v
//!               CleaningUp <────────────── Ending
//!                 │                           │
//!  DeadlinePassed │                           │ DeadlinePassed
//!                 └───────> Abandoned <───────┘
//!                               │ Announced
//!                               v
//!                             Closed
//! ```
//!
//! A job leaves the ledger from `CleaningUp`, `Abandoned` or `Closed`, once nothing of it is left
//! on a host and its output writer, if it has one, has recorded the result. A rank that restarts
//! alone does so within `Running`.

use serde::{Deserialize, Serialize};

use super::restarts::Retry;
use crate::Time;
use crate::cause::{Evidence, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// It waits for slots.
    #[default]
    Queued,
    /// With a verdict it can no longer succeed, but its policy is to go on.
    Running { verdict: Option<Verdict> },
    /// A rank has failed as if it had lost a peer. The others run on for a moment, to show why.
    AwaitingCause { echo: Verdict },
    /// Its ranks have been told to stop, and start again once none is left and there is room.
    Restarting { retry: Retry },
    /// `--timeout` has passed, but its ranks had ended in time. Their output is still coming.
    Overtime { verdict: Option<Verdict>, deadline: Time },
    /// Its ranks have been told to stop for good. Only a task list that is done has no verdict.
    Ending { verdict: Option<Verdict>, deadline: Option<Time> },
    /// No part is left. Hosts give up its files and credentials. Unless it `was_stopped`, a user
    /// who gives up waiting for that still cancels it.
    CleaningUp { result: JobResult, deadline: Option<Time>, was_stopped: bool },
    /// Some hosts have missed the deadline. Its parts keep their slots until those answer or are lost.
    Abandoned { result: JobResult },
    /// It was abandoned, and users have been told that it has ended.
    Closed { result: JobResult },
}

/// How a job has come out.
pub type JobResult = Result<(), Verdict>;

/// What happens to a job as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Transition {
    /// All its ranks have been placed.
    Started,
    /// It has a first verdict or a better one, and stays in its phase.
    Failed(Verdict),
    /// More is known about its verdict, and it stays in its phase.
    Learned(Evidence),
    EchoHeard(Verdict),
    CauseNotFound,
    /// A rank that had failed for good gets another chance with the rest, so the verdict lapses.
    RestartOrdered(Retry),
    /// With a verdict to take the place of the one that it has, unless it was stopped before.
    Stopped(Option<Verdict>),
    /// Its end waits for its hosts until then.
    DeadlineSet(Time),
    /// With what the fetching of its files has against it, which counts if nothing else does.
    PartsGone {
        fetch: JobResult,
    },
    DeadlinePassed {
        fetch: JobResult,
    },
    Announced,
}

impl Phase {
    /// The next phase. Gives this one back as the error if the transition cannot happen in it.
    #[expect(clippy::result_large_err, reason = "both sides are a phase")]
    pub(super) fn after(mut self, transition: Transition) -> Result<Self, Self> {
        use Phase::*;
        use Transition::*;

        if let Learned(evidence) = transition {
            let Some(verdict) = self.verdict_mut() else { return Err(self) };
            verdict.add(evidence);
            return Ok(self);
        }
        Ok(match (self, transition) {
            (Queued | Restarting { .. }, Started) => Running { verdict: None },
            (Running { verdict: None }, EchoHeard(echo)) => AwaitingCause { echo },
            (AwaitingCause { echo }, CauseNotFound) => Running { verdict: Some(echo) },
            (Running { .. } | AwaitingCause { .. }, RestartOrdered(retry)) => Restarting { retry },

            (Running { .. }, Failed(verdict)) => Running { verdict: Some(verdict) },
            (Overtime { deadline, .. }, Failed(verdict)) => {
                Overtime { verdict: Some(verdict), deadline }
            }
            (mut phase, Failed(better)) => {
                let Some(verdict) = phase.verdict_mut() else { return Err(phase) };
                *verdict = better;
                phase
            }

            (phase, Stopped(_)) if phase.was_stopped() => phase,
            (phase, Stopped(verdict)) => Ending {
                deadline: phase.deadline(),
                verdict: verdict.or_else(|| phase.verdict().cloned()),
            },

            (Running { verdict } | Overtime { verdict, .. }, DeadlineSet(deadline)) => {
                Overtime { verdict, deadline }
            }
            (Ending { verdict, .. }, DeadlineSet(deadline)) => {
                Ending { verdict, deadline: Some(deadline) }
            }
            (CleaningUp { result, was_stopped, .. }, DeadlineSet(deadline)) => {
                CleaningUp { result, deadline: Some(deadline), was_stopped }
            }

            (phase @ (Running { .. } | Overtime { .. } | Ending { .. }), PartsGone { fetch }) => {
                CleaningUp {
                    result: phase.verdict().cloned().map_or(fetch, Err),
                    deadline: phase.deadline(),
                    was_stopped: phase.was_stopped(),
                }
            }
            (Ending { verdict, deadline: Some(_) }, DeadlinePassed { fetch }) => {
                Abandoned { result: verdict.map_or(fetch, Err) }
            }
            (CleaningUp { result, deadline: Some(_), .. }, DeadlinePassed { .. }) => {
                Abandoned { result }
            }
            (Abandoned { result }, Announced) => Closed { result },

            (phase, _) => return Err(phase),
        })
    }

    /// Why the job will not succeed, as far as is known. Only [`Self::result`] tells of success.
    pub fn verdict(&self) -> Option<&Verdict> {
        match self {
            Self::Queued | Self::Restarting { .. } => None,
            Self::AwaitingCause { echo } => Some(echo),
            Self::Running { verdict }
            | Self::Overtime { verdict, .. }
            | Self::Ending { verdict, .. } => verdict.as_ref(),
            Self::CleaningUp { result, .. }
            | Self::Abandoned { result }
            | Self::Closed { result } => result.as_ref().err(),
        }
    }

    fn verdict_mut(&mut self) -> Option<&mut Verdict> {
        match self {
            Self::Queued | Self::Restarting { .. } => None,
            Self::AwaitingCause { echo } => Some(echo),
            Self::Running { verdict }
            | Self::Overtime { verdict, .. }
            | Self::Ending { verdict, .. } => verdict.as_mut(),
            Self::CleaningUp { result, .. }
            | Self::Abandoned { result }
            | Self::Closed { result } => result.as_mut().err(),
        }
    }

    /// `None` until the job has come out one way or the other.
    pub fn result(&self) -> Option<&JobResult> {
        match self {
            Self::CleaningUp { result, .. }
            | Self::Abandoned { result }
            | Self::Closed { result } => Some(result),
            _ => None,
        }
    }

    /// When the job's end stops waiting for its hosts.
    pub fn deadline(&self) -> Option<Time> {
        match *self {
            Self::Overtime { deadline, .. } => Some(deadline),
            Self::Ending { deadline, .. } | Self::CleaningUp { deadline, .. } => deadline,
            _ => None,
        }
    }

    /// The restart of all ranks that the job waits for.
    pub fn retry(&self) -> Option<&Retry> {
        match self {
            Self::Restarting { retry } => Some(retry),
            _ => None,
        }
    }

    pub fn awaits_cause(&self) -> bool {
        matches!(self, Self::AwaitingCause { .. })
    }

    /// Whether no rank of the job will ever start again.
    pub fn is_ending(&self) -> bool {
        matches!(self, Self::Ending { .. }) || self.result().is_some()
    }

    /// Whether the job has been ended, as opposed to having run out by itself.
    pub fn was_stopped(&self) -> bool {
        match *self {
            Self::CleaningUp { was_stopped, .. } => was_stopped,
            _ => self.is_ending(),
        }
    }

    pub fn is_abandoned(&self) -> bool {
        matches!(self, Self::Abandoned { .. } | Self::Closed { .. })
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Closed { .. })
    }
}
