//! Follows how far a job that did not fit is from fitting, at the cost of one host per change.

use std::collections::BTreeMap;

use rlaunch_wire::layout::{Layout, MapBy};

use super::error::PlacementError;
use super::offer::Offer;
use super::seat::{Seat, select};

/// It may count room that the job cannot use, but never misses any.
#[derive(Debug)]
pub(crate) struct Shortfall {
    needed: u64,
    total_room: u64,
    /// For each offer.
    rooms: Vec<u64>,
    /// By offer, the slots that each program which names that host asks for there.
    named: BTreeMap<usize, Vec<Option<u32>>>,
    /// How many programs name no host.
    unnamed: u64,
}

impl Shortfall {
    /// `error` is why the job did not fit these offers.
    pub fn new(layout: &Layout, offers: &[Offer], error: &PlacementError) -> Self {
        let asked = layout.demands.iter().filter_map(|demand| demand.ranks).map(u64::from).sum();
        let needed = match *error {
            PlacementError::TooLittle { ranks, .. } => ranks.max(asked),
            // A host that it names is away, which no freed slot will mend.
            PlacementError::UnknownHost { .. } => u64::MAX,
            _ => asked,
        };
        let (mut named, mut unnamed) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for demand in &layout.demands {
            if demand.hosts.is_empty() {
                unnamed += 1;
                continue;
            }
            for (offer, slots) in select(demand, offers).0 {
                named.entry(offer).or_default().push(slots);
            }
        }
        let mut shortfall =
            Self { needed, total_room: 0, rooms: vec![0; offers.len()], named, unnamed };
        offers.iter().enumerate().for_each(|(index, offer)| shortfall.update(layout, index, offer));
        shortfall
    }

    /// What is in use of the offer with this index has changed.
    pub fn update(&mut self, layout: &Layout, index: usize, offer: &Offer) {
        let room_for = |selected, programs: u64| {
            let seat = Seat::new(layout, std::slice::from_ref(offer), 0, selected);
            let is_capped = !layout.oversubscribe && layout.map_by != MapBy::Cycle;
            let asked = seat.asked.filter(|_| is_capped).unwrap_or(u32::MAX);
            u64::from(seat.limit).min(u64::from(asked) * programs)
        };
        let named = self.named.get(&index).into_iter().flatten();
        let room =
            room_for(None, self.unnamed) + named.map(|&slots| room_for(slots, 1)).sum::<u64>();
        self.total_room = self.total_room - std::mem::replace(&mut self.rooms[index], room) + room;
    }

    pub fn may_fit(&self) -> bool {
        self.total_room >= self.needed
    }
}
