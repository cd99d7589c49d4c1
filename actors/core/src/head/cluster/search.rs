//! Looks for a member that has gone quiet: dials it, or runs the agent again.
//!
//! The keeper that such an agent starts hands its pipes to the daemon if that is alive, and otherwise
//! starts a daemon that vouches for the old one's death.

use std::time::Duration;

use rlaunch_wire::replica::Roster;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::{DaemonId, Position};

use super::launches::Launches;
use crate::head::context::Context;
use crate::head::interface::{AgentId, HeadAction};

/// Dials a daemon whose end no agent would report, or that may not know where the head is now.
pub(super) fn probe(cx: &mut Context, launches: &Launches, daemon: DaemonId, has_moved: bool) {
    let host = &cx.ledger.hosts[daemon.position];
    let Some((_, profile)) = &host.member else { return };
    let mut transports = host.transport.iter().chain(&profile.transports).copied();
    if let Some(transport) = transports.find(|transport| !transport.is_pipe())
        && (has_moved || !launches.agents.reaches(daemon))
    {
        let roster = Roster { epoch: cx.ledger.head.epoch, replicas: cx.replica_contacts() };
        cx.act(HeadAction::Probe(daemon, profile.addresses.clone(), transport, roster));
    }
}

/// Whether the daemon's link has gone with its agent.
pub(super) fn has_lost_pipe(cx: &Context, launches: &Launches, daemon: DaemonId) -> bool {
    cx.ledger.hosts[daemon.position].is_on_pipe() && !launches.agents.reaches(daemon)
}

/// Whether a daemon that is quiet might be heard through a new agent. The one that it uses may hang for
/// minutes after the network is back, but is first given time.
pub(super) fn may_need_pipe(cx: &Context, launches: &Launches, daemon: DaemonId) -> bool {
    let host = &cx.ledger.hosts[daemon.position];
    let may_use_agent =
        host.member.as_ref().is_some_and(|(_, it)| it.transports.contains(&Transport::Agent));
    let seems_hung = host.is_on_pipe() && cx.links.is_unreachable(daemon.position);
    may_use_agent && (seems_hung || !launches.agents.reaches(daemon))
}

pub(super) fn send_agent(cx: &mut Context, launches: &mut Launches, host: Position) {
    if !launches.is_planned(host) {
        launches.plan(cx, host, Duration::ZERO);
    }
}

pub(super) fn call_agent_back(cx: &mut Context, launches: &mut Launches, host: Position) {
    if launches.is_planned(host) {
        launches.call_off(cx, host);
    }
}

/// `agent` now leads to the keeper that the launch with this number has started.
pub(super) fn handle_rejoin(
    cx: &mut Context,
    launches: &mut Launches,
    agent: AgentId,
    launch: u32,
) {
    let original = AgentId { launch, ..agent };
    launches.agents.note_rejoin(agent, original);
    if cx.links.daemon_on(agent.position).map(AgentId::from) == Some(original) {
        launches.call_off(cx, agent.position);
    }
}
