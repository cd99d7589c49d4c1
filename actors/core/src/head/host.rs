//! What the head knows about each host.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rlaunch_wire::client::HostState;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::tree::{Contact, Order, Profile, Renewal};
use rlaunch_wire::{DaemonId, Incarnation, JobId, Peer, Position};

use super::launch::Launch;
use crate::Time;
use crate::delivery::{Inbox, Outbox};
use crate::text::nearest;

#[derive(Debug)]
pub(super) struct Host {
    pub spec: HostSpec,
    pub intent: Intent,
    /// The daemon that holds the host's lease.
    pub session: Option<Box<Session>>,
    /// Why there is no session, while there is none.
    pub absence: Absence,
    /// The effort to start a daemon through the agent.
    pub launch: Option<Launch>,
    pub launches_made: u32,
    /// Why the last launch failed.
    pub launch_error: Option<String>,
    /// The newest incarnation that was admitted, or is known to have died.
    pub newest: Option<Incarnation>,
    pub admissions: u32,
    /// When its daemon was restarted, within the respawn window.
    pub restarts: VecDeque<Time>,
    pub cores: u32,
    pub used_slots: u32,
    /// How many daemons have this host as their parent.
    pub dependants: u32,
}

/// What the user wants of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    Serve,
    Cordon,
    Drain(DrainStep),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DrainStep {
    AwaitRanks,
    MoveChildren { deadline: Time },
    AwaitExit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Absence {
    Starting,
    Lost,
    Drained,
    Quarantined,
}

#[derive(Debug)]
pub(super) struct Session {
    pub id: DaemonId,
    pub profile: Profile,
    pub heard: Time,
    pub unreachable: bool,
    pub parent: Peer,
    pub path: u32,
    /// The last [`Order::Ancestors`], and when it was given.
    pub ancestors: Vec<Contact>,
    pub ancestors_since: Time,
    /// The last [`Order::Respawns`].
    pub respawns: Option<Tries>,
    pub orders: Outbox<Arc<Order>>,
    pub reports: Inbox,
    pub jobs: BTreeSet<JobId>,
}

impl Session {
    pub fn new(now: Time, renewal: Renewal, profile: Profile, ancestors: Vec<Contact>) -> Self {
        Self {
            id: renewal.origin.daemon,
            profile,
            heard: now,
            unreachable: false,
            parent: renewal.parent,
            path: renewal.origin.path,
            ancestors,
            ancestors_since: now,
            respawns: None,
            orders: Outbox::default(),
            reports: Inbox::default(),
            jobs: BTreeSet::new(),
        }
    }
}

impl Host {
    fn new(spec: HostSpec) -> Self {
        Self {
            spec,
            intent: Intent::Serve,
            session: None,
            absence: Absence::Starting,
            launch: None,
            launches_made: 0,
            launch_error: None,
            newest: None,
            admissions: 0,
            restarts: VecDeque::new(),
            cores: 1,
            used_slots: 0,
            dependants: 0,
        }
    }

    pub fn state(&self) -> HostState {
        match (&self.session, self.intent, self.absence) {
            (Some(session), ..) if session.unreachable => HostState::Unreachable,
            (Some(_), Intent::Serve, _) => HostState::Up,
            (Some(_), Intent::Cordon, _) => HostState::Cordoned,
            (Some(_), Intent::Drain(_), _) => HostState::Draining,
            (None, _, Absence::Starting) => HostState::Starting,
            (None, _, Absence::Lost) => HostState::Lost,
            (None, _, Absence::Drained) => HostState::Drained,
            (None, _, Absence::Quarantined) => HostState::Quarantined,
        }
    }

    /// Whether it has a daemon that is not about to leave.
    pub fn can_relay(&self) -> bool {
        let leaving = matches!(self.intent, Intent::Drain(step) if step != DrainStep::AwaitRanks);
        self.session.is_some() && !leaving
    }

    /// Whether it takes ranks now, or will without being added again.
    pub fn may_serve(&self) -> bool {
        !matches!(self.intent, Intent::Drain(_))
            && (self.session.is_some() || self.launch.is_some())
    }

    pub fn respawns_left(&mut self, now: Time, policy: &Policy) -> Tries {
        while self.restarts.front().is_some_and(|&at| at + policy.respawn_window <= now) {
            self.restarts.pop_front();
        }
        policy.respawns.less(self.restarts.len() as u32)
    }
}

/// A host never leaves this table, so a position that was once handed out is always valid.
#[derive(Debug, Default)]
pub(super) struct Hosts {
    by_position: BTreeMap<Position, Host>,
    by_name: BTreeMap<String, Position>,
    /// In the user's order, which differs from the tree's in where the head's machine stands.
    listed: Vec<Position>,
}

impl Hosts {
    pub fn insert(&mut self, spec: HostSpec) -> Position {
        let position = match spec.is_here && !self.by_position.contains_key(&Position::ROOT) {
            true => Position::ROOT,
            false => Position(self.end()),
        };
        self.by_name.insert(spec.name.to_ascii_lowercase(), position);
        self.by_position.insert(position, Host::new(spec));
        self.listed.push(position);
        position
    }

    /// The first position that no host has had.
    pub fn end(&self) -> u32 {
        self.by_position.last_key_value().map_or(1, |(last, _)| last.0 + 1)
    }

    pub fn listed(&self) -> impl ExactSizeIterator<Item = (Position, &Host)> {
        self.listed.iter().map(|&position| (position, &self[position]))
    }

    pub fn positions(&self) -> Vec<Position> {
        self.listed.clone()
    }

    /// For a position that a peer named.
    pub fn get(&self, position: Position) -> Option<&Host> {
        self.by_position.get(&position)
    }

    pub fn get_mut(&mut self, position: Position) -> Option<&mut Host> {
        self.by_position.get_mut(&position)
    }

    pub fn session_of(&mut self, daemon: DaemonId) -> Option<&mut Session> {
        self.get_mut(daemon.position)?.session.as_deref_mut().filter(|session| session.id == daemon)
    }

    pub fn name(&self, position: Position) -> &str {
        &self[position].spec.name
    }

    pub fn find(&self, name: &str) -> Option<Position> {
        self.by_name.get(&name.to_ascii_lowercase()).copied()
    }

    pub fn find_all(&self, names: &[String]) -> Result<Vec<Position>, String> {
        let unknown = |name| {
            let known = self.listed().map(|(_, host)| host.spec.name.as_str());
            let nearest = nearest(name, known).unwrap_or_default();
            format!("this DVM has no host {name}; the nearest name is {nearest}")
        };
        names.iter().map(|name| self.find(name).ok_or_else(|| unknown(name))).collect()
    }
}

impl Index<Position> for Hosts {
    type Output = Host;

    fn index(&self, position: Position) -> &Host {
        &self.by_position[&position]
    }
}

impl IndexMut<Position> for Hosts {
    fn index_mut(&mut self, position: Position) -> &mut Host {
        self.get_mut(position).expect("the table handed this position out")
    }
}
