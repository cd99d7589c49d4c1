//! A failure as the head first hears of it, with the ranks that it concerns.

use std::time::Duration;

use rlaunch_wire::client::FailureEntry;
use rlaunch_wire::inspection::ExitDetails;
use rlaunch_wire::job::{ExitStatus, Signal, StartError};
use rlaunch_wire::{PartId, Rank, exit};

use crate::Time;
use crate::cause::{Blame, Exit, Failure, Fault, Reason, Verdict};
use crate::head::ledger::{Culprit, Job, Ledger};
use crate::wording;

/// How much earlier than the first failure that was heard of another must have begun, to count as
/// its cause. It covers the reports' way up the tree.
const CLEAR_LEAD: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Incident {
    pub part: PartId,
    pub ranks: Vec<Rank>,
    pub failure: Failure,
    /// It seems to have followed from another.
    pub is_echo: bool,
    /// How long before the head heard of it it began, as far as that is known.
    pub age: Duration,
}

impl Incident {
    pub fn new(ledger: &Ledger, part: PartId, ranks: Vec<Rank>, fault: Fault) -> Self {
        let failure = Failure {
            fault,
            host: ledger.hosts.name(part.position).to_owned(),
            rank: ranks.first().copied(),
            role: ledger.jobs[part.job()].role_of(part.attempt),
            stacks: Vec::new(),
        };
        Self { part, ranks, failure, is_echo: false, age: Duration::ZERO }
    }

    pub fn of_rank(ledger: &Ledger, culprit: Culprit, fault: Fault) -> Self {
        Self::new(ledger, culprit.part, vec![culprit.rank], fault)
    }

    /// For what befalls all the ranks that still run in a part.
    pub fn of_part(ledger: &Ledger, part: PartId, fault: Fault) -> Self {
        let ranks = ledger.jobs[part.job()].parts[&part].running().collect();
        Self::new(ledger, part, ranks, fault)
    }

    /// For a rank that has run. `None` if it has done no more than end as it was told to.
    pub fn of_exit(
        ledger: &Ledger,
        culprit: Culprit,
        status: ExitStatus,
        details: ExitDetails,
    ) -> Option<Self> {
        // A stop that was not for the whole job, such as Slurm's, is a failure of the rank.
        let was_stopped = details.was_stopped && ledger.jobs[culprit.part.job()].is_stopping();
        if was_stopped && details.exception.is_none() {
            return None;
        }
        let age = details.exception.as_ref().map_or(Duration::ZERO, |exception| exception.age);
        let exit = Exit {
            status,
            exception: details.exception.map(|exception| exception.message),
            was_stopped,
            is_out_of_memory: details.is_out_of_memory,
        };
        let incident = Self::of_rank(ledger, culprit, Fault::Exit(exit));
        Some(Self { is_echo: details.is_echo, age, ..incident })
    }

    /// For a rank that could not start, and may on another try. That counts like an exit.
    pub fn of_failed_try(ledger: &Ledger, culprit: Culprit, error: StartError) -> Self {
        let status = ExitStatus::NotStarted(error);
        let exit = Exit { status, exception: None, was_stopped: false, is_out_of_memory: false };
        Self::of_rank(ledger, culprit, Fault::Exit(exit))
    }

    /// For an echo whose cause has not shown.
    pub fn of_echo(blame: &Blame) -> Self {
        Self {
            part: blame.part,
            ranks: Vec::from_iter(blame.failure.rank),
            failure: blame.failure.clone(),
            is_echo: true,
            age: Duration::ZERO,
        }
    }

    pub fn fault(&self) -> &Fault {
        &self.failure.fault
    }

    pub fn attempt(&self, job: &Job) -> u32 {
        job.parts.get(&self.part).map_or(job.attempt, |part| part.attempt)
    }

    /// A rank that is stopped on rlaunch's orders has not failed, so this signal came from outside.
    pub fn is_termination(&self) -> bool {
        let fault = self.fault();
        matches!(fault, Fault::Exit(_)) && fault.exit_code() == exit::by_signal(Signal::TERM)
    }

    /// Whether it is more likely the first cause than what the job's end has been put down to.
    pub fn precedes(&self, verdict: &Verdict, now: Time) -> bool {
        let Some(blame) = verdict.blame().filter(|_| !self.is_echo) else { return false };
        match self.fault() {
            Fault::Exit(_) => {
                let is_earlier = |began| now + CLEAR_LEAD < began + self.age;
                blame.is_echo || blame.began.is_some_and(is_earlier)
            }
            Fault::Abort { .. } | Fault::HostLost { .. } => blame.is_echo,
            _ => false,
        }
    }

    /// For the job's history.
    pub fn entry(&self, job: &Job) -> FailureEntry {
        FailureEntry {
            rank: self.failure.rank,
            host: self.failure.host_at_fault().map(str::to_owned),
            attempt: self.attempt(job),
            message: wording::failures::history_entry(&self.failure),
            is_echo: self.is_echo,
        }
    }

    pub fn verdict(&self, now: Time) -> Verdict {
        let began = (!self.fault().is_host_gone()).then(|| now.earlier_by(self.age));
        let blame =
            Blame { failure: self.failure.clone(), part: self.part, is_echo: self.is_echo, began };
        Reason::Failure(blame.into()).into()
    }
}
