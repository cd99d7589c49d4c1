//! Shares one program's ranks out among its seats, and numbers them.
//!
//! A seat goes by its index. An *order* has the seat of each rank, and *quotas*, *limits* and
//! *counts* have a number of ranks for each seat.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::iter;

use rlaunch_wire::layout::{Demand, HostSlots, Layout, MapBy, RankBy};

use super::error::{PlacementError, Resource};
use super::seat::Seat;

/// Arranges a job's programs, one after another.
pub(super) struct Arranger<'a> {
    layout: &'a Layout,
    last_cycle: Option<Cycle<'a>>,
}

/// How far ranks have gone round the hosts of one program, under [`MapBy::Cycle`].
#[derive(Clone, Copy)]
struct Cycle<'a> {
    demand: &'a Demand,
    ranks: usize,
}

impl Cycle<'_> {
    /// A program that names the same hosts goes on where the last has stopped.
    fn is_shared_by(&self, demand: &Demand) -> bool {
        self.demand.turns == demand.turns && self.demand.hosts == demand.hosts
    }
}

impl<'a> Arranger<'a> {
    /// `earlier` ranks have gone round the first program's cycle.
    pub fn new(layout: &'a Layout, earlier: u32) -> Self {
        let first = layout.demands.first();
        Self { layout, last_cycle: first.map(|demand| Cycle { demand, ranks: earlier as usize }) }
    }

    /// The seat of each of the program's ranks.
    pub fn arrange(
        &mut self,
        demand: &'a Demand,
        seats: &[Seat],
        ranks: u32,
    ) -> Result<Vec<usize>, PlacementError> {
        let order = match self.layout.map_by {
            MapBy::Cycle => self.go_round(demand, seats, ranks)?,
            _ => share_out(self.layout, seats, ranks)?,
        };

        // The number of ranks on each seat is settled now. `--rank-by` only numbers them anew.
        let counts = tally(&order, seats);
        let no_overloads = vec![0; seats.len()];
        Ok(match self.layout.rank_by {
            RankBy::AsMapped => order,
            RankBy::Slot => fill(&counts, ranks),
            RankBy::Node => deal(&counts, &no_overloads, |_| 1, ranks),
            RankBy::Span(level) => {
                deal(&counts, &no_overloads, |seat| seats[seat].shape.count(level), ranks)
            }
        })
    }

    /// The user has spelt this order out, so a seat that is full is never passed over.
    fn go_round(
        &mut self,
        demand: &'a Demand,
        seats: &[Seat],
        ranks: u32,
    ) -> Result<Vec<usize>, PlacementError> {
        let earlier = match self.last_cycle {
            Some(cycle) if cycle.is_shared_by(demand) => cycle.ranks,
            _ => 0,
        };
        self.last_cycle = Some(Cycle { demand, ranks: earlier + ranks as usize });

        let turns = turns(&demand.turns, seats);
        let round = turns.iter().flat_map(|turn| iter::repeat_n(turn.seat, turn.ranks as usize));
        let order = Vec::from_iter(round.cycle().skip(earlier).take(ranks as usize));

        let counts = seats.iter().zip(tally(&order, seats));
        let fitting = Vec::from_iter(counts.map(|(seat, count)| seat.limit.min(count)));
        check_room(self.layout, seats, &fitting, ranks)?;
        Ok(order)
    }
}

/// Ranks in a row that one seat takes, each time that a cycle comes round.
struct Turn {
    seat: usize,
    ranks: u32,
}

/// The turns that the user has `named`, or else one for each seat. A spare has no seat, and so no turn.
fn turns(named: &[HostSlots], seats: &[Seat]) -> Vec<Turn> {
    if named.is_empty() {
        let seats = seats.iter().enumerate();
        return seats.map(|(index, seat)| Turn { seat: index, ranks: seat.full_share() }).collect();
    }

    let names = seats.iter().map(|seat| seat.host.name.to_ascii_lowercase());
    let by_name = BTreeMap::from_iter(names.zip(0usize..));
    let mut turns = Vec::new();
    for HostSlots { name, slots } in named {
        if let Some(&seat) = by_name.get(&name.to_ascii_lowercase()) {
            turns.push(Turn { seat, ranks: slots.unwrap_or(seats[seat].full_share()) });
        }
    }
    turns
}

/// How many ranks each seat has in this order.
fn tally(order: &[usize], seats: &[Seat]) -> Vec<u32> {
    let mut counts = vec![0; seats.len()];
    for &seat in order {
        counts[seat] += 1;
    }
    counts
}

fn total(counts: &[u32]) -> u64 {
    counts.iter().copied().map(u64::from).sum()
}

/// Fails unless the seats' `limits` add up to the `ranks`.
fn check_room(
    layout: &Layout,
    seats: &[Seat],
    limits: &[u32],
    ranks: u32,
) -> Result<(), PlacementError> {
    let room = total(limits);
    let ranks = u64::from(ranks);
    if room >= ranks {
        return Ok(());
    }

    // Cores or GPUs are to blame if they set the limit of any seat that is full.
    let mut full_seats = seats.iter().zip(limits).filter(|&(seat, &limit)| seat.limit == limit);
    let hardware = full_seats.find_map(|(seat, _)| seat.lacks);
    let slots = if layout.oversubscribe { Resource::MaxSlots } else { Resource::Slots };
    Err(PlacementError::TooLittle { of: hardware.unwrap_or(slots), ranks, room })
}

/// The order for any `--map-by` but a cycle.
fn share_out(layout: &Layout, seats: &[Seat], ranks: u32) -> Result<Vec<usize>, PlacementError> {
    let quotas = quotas(layout, seats, ranks)?;
    let mut limits = Vec::with_capacity(seats.len());
    for (seat, &quota) in seats.iter().zip(&quotas) {
        let is_quota_binding = seat.asked.is_some() && !layout.oversubscribe;
        limits.push(if is_quota_binding { quota } else { seat.limit });
    }
    check_room(layout, seats, &limits, ranks)?;

    let fits_quotas = total(&quotas) >= u64::from(ranks);
    let overloads = Vec::from_iter(seats.iter().map(|seat| seat.overload));
    Ok(match layout.map_by {
        MapBy::Node if fits_quotas => deal(&split_evenly(&quotas, ranks), &overloads, |_| 1, ranks),
        MapBy::Node => deal(&limits, &overloads, |_| 1, ranks),
        MapBy::Span(level) => {
            let most = if fits_quotas && !layout.oversubscribe { &quotas } else { &limits };
            deal(most, &overloads, |seat| seats[seat].shape.count(level), ranks)
        }
        _ if fits_quotas => fill(&quotas, ranks),
        _ => {
            let mut order = fill_and_wrap(&quotas, &limits, &overloads, ranks);
            if layout.oversubscribe {
                order.sort_unstable();
            }
            order
        }
    })
}

/// What each seat takes before any goes past its slots.
fn quotas(layout: &Layout, seats: &[Seat], ranks: u32) -> Result<Vec<u32>, PlacementError> {
    let must_fit_slots = !layout.oversubscribe && !layout.slots_are_limits;
    let mut quotas = Vec::with_capacity(seats.len());
    let mut ranks_left = ranks;
    for seat in seats {
        let Some(asked) = seat.asked else {
            quotas.push(seat.free);
            continue;
        };
        if must_fit_slots && seat.slots < asked.min(ranks_left) {
            let host = seat.host.name.clone();
            return Err(PlacementError::HostTooSmall { host, ranks: asked, room: seat.slots });
        }
        let quota = asked.min(seat.limit);
        ranks_left = ranks_left.saturating_sub(quota);
        quotas.push(quota);
    }
    Ok(quotas)
}

/// Fills each seat to its quota before it turns to the next.
fn fill(quotas: &[u32], ranks: u32) -> Vec<usize> {
    let quotas = quotas.iter().enumerate();
    let places = quotas.flat_map(|(seat, &quota)| iter::repeat_n(seat, quota as usize));
    places.take(ranks as usize).collect()
}

/// A seat that waits to be dealt its next rank. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    round: u32,
    seat: usize,
    dealt: u32,
}

/// Goes round the seats, and gives each `turn_length` ranks at a time until it has its quota. A seat
/// sits out one round for each rank of its overload.
fn deal(
    quotas: &[u32],
    overloads: &[u32],
    turn_length: impl Fn(usize) -> u32,
    ranks: u32,
) -> Vec<usize> {
    let open = (0..quotas.len()).filter(|&seat| quotas[seat] > 0);
    let waiting = open.map(|seat| Reverse(Waiting { round: overloads[seat], seat, dealt: 0 }));
    let mut waiting = BinaryHeap::from_iter(waiting);

    let mut order = Vec::new();
    while order.len() < ranks as usize {
        let Some(Reverse(mut next)) = waiting.pop() else { break };
        order.push(next.seat);
        next.dealt += 1;
        if next.dealt % turn_length(next.seat) == 0 {
            next.round += 1;
        }
        if next.dealt < quotas[next.seat] {
            waiting.push(Reverse(next));
        }
    }
    order
}

/// How many ranks each seat gets. What a seat has no room for is split again among those that took
/// some, beginning with the first, so the result is not quite that of dealing ranks one by one.
fn split_evenly(quotas: &[u32], ranks: u32) -> Vec<u32> {
    let mut counts = vec![0; quotas.len()];
    let mut open = Vec::from_iter((0..quotas.len()).filter(|&seat| quotas[seat] > 0));
    let mut ranks_left = ranks;
    while ranks_left > 0 {
        // Seats that have just filled up still count among the sharers.
        let sharers = open.len() as u32;
        let each = ranks_left / sharers;
        let remainder = ranks_left % sharers;
        open.retain(|&seat| counts[seat] < quotas[seat]);

        for (turn, &seat) in (0..).zip(&open) {
            let share = if turn < remainder { each + 1 } else { each };
            let given = share.min(quotas[seat] - counts[seat]).min(ranks_left);
            counts[seat] += given;
            ranks_left -= given;
        }
    }
    counts
}

/// Fills every quota, then deals the rest: first to the seats that this program already uses.
fn fill_and_wrap(quotas: &[u32], limits: &[u32], overloads: &[u32], ranks: u32) -> Vec<usize> {
    let mut room_on_used = vec![0; quotas.len()];
    let mut room_on_unused = vec![0; quotas.len()];
    for (seat, (&quota, &limit)) in quotas.iter().zip(limits).enumerate() {
        if quota > 0 {
            room_on_used[seat] = limit - quota;
        } else {
            room_on_unused[seat] = limit;
        }
    }

    let mut order = fill(quotas, ranks);
    for room in [room_on_used, room_on_unused] {
        let ranks_left = ranks - order.len() as u32;
        order.extend(deal(&room, overloads, |_| 1, ranks_left));
    }
    order
}
