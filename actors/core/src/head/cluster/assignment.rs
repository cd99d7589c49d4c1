//! What an agent and its daemon are told when they are started.

use rlaunch_wire::bootstrap::{Assignment, Predecessor};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::{DaemonId, Incarnation, Position};

use super::ancestry::{ancestors_of, is_child_of_head};
use crate::head::context::Context;
use crate::head::ledger::Absence;

/// The hosts were listed on the first head's machine, so `localhost` means that one to all heads.
pub(super) fn spec_as_seen_from_here(cx: &Context, host: Position) -> HostSpec {
    let mut spec = cx.ledger.hosts[host].spec.clone();
    if spec.is_here && cx.info.replica != ReplicaId::FIRST {
        spec.name.clone_from(&cx.settings.origin);
        spec.is_here = false;
    }
    spec
}

/// What the daemon of the host's newest launch is told.
pub(super) fn assignment_for(cx: &Context, position: Position) -> Assignment {
    let host = &cx.ledger.hosts[position];
    let policy = cx.settings.policy;
    let is_member = host.member.is_some();

    let mut respawns = host.respawns_left(cx.now, &policy);
    // To replace a daemon by a new launch costs one respawn too.
    if is_member || host.absence == Absence::Returning {
        respawns = respawns.less(1);
    }

    let incarnation = Incarnation { launch: host.launches_made, ..Incarnation::default() };
    Assignment {
        id: DaemonId { position, incarnation },
        policy,
        respawns,
        head: cx.info.addresses.clone(),
        ancestors: ancestors_of(cx, position),
        predecessor: host.process.map(|process| Predecessor { process, is_member }),
        replicas: cx.replica_contacts(),
        starts_on_pipe: is_child_of_head(cx, position) && !cx.settings.mode.survives_head(),
        takes_calls: cx.settings.takes_remote_calls,
    }
}
