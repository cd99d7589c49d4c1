//! Whom to blame for a hang, by where the ranks are and not by whose timer fired first.

use std::collections::BTreeSet;

use rlaunch_wire::inspection::StackGroup;
use rlaunch_wire::{JobId, Rank, exit};

use super::restart::{FailureKind, RankFailure};
use crate::head::ledger::{Culprit, Ledger};
use crate::stacks::{OddRanks, describe_place, name_hosts, name_ranks, odd_ranks, summarize};
use crate::text::span;

/// Ranks that have shown no life, with where all the job's ranks are.
pub(super) struct Hang<'a> {
    pub ledger: &'a Ledger,
    pub job: JobId,
    /// Those whose own timers have fired. `None` if the whole job has been silent.
    pub reported: Option<&'a [Culprit]>,
    pub groups: &'a [StackGroup],
}

impl Hang<'_> {
    /// One for the whole job, or one for each rank if they fail alone.
    pub fn failures(&self) -> Vec<RankFailure> {
        let job = &self.ledger.jobs[self.job];
        let parts = job.parts.iter().filter(|(id, _)| !job.is_debugger(id.attempt));
        let running = parts
            .flat_map(|(&part, ranks)| ranks.running().map(move |rank| Culprit { part, rank }));
        let odd = odd_ranks(self.groups, self.reported.is_none());
        let mut failures = match self.reported {
            _ if job.fails_as_one() => Vec::from_iter(self.of_job(running.collect(), odd.as_ref())),
            Some(reported) => {
                let mut hung = BTreeSet::from_iter(reported.iter().map(|culprit| culprit.rank));
                // A silent rank that they wait for has hung first, though its timer is yet to fire.
                let do_wait =
                    |group: &StackGroup| group.place.is_waiting && !group.ranks.is_disjoint(&hung);
                if let Some(odd) = odd.as_ref().filter(|_| self.groups.iter().any(do_wait)) {
                    hung.extend(
                        self.groups.iter().flat_map(|group| group.silent.intersection(&odd.ranks)),
                    );
                }
                running
                    .filter(|culprit| hung.contains(&culprit.rank))
                    .map(|culprit| self.of_rank(culprit))
                    .collect()
            }
            None => running.map(|culprit| self.of_rank(culprit)).collect(),
        };
        let is_odd = |rank: &Rank| odd.as_ref().is_some_and(|odd| odd.ranks.contains(rank));
        failures.sort_by_key(|failure| !failure.ranks.iter().any(is_odd));
        failures.first_mut().into_iter().for_each(|first| first.stacks = self.groups.to_vec());
        failures
    }

    fn limit(&self) -> String {
        let launch = &self.ledger.jobs[self.job].request.launch;
        let (timeout, option) = match self.reported {
            Some(_) => (launch.hang_timeout, "--hang-timeout"),
            None => (launch.silence_timeout, "--silence-timeout"),
        };
        format!("{} ({option})", span(timeout.unwrap_or_default()))
    }

    fn of_rank(&self, culprit: Culprit) -> RankFailure {
        let how = format!("showed no sign of life for {}", self.limit());
        RankFailure::of_rank(self.ledger, culprit, FailureKind::Hang, exit::TIMEOUT, &how)
    }

    fn of_job(&self, running: Vec<Culprit>, odd: Option<&OddRanks>) -> Option<RankFailure> {
        let reported = self.reported.unwrap_or(&running);
        let seen_silent = self.groups.iter().flat_map(|group| &group.silent).copied();
        let silent =
            BTreeSet::from_iter(reported.iter().map(|culprit| culprit.rank).chain(seen_silent));
        let first = *reported.first()?;
        let mut failure = self.of_rank(first);
        if silent.len() == 1 && odd.is_none_or(|odd| odd.ranks == silent && odd.place.is_some()) {
            return Some(failure);
        } else if self.reported.is_none() {
            failure.message = format!("all ranks were silent for {}", self.limit());
        } else if silent.len() > 1 {
            let all = if silent.len() == running.len() { "all of " } else { "" };
            failure.message = format!(
                "{all}{} showed no sign of life for up to {}",
                name_ranks(&silent),
                self.limit()
            );
        }
        let is_odd = |culprit: &&Culprit| odd.is_some_and(|odd| odd.ranks.contains(&culprit.rank));
        let suspects = Vec::from_iter(running.iter().filter(is_odd));
        let hosts =
            BTreeSet::from_iter(suspects.iter().map(|c| self.ledger.hosts.name(c.part.position)));
        match suspects.first().filter(|_| hosts.len() == 1) {
            Some(culprit) => (failure.part, failure.ranks) = (culprit.part, vec![culprit.rank]),
            None => (failure.kind, failure.ranks) = (FailureKind::Standstill, Vec::new()),
        }
        let finding = match odd.filter(|_| !suspects.is_empty()) {
            Some(odd) => describe(odd, name_hosts(hosts.into_iter()), &running),
            None => format!("none stands out: {}", summarize(self.groups)),
        };
        failure.message += &format!("; {finding}");
        Some(failure)
    }
}

fn describe(odd: &OddRanks, hosts: String, running: &[Culprit]) -> String {
    let ranks = running.iter().map(|culprit| culprit.rank);
    let others = BTreeSet::from_iter(ranks.filter(|rank| !odd.ranks.contains(rank)));
    let (who, is_one) = (format!("{} on {hosts}", name_ranks(&odd.ranks)), odd.ranks.len() == 1);
    match odd.place {
        Some(place) => {
            format!(
                "{who} {} out, being {}",
                if is_one { "stands" } else { "stand" },
                describe_place(place)
            )
        }
        None => {
            let (wait, has) = (
                if others.len() == 1 { "waits" } else { "wait" },
                if is_one { "has" } else { "have" },
            );
            format!("{} {wait} for {who}, which {has} not called MPI_Init", name_ranks(&others))
        }
    }
}
