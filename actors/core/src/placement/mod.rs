//! Which rank runs where. The rules are those of Open MPI's mpirun; docs/hostfiles.md has them.

mod arrangement;
mod error;
mod offer;
mod rooms;
mod seat;
mod shortfall;

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use rlaunch_wire::Rank;
use rlaunch_wire::job::{MAX_RANKS, Run, Share, Stdin};
use rlaunch_wire::layout::{HostCount, Layout, Processor};
use rlaunch_wire::pmi;

use self::arrangement::{Arranger, total};
use self::error::GPUS;
pub use self::error::PlacementError;
pub use self::offer::{Offer, Use, slots};
pub(crate) use self::rooms::Rooms;
use self::seat::seats;
pub(crate) use self::shortfall::Shortfall;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// For each rank, the index of its host among the offers.
    pub hosts: Vec<usize>,
    /// For each program, how many ranks it has.
    pub program_sizes: Vec<u32>,
}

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

/// Ranks that take turns go on where the `earlier` ones have stopped.
pub(crate) fn place_after(
    earlier: u32,
    layout: &Layout,
    offers: &[Offer],
) -> Result<Placement, PlacementError> {
    let mut offers = offers.to_vec();
    // Where other jobs leave room for only some of a host's ranks, there is none.
    for offer in offers.iter_mut().filter(|offer| offer.used.slots > 0) {
        let (slots, used) = (slots(layout, offer), offer.used.slots);
        let room = slots.saturating_sub(used).min(offer.hardware_limit(layout).0);
        if offer.ranks_asked(layout).is_some_and(|asked| asked > room) {
            offer.used.slots = used.max(slots);
        }
    }
    let mut placement = Placement::default();
    let (spares, mut arranger) = (spares(layout, &offers)?, Arranger::new(layout, earlier));
    for demand in &layout.demands {
        let mut seats = seats(layout, demand, &offers)?;
        seats.retain(|seat| !spares.contains(&seat.offer));
        let ranks = match demand.ranks {
            Some(ranks) => ranks.into(),
            None => total(&seats, |seat| seat.asked.unwrap_or(seat.slots)),
        };
        let size = placement.hosts.len() as u64 + ranks;
        if ranks == 0 && layout.one_rank_per == Some(Processor::Gpu) {
            return Err(PlacementError::TooLittle { of: &GPUS, ranks: 1, room: 0 });
        } else if ranks == 0 {
            return Err(PlacementError::NoSlots);
        } else if size > MAX_RANKS.into() {
            return Err(PlacementError::TooManyRanks(size));
        }
        for seat in arranger.arrange(demand, &seats, ranks as u32)? {
            placement.hosts.push(seats[seat].offer);
            offers[seats[seat].offer].occupy(1);
        }
        placement.program_sizes.push(ranks as u32);
    }
    Ok(placement)
}

/// The last of the hosts that the job may use. If it asks for a number of hosts, also those that
/// other jobs leave too little of.
fn spares(layout: &Layout, offers: &[Offer]) -> Result<BTreeSet<usize>, PlacementError> {
    let (spares, mut usable) = (layout.spares, BTreeSet::new());
    if spares == 0 && layout.host_count.is_none() {
        return Ok(usable);
    }
    let mut busy = BTreeSet::new();
    for demand in &layout.demands {
        for seat in seats(layout, demand, offers)? {
            let wanted = seat.asked.or(demand.ranks.and(Some(1))).unwrap_or(seat.slots);
            let is_busy = offers[seat.offer].used.slots > 0 && seat.limit < wanted;
            if is_busy && layout.host_count.is_some() { &mut busy } else { &mut usable }
                .insert(seat.offer);
        }
    }
    busy.retain(|offer| !usable.contains(offer));
    let hosts = usable.len();
    let used = match (layout.host_count, hosts.saturating_sub(spares as usize)) {
        (Some(HostCount { min, .. }), hosts) if hosts < min as usize => {
            return Err(PlacementError::TooFewHosts { wanted: min, hosts });
        }
        (Some(HostCount { max, .. }), left) => left.min(max as usize),
        (None, 0) => return Err(PlacementError::OnlySpares { spares, hosts }),
        (None, left) => left,
    };
    Ok(usable.into_iter().skip(used).chain(busy).collect())
}

impl Placement {
    /// Each host's share, by its index among the offers. Rank 0's host has host index 0.
    pub fn shares(&self) -> BTreeMap<usize, Share> {
        let sizes = (0..).zip(&self.program_sizes);
        let programs = sizes.flat_map(|(program, &size)| iter::repeat_n(program, size as usize));
        let mut shares = BTreeMap::new();
        for ((rank, &host), program) in (0 as Rank..).zip(&self.hosts).zip(programs) {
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

    /// `PMI_process_mapping`: blocks of (first host, host count, ranks per host). If it would be
    /// too long, MPICH works the mapping out by itself.
    pub fn process_mapping(&self, shares: &BTreeMap<usize, Share>) -> Option<String> {
        let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
        for ranks in self.hosts.chunk_by(|a, b| a == b) {
            let host = shares[&ranks[0]].host_index;
            match blocks.last_mut() {
                Some((first, hosts, each)) if (*first + *hosts, *each) == (host, ranks.len()) => {
                    *hosts += 1;
                }
                _ => blocks.push((host, 1, ranks.len())),
            }
        }
        // MPICH repeats the pattern, so ranks that are dealt round need only their first round.
        if blocks.iter().all(|block| *block == blocks[0]) {
            blocks.truncate(1);
        }
        let mut mapping = "(vector".to_owned();
        for (first, hosts, each) in blocks {
            mapping += &format!(",({first},{hosts},{each})");
            if mapping.len() + 1 >= pmi::MAX_VALUE_BYTES {
                return None;
            }
        }
        Some(mapping + ")")
    }
}

#[cfg(test)]
mod tests;
