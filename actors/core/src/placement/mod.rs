//! Which rank runs where. The rules are those of Open MPI's mpirun; docs/hostfiles.md has them.
//!
//! Each host makes an [`Offer`], and goes by its index among the offers. What one program can have
//! of an offer is a seat, and `arrangement` shares the program's ranks out among its seats.

mod arrangement;
mod error;
mod holdings;
mod offer;
mod rooms;
mod seat;
mod shortfall;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use rlaunch_wire::job::{MAX_RANKS, Run, Share, Stdin};
use rlaunch_wire::layout::{Demand, HostCount, Layout, Processor};
use rlaunch_wire::pmi;

use self::arrangement::Arranger;
pub use self::error::{PlacementError, Resource};
pub use self::holdings::check_tasks;
pub(crate) use self::holdings::{Grant, TaskHosts};
pub use self::offer::{Offer, Use, slots};
pub(crate) use self::rooms::Rooms;
use self::seat::{Seat, seats};
pub(crate) use self::shortfall::Shortfall;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// For each rank, the index of its host among the offers.
    pub hosts: Vec<usize>,
    /// For each program, how many ranks it has.
    pub program_sizes: Vec<u32>,
}

/// Places a job's own ranks, among which must be the one that reads standard input.
pub fn place_job(
    layout: &Layout,
    stdin: Stdin,
    offers: &[Offer],
) -> Result<Placement, PlacementError> {
    let placement = place(layout, offers)?;
    let size = placement.hosts.len();
    match stdin {
        Stdin::Rank(rank) if rank as usize >= size => Err(PlacementError::NoReader { rank, size }),
        _ => Ok(placement),
    }
}

pub(crate) fn place(layout: &Layout, offers: &[Offer]) -> Result<Placement, PlacementError> {
    place_after(0, layout, offers)
}

/// Ranks that take turns on the hosts go on where this many `earlier` ones have stopped.
pub(crate) fn place_after(
    earlier: u32,
    layout: &Layout,
    offers: &[Offer],
) -> Result<Placement, PlacementError> {
    let mut offers = offers.to_vec();
    for offer in &mut offers {
        offer.withdraw_if_crowded(layout);
    }
    let spares = spares(layout, &offers)?;

    let mut placement = Placement::default();
    let mut arranger = Arranger::new(layout, earlier);
    for demand in &layout.demands {
        let mut seats = seats(layout, demand, &offers)?;
        seats.retain(|seat| !spares.contains(&seat.offer));

        let ranks = program_size(layout, demand, &seats)?;
        let job_size = placement.hosts.len() as u64 + ranks;
        if job_size > u64::from(MAX_RANKS) {
            return Err(PlacementError::TooManyRanks(job_size));
        }

        for seat in arranger.arrange(demand, &seats, ranks as u32)? {
            let offer = seats[seat].offer;
            placement.hosts.push(offer);
            offers[offer].occupy(1);
        }
        placement.program_sizes.push(ranks as u32);
    }
    Ok(placement)
}

/// A program that asks for no number of ranks fills its seats.
fn program_size(layout: &Layout, demand: &Demand, seats: &[Seat]) -> Result<u64, PlacementError> {
    let ranks = match demand.ranks {
        Some(ranks) => u64::from(ranks),
        None => seats.iter().map(|seat| u64::from(seat.full_share())).sum(),
    };
    if ranks > 0 {
        Ok(ranks)
    } else if layout.one_rank_per == Some(Processor::Gpu) {
        Err(PlacementError::TooLittle { of: Resource::Gpus, ranks: 1, room: 0 })
    } else {
        Err(PlacementError::NoSlots)
    }
}

/// The offers that get no ranks: the last of those that the job may use. If the job asks for a
/// number of hosts, also those that other jobs leave too little of.
fn spares(layout: &Layout, offers: &[Offer]) -> Result<BTreeSet<usize>, PlacementError> {
    if layout.spares == 0 && layout.host_count.is_none() {
        return Ok(BTreeSet::new());
    }

    let mut usable = BTreeSet::new();
    let mut busy = BTreeSet::new();
    for demand in &layout.demands {
        for seat in seats(layout, demand, offers)? {
            let wanted = match demand.ranks {
                Some(_) => seat.asked.unwrap_or(1),
                None => seat.full_share(),
            };
            let is_busy = offers[seat.offer].used.slots > 0 && seat.limit < wanted;
            if is_busy && layout.host_count.is_some() {
                busy.insert(seat.offer);
            } else {
                usable.insert(seat.offer);
            }
        }
    }
    // A host that one program can use is not too busy for the job.
    busy.retain(|offer| !usable.contains(offer));

    let used = hosts_to_use(layout, usable.len())?;
    Ok(usable.into_iter().skip(used).chain(busy).collect())
}

fn hosts_to_use(layout: &Layout, usable: usize) -> Result<usize, PlacementError> {
    let hosts = usable.saturating_sub(layout.spares as usize);
    match layout.host_count {
        Some(HostCount { min, .. }) if hosts < min as usize => {
            Err(PlacementError::TooFewHosts { wanted: min, hosts })
        }
        Some(HostCount { max, .. }) => Ok(hosts.min(max as usize)),
        None if hosts == 0 => {
            Err(PlacementError::OnlySpares { spares: layout.spares, hosts: usable })
        }
        None => Ok(hosts),
    }
}

impl Placement {
    /// Each host's share, by its index among the offers. Rank 0's host has host index 0.
    pub fn shares(&self) -> BTreeMap<usize, Share> {
        let sizes = (0..).zip(&self.program_sizes);
        let programs = sizes.flat_map(|(program, &size)| iter::repeat_n(program, size as usize));

        let mut shares = BTreeMap::new();
        for (rank, (&host, program)) in (0..).zip(self.hosts.iter().zip(programs)) {
            let host_index = shares.len() as u32;
            let share = shares.entry(host).or_insert(Share {
                host_index,
                first_local_rank: 0,
                local_size: 0,
                runs: Vec::new(),
            });
            share.local_size += 1;
            match share.runs.last_mut() {
                Some(run) if run.program == program && run.ranks.end == rank => run.ranks.end += 1,
                _ => share.runs.push(Run { program, ranks: rank..rank + 1 }),
            }
        }
        shares
    }

    /// `PMI_process_mapping`. `None` if it would be too long: MPICH then works it out by itself.
    pub fn process_mapping(&self, shares: &BTreeMap<usize, Share>) -> Option<String> {
        let mut blocks = Vec::<Block>::new();
        for neighbours in self.hosts.chunk_by(|a, b| a == b) {
            let host = shares[&neighbours[0]].host_index;
            let ranks_each = neighbours.len();
            match blocks.last_mut() {
                Some(last) if last.next_host() == host && last.ranks_each == ranks_each => {
                    last.hosts += 1;
                }
                _ => blocks.push(Block { first_host: host, hosts: 1, ranks_each }),
            }
        }
        // MPICH repeats the pattern, so ranks that are dealt round need only their first round.
        if blocks.iter().all(|block| *block == blocks[0]) {
            blocks.truncate(1);
        }

        let mut mapping = "(vector".to_owned();
        for Block { first_host, hosts, ranks_each } in blocks {
            mapping += &format!(",({first_host},{hosts},{ranks_each})");
            if mapping.len() + 1 >= pmi::MAX_VALUE_BYTES {
                return None;
            }
        }
        Some(mapping + ")")
    }
}

/// Consecutive ranks on consecutive hosts, in `PMI_process_mapping`.
#[derive(PartialEq)]
struct Block {
    first_host: u32,
    hosts: u32,
    ranks_each: usize,
}

impl Block {
    fn next_host(&self) -> u32 {
        self.first_host + self.hosts
    }
}
