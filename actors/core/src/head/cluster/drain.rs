//! Takes a host out of the DVM, in the steps of [`DrainStep`].

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::Position;
use rlaunch_wire::client::Eviction;
use rlaunch_wire::job::Signal;
use rlaunch_wire::tree::Order;

use super::Cluster;
use super::announce::{announce_change, emit};
use super::causes::{DrainPlan, EvictionCause, HostLogEntry, RunningRanks};
use crate::head::context::Context;
use crate::head::events::HostEvent;
use crate::head::ledger::{Absence, DrainStep, Host, Intent, PlannedEviction};
use crate::head::timer::ClusterTimer;

impl Cluster {
    /// Begins a drain, unless one has begun.
    pub fn drain(&mut self, cx: &mut Context, position: Position) {
        let host = &cx.ledger.hosts[position];
        if host.is_leaving() {
            return;
        }
        let deadline = host.eviction.map(|planned| planned.due - cx.now);
        let plan = self.drain_plan(cx, position, deadline);
        set_step(cx, position, DrainStep::AwaitRanks);
        announce_change(cx, position, HostLogEntry::Draining(plan));
    }

    /// Has the host's ranks stopped `after` this long. A second drain can bring that time forward,
    /// but not put it off.
    pub fn plan_eviction(
        &mut self,
        cx: &mut Context,
        position: Position,
        after: Duration,
        how: Eviction,
    ) {
        let mut due = cx.now + after;
        if let Some(earlier) = cx.ledger.hosts[position].eviction {
            due = due.min(earlier.due);
        }
        cx.ledger.change_host(position, |host| host.eviction = Some(PlannedEviction { due, how }));
        cx.timers.set(ClusterTimer::Eviction(position).into(), due);
    }

    /// Drains a host whose daemon got SIGTERM, and whose ranks therefore cannot be waited for.
    pub fn retire(&mut self, cx: &mut Context, host: Position) {
        self.drain(cx, host);
        let eviction = Eviction { signal: Signal::TERM, grace: None, force: true };
        emit(cx, host, HostEvent::Evicted { eviction, cause: EvictionCause::Sigterm });
    }

    /// What a drain would do that waits for ranks until the `deadline`.
    pub fn drain_plan(
        &self,
        cx: &Context,
        machine: Position,
        deadline: Option<Duration>,
    ) -> DrainPlan {
        let children = self.tree.children_of(machine);
        DrainPlan {
            replaces_head: has_head(cx, machine),
            ranks: running_ranks(cx, machine),
            deadline,
            children: children.map(|child| cx.ledger.hosts.name(child).to_owned()).collect(),
            ends_daemon: cx.ledger.hosts.get(machine).is_some(),
        }
    }

    /// Has the host's drain looked at again, since what it waits for may have happened.
    pub(super) fn revisit_drain(&mut self, cx: &Context, machine: Position) {
        if is_draining(cx, machine) {
            self.ready_drains.insert(machine);
        }
    }

    pub(super) fn step_drain(&mut self, cx: &mut Context, position: Position) {
        let host = &cx.ledger.hosts[position];
        let Intent::Drain(step) = host.intent else { return };
        if host.member.is_none() {
            self.finish_drain(cx, position);
            return;
        }

        match step {
            DrainStep::AwaitRanks => {
                let has_parts = cx.ledger.jobs.parts_on(position).next().is_some();
                if !has_parts && !has_head(cx, position) {
                    self.move_children(cx, position);
                }
            }
            DrainStep::MoveChildren { deadline } => {
                let has_children = self.tree.children_of(position).next().is_some();
                if has_children && cx.now < deadline {
                    cx.timers.set(ClusterTimer::Drain(position).into(), deadline);
                } else {
                    set_step(cx, position, DrainStep::AwaitExit);
                    cx.links.order([position], Order::Leave);
                }
            }
            DrainStep::AwaitExit => {}
        }
    }

    fn move_children(&mut self, cx: &mut Context, position: Position) {
        // A child that has not moved by then is dead, or will move as any orphan does.
        let deadline = cx.now + cx.settings.policy.link_timeout;
        set_step(cx, position, DrainStep::MoveChildren { deadline });
        self.tree.rewire_below(cx, position);
        self.ready_drains.insert(position);
    }

    fn finish_drain(&mut self, cx: &mut Context, position: Position) {
        cx.ledger.change_host(position, |host| {
            host.absence = Absence::Drained;
            host.eviction = None;
        });
        self.launches.call_off(cx, position);
        announce_change(cx, position, HostLogEntry::Drained);
    }
}

/// The ranks and tasks that stand in the way of a drain of this host, if any do.
pub fn running_ranks(cx: &Context, host: Position) -> Option<RunningRanks> {
    let mut ranks = RunningRanks { count: 0, has_tasks: false, jobs: BTreeSet::new() };
    for id in cx.ledger.jobs.parts_on(host) {
        ranks.jobs.insert(id.job());
        if let Some(part) = cx.ledger.jobs.part(id) {
            ranks.count += part.running().count();
            ranks.has_tasks |= part.holding().is_some_and(|held| held.resources.slots > 0);
        }
    }
    (ranks.count > 0 || ranks.has_tasks).then_some(ranks)
}

/// Carries out the host's planned eviction, unless that has been called off.
pub(super) fn evict(cx: &mut Context, position: Position) {
    let Some(planned) = cx.ledger.hosts[position].eviction else { return };
    cx.ledger.change_host(position, |host| host.eviction = None);
    let event = HostEvent::Evicted { eviction: planned.how, cause: EvictionCause::Deadline };
    emit(cx, position, event);
}

/// Calls off the drain of a machine whose head has become the last one.
pub(super) fn fall_back_to_cordon(cx: &mut Context, machine: Position) {
    if is_draining(cx, machine) {
        cx.ledger.change_host(machine, |host| host.intent = Intent::Cordon);
        announce_change(cx, machine, HostLogEntry::KeepsHead);
    }
}

fn set_step(cx: &mut Context, position: Position, step: DrainStep) {
    cx.ledger.change_host(position, |host| host.intent = Intent::Drain(step));
}

/// A head's machine need not be among the hosts.
fn is_draining(cx: &Context, machine: Position) -> bool {
    cx.ledger.hosts.get(machine).is_some_and(Host::is_draining)
}

fn has_head(cx: &Context, machine: Position) -> bool {
    cx.ledger.replicas.on(machine).next().is_some()
}
