//! The hosts that one program may use, and how much of each.

use std::collections::BTreeMap;

use rlaunch_wire::cpus::Shape;
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::layout::{Demand, Layout};

use super::error::{PlacementError, Resource};
use super::offer::Offer;
use crate::text::nearest;

/// What one program can have of one host.
#[derive(Debug)]
pub(super) struct Seat<'a> {
    /// The host's index among the offers.
    pub offer: usize,
    pub host: &'a HostSpec,
    pub shape: Shape,
    /// The slots that the program may use, free or not.
    pub slots: u32,
    pub free: u32,
    /// The most ranks that the seat takes when the free slots of all hosts are not enough.
    pub limit: u32,
    /// What keeps the limit down, if that is not slots.
    pub lacks: Option<Resource>,
    /// How many ranks the job wants on this host, if it has said.
    pub asked: Option<u32>,
    /// How far past the host's slots one more rank would be, on top of other jobs' ranks.
    pub overload: u32,
}

impl<'a> Seat<'a> {
    /// `selected` is the number of slots that the program has named along with the host.
    pub fn new(layout: &Layout, index: usize, offer: &Offer<'a>, selected: Option<u32>) -> Self {
        let used = offer.used.slots;
        let host_slots = offer.slots(layout, selected);
        let slots = host_slots.min(selected.unwrap_or(u32::MAX));
        let free = host_slots.saturating_sub(used).min(slots);

        let is_declared = matches!(offer.slot_kind(layout, selected), Slots::Declared(_));
        let must_fit_slots = (is_declared || layout.slots_are_limits) && !layout.oversubscribe;
        let limit = if must_fit_slots || slots == 0 {
            free
        } else {
            offer.host.slot_limit().saturating_sub(used)
        };

        let hardware = offer.hardware_limit(layout);
        Self {
            offer: index,
            host: offer.host,
            shape: offer.shape,
            slots,
            free: free.min(hardware.ranks),
            limit: limit.min(hardware.ranks),
            lacks: (hardware.ranks < limit).then_some(hardware.of),
            asked: offer.ranks_asked(layout),
            overload: offer.rivals.saturating_add(1).saturating_sub(host_slots),
        }
    }

    /// How many ranks the seat gets if the program does not say how many it has.
    pub fn full_share(&self) -> u32 {
        self.asked.unwrap_or(self.slots)
    }
}

/// The hosts that a program may use.
pub(super) struct Selection {
    /// Each offer's index, with the number of slots that the program has named along with it.
    pub offers: BTreeMap<usize, Option<u32>>,
    /// A host that the program has named, and that makes no offer.
    pub unknown: Option<String>,
}

impl Selection {
    pub fn of(demand: &Demand, offers: &[Offer]) -> Self {
        if demand.hosts.is_empty() {
            let all = (0..offers.len()).map(|index| (index, None));
            return Self { offers: all.collect(), unknown: None };
        }

        let named = demand.hosts.iter().map(|host| (host.name.to_ascii_lowercase(), host.slots));
        let mut unmatched = BTreeMap::from_iter(named);
        let mut selected = BTreeMap::new();
        for (index, offer) in offers.iter().enumerate() {
            if let Some(slots) = unmatched.remove(&offer.host.name.to_ascii_lowercase()) {
                selected.insert(index, slots);
            }
        }
        Self { offers: selected, unknown: unmatched.into_keys().next() }
    }

    /// Adds offers that the program could not have named.
    pub fn with(mut self, latecomers: &[usize]) -> Self {
        for &offer in latecomers {
            self.offers.entry(offer).or_insert(None);
        }
        self
    }
}

/// The program's seats that have any slots, in the order of the offers.
pub(super) fn seats<'a>(
    layout: &Layout,
    demand: &Demand,
    offers: &[Offer<'a>],
) -> Result<Vec<Seat<'a>>, PlacementError> {
    let selection = Selection::of(demand, offers);
    if let Some(name) = selection.unknown {
        let known = offers.iter().map(|offer| offer.host.name.as_str());
        let Some(nearest) = nearest(&name, known) else { return Err(PlacementError::NoSlots) };
        return Err(PlacementError::UnknownHost { nearest: nearest.to_owned(), name });
    }

    let selected = selection.offers.into_iter();
    let seats = selected.map(|(index, slots)| Seat::new(layout, index, &offers[index], slots));
    Ok(seats.filter(|seat| seat.slots > 0).collect())
}
