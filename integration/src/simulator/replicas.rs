//! A DVM with several heads: the real replicas and their Raft, the network between them, the faults
//! that aim at the leader, and the files that one writer after another goes on with.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::time::Duration;

use rlaunch_core::Time;
use rlaunch_core::daemon::ReplicaSlot;
use rlaunch_core::head::{HeadAction, HeadInput, Record};
use rlaunch_core::replicated::{ReplicaAction, ReplicaInput, ReplicatedHead};
use rlaunch_wire::client::{Bookmark, DrainMode, Request};
use rlaunch_wire::output::Chunk;
use rlaunch_wire::replica::{PeerMessage, ReplicaId};
use rlaunch_wire::tree::{Contact, Down, Lane};
use rlaunch_wire::{JobId, PartId, Rank, frame};

use super::head::head_info;
use super::scenario::{LeaderFault, Step, name_of};
use super::{Event, MachineId, Pid, Role, Work, World, network};

/// With no leader for this long, there will be none.
const HOPELESS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Replicas {
    pids: BTreeMap<ReplicaId, Pid>,
    /// The daemon that each is a child of.
    parents: BTreeMap<Pid, Pid>,
    /// Each daemon's.
    slots: BTreeMap<Pid, ReplicaSlot<()>>,
    /// Every record that any of them has applied, by its place in the ledger.
    committed: BTreeMap<u64, Record>,
    /// When a head of each epoch first began to lead.
    elections: BTreeMap<u32, Time>,
    /// When the last message on each lane between two of them arrives.
    arrivals: BTreeMap<(Pid, Pid, Lane), Time>,
    /// That of the leader which front ends call.
    pub epoch: u32,
    /// When one last led.
    led: Time,
    /// On a file system that all machines share.
    files: BTreeMap<(JobId, Rank), Vec<(PartId, Chunk)>>,
    /// The jobs whose files have been checked.
    checked_files: BTreeSet<JobId>,
}

/// What an output writer knows of the files.
#[derive(Default)]
pub(super) struct Writer {
    pub bookmark: Bookmark,
    own: BTreeSet<Rank>,
}

impl Replicas {
    /// The daemon's replica is left to end by itself.
    pub fn outlive(&mut self, daemon: Pid) {
        self.parents.retain(|_, parent| *parent != daemon);
    }
}

impl World {
    pub(super) fn is_replicated(&self) -> bool {
        self.scenario.settings.mode.elects_leader()
    }

    fn replica(&mut self, pid: Pid) -> Option<&mut ReplicatedHead> {
        match &mut self.processes[pid].role {
            Role::Replica(replica) => Some(replica),
            _ => None,
        }
    }

    pub(super) fn start_replica(
        &mut self,
        id: ReplicaId,
        machine: MachineId,
        parent: Option<Pid>,
    ) -> Pid {
        let pid = self.processes.len();
        let clock_ahead = self.up_to(1_000_000);
        let mut info =
            head_info(self.scenario.seed, pid as u64, self.now + self.up_to(100_000_000));
        (info.replica, info.addresses) = (id, vec![network::address_of(pid)]);
        info.host = name_of(machine);
        let hosts = parent.is_none().then(|| self.scenario.host_list());
        let mut replica = ReplicatedHead::new(
            self.now + clock_ahead,
            self.scenario.settings.clone(),
            info,
            hosts,
        );
        replica.keep_committed();
        self.replicas.pids.insert(id, pid);
        self.replicas.parents.extend(parent.map(|parent| (pid, parent)));
        self.heads.insert(pid);
        self.spawn(machine, Role::Replica(replica.into()), clock_ahead);
        pid
    }

    pub(super) fn recruit(&mut self, leader: Pid, id: ReplicaId, contact: &Contact) {
        let daemon = network::pid_at(contact.addresses[0]);
        let from = self.processes[leader].machine;
        let to = self.processes[daemon].machine;
        let mut result = Err("it does not answer".to_owned());
        if self.connected(from, to)
            && !self.is_dead(daemon)
            && self.processes[daemon].paused.is_none()
        {
            result = self.replicas.slots.entry(daemon).or_default().vacate_for(id).map(|()| {
                self.kill_replica_of(daemon);
                vec![network::address_of(self.start_replica(id, to, Some(daemon)))]
            });
        }
        let delay = self.up_to(if result.is_ok() { 100 } else { 2500 });
        self.schedule(
            delay,
            Event::In(leader, Work::Head(0, HeadInput::Recruited { replica: id, result })),
        );
    }

    /// Carries out its actions, unless it dies somewhere among them.
    pub(super) fn serve_replica(&mut self, pid: Pid) {
        let Some(replica) = self.replica(pid) else { return };
        let epoch = replica.head().map(|head| head.greeting().epoch);
        let committed = replica.take_committed();
        if let Some(epoch) = epoch {
            self.replicas.elections.entry(epoch).or_insert(self.now);
            // What the last leader has decided may be committed only now.
            if std::mem::replace(&mut self.replicas.led, self.now) + Duration::from_secs(1)
                < self.now
            {
                self.truth.head_was_away = self.now;
            }
        }
        committed.into_iter().for_each(|(place, record)| self.observe_commit(pid, place, record));
        while let Some(action) = self.replica(pid).and_then(ReplicatedHead::poll_action) {
            if pid == self.leader && self.burn_fuse() && self.are_replicas_whole() {
                return self.kill_replica(pid);
            } else if let ReplicaAction::Head(HeadAction::SendDown(_, Down::Grants(grants))) =
                &action
            {
                let epoch = epoch.expect("no grant by a deposed leader: it knows that it is");
                grants.iter().for_each(|&(daemon, stamp)| self.check_grant(epoch, daemon, stamp));
            }
            self.perform_for_replica(pid, action);
        }
    }

    fn perform_for_replica(&mut self, pid: Pid, action: ReplicaAction) {
        match action {
            ReplicaAction::Head(action) => self.perform_for_head(pid, action),
            ReplicaAction::Send(message) => self.send_to_peer(pid, message),
            ReplicaAction::StepUp => {}
            ReplicaAction::StepDown => self.end_writers_of(pid),
            ReplicaAction::Resign | ReplicaAction::GiveUp => self.kill_replica(pid),
        }
    }

    fn observe_commit(&mut self, pid: Pid, place: u64, record: Record) {
        if let Some(known) = self.replicas.committed.get(&place) {
            return assert!(*known == record, "one ledger: two replicas differ in record {place}");
        }
        match &record {
            Record::Event(event) => self.check_event(event),
            Record::Head(greeting) if greeting.epoch > 0 => {
                self.summary.leaders_changed += 1;
                self.truth.head_was_away = self.now;
            }
            _ => {}
        }
        // Front ends come once the new head has greeted a daemon.
        let own = self.replica(pid).and_then(|replica| Some(replica.head()?.greeting()));
        if let Some(greeting) = own.filter(|own| own.epoch > 0 && record == Record::Head(*own)) {
            (self.leader, self.replicas.epoch) = (pid, greeting.epoch);
            self.reconnect_front_ends();
        }
        self.replicas.committed.insert(place, record);
    }

    /// A later leader counts every lease from its election, so none may have been asked for after that.
    fn check_grant(&self, epoch: u32, daemon: rlaunch_wire::DaemonId, stamp: u64) {
        let Some(pid) = self.keepers.get(&daemon.into()).and_then(|keeper| keeper.daemon) else {
            return;
        };
        let is_that_daemon = self.keepers[&daemon.into()].respawn() == daemon.incarnation.respawn;
        let asked = Time::from_micros(stamp).earlier_by(self.processes[pid].clock_ahead);
        let mut successions = self.replicas.elections.range(epoch + 1..).map(|(_, &at)| at);
        assert!(
            !is_that_daemon || successions.all(|at| asked <= at),
            "no grant by a deposed leader: epoch {epoch} has granted a lease after its successor's election"
        );
    }

    /// In order on each lane. What a fault holds up is lost, or comes late.
    fn send_to_peer(&mut self, from: Pid, message: PeerMessage) {
        let Some(&to) = self.replicas.pids.get(&message.to) else { return };
        let rate = self.machines[self.processes[from].machine].interface.rate;
        let sending =
            rate.map(|rate| Duration::from_micros(frame::size(&message) as u64 * 1_000_000 / rate));
        let earliest = self.now + self.latency();
        let last = self.replicas.arrivals.entry((from, to, message.lane())).or_default();
        *last = earliest.max(*last) + sending.unwrap_or_default();
        let delay = *last - self.now;
        self.schedule(delay, Event::Peer(from, to, message));
    }

    pub(super) fn deliver_to_peer(&mut self, from: Pid, to: Pid, message: PeerMessage) {
        // What waits for a slow link is in the sender's memory, and dies with it.
        let was_queued = self.machines[self.processes[from].machine].interface.rate.is_some();
        if was_queued && self.is_dead(from) {
            return;
        }
        if self.reaches(from, to) {
            self.work(to, Work::Replica(ReplicaInput::Peer(message)));
        } else if self.rng.u8(..4) > 0 {
            self.retry_later(Event::Peer(from, to, message));
        }
    }

    pub(super) fn replicas_on(&self, machine: MachineId) -> Vec<Pid> {
        let is_there = |&pid: &Pid| self.processes[pid].machine == machine && !self.is_dead(pid);
        self.replicas.pids.values().copied().filter(is_there).collect()
    }

    /// Whether any one of them can be spared. A dead or stopped one has a vote until that is known.
    fn are_replicas_whole(&self) -> bool {
        let Role::Replica(leader) = &self.processes[self.leader].role else { return false };
        let wanted = self.scenario.settings.mode.heads() as usize;
        let runs = |pid: Pid| !self.is_dead(pid) && self.processes[pid].paused.is_none();
        leader.head().is_some_and(|head| head.status().heads.len() >= wanted)
            && leader.voters().iter().all(|id| runs(self.replicas.pids[id]))
    }

    pub(super) fn kill_replica_of(&mut self, daemon: Pid) {
        let children = self.replicas.parents.extract_if(.., |_, parent| *parent == daemon);
        Vec::from_iter(children).into_iter().for_each(|(pid, _)| self.kill_replica(pid));
    }

    pub(super) fn kill_replica(&mut self, pid: Pid) {
        if self.is_dead(pid) {
            return;
        }
        self.summary.heads_killed += u32::from(pid == self.leader);
        self.processes[pid].role = Role::Dead;
        self.orphan_agents_of(pid);
        self.end_writers_of(pid);
    }

    /// It waits until the DVM can spare its leader.
    pub(super) fn strike_leader(&mut self, fault: LeaderFault, tries: u32) {
        if !self.are_replicas_whole() {
            let again = tries.checked_sub(1).map(|tries| Step::StrikeLeader(fault, tries));
            return again.into_iter().for_each(|step| self.retry_later(Event::Step(step)));
        }
        let pid = self.leader;
        let machine = self.processes[self.leader].machine;
        let (cause, cure, lasting) = match fault {
            LeaderFault::Drain => {
                return self.request(Request::Drain {
                    hosts: vec![name_of(machine)],
                    mode: DrainMode::NoWait,
                    deadline: None,
                });
            }
            LeaderFault::Sigterm => {
                let sigterm = Work::Replica(ReplicaInput::Sigterm);
                return self.schedule(Duration::ZERO, Event::In(pid, sigterm));
            }
            LeaderFault::Suspend(lasting) => return self.pause(pid, lasting),
            LeaderFault::PowerOff(lasting) => {
                (vec![Step::PowerOff(machine)], vec![Step::PowerOn(machine)], lasting)
            }
            LeaderFault::CutOff(ref company, lasting) => {
                let side = BTreeSet::from_iter(company.iter().copied().chain([machine]));
                let others = (0..self.machines.len()).filter(|machine| !side.contains(machine));
                let paths = others
                    .flat_map(|far| side.iter().flat_map(move |&near| [(near, far), (far, near)]));
                let paths = Vec::from_iter(paths.map(|(from, to)| (Some(from), Some(to))));
                (
                    paths.iter().copied().map(Step::Block).collect(),
                    paths.into_iter().map(Step::Unblock).collect(),
                    lasting,
                )
            }
        };
        cause.into_iter().for_each(|step| self.take_step(step));
        cure.into_iter().for_each(|step| self.schedule(lasting, Event::Step(step)));
        self.calm = self.calm.max(self.now + lasting);
    }

    /// Whether the DVM is lost, as it is if too many heads have died at once.
    pub(super) fn has_lost_majority(&self) -> bool {
        let is_alive = |id: &ReplicaId| !self.is_dead(self.replicas.pids[id]);
        let lacks_majority = |replica: &ReplicatedHead| {
            let voters = replica.voters();
            voters.iter().filter(|id| is_alive(id)).count() * 2 <= voters.len()
        };
        let views = self.processes.iter().filter_map(|process| match &process.role {
            Role::Replica(replica) if !replica.voters().is_empty() => Some(lacks_majority(replica)),
            _ => None,
        });
        self.is_replicated()
            && self.replicas.led + HOPELESS < self.now
            && views.reduce(|one, other| one || other).unwrap_or(true)
    }

    pub(super) fn write_file(&mut self, writer: &mut Writer, part: PartId, chunk: Chunk) {
        let file = self.replicas.files.entry((part.job(), chunk.rank)).or_default();
        let length = writer.bookmark.lengths.entry(chunk.rank.to_string().into()).or_default();
        writer.own.insert(chunk.rank);
        assert!(file.len() >= *length as usize, "output: a file is shorter than its bookmark");
        // A deposed leader's writer may wake after the job's end, when its files have been checked.
        if self.replicas.checked_files.contains(&part.job())
            && let Some(checked) = file.get(*length as usize)
        {
            assert_eq!(*checked, (part, chunk.clone()), "output: a finished file has changed");
        }
        file.resize((*length as usize + 1).max(file.len()), (part, chunk.clone()));
        file[*length as usize] = (part, chunk);
        *length += 1;
    }

    /// What the job's files hold, rank by rank, once its last writer has cut them to their lengths.
    /// Empty if they have been taken before.
    pub(super) fn take_files(&mut self, job: JobId, writer: Writer) -> Vec<(PartId, Chunk)> {
        for rank in writer.own {
            let length = writer.bookmark.lengths[OsStr::new(&rank.to_string())];
            self.replicas.files.entry((job, rank)).or_default().truncate(length as usize);
        }
        if !self.replicas.checked_files.insert(job) {
            return Vec::new();
        }
        let files = self.replicas.files.range((job, 0)..=(job, Rank::MAX));
        files.flat_map(|(_, chunks)| chunks).cloned().collect()
    }
}
