//! The head: the one place that decides which hosts belong to the DVM and what runs on them.
//!
//! Each file below adds one duty to [`Head`]. What must outlive a head is in the [`Ledger`].

mod attendance;
mod barrier;
mod clients;
mod drain;
mod ending;
mod exchange;
mod failure;
mod input;
mod job;
mod launch;
mod ledger;
mod life_cycle;
mod membership;
mod orders;
mod outlet;
mod output;
mod preload;
mod preparation;
mod restart;
mod resume;
mod scheduler;
mod session;
mod status;
mod survey;
mod transfer;
mod wiring;
mod worlds;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::client::{EventKind, Greeting, Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::needs::Fabric;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::pmix::Caller;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::tree::{Down, Lane, Origin, Payload, Report, Segment, ToDaemon, ToHead, Up};
use rlaunch_wire::{DaemonId, JobId, PartId, Position};

use self::attendance::Attendance;
use self::clients::Client;
use self::exchange::Gathering;
use self::launch::Launches;
pub use self::launch::Setback;
use self::ledger::Kept;
pub use self::ledger::{Ledger, Record};
use self::life_cycle::Phase;
use self::orders::LargeOrders;
use self::outlet::Outlet;
use self::session::Sessions;
use crate::Time;
use crate::time::Timers;

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    /// Otherwise the DVM ends with its first client's job.
    pub standing: bool,
    pub fanout: u32,
    pub policy: Policy,
    pub launch: LaunchPolicy,
    /// What all jobs need, besides their own.
    pub fabric: Fabric,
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
    /// Random, and the same for all the heads of one DVM.
    pub identity: u64,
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
    /// The agent has taken more of the rlaunch that is being copied to its host.
    Copying(AgentId),
    /// The setback counts only if its daemon had not come up.
    AgentEnded(AgentId, Setback),
    /// A probe was refused at all this daemon's addresses, by its host or by a firewall.
    Refused(DaemonId),
    /// Where the head can be dialled now.
    Addresses(Vec<SocketAddr>),
    Client(ClientId, Request),
    ClientGone(ClientId),
    /// Answers [`Action::ReadPiece`].
    Piece(JobId, u64, Result<Bytes, String>),
    /// Why the journal cannot be written, or that it can be again.
    Journal(Result<(), String>),
    /// The DVM is to end, for this reason.
    End(&'static str),
    Timeout,
}

impl Input {
    /// Whether leases and links depend on it. It may then pass any other input that is waiting.
    pub fn is_urgent(&self) -> bool {
        match self {
            Self::Child(_, message) => message.lane() == Lane::Lease,
            Self::ChildLost(_) | Self::Timeout => true,
            _ => false,
        }
    }
}

#[derive(Debug)]
pub enum Action {
    SendDown(Position, Down),
    StartAgent(HostSpec, Assignment),
    EndAgent(AgentId),
    Probe(DaemonId, Vec<SocketAddr>),
    Reply(ClientId, Reply),
    StartScribe(JobId),
    /// The piece with this number of the files that the job preloads.
    ReadPiece(JobId, Arc<JobRequest>, u64),
    /// New clients will find the DVM gone.
    StopListening,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Tick,
    /// The end of a backoff, or of the time that a host has to come up.
    Launch(Position),
    /// A lease runs out before the next tick.
    Lease(Position),
    Eviction(Position),
    JobTimeout(JobId),
    /// The job was called off, and has waited long enough for its hosts.
    Deadline(JobId),
    /// The end of a restart's delay, or of its wait for room.
    Restart(JobId),
    /// Nobody has come to attend the job.
    Attendant(JobId),
    Notes(JobId),
    Survey(ClientId),
    /// The others have outlived a rank that never finalized, or never joined them.
    Unfinalized(JobId),
    /// A PMIx request's own time limit.
    Call(Caller),
    /// The end of whatever the DVM's phase is waiting for.
    Phase,
}

#[derive(Debug)]
pub struct Head {
    settings: Settings,
    surroundings: Surroundings,
    /// Its addresses have changed since it was made.
    has_moved: bool,
    born: Time,
    now: Time,
    phase: Phase,
    ledger: Kept,
    journal_trouble: Option<String>,
    /// The longest that a daemon may take to give credentials back.
    release_time: Duration,
    sessions: Sessions,
    large_orders: LargeOrders,
    /// How many daemons have each host as their parent.
    dependants: BTreeMap<Position, u32>,
    launches: Launches,
    /// The agents that have not ended.
    agents: BTreeSet<AgentId>,
    children: BTreeSet<Position>,
    draining: BTreeSet<Position>,
    attendance: BTreeMap<JobId, Attendance>,
    /// Whether a job may have become able to start.
    worth_a_look: bool,
    /// The jobs that may have become able to finish.
    ending: BTreeSet<JobId>,
    gatherings: Vec<Gathering>,
    clients: BTreeMap<ClientId, Client>,
    followers: BTreeSet<ClientId>,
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
        let mut head = Self::with(now, settings, surroundings, Ledger::default(), 0);
        head.start(hosts);
        head.advance();
        head
    }

    /// Takes over from a head that died, with the ledger that its records give.
    pub fn resume(
        now: Time,
        settings: Settings,
        surroundings: Surroundings,
        ledger: Ledger,
    ) -> Self {
        let epoch = ledger.head.epoch + 1;
        let mut head = Self::with(now, settings, surroundings, ledger, epoch);
        head.take_over();
        head.advance();
        head
    }

    fn with(
        now: Time,
        settings: Settings,
        surroundings: Surroundings,
        ledger: Ledger,
        epoch: u32,
    ) -> Self {
        let mut ledger = Kept::new(ledger, settings.standing);
        ledger.commit(Record::Head(Greeting { identity: surroundings.identity, epoch }));
        let mut timers = Timers::new();
        timers.set(Timer::Tick, now + settings.policy.tick());
        Self {
            rng: fastrand::Rng::with_seed(surroundings.identity ^ u64::from(epoch)),
            settings,
            surroundings,
            has_moved: false,
            born: now,
            now,
            phase: Phase::Running,
            ledger,
            journal_trouble: None,
            release_time: Duration::ZERO,
            sessions: Sessions::default(),
            large_orders: LargeOrders::default(),
            dependants: BTreeMap::new(),
            launches: Launches::default(),
            agents: BTreeSet::new(),
            children: BTreeSet::new(),
            draining: BTreeSet::new(),
            attendance: BTreeMap::new(),
            worth_a_look: false,
            ending: BTreeSet::new(),
            gatherings: Vec::new(),
            clients: BTreeMap::new(),
            followers: BTreeSet::new(),
            timers,
            out: Outlet::default(),
        }
    }

    /// Whether the DVM runs on with no daemon left.
    pub fn is_deserted(&self) -> bool {
        self.phase.is_running() && self.sessions.is_empty()
    }

    pub fn greeting(&self) -> Greeting {
        self.ledger.head
    }

    /// What has been decided since the last call. The driver must journal it, all or nothing,
    /// before it carries out any action.
    pub fn take_records(&mut self) -> Vec<Record> {
        self.ledger.take_records()
    }

    /// [`Ledger::length`], with all the records that have been taken.
    pub fn ledger_length(&self) -> u64 {
        self.ledger.length()
    }

    /// One record that stands for all that have been taken.
    pub fn snapshot(&self) -> Record {
        Record::Snapshot(Box::new((*self.ledger).clone()))
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.out.actions.pop_front()
    }

    /// The next action, if it is an [`Action::StartAgent`].
    pub fn poll_launch(&mut self) -> Option<(HostSpec, Assignment)> {
        match self.out.actions.pop_front_if(|action| matches!(action, Action::StartAgent(..)))? {
            Action::StartAgent(host, assignment) => Some((host, assignment)),
            _ => None,
        }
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
            Input::Copying(agent) => self.extend_launch(agent),
            Input::AgentEnded(agent, setback) => {
                self.agents.remove(&agent);
                self.fail_launch(agent, setback);
                self.probe(agent.position);
            }
            Input::Refused(daemon) => self.handle_refusal(daemon),
            Input::Addresses(addresses) => self.handle_addresses(addresses),
            Input::Client(client, request) => self.handle_request(client, request),
            Input::ClientGone(client) => self.forget_client(client),
            Input::Piece(job, number, piece) => self.send_piece(job, number, piece),
            Input::Journal(health) => self.handle_journal(health.err()),
            Input::End(reason) => self.wind_down(reason),
            Input::Timeout => {}
        }
        self.advance();
    }

    /// Moves on whatever the last input may have unblocked.
    fn advance(&mut self) {
        self.start_launches();
        self.advance_drains();
        self.advance_start_up();
        self.finish_jobs();
        self.schedule();
        self.finish_jobs();
        self.answer_waiting_clients();
        self.advance_shutdown();
    }

    /// Jobs that run are worth more than a journal, so they go on. New ones are refused.
    fn handle_journal(&mut self, trouble: Option<String>) {
        match (std::mem::replace(&mut self.journal_trouble, trouble.clone()), trouble) {
            (None, Some(trouble)) => self.event(EventKind::JournalFailed, None, None, trouble),
            (Some(_), None) => {
                self.event(
                    EventKind::JournalRestored,
                    None,
                    None,
                    "the journal can be written again".into(),
                );
            }
            _ => {}
        }
    }

    fn handle_timers(&mut self) {
        while let Some((timer, late)) = self.timers.pop_due(self.now) {
            match timer {
                Timer::Tick => {
                    self.timers.set(Timer::Tick, self.now + self.settings.policy.tick());
                    self.check_leases(late);
                    self.show_progress();
                    self.show_preloads();
                }
                Timer::Launch(position) => self.handle_launch_timer(position),
                // A head that was paused leaves it to the tick, which makes up for the pause.
                Timer::Lease(_) if late > self.settings.policy.tick() / 2 => {}
                Timer::Lease(position) => self.check_lease(position, Duration::ZERO),
                Timer::Eviction(position) => self.evict(position),
                Timer::Restart(_) => self.reconsider(),
                Timer::Attendant(job) => self.detach(job),
                Timer::Notes(job) => self.tell_notes(job),
                Timer::Survey(_) => {}
                Timer::JobTimeout(job) => self.time_out(job),
                Timer::Deadline(job) => self.handle_deadline(job),
                Timer::Unfinalized(job) => self.fail_unfinalized(job),
                Timer::Call(caller) => self.time_out_call(caller),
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
        let part = |attempt| PartId { attempt, position: daemon.position };
        match (message, self.sessions.of(daemon)) {
            (ToHead::Join { profile, renewal, outlived }, _) => {
                self.join(child, renewal, profile, outlived);
            }
            // Nothing counts that comes from an incarnation that has been written off.
            (_, None) => {}
            (ToHead::OrdersAck(ack), Some(session)) => {
                self.out.send_orders(daemon, session.orders.handle_ack(ack));
            }
            (ToHead::Report(segment), Some(_)) => self.receive_report(daemon, segment),
            (ToHead::Output(attempt, segment), Some(_)) => {
                self.receive_output(part(attempt), segment)
            }
            (ToHead::OutputWaits { attempt, end }, Some(_)) => {
                self.handle_waiting_output(part(attempt), end)
            }
            (ToHead::StdinAck(attempt, ack), Some(_)) => self.handle_stdin_ack(part(attempt), ack),
            (ToHead::PiecesAck(Payload::Files(job), ack), Some(_)) => {
                self.handle_preload_ack(job, daemon.position, ack)
            }
            (ToHead::PiecesAck(Payload::Order(number), ack), Some(_)) => {
                self.handle_large_order_ack(number, daemon.position, ack)
            }
        }
    }

    fn receive_report(&mut self, daemon: DaemonId, segment: Segment<Report>) {
        let Some(session) = self.sessions.of(daemon) else { return };
        let is_piece = matches!(segment, Segment::Item(_, Report::Piece { .. }));
        let (report, ack) = session.receive_report(segment);
        if is_piece {
            self.excuse_ranks_on(daemon.position);
        }
        ack.into_iter().for_each(|ack| self.out.send(daemon, ToDaemon::ReportsAck(ack)));
        match report {
            Some(Report::Job(attempt, report)) => {
                self.handle_job_report(PartId { attempt, position: daemon.position }, report);
            }
            Some(Report::Vacated(job, warnings)) => {
                self.handle_vacated(job, daemon.position, warnings)
            }
            Some(Report::Answer(client, answer)) => {
                self.pass_answer_on(ClientId(client), daemon.position, answer)
            }
            Some(Report::Retiring) => self.retire(daemon.position),
            Some(Report::Piece { .. }) | None => {}
        }
    }
}
