//! Room for more ranks of a job that has started: those whose own hosts cannot have them again, or runners.

use std::cmp::Reverse;
use std::collections::BTreeMap;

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

    /// For a task list: `wanted` more runners, or else one for each free slot. Returns how many each offer gets.
    pub fn fill(&mut self, wanted: Option<u32>) -> BTreeMap<usize, u32> {
        let mut counts = BTreeMap::new();
        if let Some(wanted) = wanted {
            let taken = (0..wanted).map_while(|_| self.take(0, 1));
            taken.for_each(|(offer, _)| *counts.entry(offer).or_default() += 1);
        } else {
            counts.extend(self.vacancies(0).filter(|&(_, free)| free > 0));
        }
        counts
    }

    /// How many more of the program's ranks would each have a slot.
    pub fn free_slots(&self, program: usize) -> u64 {
        self.vacancies(program).map(|(_, free)| u64::from(free)).sum()
    }

    fn vacancies(&self, program: usize) -> impl Iterator<Item = (usize, u32)> {
        self.selections[program].iter().map(|(&offer, &slots)| {
            let (seat, allowed) = self.seat(offer, slots);
            (offer, seat.free.min(allowed))
        })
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
