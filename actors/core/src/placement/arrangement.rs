//! Shares one program's ranks out among its seats, and numbers them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::iter;

use rlaunch_wire::layout::{Demand, HostSlots, Layout, MapBy, RankBy};

use super::error::{MAX_SLOTS, PlacementError, SLOTS};
use super::seat::Seat;

pub(super) struct Arranger<'a> {
    layout: &'a Layout,
    /// The last program's cycle, and how many ranks have gone round it.
    cycle: Option<(&'a Demand, usize)>,
}

impl<'a> Arranger<'a> {
    /// `earlier` ranks have gone round the first program's cycle.
    pub fn new(layout: &'a Layout, earlier: u32) -> Self {
        Self { layout, cycle: layout.demands.first().map(|first| (first, earlier as usize)) }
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
        let (counts, no_overloads) = (tally(&order, seats), vec![0; seats.len()]);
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
        let is_same =
            |(last, _): &(&Demand, _)| (&last.turns, &last.hosts) == (&demand.turns, &demand.hosts);
        let earlier = self.cycle.filter(is_same).map_or(0, |(_, ranks)| ranks);
        self.cycle = Some((demand, earlier + ranks as usize));
        let turns = turns(&demand.turns, seats);
        let round = turns.iter().flat_map(|&(seat, ranks)| iter::repeat_n(seat, ranks as usize));
        let order = Vec::from_iter(round.cycle().skip(earlier).take(ranks as usize));
        let counts = tally(&order, seats);
        let limits = Vec::from_iter(seats.iter().zip(counts).map(|(seat, n)| seat.limit.min(n)));
        check_room(self.layout, seats, &limits, ranks).map(|()| order)
    }
}

/// Each turn's seat and length. A spare has no seat, and so no turn.
fn turns(named: &[HostSlots], seats: &[Seat]) -> Vec<(usize, u32)> {
    let whole = |seat: usize| seats[seat].asked.unwrap_or(seats[seat].slots);
    if named.is_empty() {
        return (0..seats.len()).map(|seat| (seat, whole(seat))).collect();
    }
    let names = seats.iter().map(|seat| seat.host.name.to_ascii_lowercase());
    let by_name = BTreeMap::from_iter(names.zip(0..));
    let turns = named.iter().filter_map(|(name, ranks)| {
        let seat = *by_name.get(&name.to_ascii_lowercase())?;
        Some((seat, ranks.unwrap_or(whole(seat))))
    });
    turns.collect()
}

fn tally(order: &[usize], seats: &[Seat]) -> Vec<u32> {
    let mut counts = vec![0; seats.len()];
    order.iter().for_each(|&seat| counts[seat] += 1);
    counts
}

fn check_room(
    layout: &Layout,
    seats: &[Seat],
    limits: &[u32],
    ranks: u32,
) -> Result<(), PlacementError> {
    let room = total(limits, |&limit| limit);
    if room >= ranks.into() {
        return Ok(());
    }
    let mut limits = seats.iter().zip(limits);
    let lacks = limits.find_map(|(seat, &limit)| seat.lacks.filter(|_| seat.limit == limit));
    let of = lacks.unwrap_or(if layout.oversubscribe { &MAX_SLOTS } else { &SLOTS });
    Err(PlacementError::TooLittle { of, ranks: ranks.into(), room })
}

fn share_out(layout: &Layout, seats: &[Seat], ranks: u32) -> Result<Vec<usize>, PlacementError> {
    let first_choice = quotas(layout, seats, ranks)?;
    let limits = Vec::from_iter(seats.iter().zip(&first_choice).map(|(seat, &quota)| {
        if seat.asked.is_some() && !layout.oversubscribe { quota } else { seat.limit }
    }));
    check_room(layout, seats, &limits, ranks)?;
    let fits = total(&first_choice, |&quota| quota) >= ranks.into();
    let overloads = Vec::from_iter(seats.iter().map(|seat| seat.overload));
    Ok(match layout.map_by {
        MapBy::Node if fits => deal(&split_evenly(&first_choice, ranks), &overloads, |_| 1, ranks),
        MapBy::Node => deal(&limits, &overloads, |_| 1, ranks),
        MapBy::Span(level) => {
            let quotas = if fits && !layout.oversubscribe { &first_choice } else { &limits };
            deal(quotas, &overloads, |seat| seats[seat].shape.count(level), ranks)
        }
        _ if fits => fill(&first_choice, ranks),
        _ => {
            let mut order = fill_and_wrap(&first_choice, &limits, &overloads, ranks);
            if layout.oversubscribe {
                order.sort_unstable();
            }
            order
        }
    })
}

/// What each seat takes before any goes past its slots.
fn quotas(layout: &Layout, seats: &[Seat], ranks: u32) -> Result<Vec<u32>, PlacementError> {
    let mut left = ranks;
    let quotas = seats.iter().map(|seat| {
        let Some(per_host) = seat.asked else { return Ok(seat.free) };
        let needed = per_host.min(left);
        if seat.slots < needed && !layout.oversubscribe && !layout.slots_are_limits {
            let host = seat.host.name.clone();
            return Err(PlacementError::HostTooSmall { host, ranks: per_host, room: seat.slots });
        }
        let quota = per_host.min(seat.limit);
        left -= quota.min(left);
        Ok(quota)
    });
    quotas.collect()
}

/// Fills each seat to its quota before it turns to the next.
fn fill(quotas: &[u32], ranks: u32) -> Vec<usize> {
    let places = quotas.iter().enumerate().flat_map(|(seat, &n)| iter::repeat_n(seat, n as usize));
    places.take(ranks as usize).collect()
}

/// Gives each seat a turn's worth of ranks, passing over those that have reached their quota. A seat
/// sits out one round for each rank of its overload.
fn deal(quotas: &[u32], overloads: &[u32], turn: impl Fn(usize) -> u32, ranks: u32) -> Vec<usize> {
    let open = (0..quotas.len()).filter(|&seat| quotas[seat] > 0);
    let mut turns = BinaryHeap::from_iter(open.map(|seat| Reverse((overloads[seat], seat, 1))));
    let next = || {
        let Reverse((round, seat, dealt)) = turns.pop()?;
        let round = round + u32::from(dealt % turn(seat) == 0);
        turns.extend((dealt < quotas[seat]).then_some(Reverse((round, seat, dealt + 1))));
        Some(seat)
    };
    iter::from_fn(next).take(ranks as usize).collect()
}

/// How many ranks each seat gets. What a seat has no room for is split again among those that took
/// some, beginning with the first, so the result is not quite that of dealing ranks one by one.
fn split_evenly(quotas: &[u32], mut ranks: u32) -> Vec<u32> {
    let mut counts = vec![0; quotas.len()];
    let mut open = Vec::from_iter((0..quotas.len()).filter(|&seat| quotas[seat] > 0));
    while ranks > 0 {
        let sharers = open.len() as u32;
        let (each, extra) =
            if ranks < sharers { (1, 0) } else { (ranks / sharers, ranks % sharers) };
        open.retain(|&seat| counts[seat] < quotas[seat]);
        for (turn, &seat) in (0..).zip(&open) {
            let given =
                (each + u32::from(turn < extra)).min(quotas[seat] - counts[seat]).min(ranks);
            counts[seat] += given;
            ranks -= given;
        }
    }
    counts
}

/// Fills every quota, then deals the rest: first to the seats that this program already uses.
fn fill_and_wrap(quotas: &[u32], limits: &[u32], overloads: &[u32], ranks: u32) -> Vec<usize> {
    let mut order = fill(quotas, ranks);
    for in_use in [true, false] {
        let spare = quotas.iter().zip(limits).map(|(&quota, &limit)| match quota > 0 {
            used if used == in_use => limit - quota,
            _ => 0,
        });
        order.extend(deal(
            &spare.collect::<Vec<_>>(),
            overloads,
            |_| 1,
            ranks - order.len() as u32,
        ));
    }
    order
}

pub(super) fn total<T>(items: &[T], each: impl Fn(&T) -> u32) -> u64 {
    items.iter().map(|item| u64::from(each(item))).sum()
}
