//! Gives a living keeper and its daemon the pipes of a new agent, in place of their standard streams.
//!
//! The agent starts rlaunch as always. That finds the daemon alive, and sends its own standard streams to
//! the keeper, which passes them on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout};
use rlaunch_os::process::{self, Process};
use rlaunch_os::unix_socket::check_same_user;
use rlaunch_os::{receive_descriptor, send_descriptor};

/// The byte that goes with each descriptor.
const INPUT: u8 = 1;
const OUTPUT: u8 = 2;

/// Returns when the keeper has no more use for the agent, which lasts only as long as this process.
pub(super) fn offer_pipes(daemon: Pid) -> io::Result<()> {
    nix::sys::prctl::set_name(c"rlaunch-rejoin")?;
    let keeper_pid = Process::read(daemon)?.parent;
    let keeper = UnixStream::connect_addr(&address_of(keeper_pid)?)?;
    check_same_user(&keeper)?;
    send_streams(&keeper)?;

    // Wait until the keeper hangs up, or the agent does. What comes on standard input is the daemon's.
    let input = io::stdin();
    let mut ends = [
        PollFd::new(keeper.as_fd(), PollFlags::POLLIN),
        PollFd::new(input.as_fd(), PollFlags::empty()),
    ];
    poll(&mut ends, PollTimeout::NONE)?;
    Ok(())
}

pub(super) fn send_streams(socket: &UnixStream) -> io::Result<()> {
    send_descriptor(socket, INPUT, io::stdin())?;
    send_descriptor(socket, OUTPUT, io::stdout())
}

/// Adopts one of the streams, without waiting. Returns whether that was the last.
pub(in crate::daemon) fn receive_stream(socket: impl AsFd) -> io::Result<bool> {
    match receive_descriptor(socket)? {
        (INPUT, Some(input)) => {
            dup2_stdin(input)?;
            Ok(false)
        }
        (OUTPUT, Some(output)) => {
            dup2_stdout(output)?;
            Ok(true)
        }
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Where a keeper takes the calls of new agents.
pub(super) struct Rejoins {
    /// `None` if another process has taken its address.
    listener: Option<UnixListener>,
    /// The last process that has called.
    caller: Option<UnixStream>,
}

impl Rejoins {
    pub fn listen() -> Self {
        Self { listener: bind().ok(), caller: None }
    }

    /// When one of these is readable, call [`Self::advance`].
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listener.iter().map(AsFd::as_fd).chain(self.caller.iter().map(AsFd::as_fd))
    }

    /// Takes what has come, without waiting. Returns whether the standard streams are now a new agent's.
    pub fn advance(&mut self) -> bool {
        if let Some(listener) = &self.listener
            && let Ok((caller, _)) = listener.accept()
            && check_same_user(&caller).is_ok()
        {
            self.caller = Some(caller);
        }

        let Some(caller) = &self.caller else { return false };
        match receive_stream(caller) {
            Ok(was_last) => was_last,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            Err(_) => {
                self.caller = None;
                false
            }
        }
    }
}

fn bind() -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&address_of(Pid::this())?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// An abstract address has no file, so it needs no directory and leaves nothing behind.
fn address_of(keeper: Pid) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rlaunch-keeper-{:x}-{keeper}", process::space()))
}
