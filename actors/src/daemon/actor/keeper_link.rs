//! The daemon's end of the socket to its keeper, and the kernel timer that backs the keeper up.

use std::io;
use std::os::unix::net::UnixStream;

use actix::Recipient;
use rlaunch_core::Time;
use rlaunch_core::daemon::DaemonInput;
use rlaunch_wire::frame;
use rlaunch_wire::policy::{Policy, Tries};
use tokio::io::Interest;

use crate::async_fd;
use crate::daemon::keeper::{self, KillTimer, ToKeeper};
use crate::driver::Feed;

pub(super) struct KeeperLink {
    socket: UnixStream,
    /// `None` where the kernel has no timer to spare.
    kill_timer: Option<KillTimer>,
}

impl KeeperLink {
    /// `daemon` hears when a new agent has rejoined, and when the keeper has died.
    pub fn open(
        socket: UnixStream,
        policy: &Policy,
        daemon: Recipient<Feed<DaemonInput>>,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        watch(&socket, daemon)?;
        Ok(Self { socket, kill_timer: KillTimer::new(policy).ok() })
    }

    /// Unless it is fed again by the deadline, the keeper kills this daemon and its ranks.
    pub fn feed(&mut self, deadline: Time, respawns: Tries) {
        if let Some(kill_timer) = &mut self.kill_timer {
            kill_timer.set(deadline);
        }
        self.tell(&ToKeeper::Lease { deadline, respawns });
    }

    pub fn tell(&mut self, message: &ToKeeper) {
        // The kill timer covers for a stopped keeper, and a dead one's socket is seen to close.
        let _ = frame::write(&mut self.socket, message);
    }
}

/// All that a keeper ever sends is a new agent's pipes.
fn watch(socket: &UnixStream, daemon: Recipient<Feed<DaemonInput>>) -> io::Result<()> {
    let socket = async_fd::register(socket.try_clone()?.into(), Interest::READABLE)?;
    actix::spawn(async move {
        let receive = || socket.async_io(Interest::READABLE, |fd| keeper::receive_stream(fd));
        while let Ok(has_both_pipes) = receive().await {
            if has_both_pipes {
                daemon.do_send(Feed(DaemonInput::Rejoined));
            }
        }
        daemon.do_send(Feed(DaemonInput::KeeperGone));
    });
    Ok(())
}
