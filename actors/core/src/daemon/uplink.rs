//! Finds a parent, notices when it goes silent, and moves to a better link when there is one.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::Peer;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::policy::Policy;
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::{Contact, Down, ReplicaContact, Up};

use super::candidates::{Candidate, Candidates};
use super::{DaemonAction, Departure, LinkId};
use crate::{Time, backoff};

/// A nearer ancestor's head start: many handshakes long, yet short beside a link timeout.
const STAGGER: Duration = Duration::from_millis(100);
/// After this many links that did not last, a daemon waits before it dials again.
const FLAPS_ALLOWED: u32 = 3;

#[derive(Debug)]
pub(super) enum UplinkEvent {
    Attached,
    Message(Down),
    HeadRefused,
}

#[derive(Debug)]
pub(super) struct Uplink {
    policy: Policy,
    candidates: Candidates,
    /// Until it has had a parent, it tries its pipes before all else.
    starts_on_pipe: bool,
    /// That of the last link to a parent.
    transport: Option<Transport>,
    parent: Option<Parent>,
    /// The parent that was last lost, which is the least likely to answer.
    suspect: Option<Peer>,
    /// The link to it, if that only went silent. It races the new dials, and needs no handshake.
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

/// One staggered race among the candidates.
#[derive(Debug)]
struct Race {
    waiting: VecDeque<Candidate>,
    /// Each with its transport, once one has won.
    dials: BTreeMap<LinkId, (Peer, Option<Transport>)>,
    next_dial: Time,
    deadline: Time,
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

    /// That of its link, or of the one that it has lost.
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
        if let (true, None, Search::Resting { until }) = (is_new, self.parent, &mut self.search) {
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
        let parent =
            self.parent.take_if(|parent| parent.peer == Peer::Head).map(|parent| parent.link);
        let silent =
            self.suspect.take_if(|peer| *peer == Peer::Head).and_then(|_| self.silent.take());
        actions.extend(parent.into_iter().chain(silent).map(DaemonAction::HangUp));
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

    pub fn is_exhausted(&self) -> bool {
        // A daemon's first round is not a reconnect.
        let cut_off = self.parent.is_none() && (self.suspect.is_some() || self.failed_rounds > 0);
        cut_off && self.policy.reconnects.less(self.failed_rounds).is_spent()
    }

    pub fn poll_timeout(&self) -> Time {
        let search = match &self.search {
            Search::Resting { until } => *until,
            Search::Racing(round) if round.waiting.is_empty() => round.deadline,
            Search::Racing(round) => round.deadline.min(round.next_dial),
        };
        search.min(self.silence_deadline())
    }

    fn silence_deadline(&self) -> Time {
        self.parent.map_or(Time::NEVER, |parent| parent.heard + self.policy.link_timeout)
    }

    /// Time in which this process was not running says nothing about its parent.
    pub fn excuse_silence(&mut self, now: Time, late: Duration) {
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
        if let Search::Racing(round) = &mut self.search {
            round.dials.entry(link).and_modify(|(_, winner)| *winner = Some(transport));
        }
        self.handle_progress(now, link);
    }

    pub fn handle_dial_error(
        &mut self,
        link: LinkId,
        transport: Transport,
        error: DialError,
    ) -> Option<UplinkEvent> {
        let Search::Racing(round) = &self.search else { return None };
        let is_head = round.dials.get(&link)?.0 == Peer::Head;
        (is_head && self.candidates.note_failure(transport, error))
            .then_some(UplinkEvent::HeadRefused)
    }

    /// A link that is slow is given the time that it needs.
    pub fn handle_progress(&mut self, now: Time, link: LinkId) {
        match (&mut self.parent, &mut self.search) {
            (Some(parent), _) if parent.link == link => parent.heard = now,
            (_, Search::Racing(round)) if round.dials.contains_key(&link) => {
                round.deadline = now + self.policy.link_timeout;
            }
            _ => {}
        }
    }

    pub fn handle_message(
        &mut self,
        now: Time,
        link: LinkId,
        message: Down,
        actions: &mut Actions,
    ) -> Option<UplinkEvent> {
        if self.link() == Some(link) && message == Down::Refuse {
            actions.push_back(DaemonAction::HangUp(link));
            self.detach(now, actions);
            return None;
        } else if let Some(parent) = self.parent.as_mut().filter(|parent| parent.link == link) {
            parent.heard = now;
            return Some(UplinkEvent::Message(message));
        }
        if !matches!(message, Down::Accept | Down::Refuse) {
            return None;
        }
        let (peer, transport) = self.end_dial(now, link)?;
        if message == Down::Refuse {
            actions.push_back(DaemonAction::HangUp(link));
            return None;
        }
        let old =
            self.parent.replace(Parent { link, peer, since: now, heard: now }).map(|old| old.link);
        actions.extend(old.or(self.silent.take()).map(DaemonAction::HangUp));
        (self.failed_rounds, self.transport) = (0, transport);
        transport.inspect(|&transport| self.candidates.note_success(transport));
        // A short job then ends without any handshake.
        let delay = match std::mem::take(&mut self.starts_on_pipe) {
            true => self.policy.tick() / 2,
            false => self.policy.initial_delay,
        };
        self.rest(now + delay, actions);
        Some(UplinkEvent::Attached)
    }

    pub fn handle_loss(&mut self, now: Time, link: LinkId, actions: &mut Actions) {
        let Some(Parent { peer, since, .. }) = self.parent.filter(|parent| parent.link == link)
        else {
            self.end_dial(now, link);
            return;
        };
        if let Search::Racing(round) = &self.search
            && round.dials.values().any(|&(dialled, winner)| dialled == peer && winner.is_some())
        {
            // A parent closes the old link as it takes the better one, and its answer is on the way.
            (self.parent, self.suspect, self.failed_rounds) = (None, None, 0);
        } else {
            self.detach(now, actions);
            self.damp_flapping(now, since);
        }
    }

    /// Does whatever is due.
    pub fn advance(&mut self, now: Time, actions: &mut Actions) {
        if let Some(link) = self.link().filter(|_| self.silence_deadline() <= now) {
            actions.push_back(DaemonAction::SendUp(link, Up::Attach));
            self.silent = Some(link);
            self.detach(now, actions);
        }
        if matches!(self.search, Search::Resting { until } if until <= now) {
            self.begin_round(now);
        }
        let Search::Racing(round) = &mut self.search else { return };
        if round.deadline <= now || (round.waiting.is_empty() && round.dials.is_empty()) {
            self.failed_rounds = self.failed_rounds.saturating_add(1);
            let Policy { initial_delay, max_delay, .. } = self.policy;
            // A parent that died while it was answering has cost a whole link timeout already.
            let has_connected = round.dials.values().any(|(_, winner)| winner.is_some());
            let rounds = if has_connected { 1 } else { self.failed_rounds };
            let delay = backoff::delay(initial_delay, max_delay, rounds, &mut self.rng);
            self.rest(now + delay, actions);
        } else if round.next_dial <= now
            && let Some((contact, transports)) = round.waiting.pop_front()
        {
            self.links_dialled += 1;
            let link = LinkId(self.links_dialled);
            round.dials.insert(link, (contact.peer, None));
            round.next_dial = now + STAGGER.min(self.policy.link_timeout / 10);
            actions.extend([
                DaemonAction::Dial(link, contact, transports),
                DaemonAction::SendUp(link, Up::Attach),
            ]);
        }
    }

    fn begin_round(&mut self, now: Time) {
        let mut waiting = match self.attachment() {
            Some(current) => self.candidates.better_than(current),
            None => self.candidates.all(self.suspect),
        };
        for (_, transports) in waiting.iter_mut().filter(|_| self.starts_on_pipe) {
            transports.sort_by_key(|transport| !transport.is_pipe());
        }
        self.search = match waiting[..] {
            [] => Search::Resting { until: Time::NEVER },
            _ => Search::Racing(Race {
                waiting: waiting.into(),
                dials: BTreeMap::new(),
                next_dial: now,
                deadline: now + self.policy.link_timeout,
            }),
        };
    }

    /// The next candidate need not wait for one that has already answered.
    fn end_dial(&mut self, now: Time, link: LinkId) -> Option<(Peer, Option<Transport>)> {
        if self.silent.take_if(|silent| *silent == link).is_some() {
            return Some((self.suspect?, self.transport));
        }
        let Search::Racing(round) = &mut self.search else { return None };
        round.dials.remove(&link).inspect(|_| round.next_dial = now)
    }

    fn detach(&mut self, now: Time, actions: &mut Actions) {
        self.suspect = self.parent.take().map(|parent| parent.peer);
        self.failed_rounds = 0;
        self.drops += 1;
        match &mut self.search {
            Search::Resting { until } => *until = now,
            // It was only a race for a better link. Now any will do.
            Search::Racing(round) => {
                let partial = round.dials.extract_if(.., |_, dial| Some(dial.0) == self.suspect);
                actions.extend(partial.map(|(link, _)| DaemonAction::HangUp(link)));
                let mut waiting = self.candidates.all(self.suspect);
                waiting.retain(|(to, _)| round.dials.values().all(|dial| dial.0 != to.peer));
                round.waiting = waiting.into();
                (round.next_dial, round.deadline) = (now, now + self.policy.link_timeout);
            }
        }
    }

    /// A parent keeps one link for each host. A stale daemon there, whose dials take that link away,
    /// must keep it for long enough to be dismissed.
    fn damp_flapping(&mut self, now: Time, attached: Time) {
        let Policy { initial_delay, max_delay, link_timeout, .. } = self.policy;
        self.flaps = if now < attached + link_timeout + max_delay { self.flaps + 1 } else { 0 };
        if let (Search::Resting { until }, excess @ 1..) =
            (&mut self.search, self.flaps.saturating_sub(FLAPS_ALLOWED))
        {
            *until =
                now + backoff::steady_delay(initial_delay, max_delay.min(link_timeout / 2), excess);
        }
    }

    fn rest(&mut self, until: Time, actions: &mut Actions) {
        if let Search::Racing(round) =
            std::mem::replace(&mut self.search, Search::Resting { until })
        {
            actions.extend(round.dials.into_keys().map(DaemonAction::HangUp));
        }
    }
}
