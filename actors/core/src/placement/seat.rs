//! The hosts that one program may use, and how much of each.

use std::collections::BTreeMap;

use rlaunch_wire::cpus::Shape;
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::layout::{Demand, Layout};

use super::error::{PlacementError, Scarcity};
use super::offer::{Offer, Use, max_slots};
use crate::text::nearest;

/// What one program can have of one host.
#[derive(Debug)]
pub(super) struct Seat<'a> {
    pub offer: usize,
    pub host: &'a HostSpec,
    pub shape: Shape,
    pub slots: u32,
    pub free: u32,
    /// The most ranks that it takes when the free slots of all hosts are not enough.
    pub limit: u32,
    /// What keeps the limit down, if that is not slots.
    pub lacks: Option<&'static Scarcity>,
    pub asked: Option<u32>,
    /// How far other jobs would put one more rank past its slots.
    pub overload: u32,
}

impl<'a> Seat<'a> {
    /// `selected` is the number of slots that the program asked for on this host.
    pub fn new(layout: &Layout, offers: &[Offer<'a>], offer: usize, selected: Option<u32>) -> Self {
        let Offer { host, shape, used: Use { slots: used, .. }, .. } = offers[offer];
        let (kind, on_host) = offers[offer].slots(layout, selected);
        let slots = on_host.min(selected.unwrap_or(u32::MAX));
        let free = on_host.saturating_sub(used).min(slots);
        let limit = match kind {
            _ if slots == 0 => 0,
            Slots::Declared(_) if !layout.oversubscribe => free,
            _ if layout.slots_are_limits && !layout.oversubscribe => free,
            _ => max_slots(host).saturating_sub(used),
        };
        let ((most, of), asked) =
            (offers[offer].hardware_limit(layout), offers[offer].ranks_asked(layout));
        let lacks = (most < limit).then_some(of);
        let overload = offers[offer].rivals.saturating_add(1).saturating_sub(on_host);
        let (free, limit) = (free.min(most), limit.min(most));
        Self { offer, host, shape, slots, free, limit, lacks, asked, overload }
    }
}

/// The offers that a program may use, each with the slots that it asked for there.
pub(super) type Selection = BTreeMap<usize, Option<u32>>;

/// Also returns a name that the program asked for and no offer has.
pub(super) fn select(demand: &Demand, offers: &[Offer]) -> (Selection, Option<String>) {
    let mut wanted: BTreeMap<_, _> =
        demand.hosts.iter().map(|(name, slots)| (name.to_ascii_lowercase(), *slots)).collect();
    let selection = offers.iter().enumerate().filter_map(|(index, offer)| match demand.hosts[..] {
        [] => Some((index, None)),
        _ => Some((index, wanted.remove(&offer.host.name.to_ascii_lowercase())?)),
    });
    (selection.collect(), wanted.into_keys().next())
}

pub(super) fn seats<'a>(
    layout: &Layout,
    demand: &Demand,
    offers: &[Offer<'a>],
) -> Result<Vec<Seat<'a>>, PlacementError> {
    let (selection, unknown) = select(demand, offers);
    if let Some(name) = unknown {
        let nearest = nearest(&name, offers.iter().map(|offer| offer.host.name.as_str()));
        let nearest = nearest.ok_or(PlacementError::NoSlots)?.to_owned();
        return Err(PlacementError::UnknownHost { name, nearest });
    }
    let seats = selection.into_iter().map(|(offer, slots)| Seat::new(layout, offers, offer, slots));
    Ok(seats.filter(|seat| seat.slots > 0).collect())
}
