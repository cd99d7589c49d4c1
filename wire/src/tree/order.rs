//! What the head wants of a daemon.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::membership::{Contact, ReplicaContact};
use crate::client::Greeting;
use crate::job::{JobSpec, Share, Signal, Stop, TerminalSize};
use crate::needs::Rendezvous;
use crate::policy::Tries;
use crate::survey::{Inquirer, Question};
use crate::tasks::Delivery;
use crate::{AttemptId, JobId, Rank, pmix};

/// Keys with their values, as ranks have put them through PMI.
pub type KeyValues = Vec<(Bytes, Bytes)>;

/// What the head wants of a daemon. A new head repeats orders, so none does anything twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The daemons to attach to, nearest first. The head is always the last resort.
    Ancestors(Vec<Contact>),
    /// What is left of the host's respawn budget, for its keeper.
    Respawns(Tries),
    /// What all the parts of an attempt have in common. It crosses each link once.
    Define(Arc<JobSpec>),
    /// Prepare the host for these ranks, and start them unless the job's needs call for [`Self::StartRanks`].
    Run {
        attempt: AttemptId,
        share: Share,
    },
    /// Every host is prepared, so the ranks may start. This many signals came too early for them.
    StartRanks {
        attempt: AttemptId,
        rendezvous: Option<Rendezvous>,
        signals_to_skip: u32,
    },
    /// `number` counts the job's signals from 1, so that one which is repeated is known.
    Signal {
        attempt: AttemptId,
        number: u32,
        signal: Signal,
    },
    /// Signal the ranks, and kill them when the grace period is over.
    Stop {
        attempt: AttemptId,
        stop: Stop,
    },
    /// End one rank and all that it has started, and report [`super::JobReport::Cleared`].
    Clear {
        attempt: AttemptId,
        rank: Rank,
    },
    CloseStdin(AttemptId),
    /// Standard input was cut off. Keep it open, and report [`super::JobReport::WaitsForStdin`] when that is so.
    WatchStdin(AttemptId),
    Resize {
        attempt: AttemptId,
        size: TerminalSize,
    },
    /// Takes the place of [`Self::Run`] for a task list: prepare the host, and be ready for its tasks.
    RunExecutor(AttemptId),
    /// From a task list's front end.
    ToExecutor {
        attempt: AttemptId,
        delivery: Delivery,
    },
    /// The executor is to finish the tasks that run, and then to end.
    RetireExecutor(AttemptId),
    /// Keys that other hosts put before the barrier with this ordinal.
    Publish {
        attempt: AttemptId,
        barrier: u32,
        keys: KeyValues,
    },
    /// Every rank has entered the barrier with this ordinal.
    Release {
        attempt: AttemptId,
        barrier: u32,
    },
    /// For the PMIx server, with a number that rises from each to the next.
    Pmix {
        attempt: AttemptId,
        number: u64,
        message: Arc<pmix::PmixMessage>,
    },
    /// Give up what was kept for the job's next attempt, and report [`super::Report::CleanedUp`].
    CleanUp(JobId),
    /// Answer a question about this host. `parents` are those to try its links to, each by name.
    Ask {
        inquirer: Inquirer,
        question: Arc<Question>,
        parents: Vec<(String, Contact)>,
    },
    /// Send this piece of the job's preloaded files, as a [`super::PreloadedPiece`].
    ReadPiece {
        job: JobId,
        number: u64,
    },
    /// What to greet front ends with, and the DVM's replicas if it has several, the leader first.
    Heads {
        greeting: Greeting,
        replicas: Vec<ReplicaContact>,
    },
    /// The host has been drained.
    Leave,
    /// Stands in the place of an order that follows as [`super::StreamId::LargeOrder`], so as to hold no
    /// other up.
    Large {
        number: u64,
        attempt: Option<AttemptId>,
    },
}

impl Order {
    /// The attempt that the order is about, if it is about one.
    pub fn attempt(&self) -> Option<AttemptId> {
        match *self {
            Self::Define(ref spec) => Some(spec.id),
            Self::Run { attempt: id, .. }
            | Self::StartRanks { attempt: id, .. }
            | Self::Signal { attempt: id, .. }
            | Self::Stop { attempt: id, .. }
            | Self::Clear { attempt: id, .. }
            | Self::CloseStdin(id)
            | Self::RunExecutor(id)
            | Self::RetireExecutor(id)
            | Self::WatchStdin(id)
            | Self::Resize { attempt: id, .. }
            | Self::ToExecutor { attempt: id, .. }
            | Self::Publish { attempt: id, .. }
            | Self::Release { attempt: id, .. }
            | Self::Pmix { attempt: id, .. } => Some(id),
            Self::Large { attempt, .. } => attempt,
            Self::Ancestors(_)
            | Self::Respawns(_)
            | Self::CleanUp(_)
            | Self::Ask { .. }
            | Self::ReadPiece { .. }
            | Self::Heads { .. }
            | Self::Leave => None,
        }
    }
}
