//! Chooses ranks' CPUs, away from those of other jobs on this host, whichever DVM they are in.
//!
//! To hold a CPU is to have bound an abstract socket named after it. The kernel lets only one
//! process do that, and leaves nothing to clean up.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use nix::sched::CpuSet;
use rlaunch_core::binding::{Cpus, Place};
use rlaunch_wire::Rank;
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::Share;

use crate::daemon::host::HostInfo;
use crate::os::{self, hardware};

/// Each lost race means that another job has won one, so this many are never needed.
const MAX_RACES: usize = 100;

pub(super) type Claim = Vec<UnixDatagram>;

#[derive(Default)]
pub(super) struct Bound {
    pub masks: BTreeMap<Rank, CpuSet>,
    pub claims: BTreeMap<Rank, Claim>,
    pub notes: Vec<String>,
}

pub(super) fn bind(host: &HostInfo, binding: &Binding, share: &Share) -> Bound {
    let (ranks, mut bound) = (share.ranks().map(|(rank, _)| rank), Bound::default());
    if binding.bind_to.is_none() {
        bound.notes.extend(ranks.map(|rank| format!("rank {rank} is not bound")));
        return bound;
    }
    let (places, claims) =
        choose(host, binding, share.first_local_rank..share.first_local_rank + share.size());
    if !binding.may_overload && places.iter().any(|place| place.is_shared) {
        bound.notes.push("too few cores are free, so some ranks share theirs with others".into());
    }
    bound.claims.extend(share.ranks().map(|(rank, _)| rank).zip(claims));
    for (rank, place) in ranks.zip(places) {
        bound.masks.insert(rank, hardware::mask_of(&place.bound));
        if binding.is_reported {
            bound
                .notes
                .push(format!("rank {rank} is bound to {}", host.hardware.describe(&place.bound)));
        }
    }
    bound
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
        let (places, mut held) = (host.hardware.assign(binding, ranks.clone(), &taken), taken);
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
