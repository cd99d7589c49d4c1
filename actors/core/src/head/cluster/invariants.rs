//! What always holds of the cluster between two inputs. Only the simulator checks it.

use rlaunch_wire::Position;

use super::Cluster;
use crate::head::context::Context;
use crate::head::ledger::Host;
use crate::head::timer::ClusterTimer;

impl Cluster {
    pub fn check_invariants(&self, cx: &Context) {
        cx.ledger.hosts.check_invariants();
        self.launches.check_invariants(cx);
        self.fences.check_invariants(cx, &self.leases);
        self.tree.check_invariants(self.leases.keys().copied());
        assert!(self.ready_drains.is_empty(), "invariant: each drain has gone as far as it can");
        for host in &self.awaited_hangups {
            assert!(
                self.leases.contains_key(host),
                "invariant: only a member is awaited: {host:?}"
            );
        }
        for (position, host) in cx.ledger.hosts.listed() {
            self.check_host(cx, position, host);
        }
    }

    fn check_host(&self, cx: &Context, position: Position, host: &Host) {
        let member = host.member.as_ref().map(|member| member.id_at(position));
        assert_eq!(cx.links.daemon_on(position), member, "invariant: sessions are with members");
        assert_eq!(
            self.leases.contains_key(&position),
            member.is_some(),
            "invariant: members have leases, and only they: {position:?}"
        );

        if host.eviction.is_some() {
            let has_timer = cx.timers.is_set(ClusterTimer::Eviction(position).into());
            assert!(has_timer, "invariant: a planned eviction comes: {position:?}");
        }
        if member.is_none() && self.wants_daemons(cx) {
            assert!(!host.is_draining(), "invariant: a drain ends with the daemon: {position:?}");
            assert_eq!(
                self.launches.is_planned(position),
                host.absence.is_temporary(),
                "invariant: a daemon is launched where one is expected: {position:?} {host:?}"
            );
        }
    }
}
