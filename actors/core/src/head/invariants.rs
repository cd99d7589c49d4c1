//! What must hold of a head between any two inputs.

use super::Head;
use super::timer::HeadTimer;

impl Head {
    /// Panics if an index disagrees with the state that it is derived from, or if that state is
    /// one that must never arise. The simulator calls this after every input. The product never
    /// does, since it takes time in proportion to the DVM's size.
    pub fn check_invariants(&self) {
        let cx = &self.cx;
        assert!(cx.timers.is_set(HeadTimer::Tick), "invariant: the head has stopped ticking");

        self.cluster.check_invariants(cx);
        self.clients.check_invariants(cx);
        cx.links.check_invariants();
        cx.ledger.jobs.check_invariants();
        self.scheduler.check_invariants(cx);
        self.jobs.check_invariants(cx);
        self.pmi.check_invariants(cx);
        self.replicas.check_invariants(cx);
        cx.ledger.check_invariants();
    }
}
