//! Waits for one daemon to exit, or for its lease to run out.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_os::signals::{self, Received};
use rlaunch_os::{self as os, children};
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::frame;
use rlaunch_wire::job::{self, ExitStatus};
use rlaunch_wire::notice::Notice;

use super::messages::{ToKeeper, tell_head};
use super::rejoin::{self, Rejoins};

const LAPSED: &str = "stopped answering, and was killed when its lease ran out";
/// A poll's clock stops while the machine is suspended, and the deadline's does not. So no poll is long.
const LONGEST_POLL_MS: u128 = 1000;

pub(super) enum DaemonEnd {
    /// It has exited of its own accord.
    Left,
    /// How it failed, worded to follow "the daemon".
    Crashed(String),
}

pub(super) struct Watch<'a> {
    pub daemon: Pid,
    /// The keeper's end of the socket to the daemon.
    pub socket: UnixStream,
    pub signals: &'a SignalFd,
    pub rejoins: &'a mut Rejoins,
    /// What the next daemon will be given, which this one keeps up to date.
    pub assignment: &'a mut Assignment,
    pub is_in_slurm_step: bool,
}

/// What the daemon's messages have said so far.
struct Heard {
    deadline: Time,
    is_socket_open: bool,
}

/// What one poll has found.
struct Ready {
    signal: bool,
    message: bool,
    rejoin: bool,
}

impl Watch<'_> {
    /// A daemon whose lease has run out is left for the caller to kill.
    pub fn until_end(mut self) -> io::Result<DaemonEnd> {
        let mut heard = Heard { deadline: Time::NEVER, is_socket_open: true };
        loop {
            let ready = self.poll(&heard)?;
            if ready.rejoin {
                self.advance_rejoin();
            }

            // Messages go first, since one that has yet to be read may put the deadline off.
            if ready.message {
                self.read_message(&mut heard);
            } else if ready.signal {
                self.read_signal()?;
                if let Some(status) = children::reap_until(self.daemon) {
                    return Ok(end_by(status, heard.deadline));
                }
            } else if heard.deadline <= os::now() {
                return Ok(DaemonEnd::Crashed(LAPSED.into()));
            }
        }
    }

    fn poll(&self, heard: &Heard) -> io::Result<Ready> {
        let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
        let mut fds = vec![readable(self.signals.as_fd())];
        if heard.is_socket_open {
            fds.push(readable(self.socket.as_fd()));
        }
        let first_rejoin = fds.len();
        fds.extend(self.rejoins.fds().map(readable));

        let left_ms = (heard.deadline - os::now()).as_micros().div_ceil(1000);
        poll(&mut fds, PollTimeout::from(left_ms.min(LONGEST_POLL_MS) as u16))?;

        let is_ready = |fd: &PollFd| fd.any() == Some(true);
        Ok(Ready {
            signal: is_ready(&fds[0]),
            message: heard.is_socket_open && is_ready(&fds[1]),
            rejoin: fds[first_rejoin..].iter().any(is_ready),
        })
    }

    fn advance_rejoin(&mut self) {
        let has_new_streams = self.rejoins.advance();
        if has_new_streams {
            tell_head(&Notice::Rejoined(self.assignment.id.incarnation.launch));
            // If the daemon has just died, the next one inherits the streams.
            let _ = rejoin::send_streams(&self.socket);
        }
    }

    fn read_message(&mut self, heard: &mut Heard) {
        match frame::read(&mut self.socket) {
            Ok(ToKeeper::Lease { deadline, respawns }) => {
                heard.deadline = deadline;
                self.assignment.respawns = respawns;
            }
            Ok(ToKeeper::HeadAt(address)) => self.assignment.head.insert(0, address),
            Ok(ToKeeper::Replicas(replicas)) => self.assignment.replicas = replicas,
            Err(_) => heard.is_socket_open = false,
        }
    }

    /// Passes a request to end on to the daemon.
    fn read_signal(&self) -> io::Result<()> {
        let Some(info) = self.signals.read_signal()? else { return Ok(()) };
        let received = Received::from(info);
        if !received.is_termination() {
            return Ok(());
        }
        // The daemon hears of the signals that Slurm sends to its step in other ways.
        let is_from_slurm = self.is_in_slurm_step && signals::is_slurm(received.sender);
        if !is_from_slurm {
            kill(self.daemon, Signal::SIGTERM)?;
        }
        Ok(())
    }
}

fn end_by(status: ExitStatus, deadline: Time) -> DaemonEnd {
    match status {
        ExitStatus::Code(0) => DaemonEnd::Left,
        // The daemon's kill timer has been quicker than the keeper.
        ExitStatus::Signal(job::Signal::KILL) if deadline <= os::now() => {
            DaemonEnd::Crashed(LAPSED.into())
        }
        status => DaemonEnd::Crashed(status.to_string()),
    }
}
