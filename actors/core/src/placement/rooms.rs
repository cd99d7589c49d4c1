//! Room for the ranks of a job that starts again, when their own hosts cannot have them.

use std::cmp::Reverse;

use rlaunch_wire::layout::Layout;

use super::offer::Offer;
use super::seat::{Seat, Selection, select};

pub(crate) struct Rooms<'a> {
    layout: &'a Layout,
    offers: Vec<Offer<'a>>,
    /// How many of the job's ranks each offer has.
    own: Vec<u32>,
    selections: Vec<Selection>,
}

impl<'a> Rooms<'a> {
    /// The `latecomers` were added after the job came, so it could not have named them.
    pub fn new(
        layout: &'a Layout,
        offers: Vec<Offer<'a>>,
        own: Vec<u32>,
        latecomers: &[usize],
    ) -> Self {
        let selections = layout.demands.iter().map(|demand| {
            let named = select(demand, &offers).0;
            latecomers.iter().map(|&offer| (offer, None)).chain(named).collect()
        });
        Self { layout, selections: selections.collect(), offers, own }
    }

    /// Puts ranks back where they were, unless other jobs have taken the room.
    pub fn keep(&mut self, offer: usize, ranks: u32) -> bool {
        let fits = Seat::new(self.layout, &self.offers, offer, None).limit >= ranks;
        if fits {
            self.occupy(offer, ranks);
        }
        fits
    }

    /// Returns an offer, and how many of the ranks it takes. The best is a spare that takes them
    /// all, then the one with the most free slots, then the least crowded that can go past its own.
    pub fn take(&mut self, program: usize, ranks: u32) -> Option<(usize, u32)> {
        let candidates = self.selections[program].iter().filter_map(|(&offer, &selected)| {
            let (seat, allowed) = self.seat(offer, selected);
            let free = seat.free.min(allowed);
            let is_spare = self.own[offer] == 0 && free >= ranks;
            (seat.limit > 0 && (allowed > 0 || self.layout.oversubscribe)).then(|| {
                let crowding =
                    u64::from(self.offers[offer].used.slots) * 1000 / u64::from(seat.slots);
                (is_spare, free, Reverse((crowding, offer)))
            })
        });
        let (_, free, Reverse((_, offer))) = candidates.max()?;
        let taken = free.clamp(1, ranks);
        self.occupy(offer, taken);
        Some((offer, taken))
    }

    /// How many more of the program's ranks would each have a slot.
    pub fn free_slots(&self, program: usize) -> u64 {
        let seats = self.selections[program].iter().map(|(&offer, &slots)| self.seat(offer, slots));
        seats.map(|(seat, allowed)| u64::from(seat.free.min(allowed))).sum()
    }

    /// With how many more ranks the job has asked for there.
    fn seat(&self, offer: usize, selected: Option<u32>) -> (Seat<'a>, u32) {
        let seat = Seat::new(self.layout, &self.offers, offer, selected);
        let asked = selected.into_iter().chain(seat.asked).min();
        (seat, asked.map_or(u32::MAX, |asked| asked.saturating_sub(self.own[offer])))
    }

    fn occupy(&mut self, offer: usize, ranks: u32) {
        self.offers[offer].occupy(ranks);
        self.own[offer] += ranks;
    }
}
