//! Which hosts take ranks: adds hosts, cordons them, and puts them back.

use std::fmt::Display;
use std::time::Duration;

use rlaunch_wire::host::{HostSpec, MAX_HOSTS, Slots};
use rlaunch_wire::{JobId, Position};

use super::Cluster;
use super::announce::{announce_change, emit};
use super::causes::{HostLogEntry, HostRefusal};
use crate::head::context::Context;
use crate::head::events::HostEvent;
use crate::head::ledger::{Host, Hosts, Intent, JobCordon};
use crate::text::nearest;

/// The positions of the hosts that a user has named.
pub fn find_hosts(hosts: &Hosts, names: &[String]) -> Result<Vec<Position>, HostRefusal> {
    let unknown = |name: &str| {
        let known = hosts.listed().map(|(_, host)| host.spec.name.as_str());
        let nearest = nearest(name, known).unwrap_or_default();
        HostRefusal::Unknown { host: name.to_owned(), nearest: nearest.to_owned() }
    };
    names.iter().map(|name| hosts.find(name).ok_or_else(|| unknown(name))).collect()
}

impl Cluster {
    /// Returns the hosts' positions. It changes nothing unless it can add them all.
    pub fn add(
        &mut self,
        cx: &mut Context,
        specs: Vec<HostSpec>,
    ) -> Result<Vec<Position>, HostRefusal> {
        let hosts = &cx.ledger.hosts;
        let known = Vec::from_iter(specs.iter().map(|spec| hosts.find(&spec.name)));
        let newcomers = known.iter().filter(|position| position.is_none()).count();
        if hosts.listed().len() + newcomers > MAX_HOSTS {
            return Err(HostRefusal::TooManyHosts);
        }
        for &position in known.iter().flatten() {
            if hosts[position].is_draining() {
                return Err(HostRefusal::IsDraining { host: hosts.name(position).to_owned() });
            }
        }

        let mut added = Vec::new();
        for (spec, known) in specs.into_iter().zip(known) {
            let position = known.unwrap_or_else(|| cx.ledger.add_host(spec.clone()));
            self.bring_into_service(cx, position, spec);
            added.push(position);
        }
        Ok(added)
    }

    /// What the `spec` leaves out stays as it was, so a bare name brings a host back unchanged.
    fn bring_into_service(&mut self, cx: &mut Context, position: Position, spec: HostSpec) {
        if let Slots::Declared(_) = spec.slots {
            cx.ledger.change_host(position, |host| host.spec.slots = spec.slots);
        }
        if cx.ledger.hosts[position].member.is_none() {
            cx.ledger.change_host(position, |host| {
                if spec.user.is_some() {
                    host.spec.user = spec.user;
                }
                host.start_afresh();
            });
            self.launches.forget_error(position);
            self.launches.plan(cx, position, Duration::ZERO);
        }
        emit(cx, position, HostEvent::Changed);
    }

    /// The user's cordon. It takes the place of a job's, so that no job lifts it.
    pub fn cordon(&mut self, cx: &mut Context, position: Position) {
        match cx.ledger.hosts[position].intent {
            Intent::Serve => {
                cx.ledger.change_host(position, |host| host.cordon(None));
                announce_change(cx, position, HostLogEntry::Cordoned { reason: None });
            }
            Intent::Cordon => cx.ledger.change_host(position, |host| host.cordon(None)),
            Intent::Drain(_) => {}
        }
    }

    /// This also calls off a drain that is still waiting for ranks.
    pub fn uncordon(&mut self, cx: &mut Context, position: Position) -> Result<(), HostRefusal> {
        let host = &cx.ledger.hosts[position];
        if host.is_leaving() && !host.can_relay() {
            let state = cx.host_state(position);
            return Err(HostRefusal::HasLeft { host: host.spec.name.clone(), state });
        }
        if host.intent != Intent::Serve {
            return_to_service(cx, position, None);
        }
        Ok(())
    }
}

/// Does nothing to a host that is out of service already.
pub(super) fn cordon_for_job(cx: &mut Context, position: Position, cordon: JobCordon) {
    if cx.ledger.hosts[position].intent == Intent::Serve {
        cx.ledger.change_host(position, |host| host.cordon(Some(cordon.clone())));
        announce_change(cx, position, HostLogEntry::Cordoned { reason: Some(&cordon.reason) });
    }
}

/// Lifts the host's cordon, if it is this job's.
pub(super) fn uncordon_for_job(
    cx: &mut Context,
    position: Position,
    job: JobId,
    reason: impl Display,
) {
    if cx.ledger.hosts[position].is_cordoned_by(job) {
        return_to_service(cx, position, Some(&reason.to_string()));
    }
}

fn return_to_service(cx: &mut Context, position: Position, reason: Option<&str>) {
    cx.ledger.change_host(position, Host::return_to_service);
    announce_change(cx, position, HostLogEntry::Uncordoned { reason });
}
