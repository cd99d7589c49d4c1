//! The head: the one place that decides which hosts belong to the DVM and what runs on them.
//!
//! Each file below adds one duty to [`Head`].

mod barrier;
mod clients;
mod drain;
mod host;
mod job;
mod launch;
mod life_cycle;
mod membership;
mod outlet;
mod scheduler;
mod status;
mod streams;
mod wiring;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::tree::{Down, Origin, Renewal, Report, Segment, ToDaemon, ToHead, Up};
use rlaunch_wire::{DaemonId, JobId, Position};

use self::clients::Client;
use self::host::Hosts;
use self::launch::LaunchQueue;
use self::life_cycle::Phase;
use self::outlet::Outlet;
use self::scheduler::Jobs;
use self::status::EventLog;
use crate::Time;
use crate::delivery::Arrival;
use crate::time::Timers;

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    /// Otherwise the DVM ends with its first client's job.
    pub standing: bool,
    pub fanout: u32,
    pub policy: Policy,
    pub launch: LaunchPolicy,
}

#[derive(Clone, Copy, Debug)]
pub struct LaunchPolicy {
    pub concurrency: u32,
    pub timeout: Duration,
    pub attempts: Tries,
    /// `None` means all.
    pub min_hosts: Option<u32>,
}

/// What the head knows of the process that it runs in.
#[derive(Clone, Debug)]
pub struct Surroundings {
    pub host: String,
    pub pid: u32,
    pub addresses: Vec<SocketAddr>,
    /// The date at which the head was made.
    pub date: SystemTime,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub u64);

impl ClientId {
    /// The front end that started the head.
    pub const FIRST: Self = Self(0);
}

/// One run of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentId {
    pub position: Position,
    pub launch: u32,
}

impl AgentId {
    fn all_of(position: Position) -> RangeInclusive<Self> {
        Self { position, launch: 0 }..=Self { position, launch: u32::MAX }
    }
}

impl From<DaemonId> for AgentId {
    fn from(daemon: DaemonId) -> Self {
        Self { position: daemon.position, launch: daemon.incarnation.launch }
    }
}

#[derive(Debug)]
pub enum Input {
    Child(Position, Up),
    ChildLost(Position),
    Notice(AgentId, Notice),
    AgentEnded {
        agent: AgentId,
        reason: String,
        worth_retrying: bool,
    },
    /// A probe found that nothing listens at this daemon's addresses.
    Refused(DaemonId),
    Client(ClientId, Request),
    ClientGone(ClientId),
    Sigterm,
    Timeout,
}

#[derive(Debug)]
pub enum Action {
    SendDown(Position, Down),
    StartAgent(HostSpec, Assignment),
    EndAgent(AgentId),
    Probe(DaemonId, Vec<SocketAddr>),
    Reply(ClientId, Reply),
    /// New clients will find the DVM gone.
    StopListening,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Tick,
    /// The end of a backoff, or of the time that a host has to come up.
    Launch(Position),
    JobTimeout(JobId),
    /// The others have outlived a rank that never finalized.
    Unfinalized(JobId),
    /// The end of whatever the DVM's phase is waiting for.
    Phase,
}

#[derive(Debug)]
pub struct Head {
    settings: Settings,
    surroundings: Surroundings,
    born: Time,
    now: Time,
    phase: Phase,
    hosts: Hosts,
    launches: LaunchQueue,
    /// The agents that have not ended.
    agents: BTreeSet<AgentId>,
    children: BTreeSet<Position>,
    draining: BTreeSet<Position>,
    jobs: Jobs,
    clients: BTreeMap<ClientId, Client>,
    events: EventLog,
    timers: Timers<Timer>,
    out: Outlet,
    rng: fastrand::Rng,
}

impl Head {
    pub fn new(
        now: Time,
        settings: Settings,
        surroundings: Surroundings,
        hosts: Vec<HostSpec>,
    ) -> Self {
        let mut head = Self {
            rng: fastrand::Rng::with_seed(surroundings.seed),
            settings,
            surroundings,
            born: now,
            now,
            phase: Phase::Running,
            hosts: Hosts::default(),
            launches: LaunchQueue::default(),
            agents: BTreeSet::new(),
            children: BTreeSet::new(),
            draining: BTreeSet::new(),
            jobs: Jobs::default(),
            clients: BTreeMap::new(),
            events: EventLog::default(),
            timers: Timers::new(),
            out: Outlet::default(),
        };
        head.timers.set(Timer::Tick, now + head.settings.policy.tick());
        head.start(hosts);
        head.advance();
        head
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.out.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Time {
        self.timers.next()
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        self.now = now;
        self.handle_timers();
        match input {
            Input::Child(child, message) => self.receive(child, message),
            Input::ChildLost(child) => drop(self.children.remove(&child)),
            Input::Notice(agent, notice) => self.handle_notice(agent, notice),
            Input::AgentEnded { agent, reason, worth_retrying } => {
                self.agents.remove(&agent);
                self.fail_launch(agent, reason, worth_retrying);
                self.probe_if_agent_gone(agent.position);
            }
            Input::Refused(daemon) => self.handle_refusal(daemon),
            Input::Client(client, request) => self.handle_request(client, request),
            Input::ClientGone(client) => self.forget_client(client),
            Input::Sigterm => self.wind_down("the head got SIGTERM"),
            Input::Timeout => {}
        }
        self.advance();
    }

    /// Moves on whatever the last input may have unblocked.
    fn advance(&mut self) {
        self.start_launches();
        self.advance_drains();
        self.advance_start_up();
        self.schedule();
        self.answer_waiting_clients();
        self.advance_shutdown();
    }

    fn handle_timers(&mut self) {
        while let Some((timer, late)) = self.timers.pop_due(self.now) {
            match timer {
                Timer::Tick => {
                    self.timers.set(Timer::Tick, self.now + self.settings.policy.tick());
                    self.check_leases(late);
                    self.show_progress();
                }
                Timer::Launch(position) => self.handle_launch_timer(position),
                Timer::JobTimeout(job) => self.time_out(job),
                Timer::Unfinalized(job) => self.fail_unfinalized(job),
                Timer::Phase => self.handle_phase_timer(),
            }
        }
    }

    fn receive(&mut self, child: Position, message: Up) {
        match message {
            _ if self.phase.is_closing() => self.out.send_down(child, Down::Shutdown),
            Up::Attach => {
                self.children.insert(child);
                self.out.send_down(child, Down::Accept);
            }
            Up::Ping(renewal) => {
                self.out.send_down(child, Down::Pong);
                self.renew(child, renewal);
            }
            Up::Renewals(renewals) => self.renew(child, renewals),
            Up::ToHead(origin, message) => self.receive_from(child, origin, message),
        }
    }

    fn receive_from(&mut self, child: Position, origin: Origin, message: ToHead) {
        self.out.routes.learn(origin, child);
        let daemon = origin.daemon;
        match (message, self.hosts.session_of(daemon)) {
            (ToHead::Join { profile, parent, stamp }, _) => {
                self.join(child, Renewal { origin, parent, stamp }, profile);
            }
            // Nothing counts that comes from an incarnation that has been written off.
            (_, None) => {}
            (ToHead::OrdersAck(ack), Some(session)) => {
                self.out.send_orders(daemon, session.orders.handle_ack(ack));
            }
            (ToHead::Report(segment), Some(_)) => self.receive_report(daemon, segment),
            (ToHead::Output(job, segment), Some(_)) => self.receive_output(daemon, job, segment),
            (ToHead::StdinAck(job, ack), Some(_)) => self.handle_stdin_ack(daemon, job, ack),
        }
    }

    fn receive_report(&mut self, daemon: DaemonId, segment: Segment<Report>) {
        let Some(session) = self.hosts.session_of(daemon) else { return };
        match session.reports.accept_and_consume(segment) {
            Arrival::Next(Report::Job(job, report)) => {
                self.handle_job_report(daemon.position, job, report);
            }
            Arrival::Next(Report::Retiring) => self.retire(daemon.position),
            Arrival::Probed(ack) => self.out.send(daemon, ToDaemon::ReportsAck(ack)),
            Arrival::OutOfTurn => {}
        }
    }
}
