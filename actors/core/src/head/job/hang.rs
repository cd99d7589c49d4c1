//! Whom to blame for a hang, by where the ranks are and not by whose timer fired first.

use std::collections::BTreeSet;

use rlaunch_wire::inspection::StackGroup;
use rlaunch_wire::{JobId, Rank};

use super::incident::Incident;
use crate::cause::{Fault, Finding, Hang, HangLimit, Silent};
use crate::head::ledger::{Culprit, Ledger};
use crate::stacks::{OddRanks, odd_ranks};

/// One incident for the whole job, or one for each rank if they fail alone.
///
/// `reported` has the ranks whose own timers have fired, and is `None` if the whole job has been
/// silent. `groups` says where all the job's ranks are.
pub(super) fn incidents(
    ledger: &Ledger,
    id: JobId,
    reported: Option<&[Culprit]>,
    groups: &[StackGroup],
) -> Vec<Incident> {
    let job = &ledger.jobs[id];
    let mut running = Vec::new();
    for (&part, ranks) in job.parts.iter().filter(|(part, _)| !job.is_debugger(part.attempt)) {
        running.extend(ranks.running().map(|rank| Culprit { part, rank }));
    }
    let launch = &job.request.launch;
    let limit = match reported {
        Some(_) => HangLimit::EachRank(launch.hang_timeout.unwrap_or_default()),
        None => HangLimit::WholeJob(launch.silence_timeout.unwrap_or_default()),
    };
    let odd = odd_ranks(groups, reported.is_none());
    let case = Case { ledger, limit, reported, running, groups, odd };

    let mut incidents =
        if job.fails_as_one() { Vec::from_iter(case.of_job()) } else { case.of_each_rank() };
    // The likeliest cause goes first, and carries the stacks.
    incidents.sort_by_key(|incident| !incident.ranks.iter().any(|&rank| case.is_odd(rank)));
    if let Some(first) = incidents.first_mut() {
        first.failure.stacks = groups.to_vec();
    }
    incidents
}

/// All that is known of one hang.
struct Case<'a> {
    ledger: &'a Ledger,
    limit: HangLimit,
    reported: Option<&'a [Culprit]>,
    running: Vec<Culprit>,
    groups: &'a [StackGroup],
    /// The ranks that stand out from the rest.
    odd: Option<OddRanks<'a>>,
}

impl Case<'_> {
    fn is_odd(&self, rank: Rank) -> bool {
        self.odd.as_ref().is_some_and(|odd| odd.ranks.contains(&rank))
    }

    /// The ranks that their daemons found silent as they took the stacks.
    fn seen_silent(&self) -> impl Iterator<Item = Rank> {
        self.groups.iter().flat_map(|group| &group.silent).copied()
    }

    fn of_each_rank(&self) -> Vec<Incident> {
        let reported = self.reported.unwrap_or(&self.running);
        let mut hung = BTreeSet::from_iter(reported.iter().map(|culprit| culprit.rank));
        // A silent rank that they wait for has hung first, though its timer is yet to fire.
        let waits = |group: &StackGroup| group.place.is_waiting && !group.ranks.is_disjoint(&hung);
        if self.groups.iter().any(waits) {
            hung.extend(self.seen_silent().filter(|&rank| self.is_odd(rank)));
        }
        let culprits = self.running.iter().filter(|culprit| hung.contains(&culprit.rank));
        culprits.map(|&culprit| self.of_rank(culprit)).collect()
    }

    fn of_rank(&self, culprit: Culprit) -> Incident {
        let hang = Hang { limit: self.limit, silent: self.one_silent(culprit), finding: None };
        Incident::of_rank(self.ledger, culprit, Fault::Hang(hang))
    }

    fn one_silent(&self, Culprit { part, rank }: Culprit) -> Silent {
        let role = self.ledger.jobs[part.job()].role_of(part.attempt);
        Silent::One { rank, role, host: self.ledger.hosts.name(part.position).to_owned() }
    }

    fn of_job(&self) -> Option<Incident> {
        let reported = self.reported.unwrap_or(&self.running);
        let first = *reported.first()?;
        let mut silent_ranks = BTreeSet::from_iter(self.seen_silent());
        silent_ranks.extend(reported.iter().map(|culprit| culprit.rank));

        let agrees = |odd: &OddRanks| odd.ranks == silent_ranks && odd.place.is_some();
        if silent_ranks.len() == 1 && self.odd.as_ref().is_none_or(agrees) {
            return Some(self.of_rank(first));
        }
        let silent = if self.reported.is_none() {
            Silent::WholeJob
        } else if silent_ranks.len() > 1 {
            let are_all = silent_ranks.len() == self.running.len();
            Silent::Several { ranks: silent_ranks, are_all }
        } else {
            self.one_silent(first)
        };

        let suspects = Vec::from_iter(self.running.iter().filter(|it| self.is_odd(it.rank)));
        let host_of = |culprit: &&Culprit| self.ledger.hosts.name(culprit.part.position).to_owned();
        let hosts = BTreeSet::from_iter(suspects.iter().map(host_of));
        let is_one_host = hosts.len() == 1;
        let hang = Hang { limit: self.limit, silent, finding: Some(self.finding(hosts)) };
        Some(if is_one_host {
            Incident::of_rank(self.ledger, *suspects[0], Fault::Hang(hang))
        } else {
            Incident::new(self.ledger, first.part, Vec::new(), Fault::Standstill(hang))
        })
    }

    /// `hosts` are those of the odd ranks that still run.
    fn finding(&self, hosts: BTreeSet<String>) -> Finding {
        let Some(odd) = self.odd.as_ref().filter(|_| !hosts.is_empty()) else {
            return Finding::NoneStandsOut;
        };
        let ranks = odd.ranks.clone();
        match odd.place {
            Some(place) => Finding::StandOut { ranks, hosts, place: place.clone() },
            None => {
                let running = self.running.iter().map(|culprit| culprit.rank);
                let others = running.filter(|&rank| !self.is_odd(rank)).collect();
                Finding::NotInitialized { ranks, hosts, others }
            }
        }
    }
}
