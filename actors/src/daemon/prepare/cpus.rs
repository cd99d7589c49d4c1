//! Chooses ranks' CPUs, away from those of other jobs on this host, whichever DVM they are in.
//!
//! To hold a CPU is to have bound an abstract socket named after it. The kernel lets only one
//! process do that, and leaves nothing to clean up.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rlaunch_core::binding::{Cpus, Place, assign, pin};
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::{JobSpec, Share, StartError};
use rlaunch_wire::{Rank, exit};

use crate::daemon::host::HostInfo;
use crate::os;

/// Each lost race means that another job has won one, so this many are never needed.
const MAX_RACES: usize = 100;

pub(super) type Claim = Vec<UnixDatagram>;

#[derive(Default)]
pub(super) struct Bound {
    pub cpus: BTreeMap<Rank, Cpus>,
    pub local_ranks: BTreeMap<Rank, u32>,
    pub claims: BTreeMap<Rank, Claim>,
    pub notes: Vec<String>,
}

pub(super) fn bind(host: &HostInfo, spec: &JobSpec, share: &Share) -> Result<Bound, StartError> {
    let (ranks, mut bound) = (|| share.ranks().map(|(rank, _)| rank), Bound::default());
    let local_ranks = share.first_local_rank..share.first_local_rank + share.size();
    if let Some(binding) = spec.binding.filter(|binding| binding.numbers_as_chosen) {
        let places = assign(&host.hardware, &binding, local_ranks.clone(), &Cpus::new());
        bound.local_ranks.extend(ranks().zip(places.iter().map(|place| place.chosen_for)));
    }
    if let Some(pinning) = &spec.launch.pinning {
        let cpus = pin(&host.hardware, pinning, share);
        bound.cpus.extend(ranks().zip(cpus.map_err(|why| StartError::lasting(exit::USAGE, why))?));
    } else if let Some(binding) = spec.binding.filter(|binding| binding.bind_to.is_some()) {
        let (places, claims) = choose(host, &binding, local_ranks);
        let is_short = !binding.may_overload && places.iter().any(|place| place.is_shared);
        if !(is_short && binding.is_optional) {
            let warning = "too few cores are free, so some ranks share theirs with others";
            bound.notes.extend(is_short.then(|| warning.into()));
            bound.claims.extend(ranks().zip(claims));
            bound.cpus.extend(ranks().zip(places.into_iter().map(|place| place.bound)));
        }
    }
    if spec.binding.is_some_and(|binding| binding.is_reported) {
        bound.notes.extend(ranks().map(|rank| match bound.cpus.get(&rank) {
            Some(cpus) => format!("rank {rank} is bound to {}", host.hardware.describe(cpus)),
            None => format!("rank {rank} is not bound"),
        }));
    }
    Ok(bound)
}

fn choose(host: &HostInfo, binding: &Binding, ranks: Range<u32>) -> (Vec<Place>, Vec<Claim>) {
    // Pretend hosts claim under their own names, so each has all of this machine's CPUs.
    let is_real = !host.is_single_machine || [&os::host_name(), "localhost"].contains(&&*host.name);
    let prefix: String = host.name.chars().take(if is_real { 0 } else { 64 }).collect();
    let name = |cpu| SocketAddr::from_abstract_name(format!("rlaunch/{prefix}/cpu{cpu}"));
    let is_taken =
        |&cpu: &u32| name(cpu).and_then(|n| UnixDatagram::unbound()?.connect_addr(&n)).is_ok();
    let mut races = 0;
    loop {
        let taken = Cpus::from_iter(host.hardware.cpus().filter(is_taken));
        let (places, mut held) = (assign(&host.hardware, binding, ranks.clone(), &taken), taken);
        let claims = places.iter().map(|place| {
            let free = place.held.iter().filter(|&&cpu| held.insert(cpu));
            free.map(|&cpu| UnixDatagram::bind_addr(&name(cpu)?)).collect::<io::Result<Claim>>()
        });
        match claims.collect::<io::Result<_>>() {
            Err(error) if error.kind() == ErrorKind::AddrInUse && races < MAX_RACES => races += 1,
            claims => return (places, claims.unwrap_or_default()),
        }
    }
}
