//! Signals PyTorch ranks without their workers. A DataLoader's worker dies of the signal that asks its
//! rank for a checkpoint, and the rank then raises an exception in the middle of saving.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use nix::unistd::Pid;
use rlaunch_os as os;
use rlaunch_os::process::{self, Process};
use rlaunch_wire::job::Signal;

/// Whether a rank's whole group gets this signal all the same, since no handler answers it.
pub(super) fn is_for_group(signal: Signal) -> bool {
    matches!(signal, Signal::KILL | Signal::STOP | Signal::CONT)
}

/// A rank that has no handler may be a script that has run the real program. The signal then goes
/// down its group as far as the first handlers. Returns the ranks whose children were spared.
pub(super) fn signal_ranks(ranks: impl Iterator<Item = Pid>, signal: Signal) -> BTreeSet<Pid> {
    let all = LazyCell::new(|| process::read_all().collect::<Vec<_>>());
    let mut with_handlers = BTreeSet::new();
    for rank in ranks.flat_map(Process::read) {
        if handles(&rank, signal) {
            with_handlers.insert(rank.pid);
            os::signal_process(rank.pid, signal);
        } else {
            signal_down_to_handlers(&rank, &all, signal);
        }
    }
    with_handlers
}

/// A parent goes first, so that it does not take its child's death for a failure and run on.
fn signal_down_to_handlers(process: &Process, all: &[Process], signal: Signal) {
    let is_handled = handles(process, signal);
    os::signal_process(process.pid, signal);
    if is_handled {
        return;
    }
    let is_child = |other: &&Process| other.parent == process.pid && other.group == process.group;
    for child in all.iter().filter(is_child) {
        signal_down_to_handlers(child, all, signal);
    }
}

/// A shell catches SIGINT only to wait for its command, which it expects to have had it too.
fn handles(process: &Process, signal: Signal) -> bool {
    let is_interrupt = signal == Signal(libc::SIGINT as u8);
    process.catches(signal) && !(is_interrupt && is_shell(process))
}

fn is_shell(process: &Process) -> bool {
    let program = std::fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
    program.as_os_str().as_encoded_bytes().ends_with(b"sh")
}
