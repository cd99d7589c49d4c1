//! Puts the DVM's hosts in the terms of [`crate::placement`], and a placement in the ledger's.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};

use rlaunch_wire::job::{JobKind, JobRequest, MAX_RANKS, Share};
use rlaunch_wire::layout::{HostSlots, Layout, UniverseSize};
use rlaunch_wire::{JobId, Position};

use crate::head::context::Context;
use crate::head::ledger::Start;
use crate::placement::{self, Offer, Placement, PlacementError, Use};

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

    pub fn of(
        cx: &'a Context,
        is_usable: impl Fn(Position) -> bool,
        used: impl Fn(Position) -> Use,
    ) -> Self {
        let hosts = cx.ledger.hosts.listed().filter(|&(position, _)| is_usable(position));
        let (positions, offers) =
            hosts.map(|(at, host)| (at, Offer::new(&host.spec, host.shape(), used(at)))).unzip();
        Self { positions, offers }
    }

    /// For a job's first start.
    pub(super) fn place(
        &self,
        cx: &Context,
        job: &JobRequest,
    ) -> Result<Placement, PlacementError> {
        let mut layout = self.narrow(cx, &job.layout);
        // A task list takes what room there is.
        if job.launch.kind == JobKind::Tasks {
            layout.to_mut().demands[0].ranks.get_or_insert(1);
        }
        placement::place_job(&layout, job.launch.stdin, &self.offers)
    }

    /// The layout without its hosts that are away, if it can spare them. Each uses up a spare, so
    /// that the job's size is what it would have been.
    pub fn narrow<'l>(&self, cx: &Context, layout: &'l Layout) -> Cow<'l, Layout> {
        if layout.spares == 0 && layout.host_count.is_none() {
            return Cow::Borrowed(layout);
        }
        let away = self.away(cx, layout);
        let absent = |(name, _): &HostSlots| {
            cx.ledger.hosts.find(name).is_some_and(|host| away.contains(&host))
        };
        let is_named = layout.demands.iter().flat_map(|demand| &demand.hosts).any(absent);
        let is_left_bare = (layout.demands.iter())
            .any(|demand| !demand.hosts.is_empty() && demand.hosts.iter().all(absent));
        if is_left_bare
            || (layout.host_count.is_none() && is_named && away.len() > layout.spares as usize)
        {
            return Cow::Borrowed(layout);
        }
        let mut layout =
            Layout { spares: layout.spares.saturating_sub(away.len() as u32), ..layout.clone() };
        for demand in &mut layout.demands {
            demand.hosts.retain(|host| !absent(host));
            demand.turns.retain(|host| !absent(host));
        }
        Cow::Owned(layout)
    }

    /// The hosts that the job would count on, and that are not on offer. A drained one has left for
    /// good, unless the job names it.
    pub fn away(&self, cx: &Context, layout: &Layout) -> BTreeSet<Position> {
        let (hosts, offered) = (&cx.ledger.hosts, BTreeSet::from_iter(&self.positions));
        let named = layout.demands.iter().flat_map(|demand| &demand.hosts);
        let takes_any = layout.demands.iter().any(|demand| demand.hosts.is_empty());
        let any =
            hosts.listed().filter(|(_, host)| takes_any && !host.is_leaving()).map(|(at, _)| at);
        let counted = named.filter_map(|(name, _)| hosts.find(name)).chain(any);
        counted.filter(|host| !offered.contains(host)).collect()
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
            omen: None,
        }
    }
}
