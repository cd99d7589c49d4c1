//! `rlaunch ctl add`, `cordon`, `uncordon` and `drain`.

use std::time::Duration;

use rlaunch_wire::Position;
use rlaunch_wire::client::{DrainMode, Eviction, Outcome, Reply};
use rlaunch_wire::host::HostSpec;

use super::causes::{DrainNote, Refusal, refuse};
use super::pending::Pending;
use crate::head::cluster::{Cluster, Unsettled, children_at_home, find_hosts, running_ranks};
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::job::doomed_by_eviction;
use crate::head::replicas::Replicas;
use crate::wording::requests;

pub(super) fn add(
    cx: &mut Context,
    cluster: &mut Cluster,
    hosts: Vec<HostSpec>,
) -> Result<Pending, Outcome> {
    let added = cluster.add(cx, hosts).map_err(refuse)?;
    // The client also waits for a returning host's children to move back below it.
    let mut awaited = added.clone();
    for &host in &added {
        let children = children_at_home(cx, host);
        awaited.extend(children.filter(|&child| cx.links.daemon_on(child).is_some()));
    }
    Ok(Pending::Add { added, unsettled: Unsettled::new(awaited) })
}

pub(super) fn cordon(
    cx: &mut Context,
    cluster: &mut Cluster,
    names: &[String],
) -> Result<(), Outcome> {
    for host in find_hosts(&cx.ledger.hosts, names).map_err(refuse)? {
        cluster.cordon(cx, host);
    }
    Ok(())
}

pub(super) fn uncordon(
    cx: &mut Context,
    cluster: &mut Cluster,
    names: &[String],
) -> Result<(), Outcome> {
    for host in find_hosts(&cx.ledger.hosts, names).map_err(refuse)? {
        cluster.uncordon(cx, host).map_err(refuse)?;
    }
    Ok(())
}

/// One client's request to drain some machines.
pub(super) struct Drain {
    pub client: ClientId,
    pub mode: DrainMode,
    /// How long ranks are waited for, and how they are stopped then.
    pub deadline: Option<(Duration, Eviction)>,
}

impl Drain {
    /// Returns what the client is to wait for, if anything.
    pub fn run(
        &self,
        cx: &mut Context,
        cluster: &mut Cluster,
        replicas: &mut Replicas,
        names: &[String],
    ) -> Result<Option<Pending>, Outcome> {
        let (origin_names, host_names): (Vec<_>, Vec<_>) =
            names.iter().cloned().partition(|name| is_unlisted_origin(cx, name));
        let hosts = find_hosts(&cx.ledger.hosts, &host_names).map_err(refuse)?;
        self.require_jobs_survive(cx, &hosts)?;

        let mut machines = hosts.clone();
        if !origin_names.is_empty() {
            machines.push(Position::ROOT);
        }
        // If no other head would be left, this one's machine is only cordoned.
        let keeps_head = !replicas.can_spare(cx, cluster, &machines);
        let staying = keeps_head.then(|| cx.own_host());

        self.describe(cx, cluster, &machines, staying);
        if self.mode == DrainMode::DryRun {
            return Ok(None);
        }

        for &host in &hosts {
            if let Some((after, eviction)) = self.deadline {
                cluster.plan_eviction(cx, host, after, eviction);
            }
            if Some(host) == staying {
                cluster.cordon(cx, host);
            } else {
                cluster.drain(cx, host);
            }
        }
        machines.retain(|&machine| Some(machine) != staying);
        for &machine in &machines {
            replicas.retire_on(cx, machine);
        }
        Ok((self.mode == DrainMode::Wait).then_some(Pending::Drain(machines)))
    }

    /// Without `--force`, a drain stops only the ranks of jobs that can restart.
    fn require_jobs_survive(&self, cx: &Context, hosts: &[Position]) -> Result<(), Outcome> {
        let Some((_, Eviction { force: false, .. })) = self.deadline else { return Ok(()) };
        let doomed = doomed_by_eviction(&cx.ledger, hosts);
        if doomed.is_empty() { Ok(()) } else { Err(refuse(Refusal::DrainWouldEndJobs(doomed))) }
    }

    fn describe(
        &self,
        cx: &mut Context,
        cluster: &Cluster,
        machines: &[Position],
        staying: Option<Position>,
    ) {
        let mut notes = Vec::new();
        for &machine in machines {
            if let Some(note) = self.note_on(cx, cluster, machine, staying) {
                notes.push((cx.machine_name(machine), note));
            }
        }
        for note in requests::drain_notes(&notes) {
            cx.reply(self.client, Reply::Note(note));
        }
    }

    /// `None` if nothing holds the machine's drain up.
    fn note_on(
        &self,
        cx: &Context,
        cluster: &Cluster,
        machine: Position,
        staying: Option<Position>,
    ) -> Option<DrainNote> {
        if Some(machine) == staying {
            let can_move = cx.settings.mode.head_can_move();
            return Some(if can_move { DrainNote::HasLastHead } else { DrainNote::HasOnlyHead });
        }
        let wait = self.deadline.map(|(after, _)| after);
        if self.mode == DrainMode::DryRun {
            return Some(DrainNote::Plan(cluster.drain_plan(cx, machine, wait)));
        }
        let ranks = running_ranks(cx, machine)?;
        match wait {
            Some(Duration::ZERO) => Some(DrainNote::Stopping(ranks)),
            _ => Some(DrainNote::Waiting(ranks)),
        }
    }
}

/// The machine where a DVM with several heads was started has a head to give up, even if it is no host.
fn is_unlisted_origin(cx: &Context, name: &str) -> bool {
    cx.settings.mode.head_can_move()
        && cx.ledger.hosts.find(name).is_none()
        && name.eq_ignore_ascii_case(&cx.settings.origin)
}
