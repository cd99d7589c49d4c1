//! Follows how far a job that did not fit is from fitting, at the cost of one host per change.

use std::collections::BTreeMap;

use rlaunch_wire::layout::{Layout, MapBy};

use super::error::PlacementError;
use super::offer::Offer;
use super::seat::{Seat, Selection};

/// It may count room that the job cannot use, but never misses any.
#[derive(Debug)]
pub(crate) struct Shortfall {
    /// How many ranks the job must find room for.
    needed: u64,
    /// How many ranks each offer has room for.
    rooms: Vec<u64>,
    /// The sum of `rooms`.
    total_room: u64,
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
            // A host that the job names is away, which no freed slot will mend.
            PlacementError::UnknownHost { .. } => u64::MAX,
            _ => asked,
        };

        let mut named = BTreeMap::<_, Vec<_>>::new();
        let mut unnamed = 0;
        for demand in &layout.demands {
            if demand.hosts.is_empty() {
                unnamed += 1;
                continue;
            }
            for (offer, slots) in Selection::of(demand, offers).offers {
                named.entry(offer).or_default().push(slots);
            }
        }

        let rooms = vec![0; offers.len()];
        let mut shortfall = Self { needed, rooms, total_room: 0, named, unnamed };
        for (index, offer) in offers.iter().enumerate() {
            shortfall.update(layout, index, offer);
        }
        shortfall
    }

    /// What is in use of the offer with this index has changed.
    pub fn update(&mut self, layout: &Layout, index: usize, offer: &Offer) {
        let room_for = |programs: u64, selected| {
            let seat = Seat::new(layout, index, offer, selected);
            let limit = u64::from(seat.limit);
            let is_capped = !layout.oversubscribe && layout.map_by != MapBy::Cycle;
            let each = match seat.asked {
                Some(asked) if is_capped => asked,
                _ => u32::MAX,
            };
            limit.min(u64::from(each) * programs)
        };

        let mut room = room_for(self.unnamed, None);
        if let Some(named) = self.named.get(&index) {
            for &selected in named {
                room += room_for(1, selected);
            }
        }
        self.total_room -= self.rooms[index];
        self.total_room += room;
        self.rooms[index] = room;
    }

    pub fn may_fit(&self) -> bool {
        self.total_room >= self.needed
    }
}
