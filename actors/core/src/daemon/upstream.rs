//! Keeps in touch with the head: acts on what the uplink finds, and decides when the head is gone.

use std::time::Duration;

use rlaunch_wire::Peer;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::policy::NEVER;
use rlaunch_wire::replica::Roster;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{Down, Renewal, ToHead, Up};

use super::membership::Phase;
use super::timer::DaemonTimer;
use super::uplink::UplinkEvent;
use super::{Daemon, Hangup, LinkId};
use crate::Time;

/// How long a new daemon tries to reach the head. Enough for several lost handshakes, and short
/// enough to wait for when a firewall drops them all.
pub const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(5);
/// Under a lease that never ends, how long a daemon with no agent bears the head's refusals.
const REFUSAL_WAIT: Duration = Duration::from_secs(30);

/// The signs of whether there is a head.
#[derive(Debug)]
pub(super) struct HeadContact {
    /// False while a daemon that its agent has just started has yet to reach any parent.
    was_made: bool,
    /// How the agent's pipes have ended, until a new agent brings others.
    hangup: Option<Hangup>,
    /// When the head first refused a dial, since the daemon last had a parent.
    refused_since: Option<Time>,
}

impl HeadContact {
    pub fn new(assignment: &Assignment) -> Self {
        let is_respawned = assignment.id.incarnation.respawn > 0;
        Self { was_made: is_respawned, hangup: None, refused_since: None }
    }

    pub fn is_refused(&self) -> bool {
        self.refused_since.is_some()
    }
}

/// The way to the head, compared with the last time that streams were followed up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    Same,
    /// What was on the old one is lost.
    New,
}

impl Daemon {
    /// Gives a new daemon its time to reach a parent, from now.
    pub(super) fn await_first_contact(&mut self, now: Time) {
        if !self.contact.was_made {
            self.channel.timers.set(DaemonTimer::FirstContact, now + FIRST_CONTACT_TIMEOUT);
        }
    }

    pub(super) fn receive_from_parent(&mut self, now: Time, link: LinkId, message: Down) {
        let channel = &mut self.channel;
        match message {
            // These two count on any link, even one that is only being dialled.
            Down::Shutdown => self.shut_down(now),
            Down::LeaderIs(leader) => channel.learn_leader(now, leader),
            message => {
                let event = channel.uplink.handle_message(now, link, message, &mut channel.actions);
                self.handle_uplink(now, event);
            }
        }
    }

    pub(super) fn handle_uplink(&mut self, now: Time, event: Option<UplinkEvent>) {
        match event {
            Some(UplinkEvent::Attached) => self.handle_attachment(now),
            Some(UplinkEvent::Message(Down::Rerouted)) => self.reroute(now),
            Some(UplinkEvent::Message(message)) => self.receive(now, message),
            Some(UplinkEvent::HeadRefused) => self.handle_refusal(now),
            None => {}
        }
    }

    /// For the end of each input, with the uplink's parent and its count of drops before that input.
    pub(super) fn advance_uplink(&mut self, now: Time, old_parent: Option<Peer>, old_drops: u32) {
        let channel = &mut self.channel;
        if self.phase != Phase::Gone {
            channel.uplink.advance(now, &mut channel.actions);
        }
        if let Some(old_parent) = old_parent
            && channel.uplink.drops() > old_drops
            && self.phase == Phase::Member
        {
            channel.warn(format!("lost its link to {old_parent}"));
        }
        if self.contact.was_made && channel.uplink.is_exhausted() {
            self.give_up("reconnect.max_attempts has run out");
        }
    }

    /// One of several heads has dialled.
    pub(super) fn learn_roster(&mut self, now: Time, roster: Roster) {
        let is_from_deposed_leader = roster.epoch < self.callers.epoch();
        if is_from_deposed_leader {
            return;
        }
        let channel = &mut self.channel;
        if channel.uplink.replicas().first() != roster.replicas.first() {
            channel.uplink.leave_last_leader(&mut channel.actions);
        }
        channel.learn_replicas(now, roster.replicas);
    }

    pub(super) fn handle_hangup(&mut self, hangup: Hangup) {
        if self.profile.transports == [Transport::Local] {
            self.give_up("the head is gone");
            return;
        }
        self.contact.hangup = Some(hangup);
        // If the head has died, this draws a refusal.
        self.channel.send_up(Up::Ping(None));
    }

    pub(super) fn handle_rejoin(&mut self, now: Time) {
        self.contact.hangup = None;
        self.channel.uplink.start_over(now, &mut self.channel.actions);
    }

    /// A firewall refuses packets too, and can break an agent's connection as well.
    pub(super) fn handle_refusal(&mut self, now: Time) {
        let since = *self.contact.refused_since.get_or_insert(now);
        if self.slurm.may_yet_get_sigterm(now, since) {
            return;
        }
        let patience_ends =
            if self.policy.lease == NEVER { since + REFUSAL_WAIT } else { self.lease.end() };
        match self.contact.hangup {
            Some(Hangup::ByHead) => self.give_up("the head is gone"),
            Some(Hangup::ByAgent) if patience_ends <= now => {
                self.give_up("its agent is gone, and the head goes on refusing it");
            }
            Some(Hangup::ByAgent) | None => {}
        }
    }

    /// For a daemon with no lease: the head runs the agent again only for one that has a lease.
    pub(super) fn is_stranded(&self, now: Time) -> bool {
        let uplink = &self.channel.uplink;
        let transport = uplink.last_transport().or(Transport::pipe_among(&self.profile.transports));
        let needs_pipe = transport.is_some_and(Transport::is_pipe);
        let has_lost_pipe = self.contact.hangup.is_some() && uplink.parent().is_none();
        needs_pipe && has_lost_pipe && self.lease.has_ended(now)
    }

    /// A request for a lease. `None` without a parent.
    pub(super) fn renewal(&self, now: Time) -> Option<Renewal> {
        let (parent, transport) = self.channel.uplink.attachment()?;
        Some(Renewal {
            origin: self.channel.origin,
            parent,
            transport,
            stamp: now.as_micros(),
            drops: self.channel.uplink.drops(),
        })
    }

    /// Repeats whatever the head has not answered, in every stream that goes up.
    pub(super) fn follow_up(&mut self, now: Time, path: Path) {
        if self.phase == Phase::Joining
            && let Some(renewal) = self.renewal(now)
        {
            let profile = self.profile.clone().into();
            self.channel.send(ToHead::Join { profile, renewal, outlived: self.outlived });
        }
        let is_rerouted = path == Path::New;
        self.channel.follow_up(is_rerouted);
        self.callers.follow_up(is_rerouted, &mut self.channel);
        self.parts.follow_up(is_rerouted, &mut self.channel);
    }

    fn handle_attachment(&mut self, now: Time) {
        if let Some((parent, transport)) = self.channel.uplink.attachment() {
            self.channel.log(format!("attached to {parent} by {transport}"));
        }
        self.contact.was_made = true;
        self.contact.refused_since = None;
        self.channel.timers.cancel(DaemonTimer::FirstContact);
        self.reroute(now);
    }

    /// This daemon's way to the head has changed, and so has that of all below it.
    fn reroute(&mut self, now: Time) {
        self.channel.origin.path += 1;
        if self.phase == Phase::Member
            && let Some(renewal) = self.renewal(now)
        {
            self.channel.send_up(Up::Renewals(vec![renewal]));
        }
        self.follow_up(now, Path::New);
        self.relay.broadcast(Down::Rerouted, &mut self.channel);
    }
}
