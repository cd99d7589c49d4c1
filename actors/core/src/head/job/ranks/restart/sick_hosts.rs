//! Tells a host that keeps failing a job from a program that would fail anywhere.
//!
//! It is settled by experiment: the ranks leave the host, and either the failures end or they do not.

use std::collections::BTreeMap;

use rlaunch_wire::client::Reply;
use rlaunch_wire::{Position, Rank};

use super::places::can_leave;
use crate::cause::{Clearance, Fault};
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::job::common::Common;
use crate::head::job::cordons;
use crate::head::job::incident::Incident;
use crate::head::ledger::{Job, SuspicionStep};
use crate::head::scheduler::Usage;
use crate::wording;

/// The hosts that seem sick and are not cordoned yet.
#[derive(Debug, Default)]
pub(super) struct Suspects {
    /// Each with the ranks that would leave it.
    hosts: BTreeMap<Position, Vec<Rank>>,
}

enum Diagnosis {
    /// These ranks should leave the host, if there is room elsewhere.
    SickHost(Vec<Rank>),
    FaultyProgram(Clearance),
}

impl Suspects {
    /// Counts a failure that leads to a restart against its host.
    pub fn weigh(&mut self, common: &Common, cx: &mut Context, incident: &Incident) {
        let job = common.job(cx);
        let host = incident.part.position;
        let Some(&rank) = incident.ranks.first() else { return };
        if !is_strike(job, incident) {
            return;
        }

        let attempt = incident.attempt(job);
        let suspicion = &job.restarts.suspicion;
        let has_run_well = suspicion.last_failure + job.recovery.window <= cx.now;
        if has_run_well && !suspicion.strikes.is_empty() {
            cordons::record(common, cx, SuspicionStep::Lapsed);
        }
        cordons::record(common, cx, SuspicionStep::Strike { host, attempt, at: cx.now });

        match diagnose(common.job(cx), host, rank) {
            Some(Diagnosis::SickHost(ranks)) => self.hosts.entry(host).or_default().extend(ranks),
            Some(Diagnosis::FaultyProgram(evidence)) => self.release(common, cx, evidence),
            None => {}
        }
    }

    /// Cordons one suspect, if its ranks have room elsewhere. Returns whether there was a suspect.
    pub fn cordon_next(&mut self, common: &Common, cx: &mut Context, usage: &Usage) -> bool {
        let Some((host, ranks)) = self.hosts.pop_first() else { return false };
        let id = common.id;
        let suspicion = &common.job(cx).restarts.suspicion;
        if suspicion.sick.contains(&host) && !cx.is_up(host) {
            // It is cordoned already, and more ranks leave it.
            cordons::record(common, cx, SuspicionStep::Sick { host, ranks });
        } else if let Some(strikes) = suspicion.strikes.get(&host).map(|strikes| strikes.count)
            && cx.is_up(host)
            && can_leave(cx, usage, id, host, ranks.len())
        {
            let note = wording::restarts::cordoned_as_sick(cx.ledger.hosts.name(host), id, strikes);
            common.audience.tell(cx, Reply::Note(note));
            cordons::record(common, cx, SuspicionStep::Sick { host, ranks });
            let reason = wording::restarts::sickness(id, strikes);
            common.emit(cx, JobEvent::HostUnfit { host, reason });
        }
        true
    }

    /// Gives back all hosts that were cordoned as sick.
    pub fn release(&mut self, common: &Common, cx: &mut Context, clearance: Clearance) {
        self.hosts.clear();
        let sick = common.job(cx).restarts.suspicion.sick.iter().copied().collect();
        let is_program_at_fault = clearance != Clearance::NoRoomElsewhere;
        cordons::record(common, cx, SuspicionStep::Released { is_program_at_fault });
        cordons::give_back(common, cx, sick, clearance);
    }
}

/// Whether the failure began with one of the job's own ranks, and so may be its host's doing.
fn is_strike(job: &Job, incident: &Incident) -> bool {
    let is_of_rank =
        matches!(incident.fault(), Fault::Exit(_) | Fault::Hang(_) | Fault::Abort { .. });
    let is_own = job.added_world(incident.part.attempt).is_none();
    is_of_rank && is_own && !incident.is_echo && job.recovery.host_failures > 0
}

/// For a strike against the host that the ledger has just got.
fn diagnose(job: &Job, host: Position, rank: Rank) -> Option<Diagnosis> {
    let suspicion = &job.restarts.suspicion;
    let struck_hosts = suspicion.strikes.len();
    if suspicion.is_program_at_fault {
        None
    } else if suspicion.moved.contains(&rank) && !suspicion.sick.contains(&host) {
        Some(Diagnosis::FaultyProgram(Clearance::FailureFollowedRank(rank)))
    } else if struck_hosts > 1 && struck_hosts * 2 > job.homes().len() {
        Some(Diagnosis::FaultyProgram(Clearance::FailsElsewhereToo))
    } else if suspicion.strikes[&host].count < job.recovery.host_failures {
        None
    } else if job.restarts_as_one() {
        let (_, share) = job.homes().iter().find(|(home, _)| *home == host)?;
        Some(Diagnosis::SickHost(share.ranks().map(|(rank, _)| rank).collect()))
    } else {
        Some(Diagnosis::SickHost(vec![rank]))
    }
}
