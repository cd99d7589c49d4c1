//! The signals that a front end answers for its job. None may kill it once the job has been submitted.

use std::io;

use nix::sys::signal::{SigSet, Signal};
use signal_hook::iterator::Signals;

pub(super) const FOR_THE_JOB: [Signal; 7] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGTSTP,
];

/// Keeps signals pending until [`catch`]. Call it just before a submit. Handlers would not do, since a head
/// that is forked from this process would inherit them.
pub fn hold() -> io::Result<()> {
    Ok(SigSet::from_iter(FOR_THE_JOB).thread_block()?)
}

/// Catches these, and lets through all that [`hold`] has kept pending.
pub fn catch(signals: impl IntoIterator<Item = i32>) -> io::Result<Signals> {
    let caught = Signals::new(signals)?;
    SigSet::from_iter(FOR_THE_JOB).thread_unblock()?;
    Ok(caught)
}
