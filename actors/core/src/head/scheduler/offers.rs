//! Puts the DVM's hosts in the terms of [`crate::placement`], and a placement in the ledger's.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::job::{JobRequest, MAX_RANKS, Share};
use rlaunch_wire::layout::{Demand, HostSlots, Layout, UniverseSize};
use rlaunch_wire::{JobId, Position};

use crate::head::context::Context;
use crate::head::ledger::{Job, Start};
use crate::placement::{self, Offer, Placement, PlacementError, Rooms, TaskHosts, Use};

/// Hosts that may take ranks, in the user's order.
pub struct Offers<'a> {
    pub positions: Vec<Position>,
    /// One for each of `positions`.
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

    pub fn of(
        cx: &'a Context,
        is_usable: impl Fn(Position) -> bool,
        used: impl Fn(Position) -> Use,
    ) -> Self {
        let mut positions = Vec::new();
        let mut offers = Vec::new();
        for (position, host) in cx.ledger.hosts.listed() {
            if is_usable(position) {
                positions.push(position);
                offers.push(Offer::new(&host.spec, host.shape(), used(position)));
            }
        }
        Self { positions, offers }
    }

    /// For a job's first start.
    pub(super) fn place(
        &self,
        cx: &Context,
        job: &JobRequest,
    ) -> Result<Placement, PlacementError> {
        let layout = self.narrow(cx, &job.layout);
        if job.launch.kind.has_executors() {
            // A task list starts with no slot.
            return placement::check_tasks(&layout, &self.offers).map(|()| Placement::default());
        }
        placement::place_job(&layout, job.launch.stdin, &self.offers)
    }

    /// The room on these hosts for more ranks of a job that has `own_slots` there already.
    pub fn rooms_for(&self, job: &'a Job, own_slots: impl Fn(Position) -> u32) -> Rooms<'a> {
        let own = self.positions.iter().copied().map(own_slots).collect();
        Rooms::new(&job.request.layout, self.offers.clone(), own, &self.latecomers(job))
    }

    /// Those of these hosts that the list may use.
    pub fn for_tasks(&self, list: &'a Job) -> TaskHosts<'a> {
        TaskHosts::new(&list.request.layout, &self.offers, &self.latecomers(list))
    }

    fn latecomers(&self, job: &Job) -> Vec<usize> {
        (0..self.positions.len()).filter(|&at| job.is_latecomer(self.positions[at])).collect()
    }

    /// The layout without its hosts that are away, if it can spare them. Each uses up a spare, so
    /// that the job's size is what it would have been.
    pub fn narrow<'l>(&self, cx: &Context, layout: &'l Layout) -> Cow<'l, Layout> {
        if layout.spares == 0 && layout.host_count.is_none() {
            return Cow::Borrowed(layout);
        }
        let away = self.away(cx, layout);
        let is_away = |named: &HostSlots| {
            cx.ledger.hosts.find(&named.name).is_some_and(|host| away.contains(&host))
        };

        let loses_all =
            |demand: &Demand| !demand.hosts.is_empty() && demand.hosts.iter().all(is_away);
        let loses_any = |demand: &Demand| demand.hosts.iter().any(is_away);
        let lacks_spares = layout.host_count.is_none() && away.len() > layout.spares as usize;
        let demands = || layout.demands.iter();
        if demands().any(loses_all) || (lacks_spares && demands().any(loses_any)) {
            return Cow::Borrowed(layout);
        }

        let mut layout = layout.clone();
        layout.spares = layout.spares.saturating_sub(away.len() as u32);
        for demand in &mut layout.demands {
            demand.hosts.retain(|host| !is_away(host));
            demand.turns.retain(|host| !is_away(host));
        }
        Cow::Owned(layout)
    }

    /// The hosts that the job would count on, and that are not on offer. A drained one has left for
    /// good, unless the job names it.
    pub fn away(&self, cx: &Context, layout: &Layout) -> BTreeSet<Position> {
        let hosts = &cx.ledger.hosts;
        let named = layout.demands.iter().flat_map(|demand| &demand.hosts);
        let mut counted_on = BTreeSet::from_iter(named.filter_map(|host| hosts.find(&host.name)));
        if layout.demands.iter().any(|demand| demand.hosts.is_empty()) {
            let staying = hosts.listed().filter(|(_, host)| !host.is_leaving());
            counted_on.extend(staying.map(|(position, _)| position));
        }
        for offered in &self.positions {
            counted_on.remove(offered);
        }
        counted_on
    }

    pub fn homes(&self, placement: &Placement) -> Vec<(Position, Share)> {
        self.on_hosts(placement.shares())
    }

    /// The record that starts all the job's ranks in these places, for the first time or again.
    pub fn start(&self, cx: &Context, id: JobId, placement: &Placement) -> Start {
        let job = &cx.ledger.jobs[id];
        let shares = placement.shares();
        let size = placement.hosts.len() as u32;
        Start {
            attempt: cx.ledger.jobs.next_attempt(id),
            since: job.start.as_ref().map_or(cx.now, |last| last.since),
            size,
            universe_size: self.universe_size(&job.request.layout, size),
            process_mapping: placement.process_mapping(&shares),
            homes: self.on_hosts(shares),
        }
    }

    fn universe_size(&self, layout: &Layout, ranks: u32) -> u32 {
        match layout.universe_size {
            UniverseSize::Fixed(size) => size,
            UniverseSize::Slots => {
                let slots = self.offers.iter().map(|offer| placement::slots(layout, offer));
                slots.fold(0, u32::saturating_add).clamp(ranks, MAX_RANKS)
            }
        }
    }

    /// The shares are keyed by the index of their offer.
    fn on_hosts(&self, shares: BTreeMap<usize, Share>) -> Vec<(Position, Share)> {
        shares.into_iter().map(|(offer, share)| (self.positions[offer], share)).collect()
    }
}
