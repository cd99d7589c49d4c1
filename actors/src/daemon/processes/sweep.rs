//! Ends what ranks have left behind, and spares what others may own.

use std::ops::RangeInclusive;

use actix::prelude::*;
use rlaunch_wire::Rank;

use super::family::Family;
use super::{Command, Processes};
use crate::daemon::environment::{NAMESPACE, RANK};
use crate::daemon::job::JobMessage;
use crate::os::offspring;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::daemon) enum Scope {
    Rank(Rank),
    Job,
}

impl Scope {
    pub fn ranks(self) -> RangeInclusive<Rank> {
        match self {
            Self::Rank(rank) => rank..=rank,
            Self::Job => 0..=Rank::MAX,
        }
    }
}

impl Processes {
    pub(super) fn plan_sweep(&mut self, ctx: &mut Context<Self>) {
        let is_wanted = self.jobs.values().any(|family| !family.sweeping.is_empty());
        if is_wanted && !std::mem::replace(&mut self.sweep_planned, true) {
            ctx.address().do_send(Command::SweepNow);
        }
    }

    /// Each orphan that dies raises SIGCHLD, which brings us back here for its own children.
    pub(super) fn sweep(&mut self) {
        self.sweep_planned = false;
        // An orphan that has shed its marks is spared while any rank runs that may own it.
        let all_over = self.jobs.values().all(|family| family.sweeping.contains(&Scope::Job));
        let orphans = offspring::children()
            .into_iter()
            .filter(|c| !self.ranks.contains_key(&c.pid) && !self.helpers.contains_key(&c.pid));
        let doomed = orphans.filter(|&orphan| all_over || self.is_doomed(orphan));
        if doomed.filter(|orphan| orphan.kill()).count() == 0 {
            for family in self.jobs.values_mut() {
                if family.sweeping.contains(&Scope::Job) {
                    // Its files go before the word that nothing is left.
                    family.scratch = Err(std::io::ErrorKind::NotFound.into());
                }
                family
                    .sweeping
                    .iter()
                    .for_each(|&scope| family.actor.do_send(JobMessage::Swept(scope)));
            }
            self.jobs
                .retain(|_, family| !std::mem::take(&mut family.sweeping).contains(&Scope::Job));
        }
    }

    fn is_doomed(&self, orphan: offspring::Child) -> bool {
        let by_session = |family: &Family| {
            Some(family.is_sweeping(family.sessions.get(&orphan.session).copied()?))
        };
        self.jobs.values().find_map(by_session).unwrap_or_else(|| {
            let namespace = offspring::variable(orphan.pid, NAMESPACE);
            let family =
                self.jobs.values().find(|family| Some(family.spec.namespace()) == namespace);
            let rank = offspring::variable(orphan.pid, RANK).and_then(|rank| rank.parse().ok());
            family.is_some_and(|f| {
                f.is_sweeping(f.spec.first_rank.saturating_add(rank.unwrap_or(Rank::MAX)))
            })
        })
    }
}
