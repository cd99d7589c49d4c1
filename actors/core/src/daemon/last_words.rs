//! The end of each rank's stderr, to be shown if that rank turns out to have failed its job.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::Rank;

use crate::text::{TAIL_BYTES, last_lines};

#[derive(Debug, Default)]
pub(super) struct LastWords {
    tails: BTreeMap<Rank, Vec<u8>>,
    failed: BTreeSet<Rank>,
}

impl LastWords {
    pub fn hear(&mut self, rank: Rank, stderr: &[u8]) {
        let tail = self.tails.entry(rank).or_default();
        tail.extend(&stderr[stderr.len().saturating_sub(TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }

    pub fn suspect(&mut self, rank: Rank) {
        self.failed.insert(rank);
    }

    pub fn of_suspects(&self) -> impl Iterator<Item = (Rank, String)> {
        let tails = self.failed.iter().filter_map(|&rank| Some((rank, self.tails.get(&rank)?)));
        tails.map(|(rank, tail)| (rank, last_lines(tail))).filter(|(_, lines)| !lines.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_lines_of_a_suspect_are_kept() {
        let mut words = LastWords::default();
        for rank in [0, 1] {
            words.hear(rank, &b"noise\n".repeat(10_000));
            words.hear(rank, b"\n10%\r20%\r\nno newline");
        }
        words.suspect(1);
        let expected = "noise\n".repeat(8) + "20%\nno newline";
        assert_eq!(Vec::from_iter(words.of_suspects()), [(1, expected)]);
    }
}
