//! What has been decided about each host.

use std::collections::BTreeMap;
use std::ops::Index;

use rlaunch_wire::client::Eviction;
use rlaunch_wire::cpus::Shape;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::Profile;
use rlaunch_wire::{Incarnation, JobId, Position, ProcessId};
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::text::nearest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub spec: HostSpec,
    pub intent: Intent,
    /// When and how a drain is to stop its ranks.
    pub eviction: Option<(Time, Eviction)>,
    /// The daemon that holds the host's lease.
    pub member: Option<(Incarnation, Profile)>,
    /// Why there is no member, while there is none.
    pub absence: Absence,
    pub launches_made: u32,
    /// The newest incarnation that was admitted, or is known to have died.
    pub newest: Option<Incarnation>,
    pub admissions: u32,
    /// When its daemon was restarted.
    restarts: Vec<Time>,
    pub cores: u32,
    #[serde(default)]
    pub has_fabric: bool,
    #[serde(default)]
    pub shape: Option<Shape>,
    /// Why it is cordoned, unless the user did that.
    #[serde(default)]
    pub cordon_reason: Option<String>,
    #[serde(default)]
    pub cordoned_by: Option<JobId>,
    /// Where its last daemon kept its log.
    #[serde(default)]
    pub log: Option<String>,
    /// Its last daemon.
    #[serde(default)]
    pub process: Option<ProcessId>,
    /// That of its last daemon's last link.
    #[serde(default)]
    pub transport: Option<Transport>,
}

/// What the user wants of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    Serve,
    Cordon,
    Drain(DrainStep),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainStep {
    AwaitRanks,
    MoveChildren { deadline: Time },
    AwaitExit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Absence {
    Starting,
    /// Lost, and being brought back.
    Returning,
    Lost,
    Drained,
    Quarantined,
}

impl Host {
    pub fn shape(&self) -> Shape {
        self.shape.unwrap_or(Shape::plain(self.cores))
    }

    pub fn is_cordoned_by(&self, job: JobId) -> bool {
        self.intent == Intent::Cordon && self.cordoned_by == Some(job)
    }

    pub fn is_on_pipe(&self) -> bool {
        self.transport.is_some_and(Transport::is_pipe)
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.intent, Intent::Drain(_))
    }

    pub fn is_draining(&self) -> bool {
        self.is_leaving() && self.absence != Absence::Drained
    }

    /// Whether it has a daemon that is not about to leave.
    pub fn can_relay(&self) -> bool {
        let leaving = matches!(self.intent, Intent::Drain(step) if step != DrainStep::AwaitRanks);
        self.member.is_some() && !leaving
    }

    /// Whether it takes ranks now, or will without being added again.
    pub fn may_serve(&self) -> bool {
        let is_expected = matches!(self.absence, Absence::Starting | Absence::Returning);
        !self.is_leaving() && (self.member.is_some() || is_expected)
    }

    pub fn respawns_left(&self, now: Time, policy: &Policy) -> Tries {
        let recent = self.restarts.iter().filter(|&&at| now < at + policy.respawn_window);
        policy.respawns.less(recent.count() as u32)
    }

    pub fn count_restart(&mut self, now: Time, policy: &Policy) {
        self.restarts.retain(|&at| now < at + policy.respawn_window);
        self.restarts.extend((policy.respawns != Tries::Endless).then_some(now));
    }

    pub fn forgive_restarts(&mut self) {
        self.restarts.clear();
    }
}

/// A host never leaves this table, so a position that was once handed out is always valid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hosts {
    by_position: BTreeMap<Position, Host>,
    by_name: BTreeMap<String, Position>,
    /// In the user's order, which differs from the tree's in where the head's machine stands.
    listed: Vec<Position>,
}

impl Hosts {
    pub(super) fn position_for(&self, spec: &HostSpec) -> Position {
        match spec.is_here && !self.by_position.contains_key(&Position::ROOT) {
            true => Position::ROOT,
            false => Position(self.end()),
        }
    }

    pub(super) fn insert(&mut self, spec: HostSpec) {
        let position = self.position_for(&spec);
        self.by_name.insert(spec.name.to_ascii_lowercase(), position);
        self.listed.push(position);
        let host = Host {
            spec,
            intent: Intent::Serve,
            eviction: None,
            member: None,
            absence: Absence::Starting,
            launches_made: 0,
            newest: None,
            admissions: 0,
            restarts: Vec::new(),
            cores: 1,
            has_fabric: false,
            shape: None,
            cordon_reason: None,
            cordoned_by: None,
            log: None,
            process: None,
            transport: None,
        };
        self.replace(position, host);
    }

    pub(super) fn replace(&mut self, position: Position, host: Host) {
        self.by_position.insert(position, host);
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
