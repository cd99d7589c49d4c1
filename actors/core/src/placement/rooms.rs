//! Room for more ranks of a job that has started: those whose own hosts cannot have them again.

use std::cmp::Reverse;

use rlaunch_wire::layout::Layout;

use super::offer::Offer;
use super::seat::{Seat, Selection};

pub(crate) struct Rooms<'a> {
    layout: &'a Layout,
    offers: Vec<Offer<'a>>,
    /// How many of the job's ranks each offer has.
    own: Vec<u32>,
    /// For each program.
    selections: Vec<Selection>,
}

/// What one program can still have of one host.
struct Room<'a> {
    seat: Seat<'a>,
    /// How many more ranks the job has asked for there. `u32::MAX` if it has set no number.
    wanted: u32,
}

impl Room<'_> {
    fn free_slots(&self) -> u32 {
        self.seat.free.min(self.wanted)
    }
}

/// How well a host suits ranks that need a new one. Greater is better, and the fields are in order
/// of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    /// The job has no rank there, and all of the new ones fit.
    is_spare: bool,
    free_slots: u32,
    /// Slots in use for each thousand that there are.
    crowding: Reverse<u64>,
    offer: Reverse<usize>,
}

impl<'a> Rooms<'a> {
    /// The `latecomers` were added after the job came, so it could not have named them.
    pub fn new(
        layout: &'a Layout,
        offers: Vec<Offer<'a>>,
        own: Vec<u32>,
        latecomers: &[usize],
    ) -> Self {
        let select = |demand| Selection::of(demand, &offers).with(latecomers);
        let selections = layout.demands.iter().map(select).collect();
        Self { layout, offers, own, selections }
    }

    /// Puts ranks back where they were. Returns false if other jobs have taken the room.
    pub fn keep(&mut self, offer: usize, ranks: u32) -> bool {
        let fits = self.room(offer, None).seat.limit >= ranks;
        if fits {
            self.occupy(offer, ranks);
        }
        fits
    }

    /// Returns the best offer for some of the program's `ranks`, and how many of them it takes.
    pub fn take(&mut self, program: usize, ranks: u32) -> Option<(usize, u32)> {
        let best = self.rooms(program).filter_map(|room| self.merit(&room, ranks)).max()?;
        let Reverse(offer) = best.offer;
        // Past the slots, ranks are dealt one at a time.
        let taken = best.free_slots.clamp(1, ranks);
        self.occupy(offer, taken);
        Some((offer, taken))
    }

    /// How many more of the program's ranks would each have a slot.
    pub fn free_slots(&self, program: usize) -> u64 {
        self.rooms(program).map(|room| u64::from(room.free_slots())).sum()
    }

    /// `None` if the host cannot take any of the `ranks`.
    fn merit(&self, room: &Room, ranks: u32) -> Option<Merit> {
        let Seat { offer, limit, slots, .. } = room.seat;
        if limit == 0 || (room.wanted == 0 && !self.layout.oversubscribe) {
            return None;
        }
        Some(Merit {
            is_spare: self.own[offer] == 0 && room.free_slots() >= ranks,
            free_slots: room.free_slots(),
            crowding: Reverse(u64::from(self.offers[offer].used.slots) * 1000 / u64::from(slots)),
            offer: Reverse(offer),
        })
    }

    fn rooms(&self, program: usize) -> impl Iterator<Item = Room<'a>> {
        self.selections[program].offers.iter().map(|(&offer, &slots)| self.room(offer, slots))
    }

    fn room(&self, offer: usize, selected: Option<u32>) -> Room<'a> {
        let seat = Seat::new(self.layout, offer, &self.offers[offer], selected);
        let wanted = match [selected, seat.asked].into_iter().flatten().min() {
            Some(asked) => asked.saturating_sub(self.own[offer]),
            None => u32::MAX,
        };
        Room { seat, wanted }
    }

    fn occupy(&mut self, offer: usize, ranks: u32) {
        self.offers[offer].occupy(ranks);
        self.own[offer] += ranks;
    }
}
