//! How the whole DVM stands.

use rlaunch_wire::Peer;
use rlaunch_wire::client::{HostStatus, Status};

use crate::head::cluster::Cluster;
use crate::head::context::Context;
use crate::head::job::all_statuses;
use crate::head::ledger::Intent;
use crate::head::replicas::Replicas;
use crate::head::scheduler::Usage;

pub fn dvm_status(cx: &Context, cluster: &Cluster, replicas: &Replicas, usage: &Usage) -> Status {
    let hosts = cx.ledger.hosts.listed().map(|(position, host)| {
        let parent = cluster.tree().parent_of(position).filter(|_| position != cx.own_host());
        HostStatus {
            name: host.spec.name.clone(),
            state: cx.host_state(position),
            parent: parent.map(|parent| cx.peer_name(parent).to_owned()),
            slots: host.spec.slots.count(host.cores).min(host.spec.max_slots.unwrap_or(u32::MAX)),
            used: host.member.as_ref().map_or(0, |_| usage.by_all(position).slots),
            pid: host.member.as_ref().map(|(_, profile)| profile.pid),
            incarnation: host.admissions,
            log: host.log.clone(),
            link_drops: cluster.link_drops(cx, position),
            transport: host.transport.filter(|_| host.member.is_some()),
            reason: host.cordon_reason.clone().filter(|_| host.intent == Intent::Cordon),
        }
    });
    Status {
        dvm: cx.settings.name.clone(),
        head_host: cx.peer_name(Peer::Head).to_owned(),
        head_pid: cx.info.pid,
        heads: replicas.current(cx).map(|host| cx.machine_name(host).to_owned()).collect(),
        version: env!("CARGO_PKG_VERSION").into(),
        hosts: hosts.collect(),
        jobs: all_statuses(&cx.ledger),
        event_counts: cx.ledger.event_counts.clone().into_iter().collect(),
    }
}
