//! What has been decided about each host.

use std::collections::BTreeMap;
use std::ops::Index;

use rlaunch_wire::client::Eviction;
use rlaunch_wire::cpus::Shape;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::Profile;
use rlaunch_wire::{DaemonId, Incarnation, JobId, Position, ProcessId};
use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub spec: HostSpec,
    pub intent: Intent,
    /// The job behind the latest cordon, unless that was the user's.
    cordon: Option<JobCordon>,
    pub eviction: Option<PlannedEviction>,

    pub member: Option<Member>,
    /// Why there is no member, while there is none.
    pub absence: Absence,
    /// How often the agent has been run for the host.
    pub launches_made: u32,
    /// The newest incarnation that was admitted, or is known to have died.
    pub newest: Option<Incarnation>,
    /// How many members the host has had.
    pub admissions: u32,
    /// When its daemon was restarted, as far as that counts against `respawn.max_attempts`.
    restarts: Vec<Time>,

    // The rest is what the last member said. It outlasts that member.
    shape: Shape,
    /// Whether the host's network needs each job to be set up.
    pub has_fabric: bool,
    /// The path of the daemon's log.
    pub log: Option<String>,
    pub process: Option<ProcessId>,
    /// The transport of the daemon's last link.
    pub transport: Option<Transport>,
}

/// The daemon that holds a host's lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub incarnation: Incarnation,
    pub profile: Profile,
}

impl Member {
    pub fn id_at(&self, position: Position) -> DaemonId {
        DaemonId { position, incarnation: self.incarnation }
    }
}

/// What the user wants of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    Serve,
    /// The host takes no new ranks.
    Cordon,
    /// The host is to leave the DVM. This stays its intent after it has left.
    Drain(DrainStep),
}

/// What a drain waits for, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainStep {
    /// For the host's ranks to end, and for any head there to be replaced.
    AwaitRanks,
    /// For the host's children to attach to other parents.
    MoveChildren { deadline: Time },
    /// For the daemon, which has been told to leave.
    AwaitExit,
}

/// When and how a drain is to stop a host's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedEviction {
    pub due: Time,
    pub how: Eviction,
}

/// A cordon that a job has asked for, and may lift again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobCordon {
    pub job: JobId,
    /// As `rlaunch ctl status` shows it.
    pub reason: String,
}

/// Why a host has no member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Absence {
    Starting,
    /// Lost, and being brought back.
    Returning,
    /// No more is done to bring it back, but a daemon that turns up is admitted.
    Lost,
    Drained,
    /// Its daemon has died too often. None is admitted until the user adds the host again.
    Quarantined,
}

impl Absence {
    /// Whether a daemon is on its way.
    pub fn is_temporary(self) -> bool {
        matches!(self, Self::Starting | Self::Returning)
    }
}

impl Host {
    fn new(spec: HostSpec) -> Self {
        Self {
            spec,
            intent: Intent::Serve,
            cordon: None,
            eviction: None,
            member: None,
            absence: Absence::Starting,
            launches_made: 0,
            newest: None,
            admissions: 0,
            restarts: Vec::new(),
            shape: Shape::plain(1),
            has_fabric: false,
            log: None,
            process: None,
            transport: None,
        }
    }

    /// The host's CPUs and GPUs. It counts as having one core until a daemon has said more.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The cordon that is in force, if a job has asked for it.
    pub fn job_cordon(&self) -> Option<&JobCordon> {
        if self.intent == Intent::Cordon { self.cordon.as_ref() } else { None }
    }

    pub fn is_cordoned_by(&self, job: JobId) -> bool {
        self.job_cordon().is_some_and(|cordon| cordon.job == job)
    }

    pub fn is_on_pipe(&self) -> bool {
        self.transport.is_some_and(Transport::is_pipe)
    }

    /// Whether a drain has begun. It may be over.
    pub fn is_leaving(&self) -> bool {
        matches!(self.intent, Intent::Drain(_))
    }

    /// Whether a drain has begun, and is not over.
    pub fn is_draining(&self) -> bool {
        self.is_leaving() && self.absence != Absence::Drained
    }

    pub fn is_told_to_leave(&self) -> bool {
        self.intent == Intent::Drain(DrainStep::AwaitExit)
    }

    /// Whether the host has a daemon that is not about to leave.
    pub fn can_relay(&self) -> bool {
        let is_about_to_leave =
            matches!(self.intent, Intent::Drain(step) if step != DrainStep::AwaitRanks);
        self.member.is_some() && !is_about_to_leave
    }

    /// Whether the host takes ranks now, or will without being added again.
    pub fn may_serve(&self) -> bool {
        !self.is_leaving() && (self.member.is_some() || self.absence.is_temporary())
    }

    pub fn respawns_left(&self, now: Time, policy: &Policy) -> Tries {
        let recent = self.restarts.iter().filter(|&&at| now < at + policy.respawn_window);
        policy.respawns.less(recent.count() as u32)
    }

    pub fn count_restart(&mut self, now: Time, policy: &Policy) {
        self.restarts.retain(|&at| now < at + policy.respawn_window);
        if policy.respawns != Tries::Endless {
            self.restarts.push(now);
        }
    }

    /// Takes a new member, whose link has this `transport`.
    pub fn admit(&mut self, member: Member, transport: Transport, now: Time, policy: &Policy) {
        // A keeper's own respawn was counted when the last daemon crashed.
        let is_new_launch = self.newest.is_none_or(|old| old.launch < member.incarnation.launch);
        if self.absence == Absence::Returning && is_new_launch {
            self.count_restart(now, policy);
        }
        self.newest = Some(member.incarnation);
        // A leader that has yet to learn that it is deposed can meet its successor's daemons.
        self.launches_made = self.launches_made.max(member.incarnation.launch);
        self.admissions += 1;

        let profile = &member.profile;
        self.shape = profile.shape;
        self.has_fabric = profile.has_fabric;
        self.log.clone_from(&profile.log);
        self.process = Some(profile.process);
        self.transport = Some(transport);
        self.member = Some(member);
    }

    /// `by` is `None` for the user's cordon.
    pub fn cordon(&mut self, by: Option<JobCordon>) {
        self.intent = Intent::Cordon;
        self.cordon = by;
    }

    pub fn return_to_service(&mut self) {
        self.intent = Intent::Serve;
        self.eviction = None;
    }

    /// Makes a host without a member as good as new, with its whole budget of respawns.
    pub fn start_afresh(&mut self) {
        self.return_to_service();
        self.absence = Absence::Starting;
        self.restarts.clear();
    }

    fn check_invariants(&self) {
        let name = &self.spec.name;
        if let Some(newest) = self.newest {
            assert!(newest.launch <= self.launches_made, "invariant: {name} counts its launches");
        }
        if let Some(Member { incarnation, profile }) = &self.member {
            assert_eq!(self.newest, Some(*incarnation), "invariant: {name}'s member is its newest");
            assert_eq!(self.process, Some(profile.process), "invariant: {name} knows its daemon");
            let is_barred = matches!(self.absence, Absence::Drained | Absence::Quarantined);
            assert!(!is_barred, "invariant: {name} has a member, so it may have one");
        }
        if self.absence == Absence::Drained {
            assert!(self.is_leaving(), "invariant: {name} is drained, so it was meant to leave");
        }
    }
}

/// A host never leaves this table, so a position that was once handed out is always valid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hosts {
    by_position: BTreeMap<Position, Host>,
    /// The names are in lower case.
    by_name: BTreeMap<String, Position>,
    /// In the user's order, which differs from the tree's in where the head's machine stands.
    listed: Vec<Position>,
}

impl Hosts {
    /// The position that this host would get if it were added now.
    pub(super) fn position_for(&self, spec: &HostSpec) -> Position {
        if spec.is_here && !self.by_position.contains_key(&Position::ROOT) {
            Position::ROOT
        } else {
            Position(self.end())
        }
    }

    pub(super) fn insert(&mut self, spec: HostSpec) {
        let position = self.position_for(&spec);
        self.by_name.insert(spec.name.to_ascii_lowercase(), position);
        self.listed.push(position);
        self.by_position.insert(position, Host::new(spec));
    }

    pub(super) fn replace(&mut self, position: Position, host: Host) {
        self.by_position.insert(position, host);
    }

    /// The first position that no host has had.
    pub fn end(&self) -> u32 {
        match self.by_position.last_key_value() {
            Some((Position(last), _)) => last + 1,
            None => 1,
        }
    }

    /// All hosts, in the user's order.
    pub fn listed(&self) -> impl ExactSizeIterator<Item = (Position, &Host)> {
        self.listed.iter().map(|&position| (position, &self[position]))
    }

    /// All positions, in the user's order.
    pub fn positions(&self) -> Vec<Position> {
        self.listed.clone()
    }

    /// For a position that may be no host's: one that a peer has named, or a head's machine.
    pub fn get(&self, position: Position) -> Option<&Host> {
        self.by_position.get(&position)
    }

    pub fn name(&self, position: Position) -> &str {
        &self[position].spec.name
    }

    /// Finds a host by its name, in any case.
    pub fn find(&self, name: &str) -> Option<Position> {
        self.by_name.get(&name.to_ascii_lowercase()).copied()
    }

    pub fn check_invariants(&self) {
        let count = self.by_position.len();
        assert_eq!(self.listed.len(), count, "invariant: each host is listed once");
        assert_eq!(self.by_name.len(), count, "invariant: each host has a name of its own");
        let below_root = self.by_position.range(Position(1)..).count();
        assert_eq!(below_root + 1, self.end() as usize, "invariant: positions have no gap");

        for (name, &position) in &self.by_name {
            let host = &self[position];
            assert!(name.eq_ignore_ascii_case(&host.spec.name), "invariant: {name} finds its host");
            host.check_invariants();
        }
    }
}

impl Index<Position> for Hosts {
    type Output = Host;

    fn index(&self, position: Position) -> &Host {
        &self.by_position[&position]
    }
}
