//! Finds a parent, notices when it goes silent, and moves to a better link when there is one.

mod candidates;
mod race;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::Peer;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::policy::Policy;
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::{Contact, Down, ReplicaContact, Up};

use self::candidates::{Candidate, Candidates};
use self::race::{Dial, Race};
use super::{DaemonAction, Departure, LinkId};
use crate::{Time, backoff};

/// A nearer ancestor's head start: many handshakes long, yet short beside a link timeout.
const STAGGER: Duration = Duration::from_millis(100);
/// After this many links that did not last, a daemon waits before it dials again.
const FLAPS_ALLOWED: u32 = 3;

#[derive(Debug)]
pub(super) enum UplinkEvent {
    /// It has a new parent, or a better link to the same one.
    Attached,
    /// From the parent.
    Message(Down),
    /// A dial of the head was refused, in a way that suggests that the head is gone.
    HeadRefused,
}

#[derive(Debug)]
pub(super) struct Uplink {
    policy: Policy,
    candidates: Candidates,
    /// Until it has had a parent, it tries its pipes before all else.
    starts_on_pipe: bool,
    /// The transport of the last link to a parent.
    transport: Option<Transport>,
    parent: Option<Parent>,
    /// The parent that was last lost, which is the least likely to answer.
    suspect: Option<Peer>,
    /// The link to the suspect, if that only went silent. It races the new dials, and needs no handshake.
    silent: Option<LinkId>,
    drops: u32,
    /// How many links in a row were closed soon after they were made.
    flaps: u32,
    search: Search,
    failed_rounds: u32,
    links_dialled: u64,
    rng: fastrand::Rng,
}

#[derive(Clone, Copy, Debug)]
struct Parent {
    link: LinkId,
    peer: Peer,
    since: Time,
    heard: Time,
}

#[derive(Debug)]
enum Search {
    Resting { until: Time },
    Racing(Race),
}

type Actions = VecDeque<DaemonAction>;

impl Uplink {
    pub fn new(now: Time, assignment: Assignment, transports: Vec<Transport>, seed: u64) -> Self {
        Self {
            policy: assignment.policy,
            candidates: Candidates::new(
                assignment.ancestors,
                assignment.head,
                assignment.replicas,
                transports,
            ),
            starts_on_pipe: assignment.starts_on_pipe,
            transport: None,
            parent: None,
            suspect: None,
            silent: None,
            drops: 0,
            flaps: 0,
            search: Search::Resting { until: now },
            failed_rounds: 0,
            links_dialled: 0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn link(&self) -> Option<LinkId> {
        self.parent.map(|parent| parent.link)
    }

    pub fn parent(&self) -> Option<Peer> {
        self.parent.map(|parent| parent.peer)
    }

    /// Its parent, and the transport that leads there.
    pub fn attachment(&self) -> Option<(Peer, Transport)> {
        self.parent().zip(self.transport)
    }

    /// The transport of its link, or of the one that it has lost.
    pub fn last_transport(&self) -> Option<Transport> {
        self.transport
    }

    /// How often the link to a parent was lost.
    pub fn drops(&self) -> u32 {
        self.drops
    }

    /// The head has dialled from this address. Returns whether it is a new one.
    pub fn learn_head_address(&mut self, now: Time, address: SocketAddr) -> bool {
        let is_new = self.candidates.add_head_address(address);
        if is_new
            && self.parent.is_none()
            && let Search::Resting { until } = &mut self.search
        {
            *until = now;
        }
        is_new
    }

    /// Empty with one head.
    pub fn replicas(&self) -> &[ReplicaContact] {
        &self.candidates.replicas
    }

    pub fn set_replicas(
        &mut self,
        now: Time,
        replicas: Vec<ReplicaContact>,
        actions: &mut Actions,
    ) {
        self.candidates.replicas = replicas;
        self.start_over(now, actions);
    }

    /// A new leader has dialled. The last one may seem alive for as long as its data trickles in.
    pub fn leave_last_leader(&mut self, actions: &mut Actions) {
        if let Some(parent) = self.parent.take_if(|parent| parent.peer == Peer::Head) {
            actions.push_back(DaemonAction::HangUp(parent.link));
        }
        if self.suspect == Some(Peer::Head) {
            self.suspect = None;
            if let Some(link) = self.silent.take() {
                actions.push_back(DaemonAction::HangUp(link));
            }
        }
    }

    /// There is a new way to the head, which a round that has begun would miss.
    pub fn start_over(&mut self, now: Time, actions: &mut Actions) {
        if self.parent.is_none() {
            self.failed_rounds = 0;
            self.rest(now, actions);
        }
    }

    pub fn never_reached(&self) -> Departure {
        self.candidates.never_reached()
    }

    /// Whether it has tried to reconnect as often as the policy allows.
    pub fn is_exhausted(&self) -> bool {
        // A daemon's first round is not a reconnect.
        let is_cut_off =
            self.parent.is_none() && (self.suspect.is_some() || self.failed_rounds > 0);
        is_cut_off && self.policy.reconnects.less(self.failed_rounds).is_spent()
    }

    pub fn poll_timeout(&self) -> Time {
        let search = match &self.search {
            Search::Resting { until } => *until,
            Search::Racing(race) => race.poll_timeout(),
        };
        search.min(self.silence_deadline())
    }

    fn silence_deadline(&self) -> Time {
        self.parent.map_or(Time::NEVER, |parent| parent.heard + self.policy.link_timeout)
    }

    /// Time in which this process was not running says nothing about its parent.
    pub fn discount_pause(&mut self, now: Time, late: Duration) {
        if let Some(parent) = &mut self.parent {
            parent.heard = now.min(parent.heard + late);
        }
    }

    pub fn set_ancestors(&mut self, now: Time, ancestors: Vec<Contact>, actions: &mut Actions) {
        if self.candidates.set_ancestors(ancestors) {
            self.failed_rounds = 0;
            self.rest(now, actions);
        }
    }

    pub fn handle_connection(&mut self, now: Time, link: LinkId, transport: Transport) {
        if let Search::Racing(race) = &mut self.search
            && let Some(dial) = race.dials.get_mut(&link)
        {
            dial.transport = Some(transport);
        }
        self.handle_progress(now, link);
    }

    pub fn handle_dial_error(
        &mut self,
        link: LinkId,
        transport: Transport,
        error: DialError,
    ) -> Option<UplinkEvent> {
        let Search::Racing(race) = &self.search else { return None };
        if race.dials.get(&link)?.peer != Peer::Head {
            return None;
        }
        let may_be_gone = self.candidates.note_failure(transport, error);
        may_be_gone.then_some(UplinkEvent::HeadRefused)
    }

    /// A link that is slow is given the time that it needs.
    pub fn handle_progress(&mut self, now: Time, link: LinkId) {
        if let Some(parent) = self.parent_on(link) {
            parent.heard = now;
        } else if let Search::Racing(race) = &mut self.search
            && race.dials.contains_key(&link)
        {
            race.deadline = now + self.policy.link_timeout;
        }
    }

    pub fn handle_message(
        &mut self,
        now: Time,
        link: LinkId,
        message: Down,
        actions: &mut Actions,
    ) -> Option<UplinkEvent> {
        match (self.parent_on(link), message) {
            (Some(_), Down::Refuse) => {
                actions.push_back(DaemonAction::HangUp(link));
                self.detach(now, actions);
                None
            }
            (Some(parent), message) => {
                parent.heard = now;
                Some(UplinkEvent::Message(message))
            }
            (None, Down::Refuse) => {
                self.end_dial(now, link)?;
                actions.push_back(DaemonAction::HangUp(link));
                None
            }
            (None, Down::Accept) => {
                let dial = self.end_dial(now, link)?;
                self.attach(now, link, dial, actions);
                Some(UplinkEvent::Attached)
            }
            (None, _) => None,
        }
    }

    pub fn handle_loss(&mut self, now: Time, link: LinkId, actions: &mut Actions) {
        let Some(&mut parent) = self.parent_on(link) else {
            self.end_dial(now, link);
            return;
        };
        if let Search::Racing(race) = &self.search
            && race.connected_peers().any(|peer| peer == parent.peer)
        {
            // A parent closes the old link as it takes the better one, and its answer is on the way.
            self.parent = None;
            self.suspect = None;
            self.failed_rounds = 0;
        } else {
            self.detach(now, actions);
            self.damp_flapping(now, parent.since);
        }
    }

    /// Does whatever is due.
    pub fn advance(&mut self, now: Time, actions: &mut Actions) {
        if let Some(link) = self.link()
            && self.silence_deadline() <= now
        {
            actions.push_back(DaemonAction::SendUp(link, Up::Attach));
            self.silent = Some(link);
            self.detach(now, actions);
        }
        if matches!(self.search, Search::Resting { until } if until <= now) {
            self.begin_race(now);
        }

        let Search::Racing(race) = &mut self.search else { return };
        if race.has_failed(now) {
            let has_connected = race.connected_peers().next().is_some();
            self.failed_rounds = self.failed_rounds.saturating_add(1);
            // A parent that died while it was answering has cost a whole link timeout already.
            let rounds = if has_connected { 1 } else { self.failed_rounds };
            let Policy { initial_delay, max_delay, .. } = self.policy;
            let delay = backoff::delay(initial_delay, max_delay, rounds, &mut self.rng);
            self.rest(now + delay, actions);
        } else if let Some(Candidate { contact, transports }) = race.pop_due(now) {
            self.links_dialled += 1;
            let link = LinkId(self.links_dialled);
            race.dials.insert(link, Dial { peer: contact.peer, transport: None });
            let stagger = STAGGER.min(self.policy.link_timeout / 10);
            race.next_dial = now + stagger * race.staggers_for(&transports);
            actions.push_back(DaemonAction::Dial { link, contact, transports });
            actions.push_back(DaemonAction::SendUp(link, Up::Attach));
        }
    }

    pub fn check_invariants(&self) {
        let Some(parent) = self.parent else { return };
        assert_ne!(self.silent, Some(parent.link), "invariant: a parent's link counts as silent");
        if let Search::Racing(race) = &self.search {
            assert!(!race.dials.contains_key(&parent.link), "invariant: a parent is being dialled");
        }
    }

    /// The parent, if this is the link to it.
    fn parent_on(&mut self, link: LinkId) -> Option<&mut Parent> {
        self.parent.as_mut().filter(|parent| parent.link == link)
    }

    fn begin_race(&mut self, now: Time) {
        let mut candidates = match self.attachment() {
            Some((parent, transport)) => self.candidates.better_than(parent, transport),
            None => self.candidates.all(self.suspect),
        };
        if self.starts_on_pipe {
            for candidate in &mut candidates {
                candidate.transports.sort_by_key(|transport| !transport.is_pipe());
            }
        }
        self.search = if candidates.is_empty() {
            Search::Resting { until: Time::NEVER }
        } else {
            Search::Racing(Race::new(now, now + self.policy.link_timeout, candidates))
        };
    }

    /// The link has answered or failed. `None` if it was not in the race.
    fn end_dial(&mut self, now: Time, link: LinkId) -> Option<Dial> {
        if self.silent == Some(link) {
            self.silent = None;
            return Some(Dial { peer: self.suspect?, transport: self.transport });
        }
        let Search::Racing(race) = &mut self.search else { return None };
        race.end_dial(now, link)
    }

    fn attach(&mut self, now: Time, link: LinkId, dial: Dial, actions: &mut Actions) {
        let silent = self.silent.take();
        if let Some(old_link) = self.link().or(silent) {
            actions.push_back(DaemonAction::HangUp(old_link));
        }
        self.parent = Some(Parent { link, peer: dial.peer, since: now, heard: now });
        self.failed_rounds = 0;
        self.transport = dial.transport;
        if let Some(transport) = dial.transport {
            self.candidates.note_success(transport);
        }

        // On the first pipe, a short job then ends without any handshake.
        let delay =
            if self.starts_on_pipe { self.policy.tick() / 2 } else { self.policy.initial_delay };
        self.starts_on_pipe = false;
        self.rest(now + delay, actions);
    }

    fn detach(&mut self, now: Time, actions: &mut Actions) {
        self.suspect = self.parent.take().map(|parent| parent.peer);
        self.failed_rounds = 0;
        self.drops += 1;
        match &mut self.search {
            Search::Resting { until } => *until = now,
            // It was only a race for a better link. Now any will do.
            Search::Racing(race) => {
                let leads_to_suspect =
                    |_: &LinkId, dial: &mut Dial| Some(dial.peer) == self.suspect;
                for (link, _) in race.dials.extract_if(.., leads_to_suspect) {
                    actions.push_back(DaemonAction::HangUp(link));
                }
                let mut waiting = self.candidates.all(self.suspect);
                waiting.retain(|candidate| !race.is_dialling(candidate.contact.peer));
                race.waiting = waiting.into();
                race.next_dial = now;
                race.deadline = now + self.policy.link_timeout;
            }
        }
    }

    /// A parent keeps one link for each host. A stale daemon there, whose dials take that link away,
    /// must keep it for long enough to be dismissed.
    fn damp_flapping(&mut self, now: Time, attached: Time) {
        let Policy { initial_delay, max_delay, link_timeout, .. } = self.policy;
        let was_short_lived = now < attached + link_timeout + max_delay;
        self.flaps = if was_short_lived { self.flaps + 1 } else { 0 };

        if self.flaps > FLAPS_ALLOWED
            && let Search::Resting { until } = &mut self.search
        {
            let longest = max_delay.min(link_timeout / 2);
            *until =
                now + backoff::steady_delay(initial_delay, longest, self.flaps - FLAPS_ALLOWED);
        }
    }

    /// Gives up any race that is under way.
    fn rest(&mut self, until: Time, actions: &mut Actions) {
        if let Search::Racing(race) = &self.search {
            actions.extend(race.dials.keys().copied().map(DaemonAction::HangUp));
        }
        self.search = Search::Resting { until };
    }
}
