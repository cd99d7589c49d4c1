//! What a daemon tells the head.

use serde::{Deserialize, Serialize};

use super::order::KeyValues;
use crate::inspection::{Consumption, ExitDetails};
use crate::job::{ExitStatus, StartError};
use crate::leftovers::LeftoverNews;
use crate::needs::Rendezvous;
use crate::results::ResultsReport;
use crate::survey::{Inquirer, SurveyAnswer};
use crate::{AttemptId, JobId, Rank, pmix};

/// What a daemon tells the head. A new head may hear again what the last one has acted on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Job {
        attempt: AttemptId,
        report: JobReport,
    },
    /// Answers [`super::Order::CleanUp`].
    CleanedUp {
        job: JobId,
        warnings: Vec<String>,
    },
    /// Answers [`super::Order::Ask`].
    Answer {
        inquirer: Inquirer,
        answer: SurveyAnswer,
    },
    /// The daemon got SIGTERM, as when its machine shuts down.
    Retiring,
    /// Slurm has sent the daemons' step SIGTERM. The daemon has stopped its ranks itself.
    SlurmStepEnds,
}

/// What a daemon tells the head about one part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobReport {
    /// The host has all that the job needs. Rank 0's may have chosen where the ranks meet.
    Prepared(Option<Rendezvous>),
    /// Why the job would do better on another host. Its ranks then fail to start.
    Unfit(String),
    /// For the user, at once.
    Notes(Vec<String>),
    /// Every rank here was started, or has failed to start. An executor is ready for tasks.
    Started {
        warnings: Vec<String>,
        /// In the order of their local ranks.
        pids: Vec<u32>,
    },
    /// Keys for the barrier with this ordinal.
    Put {
        barrier: u32,
        keys: KeyValues,
    },
    /// Every rank that is still running here is in the barrier with this ordinal.
    Barrier(u32),
    Aborted {
        rank: Rank,
        code: i32,
    },
    Pmix(pmix::PmixReport),
    /// Of a rank that has exited 0. Its [`Self::Exited`] waits for what it has left running.
    Leftovers {
        rank: Rank,
        news: LeftoverNews,
    },
    Exited(RankExit),
    /// The executor begins no more tasks. Those that run may take long yet.
    ExecutorRetires,
    /// No task of the executor runs, and none will. With an error, it could start none.
    ExecutorEnded(Option<StartError>),
    /// The rank has shown no sign of life for the hang timeout.
    Hung(Rank),
    /// Under a silence timeout: some rank has shown life since the last such report.
    Alive,
    /// Taking stacks for a user has stopped ranks here for long enough to pass for a hang.
    HeldUp,
    /// A rank waits for standard input that was cut off.
    WaitsForStdin,
    /// The rank's output has ended, and has all been read. Only under [`crate::job::JobSpec::confirms_output`].
    OutputDelivered(Rank),
    /// Nothing of the rank is left, and its output has been read.
    Cleared(Rank),
    /// A process of this rank runs on, and cannot be killed.
    Survivor(Rank),
    /// How the stderr of a rank that failed ended.
    StderrTail {
        rank: Rank,
        stderr: String,
    },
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
    pub details: ExitDetails,
}
