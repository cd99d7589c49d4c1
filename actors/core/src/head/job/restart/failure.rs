//! What has gone wrong for some of a job's ranks.

use std::time::Duration;

use rlaunch_wire::client::{Cause, FailureEntry, JobState};
use rlaunch_wire::inspection::{Autopsy, StackGroup};
use rlaunch_wire::job::{ExitStatus, Signal, Stop};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::{PartId, Rank, exit};

use crate::Time;
use crate::head::ledger::{Culprit, Job, Ledger, Verdict};

/// How much earlier than the first failure that was heard of another must have begun, to count as
/// its cause. It covers the reports' way up the tree.
const CLEAR_LEAD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Exit,
    Hang,
    /// The ranks have hung, and none of them stands out.
    Standstill,
    /// The program could not be started, and another try would end the same way.
    Unstartable,
    /// In a crash only its daemon has died.
    HostLost {
        is_crash: bool,
    },
    /// The host is going away in good order. The job is not at fault, so a restart is free.
    Drain(Stop),
    /// The host lacks something, so the ranks never started. A restart is free.
    UnfitHost,
    /// The other ranks cannot go on without these.
    Collective,
    /// A rank called `MPI_Abort`, which gives the others no grace period.
    Abort,
}

impl FailureKind {
    pub fn is_free(self) -> bool {
        matches!(self, Self::Drain(_) | Self::UnfitHost)
    }
}

#[derive(Debug)]
pub struct RankFailure {
    pub part: PartId,
    pub ranks: Vec<Rank>,
    pub kind: FailureKind,
    pub exit_code: u8,
    pub message: String,
    /// It seems to have followed from another.
    pub is_echo: bool,
    /// How long before the head heard of it it began, as far as that is known.
    pub age: Duration,
    pub stacks: Vec<StackGroup>,
}

impl RankFailure {
    pub fn new(
        part: PartId,
        ranks: Vec<Rank>,
        kind: FailureKind,
        exit_code: u8,
        message: String,
    ) -> Self {
        let (is_echo, age, stacks) = Default::default();
        Self { part, ranks, kind, exit_code, message, is_echo, age, stacks }
    }

    /// `how` says what the rank did.
    pub fn of_rank(
        ledger: &Ledger,
        culprit: Culprit,
        kind: FailureKind,
        exit_code: u8,
        how: &str,
    ) -> Self {
        let Culprit { part, rank } = culprit;
        let who = match ledger.jobs[part.job()].role_of(part.attempt) {
            Role::Main => format!("rank {rank}"),
            Role::Spawned { .. } => format!("spawned rank {rank}"),
            Role::Debugger { .. } => "the debugger".to_owned(),
        };
        let message = format!("{who} on {} {how}", ledger.hosts.name(part.position));
        Self::new(part, vec![rank], kind, exit_code, message)
    }

    /// `None` if the rank has done no more than end as it was told to.
    pub fn of_exit(
        ledger: &Ledger,
        culprit: Culprit,
        status: &ExitStatus,
        autopsy: Autopsy,
    ) -> Option<Self> {
        let Autopsy { was_stopped, is_echo, exception, is_out_of_memory } = autopsy;
        let (exception, age) = exception.unzip();
        let exit_code = match *status {
            ExitStatus::Code(code) => code,
            ExitStatus::Signal(signal) => exit::by_signal(signal),
            ExitStatus::NotStarted(ref error) => error.exit_code,
        };
        let (exit_code, how) = match exception {
            // Python would have exited with this code.
            Some(exception) if was_stopped => (1, format!("raised {exception}")),
            Some(exception) => (exit_code, format!("{status}: {exception}")),
            None if was_stopped => return None,
            None if is_out_of_memory => {
                (exit_code, format!("{status}, most likely by the out-of-memory killer"))
            }
            None => (exit_code, status.to_string()),
        };
        let failure = Self::of_rank(ledger, culprit, FailureKind::Exit, exit_code, &how);
        Some(Self { is_echo, age: age.unwrap_or_default(), ..failure })
    }

    /// For what befalls all the ranks that still run in a part.
    pub fn of_part(ledger: &Ledger, part: PartId, kind: FailureKind, message: String) -> Self {
        let ranks = ledger.jobs[part.job()].parts[&part].running().collect();
        Self::new(part, ranks, kind, exit::FAILED, message)
    }

    /// For an echo whose cause has not shown.
    pub fn of_echo(verdict: &Verdict) -> Option<Self> {
        let (Culprit { part, rank }, message) = (verdict.culprit?, verdict.cause.message.clone());
        let failure = Self::new(part, vec![rank], FailureKind::Exit, verdict.exit_code, message);
        Some(Self { is_echo: true, ..failure })
    }

    pub fn headline(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    pub fn attempt(&self, job: &Job) -> u32 {
        job.parts.get(&self.part).map_or(job.attempt, |part| part.attempt)
    }

    /// A rank that is stopped on rlaunch's orders has not failed, so this signal came from outside.
    pub fn is_termination(&self) -> bool {
        self.kind == FailureKind::Exit && self.exit_code == exit::by_signal(Signal::TERM)
    }

    /// Whether it is more likely the first cause than the failure which the job has been blamed on.
    pub fn precedes(&self, verdict: &Verdict, now: Time) -> bool {
        let is_earlier = self.kind == FailureKind::Exit
            && verdict.began.is_some_and(|began| now + CLEAR_LEAD < began + self.age);
        let is_original = matches!(
            self.kind,
            FailureKind::Exit | FailureKind::Abort | FailureKind::HostLost { .. }
        );
        is_original && !self.is_echo && (verdict.is_echo || is_earlier)
    }

    pub fn cause(&self, ledger: &Ledger) -> Cause {
        let (rank, stacks) = (self.ranks.first().copied(), self.stacks.clone());
        Cause { rank, host: self.host(ledger), stacks, ..Cause::new(self.message.clone()) }
    }

    pub fn entry(&self, ledger: &Ledger) -> FailureEntry {
        FailureEntry {
            rank: self.ranks.first().copied(),
            host: self.host(ledger),
            attempt: self.attempt(&ledger.jobs[self.part.job()]),
            message: match self.kind {
                FailureKind::Unstartable => {
                    format!("{}: {}", ledger.hosts.name(self.part.position), self.headline())
                }
                _ => self.headline().to_owned(),
            },
            is_echo: self.is_echo,
        }
    }

    pub fn verdict(&self, ledger: &Ledger, now: Time) -> Verdict {
        let Self { part, exit_code, kind, is_echo, age, .. } = *self;
        let is_blameless = matches!(kind, FailureKind::HostLost { .. } | FailureKind::Drain(_));
        let rank = self.ranks.first().filter(|_| !is_blameless);
        Verdict {
            state: JobState::Failed,
            exit_code,
            cause: self.cause(ledger),
            culprit: rank.map(|&rank| Culprit { part, rank }),
            unstartable: Vec::from_iter(
                (kind == FailureKind::Unstartable).then_some(part.position),
            ),
            is_echo,
            began: (!is_blameless).then(|| now.earlier_by(age)),
        }
    }

    fn host(&self, ledger: &Ledger) -> Option<String> {
        (self.kind != FailureKind::Standstill).then(|| ledger.hosts.name(self.part.position).into())
    }
}
