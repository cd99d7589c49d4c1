//! How many slots one job has on each host.

use std::collections::BTreeMap;

use rlaunch_wire::Position;
use rlaunch_wire::job::Share;

/// It has no entry for a host where all counts are 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Claims {
    by_host: BTreeMap<Position, Claim>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Claim {
    /// For the job's own ranks, be they running or about to run again.
    pub own: u32,
    /// For spawned ranks.
    pub added: u32,
    /// What the job's last start gave it here.
    pub home: u32,
}

/// Whom slots are claimed for.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    OwnRanks,
    AddedRanks,
}

/// The slots that a job uses on a host, or keeps there for a restart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeldSlots {
    pub all: u32,
    /// Without those of spawned ranks.
    pub own: u32,
}

impl Claim {
    pub fn of(&mut self, holder: Holder) -> &mut u32 {
        match holder {
            Holder::OwnRanks => &mut self.own,
            Holder::AddedRanks => &mut self.added,
        }
    }
}

impl Claims {
    pub fn on(&self, host: Position) -> Claim {
        self.by_host.get(&host).copied().unwrap_or_default()
    }

    pub fn hosts(&self) -> impl Iterator<Item = Position> {
        self.by_host.keys().copied()
    }

    pub fn take(&mut self, host: Position, holder: Holder, slots: u32) {
        self.change(host, |claim| *claim.of(holder) += slots);
    }

    pub fn release(&mut self, host: Position, holder: Holder, slots: u32) {
        self.change(host, |claim| *claim.of(holder) -= slots);
    }

    pub fn set_homes(&mut self, homes: &[(Position, Share)]) {
        self.by_host.retain(|_, claim| {
            claim.home = 0;
            *claim != Claim::default()
        });
        for (host, share) in homes {
            self.change(*host, |claim| claim.home = share.size());
        }
    }

    /// The sums over all hosts.
    pub fn total(&self) -> Claim {
        let mut total = Claim::default();
        for claim in self.by_host.values() {
            total.own += claim.own;
            total.added += claim.added;
            total.home += claim.home;
        }
        total
    }

    fn change(&mut self, host: Position, change: impl FnOnce(&mut Claim)) {
        let claim = self.by_host.entry(host).or_default();
        change(claim);
        if *claim == Claim::default() {
            self.by_host.remove(&host);
        }
    }
}
