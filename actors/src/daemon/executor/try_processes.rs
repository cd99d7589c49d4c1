//! The processes of one try: its first, and those that it leaves running.

use std::time::Duration;

use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::linger::{Linger, Step};
use rlaunch_os::leftovers::Leftovers;
use rlaunch_os::{self as os, children};
use rlaunch_wire::exit;
use rlaunch_wire::job::{ExitStatus, Launch, Signal};
use rlaunch_wire::leftovers::LeftoverNews;

use super::fork_server::is_starter;
use super::starters::Family;
use crate::daemon::processes::{DYING_CHECK_PERIOD, Dying, Trouble};

/// How soon to look again at what a dead starter has left, since nobody tells when that has gone.
const STRAY_CHECK_PERIOD: Duration = Duration::from_millis(10);

/// Its owner calls [`Self::look`] after each other call, and at the alarm that the last look has set.
pub(super) struct TryProcesses {
    stage: Stage,
    /// The last order to stop, or SIGKILL once that is due.
    stop: Option<Signal>,
    dying: Dying,
}

enum Stage {
    /// The first process is not known yet, and is to get these signals.
    Starting(Vec<Signal>),
    /// The first process, which leads a session and a group.
    Running(Pid),
    Exited {
        first: Pid,
        exit_code: u8,
        leftovers: Leftovers,
    },
    /// The starter has died, so what is left has gone to the fork server.
    Abandoned,
}

/// What one look has shown.
pub(super) struct Look {
    pub news: Option<LeftoverNews>,
    pub troubles: Vec<(Pid, Trouble)>,
    /// The try's result is known, and nothing of it is waited for but to die.
    pub is_settled: bool,
    /// Nothing is left that is worth waiting for, though no starter will say so.
    pub is_over: bool,
    /// When to look again.
    pub alarm: Time,
}

impl TryProcesses {
    pub fn new() -> Self {
        Self { stage: Stage::Starting(Vec::new()), stop: None, dying: Dying::default() }
    }

    pub fn note_spawned(&mut self, first: Pid) {
        if let Stage::Starting(signals) = std::mem::replace(&mut self.stage, Stage::Running(first))
        {
            for signal in signals {
                self.signal(signal);
            }
        }
    }

    pub fn note_exited(&mut self, now: Time, status: &ExitStatus, launch: &Launch) {
        let Stage::Running(first) = self.stage else { return };
        let exit_code = match *status {
            ExitStatus::Code(code) => code,
            ExitStatus::Signal(signal) => exit::by_signal(signal),
            ExitStatus::NotStarted(ref error) => error.exit_code,
        };
        let kill_at = self.stop.map(|signal| kill_time(now, signal));
        let mut leftovers =
            Leftovers::new(Linger::after_exit(now, launch, exit_code == 0, kill_at));
        if let Some(signal) = self.stop {
            leftovers.note_signalled(first, signal);
        }
        self.stage = Stage::Exited { first, exit_code, leftovers };
    }

    /// The first process dies with its parent, and the rest is killed.
    pub fn note_starter_died(&mut self) {
        self.stage = Stage::Abandoned;
        self.stop = Some(Signal::KILL);
    }

    /// As a shell gives it. A first process that was not seen to exit has been killed.
    pub fn exit_code(&self) -> u8 {
        match self.stage {
            Stage::Exited { exit_code, .. } => exit_code,
            _ => exit::by_signal(Signal::KILL),
        }
    }

    pub fn signal(&mut self, signal: Signal) {
        match &mut self.stage {
            Stage::Starting(signals) => signals.push(signal),
            Stage::Running(first) => os::signal_group(*first, signal),
            // Once the first process is reaped, its group's number may become a stranger's.
            Stage::Exited { .. } | Stage::Abandoned => {}
        }
    }

    /// Any signal but SIGKILL begins the try's grace period, and that one ends it.
    pub fn stop(&mut self, now: Time, signal: Signal) {
        self.signal(signal);
        self.note_stop(now, signal);
    }

    /// For a signal that Slurm has sent to all the try's processes.
    pub fn begin_grace(&mut self, now: Time, signal: Signal) {
        if let Stage::Exited { first, leftovers, .. } = &mut self.stage {
            leftovers.note_signalled(*first, signal);
            // If the first process has died of it, that was taken for a failure, whose grace period
            // is shorter than Slurm's.
            if !leftovers.linger.is_waiting() {
                leftovers.linger = Linger::after_failure(now, Time::NEVER);
            }
        }
        self.note_stop(now, signal);
    }

    fn note_stop(&mut self, now: Time, signal: Signal) {
        if self.stop != Some(Signal::KILL) {
            self.stop = Some(signal);
        }
        // A task that was suspended could not act on the signal.
        self.signal(Signal::CONT);
        if let Stage::Exited { leftovers, .. } = &mut self.stage {
            leftovers.linger.stop(kill_time(now, signal));
        }
    }

    /// Sends the signals that are due. It reads nothing of /proc while the first process runs.
    pub fn look(&mut self, now: Time, family: Family, is_output_open: bool) -> Look {
        let mut look = Look {
            news: None,
            troubles: Vec::new(),
            is_settled: false,
            is_over: false,
            alarm: Time::NEVER,
        };
        if let Stage::Exited { leftovers, .. } = &mut self.stage {
            if !is_output_open {
                leftovers.linger.note_output_closed(now);
            }
            let (step, news) = leftovers.advance(now, &children::of(family.starter));
            if step == Step::Kill {
                self.stop = Some(Signal::KILL);
            }
            look.news = news;
            look.is_settled = !leftovers.linger.is_waiting();
            look.alarm = leftovers.linger.alarm(now);
        }
        if self.stop == Some(Signal::KILL) {
            self.kill_all(now, family, &mut look);
        }
        look
    }

    /// A process's children take its place when it dies, so this is repeated until none is left.
    fn kill_all(&mut self, now: Time, family: Family, look: &mut Look) {
        let is_abandoned = matches!(self.stage, Stage::Abandoned);
        let left = if is_abandoned { strays(family) } else { children::of(family.starter) };

        self.dying.forget_all_but(&left);
        for pid in left {
            if !self.dying.contains(pid)
                && let Some(trouble) = self.dying.kill(pid)
            {
                look.troubles.push((pid, trouble));
            }
        }
        look.troubles.extend(self.dying.check());

        look.is_settled = true;
        look.is_over = !self.dying.is_waiting() && (is_abandoned || self.dying.has_given_up());
        look.alarm = now + if is_abandoned { STRAY_CHECK_PERIOD } else { DYING_CHECK_PERIOD };
    }
}

/// Whoever orders a stop also orders the kill, when the grace period has run out.
fn kill_time(now: Time, stop: Signal) -> Time {
    if stop == Signal::KILL { now } else { Time::NEVER }
}

/// What dead starters have left, all of which is to be killed. The try's own starter counts until it
/// is reaped, since its socket closes before it has let go of its children.
fn strays(family: Family) -> Vec<Pid> {
    let mut children = children::of(family.fork_server);
    children.retain(|&child| child == family.starter || !is_starter(child));
    children
}
