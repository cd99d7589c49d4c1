//! What has gone wrong for some of a job's ranks.

use rlaunch_wire::client::{Cause, JobState};
use rlaunch_wire::job::Stop;
use rlaunch_wire::pmix::Role;
use rlaunch_wire::{PartId, Rank, exit};

use crate::head::ledger::{Culprit, Ledger, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Exit,
    Hang,
    /// The program could not be started, and another try would end the same way.
    Unstartable,
    HostLost,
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
}

impl RankFailure {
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
        Self { part, ranks: vec![rank], kind, exit_code, message }
    }

    /// For what befalls all the ranks that still run in a part.
    pub fn of_part(ledger: &Ledger, part: PartId, kind: FailureKind, message: String) -> Self {
        let ranks = ledger.jobs[part.job()].parts[&part].running().collect();
        Self { part, ranks, kind, exit_code: exit::FAILED, message }
    }

    pub fn headline(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    pub fn cause(&self, ledger: &Ledger) -> Cause {
        let host = Some(ledger.hosts.name(self.part.position).to_owned());
        Cause { rank: self.ranks.first().copied(), host, ..Cause::new(self.message.clone()) }
    }

    pub fn verdict(&self, ledger: &Ledger) -> Verdict {
        let Self { part, exit_code, kind, .. } = *self;
        let is_blameless = matches!(kind, FailureKind::HostLost | FailureKind::Drain(_));
        Verdict {
            state: JobState::Failed,
            exit_code,
            cause: self.cause(ledger),
            culprit: self
                .ranks
                .first()
                .filter(|_| !is_blameless)
                .map(|&rank| Culprit { part, rank }),
            unstartable: Vec::from_iter(
                (kind == FailureKind::Unstartable).then_some(part.position),
            ),
        }
    }
}
