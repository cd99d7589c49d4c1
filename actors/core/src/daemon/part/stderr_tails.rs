//! The end of each rank's stderr, to be shown if that rank turns out to have failed its job.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::Rank;

use crate::text::{TAIL_BYTES, last_lines};

#[derive(Debug, Default)]
pub(super) struct StderrTails {
    tails: BTreeMap<Rank, Vec<u8>>,
    failed: BTreeSet<Rank>,
}

impl StderrTails {
    pub fn append(&mut self, rank: Rank, stderr: &[u8]) {
        let tail = self.tails.entry(rank).or_default();
        let skipped = stderr.len().saturating_sub(TAIL_BYTES);
        tail.extend(&stderr[skipped..]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }

    pub fn mark_failed(&mut self, rank: Rank) {
        self.failed.insert(rank);
    }

    pub fn of(&self, rank: Rank) -> String {
        self.tails.get(&rank).map(|tail| last_lines(tail)).unwrap_or_default()
    }

    pub fn of_failed(&self) -> impl Iterator<Item = (Rank, String)> {
        let tails = self.failed.iter().map(|&rank| (rank, self.of(rank)));
        tails.filter(|(_, lines)| !lines.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_lines_of_a_failed_rank_are_kept() {
        let mut tails = StderrTails::default();
        for rank in [0, 1] {
            tails.append(rank, &b"noise\n".repeat(10_000));
            tails.append(rank, b"\n10%\r20%\r\nno newline");
        }
        tails.mark_failed(1);
        let expected = "noise\n".repeat(8) + "20%\nno newline";
        assert_eq!(Vec::from_iter(tails.of_failed()), [(1, expected)]);
    }
}
