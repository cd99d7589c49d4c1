//! Signals that others send to rlaunch's processes: which to survive, and who has sent one.

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::siginfo;
use nix::unistd::{Pid, getppid};
use rlaunch_wire::job;

use crate::process::Process;
use crate::raw::signals::catch_and_do_nothing;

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

/// A signal that has come from a `signalfd`.
#[derive(Clone, Copy)]
pub struct Received {
    /// Which signal it is.
    pub signal: job::Signal,
    /// The process that has sent it.
    pub sender: Pid,
}

impl From<siginfo> for Received {
    fn from(info: siginfo) -> Self {
        Self {
            signal: job::Signal(info.ssi_signo as u8),
            sender: Pid::from_raw(info.ssi_pid.cast_signed()),
        }
    }
}

impl Received {
    /// Whether it is SIGCHLD.
    pub fn is_child_exit(self) -> bool {
        self.number() == libc::SIGCHLD
    }

    /// Whether it asks the receiver to end, as a machine's shutdown does.
    pub fn is_termination(self) -> bool {
        matches!(self.number(), libc::SIGTERM | libc::SIGINT)
    }

    fn number(self) -> libc::c_int {
        let job::Signal(number) = self.signal;
        number.into()
    }
}

/// Every signal with which a user or a batch system may ask a program for something, such as a
/// checkpoint. That includes SIGTERM and the real-time signals.
pub fn requests() -> SigSet {
    let mut requests = SigSet::all();
    for signal in NO_REQUESTS {
        requests.remove(signal);
    }
    requests
}

/// The members of [`requests`].
fn request_numbers() -> impl Iterator<Item = i32> {
    let named = Signal::iterator().filter(|signal| !NO_REQUESTS.contains(signal));
    named.map(|signal| signal as i32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Makes all [`requests`] but SIGTERM harmless. A batch system may send one to every process of a
/// job, and it is then meant for the ranks. Programs that this one runs get the default actions.
pub fn survive_requests() {
    for number in request_numbers().filter(|&number| number != libc::SIGTERM) {
        catch_and_do_nothing(number);
    }
}

/// Whether this sender of a signal is `slurmstepd`, which signals a step's processes for Slurm.
pub fn is_slurm(sender: Pid) -> bool {
    match Process::read(sender) {
        Ok(process) => process.name == "slurmstepd",
        // `slurmstepd` is root's, so /proc may hide it. The only other hidden ancestor that signals
        // us is init.
        Err(_) => sender.as_raw() > 1 && ancestors().any(|ancestor| ancestor == sender),
    }
}

/// Whether this sender of a signal is known to be none of this process's descendants. Nothing is
/// known of one that has gone.
pub fn is_outsider(sender: Pid) -> bool {
    let mut ancestor = sender;
    while ancestor.as_raw() > 1 && ancestor != Pid::this() {
        match Process::read(ancestor) {
            // While it is being reaped, a process has neither a session nor a parent.
            Ok(process) if process.session.as_raw() >= 0 => ancestor = process.parent,
            // /proc may hide another user's.
            _ => return kill(ancestor, None) == Err(Errno::EPERM),
        }
    }
    ancestor != Pid::this()
}

/// This process's parent, grandparent and so on, up to the first that cannot be read.
fn ancestors() -> impl Iterator<Item = Pid> {
    std::iter::successors(Some(getppid()), |&pid| Some(Process::read(pid).ok()?.parent))
}
