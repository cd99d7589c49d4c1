//! Two corrections to the timing of the `raft` crate.

use std::collections::BTreeMap;
use std::ops::Range;

use protobuf::Message as _;
use raft::prelude::Message;
use raft::{Raft, Storage};

/// How long a follower waits for its leader. There is then a new leader within three quarters of a
/// link timeout, before daemons give the old one up.
pub(super) const ELECTION_TICKS: Range<usize> = 10..16;
/// With the default link timeout of 2 s, that is 80 kB/s.
const PROBE_BYTES_PER_TICK: u32 = 8 << 10;

/// Draws election timeouts from a seed, where Raft would use an ambient source.
pub(super) struct ElectionTimer {
    rng: fastrand::Rng,
    ticks: usize,
    /// The term for which `ticks` was drawn.
    term: u64,
}

impl ElectionTimer {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), ticks: ELECTION_TICKS.start, term: 0 }
    }

    /// Replaces whatever Raft has drawn. Call it before each of Raft's ticks.
    pub fn impose_on(&mut self, raft: &mut Raft<impl Storage>) {
        // Two that have drawn the same must not split the vote for ever, and a pre-vote takes no term.
        if self.term != raft.term || raft.election_elapsed == 0 {
            self.term = raft.term;
            self.ticks = self.rng.usize(ELECTION_TICKS);
        }
        raft.set_randomized_election_timeout(self.ticks);
    }
}

/// Raft repeats an unanswered probe at each heartbeat, entries and all, which would choke a slow link.
#[derive(Default)]
pub(super) struct ProbeThrottle {
    /// For how many more ticks the probes to each replica carry no entries.
    pauses: BTreeMap<u64, u32>,
}

impl ProbeThrottle {
    pub fn tick(&mut self) {
        for ticks in self.pauses.values_mut() {
            *ticks = ticks.saturating_sub(1);
        }
        self.pauses.retain(|_, ticks| *ticks > 0);
    }

    /// Takes the entries out of the probe, if those of an earlier one may still be on their way.
    pub fn thin_out(&mut self, probe: &mut Message) {
        let pause = self.pauses.entry(probe.to).or_default();
        if *pause == 0 {
            *pause = probe.compute_size() / PROBE_BYTES_PER_TICK;
        } else {
            probe.entries.clear();
        }
    }
}
