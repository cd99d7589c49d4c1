//! What must hold of a daemon between any two inputs.

use super::timer::DaemonTimer;
use super::{Daemon, Phase};

impl Daemon {
    /// Panics if an index disagrees with the state that it is derived from, or if that state is
    /// one that must never arise. The simulator calls this after every input, and the product
    /// never does.
    pub fn check_invariants(&self) {
        if self.phase == Phase::Gone {
            return;
        }
        let is_ticking = self.channel.timers.is_set(DaemonTimer::Tick);
        assert!(is_ticking, "invariant: a daemon has stopped ticking");

        if matches!(self.phase, Phase::Joining | Phase::Fencing) {
            assert!(self.parts.is_empty(), "invariant: a daemon with no lease has a part");
        }
        if matches!(self.phase, Phase::Joining | Phase::Member) {
            let has_old_ranks = self.parts.has_fenced_processes();
            assert!(!has_old_ranks, "invariant: a daemon has joined again beside its old ranks");
        }

        self.channel.check_invariants();
        self.relay.check_invariants();
        self.orders.check_invariants();
        self.parts.check_invariants();
        self.callers.check_invariants();
    }
}
