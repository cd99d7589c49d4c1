//! Chooses the CPUs of ranks and tasks, away from those of other jobs on this host, whichever DVM they are in.
//!
//! To hold a CPU is to have bound an abstract socket named after it. The kernel lets only one
//! process do that, and leaves nothing to clean up.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rlaunch_core::binding::{Cpus, Place, assign, pin};
use rlaunch_core::executor::LocalSlot;
use rlaunch_os as os;
use rlaunch_wire::cpus::{Binding, Pinning};
use rlaunch_wire::job::{JobSpec, Run, Share, StartError};
use rlaunch_wire::tasks::TaskNeeds;
use rlaunch_wire::{Rank, exit};

use crate::daemon::host::HostInfo;

/// Each lost race means that another job has won one, so this many are never needed.
const MAX_RACES: usize = 100;
/// A socket's address has room for 107 bytes.
const MAX_HOST_CHARS: usize = 64;

/// One rank's hold on its CPUs, with a socket for each.
pub(super) type Claim = Vec<UnixDatagram>;

/// How one job's ranks are bound on this host.
#[derive(Default)]
pub(super) struct Bound {
    /// A rank that is not bound is not listed.
    pub cpus: BTreeMap<Rank, Cpus>,
    /// Empty unless the binding numbers the ranks.
    pub local_ranks: BTreeMap<Rank, u32>,
    pub claims: BTreeMap<Rank, Claim>,
    /// For the user.
    pub notes: Vec<String>,
}

pub(super) fn bind(host: &HostInfo, spec: &JobSpec, share: &Share) -> Result<Bound, StartError> {
    let ranks: Vec<Rank> = share.ranks().map(|(rank, _)| rank).collect();
    let local_ranks = share.first_local_rank..share.first_local_rank + share.size();
    let mut bound = Bound::default();

    if let Some(binding) = &spec.binding
        && binding.numbers_as_chosen
    {
        let places = assign(&host.hardware, binding, local_ranks.clone(), &Cpus::new());
        for (&rank, place) in ranks.iter().zip(places) {
            bound.local_ranks.insert(rank, place.chosen_for);
        }
    }

    if let Some(pinning) = &spec.launch.pinning {
        bound.pin(host, pinning, share)?;
    } else if let Some(binding) = &spec.binding
        && binding.bind_to.is_some()
    {
        bound.take(&ranks, binding, choose(host, binding, local_ranks), "ranks");
    }

    if spec.binding.is_some_and(|binding| binding.is_reported) {
        bound.report(&ranks, host, "rank");
    }
    Ok(bound)
}

/// Binds a list's slot as it would a rank with the slot's number and as many CPUs as its tasks have.
pub(super) fn bind_slot(
    host: &HostInfo,
    spec: &JobSpec,
    slot: LocalSlot,
    needs: TaskNeeds,
) -> Result<Bound, StartError> {
    let cores = host.hardware.cores();
    let cpus_per_rank = needs.size.slots;
    let mut bound = Bound::default();

    let mut binding = spec.binding.filter(|binding| binding.bind_to.is_some());
    if binding.is_none() && needs.prefers_own_cores && cpus_per_rank <= cores {
        binding = Some(Binding { is_optional: true, ..Binding::BY_CORE });
    }

    if let Some(pinning) = &spec.launch.pinning {
        let local_size = (cores / cpus_per_rank).max(slot + 1);
        let runs = vec![Run { program: 0, ranks: slot..slot + 1 }];
        let share = Share { first_local_rank: slot, local_size, runs, ..Share::default() };
        bound.pin(host, pinning, &share)?;
    } else if let Some(binding) = binding {
        let binding = Binding { cpus_per_rank, ..binding };
        let mut choice = choose(host, &binding, slot..slot + 1);
        if choice.places[0].is_shared && choice.claims.iter().all(Claim::is_empty) {
            // The sockets do not tell how many share a core, so each slot would choose the first.
            let mut dealt = assign(&host.hardware, &binding, 0..slot + 1, &Cpus::new());
            choice.places[0].bound = dealt.swap_remove(slot as usize).bound;
        }
        bound.take(&[slot], &binding, choice, "tasks");
    }

    if spec.binding.is_some_and(|binding| binding.is_reported) {
        bound.report(&[slot], host, "slot");
    }
    Ok(bound)
}

impl Bound {
    fn pin(&mut self, host: &HostInfo, pinning: &Pinning, share: &Share) -> Result<(), StartError> {
        let pinned = pin(&host.hardware, pinning, share)
            .map_err(|missing| StartError::lasting(exit::USAGE, missing.to_string()))?;
        self.cpus = share.ranks().map(|(rank, _)| rank).zip(pinned).collect();
        Ok(())
    }

    /// Binds the ranks as chosen, unless cores are short and the binding is optional.
    fn take(&mut self, ranks: &[Rank], binding: &Binding, choice: Choice, sharers: &str) {
        let is_short = !binding.may_overload && choice.places.iter().any(|place| place.is_shared);
        if is_short && binding.is_optional {
            return;
        }
        if is_short {
            self.notes.push(format!(
                "too few cores are free, so some {sharers} share theirs with others"
            ));
        }
        self.claims = ranks.iter().copied().zip(choice.claims).collect();
        for (&rank, place) in ranks.iter().zip(choice.places) {
            self.cpus.insert(rank, place.bound);
        }
    }

    fn report(&mut self, ranks: &[Rank], host: &HostInfo, noun: &str) {
        for rank in ranks {
            let note = match self.cpus.get(rank) {
                Some(cpus) => format!("{noun} {rank} is bound to {}", host.hardware.describe(cpus)),
                None => format!("{noun} {rank} is not bound"),
            };
            self.notes.push(note);
        }
    }
}

/// A place for each rank, in order.
struct Choice {
    places: Vec<Place>,
    /// Empty if the sockets could not be had, as for want of descriptors.
    claims: Vec<Claim>,
}

fn choose(host: &HostInfo, binding: &Binding, local_ranks: Range<u32>) -> Choice {
    let sockets = CpuSockets::of(host);
    let mut races = 0;
    loop {
        let taken: Cpus = host.hardware.cpus().filter(|&cpu| sockets.probe(cpu).is_ok()).collect();
        let places = assign(&host.hardware, binding, local_ranks.clone(), &taken);
        match sockets.claim(&places, taken) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && races < MAX_RACES => races += 1,
            claims => return Choice { places, claims: claims.unwrap_or_default() },
        }
    }
}

/// The sockets that stand for one host's CPUs.
struct CpuSockets {
    /// Empty for a real host. Pretend hosts have their names here, so each has all of the machine's CPUs.
    host: String,
}

impl CpuSockets {
    fn of(host: &HostInfo) -> Self {
        let is_pretend =
            host.is_single_machine && host.name != "localhost" && host.name != os::host_name();
        let name = if is_pretend { host.name.as_str() } else { "" };
        Self { host: name.chars().take(MAX_HOST_CHARS).collect() }
    }

    fn address(&self, cpu: u32) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("rlaunch/{}/cpu{cpu}", self.host))
    }

    /// Succeeds if some job holds the CPU.
    fn probe(&self, cpu: u32) -> io::Result<()> {
        UnixDatagram::unbound()?.connect_addr(&self.address(cpu)?)
    }

    /// Claims each place's CPUs, but for those that are `taken` or that an earlier place has.
    fn claim(&self, places: &[Place], mut taken: Cpus) -> io::Result<Vec<Claim>> {
        let mut claims = Vec::new();
        for place in places {
            let mut claim = Claim::new();
            for &cpu in &place.held {
                if taken.insert(cpu) {
                    claim.push(UnixDatagram::bind_addr(&self.address(cpu)?)?);
                }
            }
            claims.push(claim);
        }
        Ok(claims)
    }
}
