//! Writes a daemon off, and decides whether its host gets another.

use rlaunch_wire::{Incarnation, Position};

use super::Cluster;
use super::announce::{emit, log};
use super::causes::{HostLogEntry, HostLoss};
use crate::head::context::Context;
use crate::head::events::HostEvent;
use crate::head::interface::AgentId;
use crate::head::ledger::Absence;

impl Cluster {
    /// The daemon with this `respawn` number has died, under the keeper that `agent` started. Both
    /// the keeper and the next daemon may bring that news, in either order.
    pub(super) fn handle_crash(
        &mut self,
        cx: &mut Context,
        agent: AgentId,
        respawn: u32,
        how: Option<String>,
    ) {
        // None of the dead daemon's terms may be admitted any more.
        let dead = Incarnation { launch: agent.launch, respawn, term: u32::MAX };
        let newest = cx.ledger.hosts[agent.position].newest;
        let is_news = newest.is_some_and(|newest| newest.launch == dead.launch && newest < dead);
        if is_news {
            cx.ledger.change_host(agent.position, |host| host.newest = Some(dead));
            self.lose(cx, agent.position, HostLoss::Crashed { how });
        }
    }

    /// The host may have no member: a daemon can crash after it was written off for its silence.
    pub(super) fn lose(&mut self, cx: &mut Context, position: Position, loss: HostLoss) {
        if self.leases.contains_key(&position) {
            self.write_off(cx, position, &loss);
        }

        let host = &cx.ledger.hosts[position];
        let is_lost = matches!(host.absence, Absence::Lost | Absence::Returning);
        if is_lost && !host.is_leaving() && self.wants_daemons(cx) {
            self.recover(cx, position, &loss);
        }
        emit(cx, position, HostEvent::Changed);
    }

    fn write_off(&mut self, cx: &mut Context, position: Position, loss: &HostLoss) {
        self.leases.remove(&position);
        self.fences.end_silence(position);
        self.launches.call_off_if_planned(cx, position);
        cx.links.close(position);
        cx.ledger.change_host(position, |host| {
            host.member = None;
            host.absence = Absence::Lost;
        });
        self.tree.remove(cx, position);

        let has_ranks = cx.ledger.jobs.parts_on(position).next().is_some();
        let is_drained = cx.ledger.hosts[position].is_leaving() && !has_ranks;
        let was_expected = is_drained || cx.links.down.is_shut_down();
        if !was_expected {
            log(cx, position, HostLogEntry::Lost(loss));
        }
        emit(cx, position, HostEvent::Lost(loss.clone()));
    }

    fn recover(&mut self, cx: &mut Context, position: Position, loss: &HostLoss) {
        let now = cx.now;
        let policy = cx.settings.policy;
        if cx.ledger.hosts[position].respawns_left(now, &policy).is_spent() {
            // A daemon that was only cut off needs no respawn to come back.
            if !loss.may_be_alive() {
                self.quarantine(cx, position);
            }
        } else if loss.is_crash() {
            cx.ledger.change_host(position, |host| {
                host.absence = Absence::Returning;
                host.count_restart(now, &policy);
            });
            // The keeper starts a new daemon. This launch is in case that one never shows up.
            self.launches.plan(cx, position, policy.lease);
        } else if !policy.reconnects.is_spent() {
            cx.ledger.change_host(position, |host| host.absence = Absence::Returning);
            self.launches.plan(cx, position, policy.initial_delay);
        }
    }

    fn quarantine(&mut self, cx: &mut Context, position: Position) {
        cx.ledger.change_host(position, |host| host.absence = Absence::Quarantined);
        self.launches.cancel(cx, position);
        log(cx, position, HostLogEntry::Quarantined);
    }
}
