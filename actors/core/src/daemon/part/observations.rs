//! What a daemon remembers of one part's ranks, for when they are asked about or have failed.

use std::collections::BTreeMap;

use rlaunch_wire::Rank;
use rlaunch_wire::inspection::{Consumption, ExitDetails};
use rlaunch_wire::job::{JobSpec, Share};
use rlaunch_wire::output::{Chunk, Stream};

use super::echo::is_echo;
use super::stderr_tails::StderrTails;
use crate::Time;

#[derive(Debug, Default)]
pub(super) struct Observations {
    /// The end of stderr reaches the journal, where a rank must not be able to put its credentials.
    has_secrets: bool,
    /// In the order of their local ranks.
    ranks: Vec<Rank>,
    pids: BTreeMap<Rank, u32>,
    began: Time,
    last_output: BTreeMap<Rank, Time>,
    stderr_tails: StderrTails,
    exit_details: BTreeMap<Rank, ExitDetails>,
    pub consumption: Consumption,
}

impl Observations {
    pub fn new(now: Time, spec: &JobSpec, share: &Share) -> Self {
        let has_secrets = !spec.launch.needs.fabric.credentials.is_empty();
        let ranks = share.ranks().map(|(rank, _)| rank).collect();
        Self { has_secrets, ranks, began: now, ..Self::default() }
    }

    /// `pids` are in the order of the local ranks.
    pub fn note_start(&mut self, pids: &[u32]) {
        let ranks = std::mem::take(&mut self.ranks);
        self.pids = ranks.into_iter().zip(pids.iter().copied()).collect();
    }

    pub fn note_output(&mut self, now: Time, chunk: &Chunk) {
        self.last_output.insert(chunk.rank, now);
        if chunk.stream == Stream::Stderr {
            self.stderr_tails.append(chunk.rank, &chunk.bytes);
        }
    }

    pub fn note_exit_details(&mut self, rank: Rank, details: ExitDetails) {
        self.exit_details.insert(rank, details);
    }

    pub fn pid(&self, rank: Rank) -> Option<u32> {
        self.pids.get(&rank).copied()
    }

    /// For a rank that has printed nothing, when the part began.
    pub fn last_output(&self, rank: Rank) -> Time {
        self.last_output.get(&rank).copied().unwrap_or(self.began)
    }

    /// All that is known of why the rank has failed, but whether it was stopped.
    pub fn explain_failure(&mut self, rank: Rank) -> ExitDetails {
        self.stderr_tails.mark_failed(rank);
        let ExitDetails { exception, is_out_of_memory, .. } =
            self.exit_details.remove(&rank).unwrap_or_default();
        let is_echo = match &exception {
            Some(exception) => is_echo(&exception.message),
            None => is_echo(&self.stderr_tails.of(rank)),
        };
        let exception = exception.filter(|_| !self.has_secrets);
        ExitDetails { was_stopped: false, is_echo, exception, is_out_of_memory }
    }

    pub fn note_hang(&mut self, rank: Rank) {
        self.stderr_tails.mark_failed(rank);
    }

    /// How the stderr of each rank ended that has failed or hung.
    pub fn stderr_of_failed_ranks(&self) -> impl Iterator<Item = (Rank, String)> {
        self.stderr_tails.of_failed().filter(|_| !self.has_secrets)
    }
}
