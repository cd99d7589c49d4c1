//! The state of the whole DVM, as `rlaunch ctl status` shows it.

use rlaunch_wire::client::{HostStatus, Status};
use rlaunch_wire::cpus::Level;
use rlaunch_wire::{Peer, Position};

use crate::head::cluster::Cluster;
use crate::head::context::Context;
use crate::head::job::all_statuses;
use crate::head::replicas::Replicas;
use crate::head::scheduler::Usage;

pub fn dvm_status(cx: &Context, cluster: &Cluster, replicas: &Replicas, usage: &Usage) -> Status {
    let hosts = cx.ledger.hosts.positions().into_iter();
    Status {
        dvm: cx.settings.name.clone(),
        head_host: cx.peer_name(Peer::Head).to_owned(),
        head_pid: cx.info.pid,
        heads: replicas.current(cx).map(|host| cx.machine_name(host).to_owned()).collect(),
        version: env!("CARGO_PKG_VERSION").into(),
        hosts: hosts.map(|position| host_status(cx, cluster, usage, position)).collect(),
        jobs: all_statuses(&cx.ledger),
        event_counts: cx.ledger.event_counts.clone().into_iter().collect(),
    }
}

fn host_status(cx: &Context, cluster: &Cluster, usage: &Usage, position: Position) -> HostStatus {
    let host = &cx.ledger.hosts[position];
    let has_member = host.member.is_some();
    // The head's machine is shown as the root of the tree.
    let parent = if position == cx.own_host() { None } else { cluster.tree().parent_of(position) };
    let cores = host.shape().count(Level::Core);
    HostStatus {
        name: host.spec.name.clone(),
        state: cx.host_state(position),
        parent: parent.map(|parent| cx.peer_name(parent).to_owned()),
        slots: host.spec.slots.count(cores).min(host.spec.slot_limit()),
        used: if has_member { usage.by_all(position).slots } else { 0 },
        pid: host.member.as_ref().map(|member| member.profile.pid),
        incarnation: host.admissions,
        log: host.log.clone(),
        link_drops: cluster.link_drops(cx, position),
        transport: if has_member { host.transport } else { None },
        reason: host.job_cordon().map(|cordon| cordon.reason.clone()),
    }
}
