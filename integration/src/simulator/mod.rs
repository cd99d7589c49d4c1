//! A deterministic simulator: the real head and daemon state machines, on a made-up clock,
//! network and set of hosts.
//!
//! A seed picks the hosts, the jobs and the faults. When the faults stop, everything must finish.
//! Whatever breaks a promise panics, and the same seed does so again.

mod agenda;
mod cases;
mod checks;
mod faults;
mod fetch;
mod front_ends;
mod head;
mod hosts;
mod lines;
mod network;
mod preload;
mod ranks;
mod remote;
mod replicas;
mod scenario;
mod site;
mod situations;
mod stored;
mod tasks;
mod weight;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Debug;
use std::sync::Once;
use std::time::Duration;

use rlaunch_core::head::{AgentId, Head, HeadInput};
use rlaunch_core::replicated::{ReplicaInput, ReplicatedHead};
use rlaunch_core::{Time, daemon};
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::client::Request;
use rlaunch_wire::replica::{PeerMessage, ReplicaId, Roster};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::{AttemptId, DaemonId, JobId, Rank, frame};

use self::agenda::Agenda;
use self::checks::Truth;
use self::front_ends::{FrontEndId, FrontEnds};
use self::head::Journal;
use self::hosts::{Keeper, Machine};
use self::lines::Lines;
use self::network::{Firewall, Network, PipeId};
use self::replicas::Replicas;
use self::scenario::Step;
pub use self::scenario::{Scenario, default_settings};
use self::situations::Recent;
pub use self::situations::Situation;
use self::tasks::{TaskTruth, TaskWork};
pub use self::weight::{Traffic, Weight, weigh, weigh_tasks};

/// Long enough for every backoff, lease and reconnect of any scenario to run out.
const CALM: Duration = Duration::from_secs(600);

/// Checking a head's invariants takes time in proportion to the DVM's size. So the head of N hosts,
/// if that is more than this, is checked at every Nth event and not after each input.
const MAX_HOSTS_FOR_EVERY_CHECK: usize = 64;

/// An index into [`World::processes`].
type Pid = usize;
/// The first one.
const HEAD: Pid = 0;
/// The first head's machine is 0, and `hostN` is N.
type MachineId = usize;

/// What a run came to. Two runs of one seed give the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub events: u64,
    pub messages: u64,
    pub jobs_succeeded: u32,
    pub jobs_failed: u32,
    pub hosts_lost: u32,
    pub rewires: u32,
    pub restarts: u32,
    pub heads_killed: u32,
    pub leaders_changed: u32,
    /// Too many heads died at once, and the DVM with them.
    pub has_lost_majority: bool,
    pub jobs_abandoned: u32,
    pub tasks_succeeded: u32,
    /// The tries that have died with their daemons.
    pub tasks_cut_short: u32,
    pub lists_resumed: u32,
    /// The lists that have run to their ends, with or without failures.
    pub lists_finished: u32,
    pub cordons: u32,
    pub resizes: u32,
    pub hosts_fenced: u32,
    /// How many were made with each of [`Transport::ALL`].
    pub links: [u32; 4],
    pub rejoins: u32,
    /// How often a front end has called a daemon again.
    pub redials: u32,
    /// The jobs that have succeeded for a front end that has had to call again.
    pub jobs_kept: u32,
    /// The jobs that have succeeded with files to fetch.
    pub jobs_fetched: u32,
    /// The front ends that have given up, or have come back to a job that was detached.
    pub front_ends_lost: u32,
    /// In the order in which the jobs ended.
    pub exit_codes: Vec<u8>,
    pub situations: BTreeSet<Situation>,
    pub simulated: Duration,
}

#[derive(Debug)]
enum Event {
    Step(Step),
    /// Something that a process does only when it is running.
    In(Pid, Work),
    Resume(Pid),
    Dial(network::LinkId, Transport),
    Pump(PipeId),
    /// By this head.
    Probe(Pid, DaemonId, Pid, Transport, Roster),
    Peer(Pid, Pid, PeerMessage),
    AgentArrives(Box<Assignment>),
    /// Over the agent's TCP connection, which waits out a partition.
    AgentSpeaks(AgentId),
    KeeperWakes(AgentId),
    Hear(FrontEndId),
    Read(FrontEndId),
    LookAtLine(FrontEndId),
    FrontEndDies(FrontEndId),
    FenceEnds(site::FenceRun),
}

#[derive(Debug)]
enum Work {
    /// For the head of this epoch.
    Head(u32, HeadInput),
    Replica(ReplicaInput),
    Daemon(daemon::DaemonInput),
    Alarm(Time),
    Rank(AttemptId, Rank),
    Tasks(AttemptId, TaskWork),
    /// The disk has taken a piece of this job's files.
    Stored(JobId),
    /// The disk has given a chunk of the files that this part sends back.
    Fetch(AttemptId),
}

struct Process {
    machine: MachineId,
    role: Role,
    /// No two clocks agree.
    clock_ahead: Duration,
    alarm: Time,
    /// What has piled up while it is stopped.
    paused: Option<VecDeque<Work>>,
}

enum Role {
    Head(Box<Head>),
    Replica(Box<ReplicatedHead>),
    Daemon(Box<hosts::Daemon>),
    Dead,
}

struct World {
    scenario: Scenario,
    rng: fastrand::Rng,
    now: Time,
    agenda: Agenda<Event>,
    processes: Vec<Process>,
    machines: Vec<Machine>,
    keepers: BTreeMap<AgentId, Keeper>,
    network: Network,
    /// All that have ever been one, and the one that front ends call.
    heads: BTreeSet<Pid>,
    leader: Pid,
    journal: Journal,
    replicas: Replicas,
    /// When the last fault ends.
    calm: Time,
    is_ending: bool,
    /// The head's costs are being measured, which a check of its invariants would disturb.
    is_weighing: bool,
    is_tracing: bool,
    front_ends: FrontEnds,
    lines: Lines,
    truth: Truth,
    task_truth: TaskTruth,
    recent: Recent,
    summary: Summary,
}

/// Set `RLAUNCH_SIM_TRACE` to see each event.
pub fn run(scenario: Scenario) -> Summary {
    name_seed_on_panic(scenario.seed);
    let mut world = World::new(scenario);
    world.request(Request::AwaitStart);
    world.run_until("the DVM starts", World::all_answered);

    let start = world.now;
    let steps = std::mem::take(&mut world.scenario.steps);
    world.calm = start + steps.iter().map(|&(at, _)| at).max().unwrap_or_default();
    steps
        .into_iter()
        .for_each(|(at, step)| world.schedule(start + at - world.now, Event::Step(step)));
    world.run_until("the faults stop", |world| world.now > world.calm);
    world.run_until("every job and request ends", World::all_answered);
    world.machines.iter_mut().for_each(|machine| machine.firewall = Firewall::Open);
    world.run_until("the tree comes to rest", World::is_at_rest);
    world.summary.tasks_succeeded = world.task_truth.succeeded();
    world.summary.simulated = world.now - start;
    world.run_until("no host keeps a job's files", World::is_cleaned_up);
    if world.has_lost_majority() {
        world.truth.check_that_no_rank_runs();
        world.task_truth.check_that_no_task_runs();
        return Summary { has_lost_majority: true, ..world.summary };
    }

    world.journal.fuse = None;
    world.request(Request::Shutdown { force: false });
    world.is_ending = true;
    world.run_until("no process is left", |world| {
        world.processes.iter().all(|p| matches!(p.role, Role::Dead))
    });
    world.summary
}

/// Through a hook, since a release build does not unwind.
fn name_seed_on_panic(seed: u64) {
    thread_local!(static SEED: Cell<Option<u64>> = const { Cell::new(None) });
    static HOOK: Once = Once::new();
    SEED.set(Some(seed));
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            SEED.get().inspect(|seed| eprintln!("the simulator's seed was {seed}"));
        }));
    });
}

impl World {
    fn new(scenario: Scenario) -> Self {
        let mut world = Self {
            rng: fastrand::Rng::with_seed(scenario.seed),
            now: Time::default(),
            agenda: Agenda::new(),
            processes: Vec::new(),
            machines: (0..=scenario.hosts + scenario::SPARE_HOSTS)
                .map(|_| Machine::default())
                .collect(),
            keepers: BTreeMap::new(),
            network: Network::default(),
            heads: [HEAD].into(),
            leader: HEAD,
            journal: Journal::default(),
            replicas: Replicas::default(),
            calm: Time::default(),
            is_ending: false,
            is_weighing: false,
            is_tracing: std::env::var_os("RLAUNCH_SIM_TRACE").is_some(),
            front_ends: FrontEnds::default(),
            lines: Lines::default(),
            truth: Truth::default(),
            task_truth: TaskTruth::default(),
            recent: Recent::default(),
            summary: Summary::default(),
            scenario,
        };
        for &(machine, firewall) in &world.scenario.firewalls {
            world.machines[machine].firewall = firewall;
        }
        if world.is_replicated() {
            world.start_replica(ReplicaId::FIRST, 0, None);
        } else {
            let Scenario { seed, ref settings, .. } = world.scenario;
            let info = head::head_info(seed, 0, world.now);
            let hosts = world.scenario.host_list();
            let head = Head::new(world.now, settings.clone(), info, hosts);
            world.spawn(0, Role::Head(head.into()), Duration::ZERO);
        }
        world
    }

    fn spawn(&mut self, machine: MachineId, role: Role, clock_ahead: Duration) {
        self.processes.push(Process {
            machine,
            role,
            clock_ahead,
            alarm: Time::NEVER,
            paused: None,
        });
        self.drain_actions(self.processes.len() - 1);
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        self.agenda.push(self.now, self.now + delay, event);
    }

    /// A random time of up to this many milliseconds.
    fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_micros(self.rng.u64(..=millis * 1000))
    }

    fn tell_daemon(&mut self, pid: Pid, input: daemon::DaemonInput) {
        self.schedule(Duration::ZERO, Event::In(pid, Work::Daemon(input)));
    }

    fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        let deadline = self.now + CALM;
        while !is_done(self) && (self.is_ending || !self.has_lost_majority()) {
            let status = || self.head().map(Head::status);
            assert!(self.now < deadline, "liveness: it never happens that {what}\n{:?}", status());
            let look_again = self.now + Duration::from_millis(100);
            while let Some(event) = self.agenda.pop(&mut self.now, look_again) {
                self.summary.events += 1;
                self.trace(&event);
                self.handle(event);
            }
            self.now = look_again;
            self.check_idle_slots();
        }
    }

    fn trace(&self, what: &impl Debug) {
        if self.is_tracing {
            println!("{:?} {:.400}", self.now - Time::default(), format!("{what:?}"));
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Step(step) => self.take_step(step),
            Event::In(pid, work) => self.work(pid, work),
            Event::Resume(pid) => {
                self.notice_waking(pid);
                if pid == self.leader {
                    self.truth.head_was_away = self.now;
                }
                let backlog = self.processes[pid].paused.take().unwrap_or_default();
                backlog.into_iter().for_each(|work| self.work(pid, work));
            }
            Event::Dial(link, transport) => self.try_handshake(link, transport),
            Event::Pump(pipe) => self.pump(pipe),
            Event::Probe(head, daemon, pid, transport, roster) => {
                self.probe(head, daemon, pid, transport, roster)
            }
            Event::Peer(from, to, message) => self.deliver_to_peer(from, to, message),
            Event::AgentArrives(assignment) => self.start_keeper(*assignment),
            Event::AgentSpeaks(agent) => self.deliver_from_agent(agent),
            Event::KeeperWakes(agent) => self.enforce_deadline(agent),
            Event::Hear(front_end) => self.hear(front_end),
            Event::Read(front_end) => self.read_output(front_end),
            Event::LookAtLine(front_end) => self.look_at_line(front_end),
            Event::FrontEndDies(front_end) => self.kill_front_end(front_end),
            Event::FenceEnds(run) => self.end_fence(run),
        }
    }

    fn work(&mut self, pid: Pid, work: Work) {
        let process = &mut self.processes[pid];
        if let Some(backlog) = &mut process.paused {
            return backlog.push_back(work);
        }
        match work {
            Work::Alarm(time) if time != process.alarm => return,
            Work::Alarm(_) => {
                process.alarm = Time::NEVER;
                self.give_to_head(pid, HeadInput::Timeout);
                self.give_to_daemon(pid, daemon::DaemonInput::Timeout);
            }
            // It was on its way to a head that has died since.
            Work::Head(epoch, _)
                if epoch != self.journal.epoch && matches!(process.role, Role::Head(_)) => {}
            Work::Head(_, input) => self.give_to_head(pid, input),
            Work::Replica(input) => self.give_to_replica(pid, input),
            Work::Daemon(input) => self.give_to_daemon(pid, input),
            _ if !matches!(process.role, Role::Daemon(_)) => {}
            Work::Rank(job, rank) => self.step_rank(pid, job, rank),
            Work::Tasks(attempt, work) => self.work_on_tasks(pid, attempt, work),
            Work::Fetch(attempt) => self.send_file_chunk(pid, attempt),
            Work::Stored(job) => self.finish_storing(pid, job),
        }
        self.drain_actions(pid);
    }

    fn clock_of(&self, pid: Pid) -> Time {
        self.now + self.processes[pid].clock_ahead
    }

    fn is_head_checked_now(&self) -> bool {
        let hosts = self.scenario.hosts;
        let is_its_turn =
            hosts <= MAX_HOSTS_FOR_EVERY_CHECK || self.summary.events.is_multiple_of(hosts as u64);
        is_its_turn && !self.is_weighing
    }

    /// Does nothing unless the process is a head, alone or one of several.
    fn give_to_head(&mut self, pid: Pid, input: HeadInput) {
        let now = self.clock_of(pid);
        let is_checked = self.is_head_checked_now();
        let Role::Head(head) = &mut self.processes[pid].role else {
            return self.give_to_replica(pid, ReplicaInput::Head(input));
        };
        weight::timed(&mut self.network.at_head, || head.handle(now, input));
        if is_checked {
            head.check_invariants();
        }
    }

    fn give_to_replica(&mut self, pid: Pid, input: ReplicaInput) {
        let now = self.clock_of(pid);
        let is_checked = self.is_head_checked_now();
        let Role::Replica(replica) = &mut self.processes[pid].role else { return };
        let records = |replica: &ReplicatedHead| replica.head().map(|head| head.ledger().length());
        let records_before = records(replica);
        let is_from_peer = matches!(input, ReplicaInput::Peer(_));
        replica.handle(now, input);

        // Raft's messages are a third of all events, and next to none of them reaches the head within.
        if is_from_peer && records(replica) == records_before {
            replica.check_replication();
        } else if is_checked {
            replica.check_invariants();
        }
    }

    fn give_to_daemon(&mut self, pid: Pid, input: daemon::DaemonInput) {
        let now = self.clock_of(pid);
        let Some(daemon) = self.daemon(pid) else { return };
        if let daemon::DaemonInput::Caller { request: Some(request), .. } = &input {
            daemon.request_bytes += frame::size(request) + size_of::<Request>();
        }
        daemon.core.handle(now, input);
        daemon.core.check_invariants();
        checks::daemon_queues_are_bounded(daemon);
    }

    fn drain_actions(&mut self, pid: Pid) {
        match self.processes[pid].role {
            Role::Head(_) => self.serve_head(),
            Role::Replica(_) => self.serve_replica(pid),
            Role::Daemon(_) | Role::Dead => {}
        }
        let timeout = loop {
            match &mut self.processes[pid].role {
                Role::Head(head) => break head.poll_timeout(),
                Role::Replica(replica) => break replica.poll_timeout(),
                Role::Daemon(daemon) => match daemon.core.poll_action() {
                    Some(action) => self.perform_for_daemon(pid, action),
                    None => break daemon.core.poll_timeout(),
                },
                Role::Dead => return,
            }
        };
        let process = &mut self.processes[pid];
        if timeout < process.alarm {
            process.alarm = timeout;
            let delay = timeout - (self.now + process.clock_ahead);
            self.schedule(delay, Event::In(pid, Work::Alarm(timeout)));
        }
    }

    fn perform_for_daemon(&mut self, pid: Pid, action: daemon::DaemonAction) {
        match action {
            daemon::DaemonAction::Dial { link, contact, transports } => {
                self.dial((pid, link), &contact, transports)
            }
            daemon::DaemonAction::SendUp(link, message) => self.send_up((pid, link), message),
            daemon::DaemonAction::HangUp(link) => self.hang_up((pid, link)),
            daemon::DaemonAction::SendDown(child, message) => self.send_down(pid, child, message),
            daemon::DaemonAction::Job(job, action) => self.perform_for_job(pid, job, action),
            daemon::DaemonAction::Resources(job, action) => {
                self.perform_for_resources(pid, job, action)
            }
            daemon::DaemonAction::FeedKeeper { deadline, respawns } => {
                self.feed_keeper(pid, deadline, respawns)
            }
            daemon::DaemonAction::Ask { inquirer, inquiry } => {
                self.take_stacks(pid, inquirer, inquiry)
            }
            daemon::DaemonAction::ReplicasChanged(replicas) => self.tell_keeper_of(pid, replicas),
            daemon::DaemonAction::OpenCallsWith(opening) => self.lines.open_with(pid, opening),
            daemon::DaemonAction::Reply { caller, reply } => {
                self.reply_on_line(pid, caller, *reply)
            }
            daemon::DaemonAction::Log { .. } | daemon::DaemonAction::HeadMoved(_) => {}
            // It waits for its replica, which may be the leader that is ending the DVM.
            daemon::DaemonAction::Exit(daemon::Departure::DvmEnded) => {
                self.replicas.outlive(pid);
                self.leave(pid)
            }
            daemon::DaemonAction::Exit(_) => self.leave(pid),
        }
    }

    fn daemon(&mut self, pid: Pid) -> Option<&mut hosts::Daemon> {
        match &mut self.processes[pid].role {
            Role::Daemon(daemon) => Some(daemon),
            _ => None,
        }
    }
}
