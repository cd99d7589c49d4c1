//! Gives a living keeper and its daemon the pipes of a new agent, in place of their standard streams.
//!
//! The agent starts rlaunch as always. That finds the daemon alive, and sends its own standard streams to
//! the keeper, which passes them on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout, geteuid};

use crate::os::pipe::send_descriptor;
use crate::os::process::{self, Process};
use crate::os::receive_descriptor;

/// The byte that goes with each descriptor.
const INPUT: u8 = 1;
const OUTPUT: u8 = 2;

/// Returns when the keeper has no more use for the agent, which lasts only as long as this process.
pub(super) fn offer_pipes(daemon: Pid) -> io::Result<()> {
    nix::sys::prctl::set_name(c"rlaunch-rejoin")?;
    let keeper = UnixStream::connect_addr(&address_of(Process::read(daemon)?.parent)?)?;
    check_user(&keeper)?;
    send_streams(&keeper)?;
    let input = io::stdin();
    let ends = [(keeper.as_fd(), PollFlags::POLLIN), (input.as_fd(), PollFlags::empty())];
    poll(&mut ends.map(|(fd, events)| PollFd::new(fd, events)), PollTimeout::NONE)?;
    Ok(())
}

pub(super) fn send_streams(socket: &UnixStream) -> io::Result<()> {
    send_descriptor(socket, INPUT, io::stdin())?;
    send_descriptor(socket, OUTPUT, io::stdout())
}

/// Adopts one of the streams, without waiting. Returns whether that was the last.
pub(in crate::daemon) fn receive_stream(socket: impl AsFd) -> io::Result<bool> {
    match receive_descriptor(socket)? {
        (INPUT, Some(input)) => Ok(dup2_stdin(input).map(|()| false)?),
        (OUTPUT, Some(output)) => Ok(dup2_stdout(output).map(|()| true)?),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// A keeper's side.
pub(super) struct Rejoins {
    /// `None` if another process has taken its address.
    listener: Option<UnixListener>,
    /// The last process that has called.
    caller: Option<UnixStream>,
}

impl Rejoins {
    pub fn listen() -> Self {
        let listener = address_of(Pid::this()).and_then(|at| UnixListener::bind_addr(&at)).ok();
        Self { listener: listener.filter(|it| it.set_nonblocking(true).is_ok()), caller: None }
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listener.iter().map(AsFd::as_fd).chain(self.caller.iter().map(AsFd::as_fd))
    }

    /// Takes what has come, without waiting. Returns whether the standard streams are now a new agent's.
    pub fn advance(&mut self) -> bool {
        let call = self.listener.as_ref().and_then(|listener| listener.accept().ok());
        if let Some((caller, _)) = call.filter(|(caller, _)| check_user(caller).is_ok()) {
            self.caller = Some(caller);
        }
        let received = self.caller.as_ref().map_or(Ok(false), receive_stream);
        if received.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
            self.caller = None;
        }
        received.unwrap_or(false)
    }
}

/// It has no file, so it needs no directory and leaves nothing behind.
fn address_of(keeper: Pid) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rlaunch-keeper-{:x}-{keeper}", process::space()))
}

/// Any user can listen at such an address, or call it.
fn check_user(socket: &UnixStream) -> io::Result<()> {
    match getsockopt(socket, PeerCredentials)?.uid() == geteuid().as_raw() {
        true => Ok(()),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}
