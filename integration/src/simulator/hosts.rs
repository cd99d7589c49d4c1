//! Machines, agents and keepers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rlaunch_core::daemon::Hangup;
use rlaunch_core::head::{self, AgentId};
use rlaunch_core::{Time, daemon};
use rlaunch_wire::bootstrap::{Assignment, Predecessor};
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::Tries;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{Profile, ReplicaContact};
use rlaunch_wire::{AttemptId, JobId, ProcessId};

use super::fetch::Fetch;
use super::preload::Folder;
use super::ranks::Job;
use super::scenario::machine_named;
use super::tasks::HostExecutor;
use super::{Event, MachineId, Pid, Role, World, network};

#[derive(Default)]
pub(super) struct Machine {
    pub is_off: bool,
    /// An operator has seen to it, and it passes all health checks.
    pub is_repaired: bool,
    pub firewall: network::Firewall,
    pub agents: Vec<AgentId>,
    pub interface: network::Interface,
}

/// One run of the agent, and the keeper at its far end.
pub(super) struct Keeper {
    /// The one that has run the agent.
    pub head: Pid,
    machine: MachineId,
    assignment: Assignment,
    pub daemon: Option<Pid>,
    deadline: Time,
    /// What the agent has yet to carry to the head.
    unsaid: VecDeque<head::HeadInput>,
    /// The agent whose pipes it has: its own, until it is rejoined.
    pub pipes: AgentId,
    pub agent_ended: bool,
    /// The head that ran its agent has died, so nobody reads what it says.
    is_orphan: bool,
    pub agent_hangs: bool,
}

impl Keeper {
    pub fn respawn(&self) -> u32 {
        self.assignment.id.incarnation.respawn
    }

    /// Whether what is written to this agent's pipes arrives, while the network is up.
    pub fn is_heard(&self) -> bool {
        !(self.agent_ended || self.is_orphan || self.agent_hangs)
    }
}

pub(super) struct Daemon {
    pub core: daemon::Daemon,
    pub agent: AgentId,
    pub jobs: BTreeMap<AttemptId, Job>,
    pub executors: BTreeMap<AttemptId, HostExecutor>,
    pub fetches: BTreeMap<AttemptId, Fetch>,
    /// The parts that are to tell when a rank waits for input.
    pub watched: BTreeSet<AttemptId>,
    pub jobs_run: usize,
    /// The most that it can still keep of the requests that front ends have asked it to pass on.
    pub request_bytes: usize,
    pub folders: BTreeMap<JobId, Folder>,
}

fn ended(agent: AgentId) -> head::HeadInput {
    let status = rlaunch_wire::job::ExitStatus::Code(255);
    let exit = head::AgentExit { agent: "ssh".into(), status, last_lines: Vec::new() };
    head::HeadInput::AgentEnded { agent, error: head::LaunchError::AgentEnded(exit) }
}

impl World {
    pub(super) fn start_agent(&mut self, head: Pid, host: &str, mut assignment: Assignment) {
        let machine = machine_named(host);
        let agent = AgentId::from(assignment.id);
        // As in a DVM for one job, which the scenarios do not have.
        assignment.starts_on_pipe = self.scenario.seed.is_multiple_of(2) && !self.is_replicated();
        let keeper = Keeper {
            head,
            machine,
            assignment: assignment.clone(),
            daemon: None,
            deadline: Time::NEVER,
            unsaid: VecDeque::new(),
            pipes: agent,
            agent_ended: false,
            is_orphan: false,
            agent_hangs: false,
        };
        self.keepers.insert(agent, keeper);
        self.machines[machine].agents.push(agent);
        let delay = self.up_to(100);
        self.schedule(delay, Event::AgentArrives(assignment.into()));
    }

    /// Even if its agent has been ended meanwhile, which is how a host comes to have two daemons.
    pub(super) fn start_keeper(&mut self, assignment: Assignment) {
        let lives = |old: &Predecessor| old.is_member && !self.is_dead(old.process.pid as Pid);
        if !self.is_agent_connected(assignment.id.into()) {
            self.end_agent(assignment.id.into());
        } else if let Some(old) = assignment.predecessor.filter(lives) {
            match self.scenario.transports.contains(&Transport::Agent) {
                true => self.rejoin(old.process.pid as Pid, assignment.id.into()),
                false => self.end_keeper(assignment.id.into()),
            }
        } else {
            self.start_daemon(assignment.id.into());
        }
    }

    fn is_agent_connected(&self, agent: AgentId) -> bool {
        let Keeper { head, machine, .. } = self.keepers[&agent];
        self.connected(self.processes[head].machine, machine)
    }

    fn rejoin(&mut self, pid: Pid, agent: AgentId) {
        let original = self.daemon(pid).unwrap().agent;
        let old = std::mem::replace(&mut self.keepers.get_mut(&original).unwrap().pipes, agent);
        self.summary.rejoins += 1;
        self.say(
            agent,
            head::HeadInput::Notice { agent, notice: Notice::Rejoined(original.launch) },
        );
        self.tell_daemon(pid, daemon::DaemonInput::Rejoined);
        self.break_links_through(old);
        if old != original {
            self.say(old, ended(old));
        }
        if self.keepers[&agent].agent_ended {
            self.tell_daemon(pid, daemon::DaemonInput::Hangup(Hangup::ByAgent));
        }
    }

    /// The daemon that has this agent's pipes.
    fn daemon_behind(&self, agent: AgentId) -> Option<Pid> {
        let keepers = self.machines[self.keepers[&agent].machine].agents.iter();
        keepers.map(|id| &self.keepers[id]).find_map(|it| it.daemon.filter(|_| it.pipes == agent))
    }

    fn start_daemon(&mut self, agent: AgentId) {
        let pid = self.processes.len();
        let clock_ahead = self.up_to(1 << 30);
        let seed = self.rng.u64(..);
        let keeper = self.keepers.get_mut(&agent).unwrap();
        (keeper.daemon, keeper.deadline) = (Some(pid), Time::NEVER);
        let profile = Profile {
            addresses: vec![network::address_of(pid)],
            pid: pid as u32,
            has_fabric: false,
            shape: self.scenario.hardware_of(keeper.machine).shape(),
            log: None,
            process: ProcessId { pid: pid as u32, ..ProcessId::default() },
            transports: self.scenario.transports.clone(),
        };
        let core =
            daemon::Daemon::new(self.now + clock_ahead, keeper.assignment.clone(), profile, seed);
        let machine = keeper.machine;
        let pipes = keeper.pipes;
        let daemon = Daemon {
            core,
            agent,
            jobs: BTreeMap::new(),
            executors: BTreeMap::new(),
            fetches: BTreeMap::new(),
            watched: BTreeSet::new(),
            jobs_run: 0,
            request_bytes: 0,
            folders: BTreeMap::new(),
        };
        self.notice_daemon_on(machine);
        self.spawn(machine, Role::Daemon(daemon.into()), clock_ahead);
        if self.keepers[&pipes].agent_ended {
            self.tell_daemon(pid, daemon::DaemonInput::Hangup(Hangup::ByAgent));
        }
    }

    pub(super) fn end_agent(&mut self, agent: AgentId) {
        let keeper = self.keepers.get_mut(&agent).unwrap();
        if !std::mem::replace(&mut keeper.agent_ended, true) {
            let head = keeper.head;
            let is_orphan = keeper.is_orphan;
            self.break_links_through(agent);
            if let Some(pid) = self.daemon_behind(agent) {
                self.tell_daemon(pid, daemon::DaemonInput::Hangup(Hangup::ByAgent));
            }
            if !is_orphan {
                self.tell_head(head, ended(agent));
            }
        }
    }

    pub(super) fn orphan_agents_of(&mut self, head: Pid) {
        self.keepers.values_mut().for_each(|keeper| keeper.is_orphan |= keeper.head == head);
    }

    /// The head and its keeper have exited.
    pub(super) fn hang_up_on_agents(&mut self) {
        let connected =
            self.keepers.values().filter(|keeper| !self.keepers[&keeper.pipes].agent_ended);
        for pid in Vec::from_iter(connected.filter_map(|keeper| keeper.daemon)) {
            self.tell_daemon(pid, daemon::DaemonInput::Hangup(Hangup::ByHead));
        }
    }

    fn say(&mut self, agent: AgentId, input: head::HeadInput) {
        self.keepers.get_mut(&agent).unwrap().unsaid.push_back(input);
        let delay = self.latency() * 2;
        self.schedule(delay, Event::AgentSpeaks(agent));
    }

    pub(super) fn deliver_from_agent(&mut self, agent: AgentId) {
        if !self.keepers[&agent].is_heard() {
            return;
        } else if !self.is_agent_connected(agent) {
            return self.retry_later(Event::AgentSpeaks(agent));
        }
        match self.keepers.get_mut(&agent).unwrap().unsaid.pop_front().unwrap() {
            head::HeadInput::AgentEnded { .. } => self.end_agent(agent),
            notice => self.tell_head(self.keepers[&agent].head, notice),
        }
    }

    pub(super) fn feed_keeper(&mut self, pid: Pid, deadline: Time, respawns: Tries) {
        let left = deadline - (self.now + self.processes[pid].clock_ahead);
        let agent = self.daemon(pid).unwrap().agent;
        let keeper = self.keepers.get_mut(&agent).unwrap();
        keeper.assignment.respawns = respawns;
        if std::mem::replace(&mut keeper.deadline, self.now + left) > self.now + left {
            self.schedule(left, Event::KeeperWakes(agent));
        }
    }

    pub(super) fn tell_keeper_of(&mut self, pid: Pid, replicas: Vec<ReplicaContact>) {
        let agent = self.daemon(pid).unwrap().agent;
        self.keepers.get_mut(&agent).unwrap().assignment.replicas = replicas;
    }

    pub(super) fn enforce_deadline(&mut self, agent: AgentId) {
        let Keeper { daemon: Some(pid), deadline, .. } = self.keepers[&agent] else { return };
        match deadline - self.now {
            Duration::ZERO => self.crash(pid, "stopped answering"),
            _ if deadline == Time::NEVER => {}
            left => self.schedule(left, Event::KeeperWakes(agent)),
        }
    }

    /// Its ranks and tasks go with it.
    fn bury(&mut self, pid: Pid) -> AgentId {
        let Role::Daemon(daemon) = std::mem::replace(&mut self.processes[pid].role, Role::Dead)
        else {
            unreachable!("only a keeper's own daemon is buried");
        };
        self.keepers.get_mut(&daemon.agent).unwrap().daemon = None;
        self.truth.observe_death(pid);
        self.summary.tasks_cut_short += self.task_truth.observe_death(pid);
        self.kill_replica_of(pid);
        daemon.agent
    }

    pub(super) fn crash(&mut self, pid: Pid, how: &str) {
        let agent = self.bury(pid);
        let assignment = &mut self.keepers.get_mut(&agent).unwrap().assignment;
        let respawn = assignment.id.incarnation.respawn;
        let is_spent = assignment.respawns.is_spent();
        assignment.respawns = assignment.respawns.less(1);
        assignment.id.incarnation.respawn += 1;
        self.notify(agent, Notice::Crashed { respawn, how: how.into() });
        if is_spent { self.end_keeper(agent) } else { self.start_daemon(agent) }
    }

    pub(super) fn leave(&mut self, pid: Pid) {
        let agent = self.bury(pid);
        self.end_keeper(agent);
    }

    fn notify(&mut self, keeper: AgentId, notice: Notice) {
        let agent = self.keepers[&keeper].pipes;
        self.say(agent, head::HeadInput::Notice { agent, notice });
    }

    fn end_keeper(&mut self, agent: AgentId) {
        self.notify(agent, Notice::Gone);
        self.close_pipes(agent);
    }

    pub(super) fn kill_with_keeper(&mut self, pid: Pid) {
        let agent = self.bury(pid);
        self.close_pipes(agent);
    }

    fn close_pipes(&mut self, keeper: AgentId) {
        for agent in BTreeSet::from([keeper, self.keepers[&keeper].pipes]) {
            self.say(agent, ended(agent));
        }
    }
}
