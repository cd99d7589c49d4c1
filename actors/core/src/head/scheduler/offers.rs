//! Puts the DVM's hosts in the terms of [`crate::placement`], and a placement in the ledger's.

use std::collections::VecDeque;

use rlaunch_wire::job::{MAX_RANKS, Share};
use rlaunch_wire::layout::UniverseSize;
use rlaunch_wire::{JobId, Position};

use crate::head::context::Context;
use crate::head::ledger::Start;
use crate::placement::{self, Offer, Placement, Use};

/// Hosts that may take ranks, in the user's order.
pub struct Offers<'a> {
    pub positions: Vec<Position>,
    pub offers: Vec<Offer<'a>>,
}

impl<'a> Offers<'a> {
    /// The hosts that are up.
    pub fn new(cx: &'a Context, used: impl Fn(Position) -> Use) -> Self {
        Self::of(cx, |host| cx.is_up(host), used)
    }

    /// The hosts that are up or expected, as if nothing ran there.
    pub(super) fn at_best(cx: &'a Context) -> Self {
        Self::of(cx, |host| cx.ledger.hosts[host].may_serve(), |_| Use::default())
    }

    fn of(
        cx: &'a Context,
        is_usable: impl Fn(Position) -> bool,
        used: impl Fn(Position) -> Use,
    ) -> Self {
        let hosts = cx.ledger.hosts.listed().filter(|&(position, _)| is_usable(position));
        let (positions, offers) =
            hosts.map(|(at, host)| (at, Offer::new(&host.spec, host.shape(), used(at)))).unzip();
        Self { positions, offers }
    }

    pub fn homes(&self, placement: &Placement) -> Vec<(Position, Share)> {
        placement.shares().into_iter().map(|(at, share)| (self.positions[at], share)).collect()
    }

    /// The record that starts all the job's ranks in these places, for the first time or again.
    pub fn start(&self, cx: &Context, id: JobId, placement: &Placement) -> Start {
        let job = &cx.ledger.jobs[id];
        let slots =
            self.offers.iter().map(|offer| u64::from(placement::slots(&job.request.layout, offer)));
        let (shares, size) = (placement.shares(), placement.hosts.len() as u32);
        let slots = slots.sum::<u64>().clamp(size.into(), MAX_RANKS.into()) as u32;
        Start {
            attempt: cx.ledger.jobs.next_attempt(id),
            since: job.start.as_ref().map_or(cx.now, |last| last.since),
            size,
            universe_size: match job.request.layout.universe_size {
                UniverseSize::Slots => slots,
                UniverseSize::Fixed(size) => size,
            },
            process_mapping: placement.process_mapping(&shares),
            homes: shares.into_iter().map(|(at, share)| (self.positions[at], share)).collect(),
            charges: VecDeque::new(),
        }
    }
}
