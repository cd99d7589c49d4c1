//! How many slots one job has on each host.

use std::collections::BTreeMap;

use rlaunch_wire::Position;
use rlaunch_wire::job::Share;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Claims(BTreeMap<Position, Claim>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Claim {
    /// For the job's own ranks, be they running or about to run again.
    pub own: u32,
    /// For spawned ranks.
    pub added: u32,
    /// What the job's last start gave it here.
    pub home: u32,
}

impl Claim {
    pub fn of_world(&mut self, is_added: bool) -> &mut u32 {
        if is_added { &mut self.added } else { &mut self.own }
    }
}

impl Claims {
    pub fn on(&self, host: Position) -> Claim {
        self.0.get(&host).copied().unwrap_or_default()
    }

    pub fn hosts(&self) -> impl Iterator<Item = Position> {
        self.0.keys().copied()
    }

    pub fn change(&mut self, host: Position, change: impl FnOnce(&mut Claim)) {
        let claim = self.0.entry(host).or_default();
        change(claim);
        if *claim == Claim::default() {
            self.0.remove(&host);
        }
    }

    pub fn set_homes(&mut self, homes: &[(Position, Share)]) {
        self.0.retain(|_, claim| {
            claim.home = 0;
            *claim != Claim::default()
        });
        for (host, share) in homes {
            self.change(*host, |claim| claim.home = share.size());
        }
    }
}
