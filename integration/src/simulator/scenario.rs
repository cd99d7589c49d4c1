//! What happens in one run, all drawn from its seed.

use std::time::Duration;

use fastrand::Rng;
use rlaunch_core::head::{LaunchPolicy, Mode, Settings};
use rlaunch_wire::cpus::Shape;
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::policy::{OnFailure, Policy, Recovery, Tries};
use rlaunch_wire::tasks::Resources;
use rlaunch_wire::transport::Transport;
use serde::{Deserialize, Serialize};

use super::MachineId;
use super::lines::Route;
use super::network::{Firewall, Path};
use super::stored::{FirewallForm, RecoveryForm, RouteForm, optional_seconds, seconds};
use super::tasks::TaskPlan;

/// Machines that are not in the DVM until they are added.
pub(super) const SPARE_HOSTS: usize = 3;
/// The signals from here on are those of `rlaunch ctl signal`.
pub(super) const FIRST_CTL_SIGNAL: u8 = 40;
/// In bytes a second. At these, one job's largest message takes several link timeouts.
const RATES: std::ops::Range<u64> = 100_000..500_000;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub(super) seed: u64,
    pub(super) hosts: usize,
    /// From `host1` on. The hosts past its end have the default.
    pub(super) hardware: Vec<Hardware>,
    pub(super) settings: Settings,
    /// Each with its time after the DVM's start.
    pub(super) steps: Vec<(Duration, Step)>,
    /// Nothing but short faults, drains and adds, so nothing may be killed.
    pub(super) gentle: bool,
    pub(super) fence: Fence,
    pub(super) transports: Vec<Transport>,
    /// From before the DVM starts until its jobs have ended.
    pub(super) firewalls: Vec<(MachineId, Firewall)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Hardware {
    /// The host has a slot for each.
    pub cores: u32,
    pub gpus: u32,
    pub memory_gib: u64,
    /// The host list gives the number of its slots, which makes them a limit.
    pub has_declared_slots: bool,
}

impl Default for Hardware {
    fn default() -> Self {
        Self { cores: 2, gpus: 0, memory_gib: 8, has_declared_slots: true }
    }
}

impl Hardware {
    pub fn resources(self) -> Resources {
        Resources { slots: self.cores, gpus: self.gpus, memory_bytes: self.memory_gib << 30 }
    }

    pub fn shape(self) -> Shape {
        let Resources { slots, gpus, memory_bytes } = self.resources();
        Shape { gpus, memory_bytes, ..Shape::plain(slots) }
    }
}

/// What the fence command does, if the settings have one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Fence {
    /// It succeeds if the host is off.
    Asks,
    Hangs,
    /// The host comes back later.
    CutsPower,
}

/// Stored scenarios use the names here and in the types below.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    Submit(Box<JobPlan>),
    Drain(MachineId, Option<DrainDeadline>),
    Add(MachineId),
    Cordon(MachineId),
    Uncordon(MachineId),
    Signal {
        job: u64,
        signal: u8,
    },
    /// SIGTERM to the ranks and tasks there, as when the machine shuts down.
    Terminate(MachineId),
    /// They can start no more tasks, and let those finish that run.
    BreakExecutors(MachineId),
    KillDaemon(MachineId),
    KillEverything(MachineId),
    KillAgent(MachineId),
    /// Its connections carry nothing more, and nobody is told.
    HangAgent(MachineId),
    /// The agents of front ends are killed, and no new one gets through for this long.
    EndSessions(#[serde(with = "seconds")] Duration),
    Filter(MachineId, #[serde(with = "FirewallForm")] Firewall),
    /// At one of its next few steps.
    KillHead,
    /// With how often to wait for a DVM that could not spare it.
    StrikeLeader(LeaderFault, u32),
    Pause(MachineId, #[serde(with = "seconds")] Duration),
    PowerOff(MachineId),
    PowerOn(MachineId),
    /// Drops all packets.
    Block(Path),
    Unblock(Path),
    /// Refuses all packets but ssh's, as if nobody listened.
    Reject(Path),
    Allow(Path),
    /// Limits what the machine sends to this many bytes a second, for good.
    Throttle(MachineId, u64),
    /// Sets the longest delay of a message, in milliseconds.
    Delay(u64),
}

/// When a drain sends SIGTERM to the ranks that are left.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct DrainDeadline {
    #[serde(with = "seconds")]
    pub after: Duration,
    /// Even if that ends a job.
    pub force: bool,
}

/// What befalls whichever replica leads just then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum LeaderFault {
    Drain,
    Sigterm,
    Suspend(#[serde(with = "seconds")] Duration),
    PowerOff(#[serde(with = "seconds")] Duration),
    /// From all but these machines.
    CutOff(Vec<MachineId>, #[serde(with = "seconds")] Duration),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct JobPlan {
    pub ranks: u32,
    /// Empty means any.
    pub hosts: Vec<MachineId>,
    pub lines: u64,
    pub line_bytes: usize,
    /// The lines between two barriers. 0 means that it has none.
    pub barrier_every: u64,
    /// What each rank puts before its first barrier.
    pub put_bytes: usize,
    /// The size of its environment.
    pub env_bytes: usize,
    pub stdin_chunks: u64,
    pub signals: u32,
    /// The longest that a rank takes for a line, and the reader for a batch, in milliseconds.
    pub pace: u64,
    pub reader_pace: u64,
    #[serde(with = "RecoveryForm")]
    pub recovery: Recovery,
    pub spares: u32,
    /// In this many attempts every third rank fails halfway, by an exit code or else by hanging.
    pub bad_attempts: u32,
    pub hangs: bool,
    /// It has a silence timeout in place of a hang timeout.
    pub watches_silence: bool,
    /// In the bad attempts other ranks fail sooner, and speak of a closed connection.
    pub echoes: bool,
    /// Every rank there fails halfway, in the first few attempts.
    pub sick_host: Option<MachineId>,
    /// Its health check fails there.
    pub unfit_host: Option<MachineId>,
    /// It is elastic, with one rank on each of this many to `ranks` hosts.
    pub min_hosts: Option<u32>,
    #[serde(with = "optional_seconds")]
    pub timeout: Option<Duration>,
    pub detached: bool,
    /// After up to this many milliseconds.
    pub front_end_dies: Option<u64>,
    #[serde(with = "RouteForm")]
    pub route: Route,
    /// Of files to preload.
    pub pieces: u64,
    /// Of the files that each part sends back.
    pub file_chunks: u64,
    /// It is a task list.
    pub tasks: Option<TaskPlan>,
}

impl Scenario {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let hosts = rng.usize(2..=12);
        let gentle = rng.u8(..3) == 0;
        let mut settings = default_settings(rng.u32(1..=3));
        let policy = &mut settings.policy;
        policy.lease = Duration::from_secs(rng.u64(7..=12));
        if !gentle {
            let tries = [Tries::Endless, Tries::Limited(0), Tries::Limited(3)];
            policy.respawns = tries[rng.usize(..3)];
            policy.reconnects = [policy.reconnects, tries[rng.usize(..3)]][rng.usize(..2)];
        }
        // A renewal can be held for one tick by its first relay.
        let short = longest_short_fault(policy);
        let (window, longest) =
            if gentle { (short, short) } else { (policy.lease * 2, policy.lease * 2) };

        let span = |rng: &mut Rng, limit: Duration| {
            Duration::from_millis(rng.u64(..limit.as_millis() as u64))
        };
        let mut steps = Vec::new();
        let onset = span(rng, Duration::from_secs(2));
        let is_slow = rng.u8(..4) == 0;
        if is_slow {
            for machine in [0, rng.usize(..=hosts), rng.usize(..=hosts)] {
                steps.push((span(rng, onset + window), Step::Throttle(machine, rng.u64(RATES))));
            }
        }
        for _ in 0..rng.u8(1..=5) {
            let plan = JobPlan::random(rng, hosts, is_slow);
            steps.push((span(rng, onset + window), Step::Submit(plan.into())));
        }
        for _ in 0..rng.u8(..=3) {
            let step = match rng.u8(..3) {
                0 => Step::Add(rng.usize(1..=hosts + SPARE_HOSTS)),
                1 => Step::Drain(rng.usize(1..=hosts), None),
                _ => {
                    let force = !gentle && rng.bool();
                    let host = rng.usize(1..=hosts);
                    let after = Duration::from_secs(rng.u64(..2));
                    Step::Drain(host, Some(DrainDeadline { after, force }))
                }
            };
            steps.push((span(rng, onset + window), step));
        }
        // Most of what a head does, it does just after a request.
        for at in Vec::from_iter(steps.iter().map(|&(at, _)| at)) {
            let after =
                [Duration::from_millis(1), Duration::from_millis(300), window][rng.usize(..3)];
            steps.extend((rng.u8(..3) == 0).then(|| (at + span(rng, after), Step::KillHead)));
        }
        for _ in 0..rng.u8(1..=8) {
            let begin = span(rng, window);
            // Short faults that overlap make one longer fault, so all share one window.
            let lasting = span(rng, if gentle { window - begin } else { longest });
            let (cause, cure) = fault(rng, hosts, lasting, gentle);
            steps.extend(cause.into_iter().map(|step| (onset + begin, step)));
            steps.extend(cure.into_iter().map(|step| (onset + begin + lasting, step)));
        }
        steps.push((onset + window + longest, Step::Delay(1)));
        for signal in FIRST_CTL_SIGNAL..FIRST_CTL_SIGNAL + rng.u8(..4) {
            let step = Step::Signal { job: rng.u64(1..=3), signal };
            steps.push((span(rng, onset + window), step));
        }
        if !gentle && rng.u8(..4) == 0 {
            let host = rng.usize(1..=hosts);
            let notice = span(rng, onset + window);
            let end = notice + span(rng, Duration::from_secs(2));
            steps.extend([(notice, Step::Terminate(host)), (end, Step::PowerOff(host))]);
            steps.push((end + span(rng, longest), Step::PowerOn(host)));
        }
        settings.fence.extend(rng.bool().then(|| "fence".into()));
        let fence =
            [Fence::Asks, Fence::Hangs, Fence::CutsPower][rng.usize(..if gentle { 2 } else { 3 })];
        let mut scenario = Self { seed, settings, steps, gentle, fence, ..Self::calm(hosts) };
        scenario.vary_transports(rng, onset, window);
        scenario
    }

    /// The same with three or five heads, and more faults for the one that leads. In a gentle run only
    /// those are left, since a change of leader adds to any other.
    pub fn with_several_heads(seed: u64) -> Self {
        let mut scenario = Self::random(seed);
        let rng = &mut Rng::with_seed(!seed);
        let Self { settings, steps, gentle, hosts, firewalls, .. } = &mut scenario;
        settings.mode = Mode::standing(if *hosts >= 4 && rng.bool() { 5 } else { 3 });
        (settings.takes_remote_calls, settings.policy.reconnects) = (true, Tries::Limited(100));
        // Heads need quic or tcp between them.
        firewalls.retain(|&(_, firewall)| firewall != Firewall::SshOnly);
        steps.retain(|(_, step)| match step {
            Step::Filter(_, firewall) => *firewall != Firewall::SshOnly && !*gentle,
            Step::Block(_)
            | Step::Unblock(_)
            | Step::Reject(_)
            | Step::Allow(_)
            | Step::Pause(..) => !*gentle,
            _ => true,
        });
        let span = |rng: &mut Rng| settings.policy.lease.mul_f32(2.0 * rng.f32());
        for _ in 0..rng.u8(1..=3) {
            let fault = match rng.u8(..if *gentle { 3 } else { 7 }) {
                0 => LeaderFault::Drain,
                1 => LeaderFault::Sigterm,
                2 => LeaderFault::Suspend(span(rng)),
                3 | 4 => LeaderFault::PowerOff(span(rng)),
                _ => LeaderFault::CutOff(
                    (0..rng.u8(..3)).map(|_| rng.usize(1..=*hosts)).collect(),
                    span(rng),
                ),
            };
            steps.push((span(rng) / 2, Step::StrikeLeader(fault, 50)));
        }
        scenario
    }

    /// What the simulator runs by hand: either of the above, and a third of them with task lists.
    pub fn mixed(seed: u64) -> Self {
        let scenario = if seed.is_multiple_of(4) {
            Self::random(seed)
        } else {
            Self::with_several_heads(seed)
        };
        match seed % 9 {
            0 => scenario.with_tasks(200),
            3 | 6 => scenario.with_varied_tasks(),
            _ => scenario,
        }
    }

    /// Firewalls stand from the start, or come and go while the other faults do.
    fn vary_transports(&mut self, rng: &mut Rng, onset: Duration, window: Duration) {
        self.transports.truncate(rng.usize(1..=8));
        if !self.transports.contains(&Transport::Agent) {
            return;
        }
        let firewall = |rng: &mut Rng| {
            let machine = [0, rng.usize(..=self.hosts)][rng.usize(..2)];
            (machine, [Firewall::Open, Firewall::NoUdp, Firewall::SshOnly][rng.usize(..3)])
        };
        self.firewalls = (0..rng.u8(..3)).map(|_| firewall(rng)).collect();
        for _ in 0..rng.u8(..3) {
            let (machine, firewall) = firewall(rng);
            // A move is a short fault too, so it must share their window.
            let at = if self.gentle { onset } else { onset + window.mul_f32(rng.f32()) };
            self.steps.push((at, Step::Filter(machine, firewall)));
        }
        if !self.gentle && rng.bool() {
            let hang = Step::HangAgent(rng.usize(1..=self.hosts));
            self.steps.push((onset + window.mul_f32(rng.f32()), hang));
        }
    }

    /// A tenth of the hosts are lost within a second, under a job on all the others.
    pub fn decimation(seed: u64, hosts: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut machines = Vec::from_iter(1..=hosts);
        rng.shuffle(&mut machines);
        let (victims, survivors) = machines.split_at(hosts / 10);
        let job = JobPlan {
            ranks: survivors.len() as u32,
            hosts: survivors.to_vec(),
            lines: 40,
            line_bytes: 80,
            stdin_chunks: 0,
            signals: 1,
            pace: 400,
            reader_pace: 5,
            ..JobPlan::default()
        };
        let mut steps = vec![(Duration::ZERO, Step::Submit(job.into()))];
        for &victim in victims {
            let kinds = [Step::KillDaemon, Step::KillEverything, Step::PowerOff];
            steps.push((Duration::from_millis(rng.u64(1000..2000)), kinds[rng.usize(..3)](victim)));
            steps.push((Duration::from_secs(40), Step::PowerOn(victim)));
        }
        Self { seed, settings: default_settings(32), steps, gentle: false, ..Self::calm(hosts) }
    }

    /// The same steps with other delays. Timing 0 is the scenario's own.
    pub fn with_timing(mut self, timing: u64) -> Self {
        // The seed's parity decides whether daemons start on their agents' pipes.
        self.seed += 2 * timing;
        self
    }

    /// No faults, and all agents start at once.
    pub(super) fn calm(hosts: usize) -> Self {
        let mut settings = default_settings(32);
        settings.launch.concurrency = u32::MAX;
        Self {
            seed: 1,
            hosts,
            hardware: Vec::new(),
            settings,
            steps: Vec::new(),
            gentle: true,
            fence: Fence::Asks,
            transports: Transport::BETWEEN_HOSTS.into(),
            firewalls: Vec::new(),
        }
    }

    pub(super) fn host_list(&self) -> Vec<HostSpec> {
        (1..=self.hosts).map(|machine| self.host(machine)).collect()
    }

    pub(super) fn host(&self, machine: MachineId) -> HostSpec {
        let Hardware { cores, has_declared_slots, .. } = self.hardware_of(machine);
        let slots = if has_declared_slots { Slots::Declared(cores) } else { Slots::PerCore };
        HostSpec::new(name_of(machine), slots)
    }

    pub(super) fn hardware_of(&self, machine: MachineId) -> Hardware {
        let listed = machine.checked_sub(1).and_then(|index| self.hardware.get(index));
        listed.copied().unwrap_or_default()
    }
}

pub(super) fn longest_short_fault(policy: &Policy) -> Duration {
    policy.lease - (policy.tick() * 2 + policy.link_timeout + policy.max_delay)
}

pub(super) fn name_of(machine: MachineId) -> String {
    if machine == 0 { "head".into() } else { format!("host{machine}") }
}

pub(super) fn machine_named(name: &str) -> MachineId {
    name.strip_prefix("host").map_or(0, |number| number.parse().unwrap())
}

/// The steps that begin a fault, and those that end it.
fn fault(rng: &mut Rng, hosts: usize, lasting: Duration, gentle: bool) -> (Vec<Step>, Vec<Step>) {
    let host = rng.usize(1..=hosts);
    let machine = rng.usize(..=hosts);
    let one = Some(machine);
    let other = Some(rng.usize(..=hosts));
    let blocks = match rng.u8(..if gentle { 9 } else { 13 }) {
        0 => vec![(one, other)],
        1 => vec![(one, other), (other, one)],
        2 => vec![[(one, None), (None, one)][rng.usize(..2)]],
        3 => vec![(one, None), (None, one)],
        4 => return (vec![Step::Pause(rng.usize(..=hosts), lasting)], vec![]),
        5 => return (vec![Step::Delay(rng.u64(10..=300))], vec![Step::Delay(1)]),
        6 => return (vec![Step::KillAgent(host)], vec![]),
        7 | 8 => {
            let path = [(None, one), (one, None), (one, other)][rng.usize(..3)];
            let ends_session = rng.bool().then_some(Step::KillAgent(machine.max(1)));
            let causes = ends_session.into_iter().chain([Step::Reject(path)]);
            return (causes.collect(), vec![Step::Allow(path)]);
        }
        9 | 10 => return (vec![Step::KillDaemon(host)], vec![]),
        11 => return (vec![Step::KillEverything(host)], vec![]),
        _ => return (vec![Step::PowerOff(host)], vec![Step::PowerOn(host)]),
    };
    blocks.into_iter().map(|path| (Step::Block(path), Step::Unblock(path))).unzip()
}

impl JobPlan {
    pub fn is_bad(&self, rank: u32, attempt: u32) -> bool {
        attempt < self.bad_attempts && rank % 3 == 1
    }

    pub fn is_echo(&self, rank: u32, attempt: u32) -> bool {
        self.echoes && attempt < self.bad_attempts && rank % 3 == 2
    }

    /// It recovers in the end, since a job may have no other host.
    pub fn is_sick(&self, machine: MachineId, attempt: u32) -> bool {
        self.sick_host == Some(machine) && attempt < 5
    }

    /// On a slow network it moves less in all, and more in one message.
    fn random(rng: &mut Rng, hosts: usize, is_slow: bool) -> Self {
        use OnFailure::*;
        let on_failure = [Abort, Abort, Continue, RestartRank, RestartJob][rng.usize(..5)];
        let recovery = Recovery {
            on_failure,
            max_restarts: [Tries::Endless, Tries::Limited(2)][rng.usize(..2)],
            window: Duration::from_secs(3600),
            first_delay: Duration::from_millis(rng.u64(..200)),
            max_delay: Duration::from_secs(2),
            timeout: Duration::from_secs(60),
            host_failures: rng.u32(..3),
            grow_delay: Duration::from_millis(rng.u64(..3000)),
        };
        let ranks = rng.u32(1..=hosts as u32);
        let pieces = rng.u64(..60).saturating_sub(40);
        let detached = rng.u8(..5) == 0;
        let front_end_dies = (rng.u8(..8) == 0).then_some(3000);
        let has_front_end = !detached && front_end_dies.is_none();
        Self {
            recovery,
            spares: rng.u32(..2),
            bad_attempts: if on_failure == Abort { rng.u32(..8) / 7 } else { rng.u32(..4) },
            hangs: rng.u8(..3) == 0,
            timeout: (rng.u8(..6) == 0).then(|| Duration::from_millis(rng.u64(1..20_000))),
            detached,
            front_end_dies,
            route: Route::Direct,
            watches_silence: rng.bool(),
            echoes: rng.u8(..4) == 0,
            sick_host: (rng.u8(..6) == 0).then(|| rng.usize(1..=hosts)),
            unfit_host: (pieces > 0 && rng.u8(..4) == 0).then(|| rng.usize(1..=hosts)),
            min_hosts: (on_failure == RestartJob && rng.bool()).then(|| rng.u32(1..=ranks)),
            ranks,
            hosts: Vec::new(),
            lines: rng.u64(1..60),
            line_bytes: [10, if is_slow { 2000 } else { 200_000 }][rng.usize(..2)],
            put_bytes: if is_slow || rng.u8(..8) == 0 { rng.usize(..100_000) } else { 1 },
            env_bytes: if rng.u8(..24) == 0 { rng.usize(60_000..140_000) } else { 0 },
            barrier_every: if matches!(on_failure, Abort | RestartJob) {
                rng.u64(3..60)
            } else {
                0
            },
            stdin_chunks: rng.u64(..12),
            signals: if has_front_end && on_failure == Abort { rng.u32(..4) } else { 0 },
            pace: [5, 100, 400][rng.usize(..3)],
            reader_pace: [1, 2000][rng.usize(..2)],
            tasks: None,
            pieces,
            file_chunks: 0,
        }
    }
}

pub fn default_settings(fanout: u32) -> Settings {
    let policy = Policy {
        link_timeout: Duration::from_secs(2),
        reconnects: Tries::Limited(100),
        initial_delay: Duration::from_millis(20),
        max_delay: Duration::from_secs(2),
        lease: Duration::from_secs(30),
        respawns: Tries::Limited(3),
        respawn_window: Duration::from_secs(600),
    };
    let timeout = Duration::from_secs(30);
    let launch =
        LaunchPolicy { concurrency: 64, timeout, attempts: Tries::Limited(3), min_hosts: None };
    Settings {
        name: "simulated".into(),
        mode: Mode::standing(1),
        fanout,
        policy,
        launch,
        fabric: Default::default(),
        fence: Vec::new(),
        origin: name_of(0),
        takes_remote_calls: false,
        slurm_kill_wait: None,
    }
}
