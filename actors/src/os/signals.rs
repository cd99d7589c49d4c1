//! Signals that others send to rlaunch's processes: which to survive, and who has sent one.

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::siginfo;
use nix::unistd::{Pid, getppid};
use rlaunch_wire::job;

use super::process::Process;
use super::raw;

/// The signals that report a fault or a child's exit, that control jobs, or that cannot be caught.
const NO_REQUESTS: [Signal; 16] = [
    Signal::SIGABRT,
    Signal::SIGBUS,
    Signal::SIGCHLD,
    Signal::SIGCONT,
    Signal::SIGFPE,
    Signal::SIGILL,
    Signal::SIGKILL,
    Signal::SIGPIPE,
    Signal::SIGSEGV,
    Signal::SIGSTOP,
    Signal::SIGSYS,
    Signal::SIGTRAP,
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
    Signal::SIGXFSZ,
];

#[derive(Clone, Copy)]
pub struct Received {
    pub signal: job::Signal,
    pub sender: Pid,
    /// It was sent with `sigqueue`.
    pub is_queued: bool,
}

impl From<siginfo> for Received {
    fn from(info: siginfo) -> Self {
        Self {
            signal: job::Signal(info.ssi_signo as u8),
            sender: Pid::from_raw(info.ssi_pid.cast_signed()),
            is_queued: info.ssi_code == libc::SI_QUEUE,
        }
    }
}

impl From<libc::siginfo_t> for Received {
    fn from(info: libc::siginfo_t) -> Self {
        Self {
            signal: job::Signal(info.si_signo as u8),
            sender: raw::sender_of(&info),
            is_queued: info.si_code == libc::SI_QUEUE,
        }
    }
}

impl Received {
    pub fn is_child_exit(self) -> bool {
        i32::from(self.signal.0) == libc::SIGCHLD
    }

    /// Whether it asks the receiver to end, as a machine's shutdown does.
    pub fn is_termination(self) -> bool {
        matches!(i32::from(self.signal.0), libc::SIGTERM | libc::SIGINT)
    }
}

/// Every signal with which a user or a batch system may ask a program for something, such as a
/// checkpoint. That includes SIGTERM and the real-time signals.
pub(crate) fn requests() -> SigSet {
    let mut requests = SigSet::all();
    for signal in NO_REQUESTS {
        requests.remove(signal);
    }
    requests
}

/// The members of [`requests`].
pub fn request_numbers() -> impl Iterator<Item = i32> {
    let named = Signal::iterator().filter(|signal| !NO_REQUESTS.contains(signal));
    named.map(|signal| signal as i32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Makes all [`requests`] but SIGTERM harmless. A batch system may send one to every process of a
/// job, and it is then meant for the ranks. Programs that this one runs get the default actions.
pub fn survive_requests() {
    for number in request_numbers().filter(|&number| number != libc::SIGTERM) {
        raw::catch_and_do_nothing(number);
    }
}

/// Whether this sender of a signal is `slurmstepd`, which signals a step's processes for Slurm.
pub fn is_slurm(sender: Pid) -> bool {
    match Process::read(sender) {
        Ok(process) => process.name == "slurmstepd",
        // It is root's, so /proc may hide it. No other ancestor that is hidden signals us but init.
        Err(_) => sender.as_raw() > 1 && ancestors().any(|ancestor| ancestor == sender),
    }
}

/// Up to the first that cannot be read.
fn ancestors() -> impl Iterator<Item = Pid> {
    std::iter::successors(Some(getppid()), |&pid| Some(Process::read(pid).ok()?.parent))
}
