//! The kind of DVM that a head serves, and what follows from it.

use serde::{Deserialize, Serialize};

/// How long a DVM lives, and how it outlives its head. Components ask it what they need to know,
/// so that this file is the one place that says how the kinds differ.
///
/// | | One head | Several heads |
/// |---|---|---|
/// | For one job | ends with its head | another head is elected |
/// | Standing | a keeper starts a new head, which reads the journal | another head is elected |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mode {
    is_standing: bool,
    heads: u32,
}

impl Mode {
    /// A DVM that takes jobs until it is stopped.
    pub fn standing(heads: u32) -> Self {
        Self { is_standing: true, heads }
    }

    /// A DVM that ends with its first client's job.
    pub fn for_one_job(heads: u32) -> Self {
        Self { is_standing: false, heads }
    }

    pub fn is_standing(self) -> bool {
        self.is_standing
    }

    /// How many machines are to hold the ledger.
    pub fn heads(self) -> u32 {
        self.heads
    }

    /// Whether the head runs inside a [`ReplicatedHead`](crate::replicated::ReplicatedHead).
    pub fn elects_leader(self) -> bool {
        self.heads > 1
    }

    /// Whether the head writes a journal, and has a keeper that starts the next head from it.
    pub fn has_journal(self) -> bool {
        self.is_standing && !self.elects_leader()
    }

    /// Whether another head takes over when this one dies.
    pub fn survives_head(self) -> bool {
        self.has_journal() || self.elects_leader()
    }

    /// Whether the next head may be on another machine. The head's machine can then be drained, and
    /// daemons and front ends must be able to find the head elsewhere.
    pub fn head_can_move(self) -> bool {
        self.elects_leader()
    }

    /// Whether each reply waits for a round trip between the heads before it goes out.
    pub fn delays_replies(self) -> bool {
        self.elects_leader()
    }

    /// Whether the head tells waiting front ends at each tick that it still leads. A deposed head
    /// that is suspended does not close their connections.
    pub fn sends_pulses(self) -> bool {
        self.elects_leader()
    }

    /// Whether an output writer ends with the head that started it. It then leaves bookmarks, from
    /// which the next head's writer goes on.
    pub fn writers_end_with_head(self) -> bool {
        self.elects_leader()
    }
}
