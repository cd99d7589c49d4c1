//! Turns the signals that a daemon gets into inputs for its state machine.
//!
//! The signals stay blocked, as they are in the keeper, and are read from a descriptor, which tells who has
//! sent each. A PMIx server inherits that, and so survives them too.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use actix::Recipient;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rlaunch_core::daemon::{DaemonInput, SlurmSignal};
use rlaunch_os::signals;
use rlaunch_os::signals::Received;
use rlaunch_wire::job;
use tokio::io::{AsyncReadExt, Interest};

use crate::async_fd;
use crate::driver::Feed;

type Daemon = Recipient<Feed<DaemonInput>>;

pub(super) fn watch(daemon: Daemon) -> io::Result<()> {
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let source = SignalFd::with_flags(&signals::requests(), flags)?;
    let readiness = async_fd::register(source.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
    actix::spawn(async move {
        let read = |_: &_| source.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into());
        let mut is_leaving = false;
        while let Ok(info) = readiness.async_io(Interest::READABLE, read).await {
            let received = Received::from(info);
            if signals::is_slurm(received.sender) {
                let signal = SlurmSignal::Direct(received.signal);
                daemon.do_send(Feed(DaemonInput::Slurm(signal)));
            } else if received.is_termination() && !is_leaving {
                is_leaving = true;
                daemon.do_send(Feed(DaemonInput::Sigterm));
            }
        }
    });

    // The runtime handles this one, for the actor that reaps.
    Ok(SigSet::from(Signal::SIGCHLD).thread_unblock()?)
}

/// Hears of the signals that Slurm sends to the step's task.
pub(super) fn watch_slurm_task(relay: UnixStream, daemon: Daemon) -> io::Result<()> {
    relay.set_nonblocking(true)?;
    let mut relay = tokio::net::UnixStream::from_std(relay)?;
    actix::spawn(async move {
        while let Ok(number) = relay.read_u8().await {
            let signal = SlurmSignal::Relayed(job::Signal(number));
            daemon.do_send(Feed(DaemonInput::Slurm(signal)));
        }
    });
    Ok(())
}
