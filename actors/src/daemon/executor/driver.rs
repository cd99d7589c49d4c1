//! Owns an executor's state machine: feeds it inputs, and carries out its actions.
//!
//! It has a thread to itself and no runtime. Between one task's exit and the next one's exec it wakes
//! once, and it never waits for an exec or a task.

mod tries;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rlaunch_core::Time;
use rlaunch_core::executor::{Executor, ExecutorAction, ExecutorInput, LocalSlot, TryEvent};
use rlaunch_os as os;
use rlaunch_wire::exit;
use rlaunch_wire::job::{JobSpec, Signal, StartError};
use tokio::sync::mpsc;

use self::tries::RunningTry;
use super::outputs::TaskOutputs;
use super::remote::{self, FromDriver, Inbox, Remote, ToDriver};
use super::starters::{Starters, TaskProgram};
use crate::daemon::prepare::SlotClaims;
use crate::daemon::ranks::TryWatch;

/// What `epoll` calls these descriptors. Any other number is a starter's.
const INBOX: u64 = u64::MAX;
const OUTPUTS: u64 = u64::MAX - 1;
const FORK_SERVER: u64 = u64::MAX - 2;

const EVENTS_AT_ONCE: usize = 64;
/// `epoll` counts whole milliseconds, and must not wake just before a deadline.
const POLL_RESOLUTION: Duration = Duration::from_millis(1);
/// The driver waits when the daemon's thread is this many messages behind.
const MESSAGES_IN_FLIGHT: usize = 4;

pub(super) struct Driver {
    spec: Arc<JobSpec>,
    core: Executor,
    /// What has happened, and the core has yet to hear.
    inputs: VecDeque<ExecutorInput>,
    epoll: Arc<Epoll>,
    inbox: Inbox,
    actor: mpsc::Sender<FromDriver>,
    /// `None` while the host is being prepared.
    program: Option<TaskProgram>,
    claims: SlotClaims,
    starters: Starters,
    outputs: TaskOutputs,
    tries: BTreeMap<LocalSlot, RunningTry>,
    /// When to look at the tries that have leftovers, or are being killed.
    alarms: BTreeMap<LocalSlot, Time>,
    /// Set if the tasks' files are fetched.
    try_watch: Option<TryWatch>,
    has_ended: bool,
}

impl Driver {
    /// `fork_server` is the socket to that.
    pub fn launch(
        spec: Arc<JobSpec>,
        claims: SlotClaims,
        fork_server: UnixStream,
        try_watch: Option<TryWatch>,
    ) -> io::Result<(Remote, mpsc::Receiver<FromDriver>)> {
        let (remote, inbox) = remote::open()?;
        let (actor, messages) = mpsc::channel(MESSAGES_IN_FLIGHT);
        let outputs = TaskOutputs::new()?;
        let epoll = Arc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        epoll.add(&inbox, EpollEvent::new(EpollFlags::EPOLLIN, INBOX))?;
        epoll.add(&outputs, EpollEvent::new(EpollFlags::EPOLLIN, OUTPUTS))?;
        // It sends nothing, so its only event is its death.
        epoll.add(&fork_server, EpollEvent::new(EpollFlags::EPOLLONESHOT, FORK_SERVER))?;

        let driver = Self {
            core: Executor::new(os::now(), SystemTime::now(), spec.launch.kill_grace),
            inputs: VecDeque::new(),
            starters: Starters::new(fork_server, epoll.clone()),
            epoll,
            inbox,
            actor,
            program: None,
            claims,
            outputs,
            tries: BTreeMap::new(),
            alarms: BTreeMap::new(),
            try_watch,
            has_ended: false,
            spec,
        };
        thread::Builder::new().name("rlaunch-tasks".into()).spawn(|| driver.run())?;
        Ok((remote, messages))
    }

    fn run(mut self) {
        // A slot is idle for as long as this thread waits for a CPU behind another slot's task.
        os::ask_for_short_slices();
        let mut events = [EpollEvent::empty(); EVENTS_AT_ONCE];
        while !self.has_ended {
            // A signal interrupts it, and nothing is ready then.
            let count = self.epoll.wait(&mut events, self.time_to_wait()).unwrap_or_default();
            // What may stop the executor comes first, so that no try counts which that has cut short.
            events[..count].sort_by_key(|event| !matches!(event.data(), INBOX | FORK_SERVER));
            for event in &events[..count] {
                match event.data() {
                    INBOX => self.read_inbox(),
                    OUTPUTS => self.read_outputs(),
                    FORK_SERVER => self.note_fork_server_died(),
                    starter => self.hear_from(starter),
                }
                self.feed_core();
            }
            self.ring_alarms();
        }
    }

    fn time_to_wait(&self) -> EpollTimeout {
        let deadline = self.alarms.values().copied().fold(self.core.poll_timeout(), Time::min);
        let left = (deadline - os::now()) + POLL_RESOLUTION;
        left.try_into().unwrap_or(EpollTimeout::NONE)
    }

    fn ring_alarms(&mut self) {
        let now = os::now();
        let due = Vec::from_iter(self.alarms.extract_if(.., |_, alarm| *alarm <= now));
        for (slot, _) in due {
            self.look_at(slot);
        }
        if self.core.poll_timeout() <= now {
            self.inputs.push_back(ExecutorInput::Timeout);
        }
        self.feed_core();
    }

    fn read_inbox(&mut self) {
        for message in self.inbox.take_all() {
            match message {
                ToDriver::Prepared(program) => {
                    self.program = Some(*program);
                    self.inputs.push_back(ExecutorInput::Prepared);
                }
                ToDriver::Input(input) => {
                    if let ExecutorInput::Throttle(is_throttled) = input {
                        self.throttle(is_throttled);
                    }
                    self.inputs.push_back(input);
                }
            }
        }
    }

    /// A full pipe holds its writer up meanwhile, which is what bounds the memory.
    fn throttle(&self, is_throttled: bool) {
        let wanted = if is_throttled { EpollFlags::empty() } else { EpollFlags::EPOLLIN };
        let changed = self.epoll.modify(&self.outputs, &mut EpollEvent::new(wanted, OUTPUTS));
        changed.expect("it is registered, and to change that takes no memory");
    }

    fn read_outputs(&mut self) {
        for (slot, stream) in self.outputs.ready() {
            let bytes = self.outputs.read((slot, stream));
            if !bytes.is_empty() {
                self.tell_core(slot, TryEvent::Output { stream, bytes });
            } else if !self.outputs.is_open(slot) {
                self.look_at(slot);
            }
        }
    }

    /// Its starters may be killed next, as when the daemon leaves, which is no fault of their tasks.
    fn note_fork_server_died(&mut self) {
        let message = "the process that starts tasks was killed".into();
        let error = StartError { exit_code: exit::FAILED, message, is_transient: true };
        self.inputs.push_back(ExecutorInput::Failed(error));
        self.inputs.push_back(ExecutorInput::Stop(Signal::KILL));
    }

    fn tell_core(&mut self, slot: LocalSlot, event: TryEvent) {
        self.inputs.push_back(ExecutorInput::Try(slot, event));
    }

    fn tell_actor(&self, message: FromDriver) {
        // The actor outlives the driver, unless the daemon is exiting.
        let _ = self.actor.blocking_send(message);
    }

    fn feed_core(&mut self) {
        while let Some(input) = self.inputs.pop_front() {
            let now = os::now();
            self.core.handle(now, input);
            while let Some(action) = self.core.poll_action() {
                self.perform(now, action);
            }
        }
    }

    fn perform(&mut self, now: Time, action: ExecutorAction) {
        match action {
            ExecutorAction::Start { slot, needs, task } => {
                if let Some(watch) = &self.try_watch {
                    watch.note_start(task.number);
                }
                self.start(slot, needs, task)
            }
            ExecutorAction::Release(slot) => self.claims.release(slot),
            ExecutorAction::Signal { slot, signal } => {
                self.with_processes(slot, |processes| processes.signal(signal))
            }
            ExecutorAction::Stop { slot, signal } => {
                self.with_processes(slot, |processes| processes.stop(now, signal))
            }
            ExecutorAction::BeginGrace { slot, signal } => {
                self.with_processes(slot, |processes| processes.begin_grace(now, signal))
            }
            ExecutorAction::Report(report) => self.tell_actor(FromDriver::Report(report)),
            ExecutorAction::Warn(warning) => self.tell_actor(FromDriver::Notes(vec![warning])),
            ExecutorAction::End { error, consumption } => {
                self.has_ended = true;
                self.tell_actor(FromDriver::Ended { error, consumption });
            }
        }
    }
}
