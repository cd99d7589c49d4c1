//! The DVM's end of a front end's call, whether a head or a daemon takes it.

use std::io;

use rlaunch_wire::client::{Greeting, Reply};
use rlaunch_wire::{PROTOCOL, frame};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;

use crate::frames::{self, FrameQueue};
use crate::os::limits;

/// Output is bounded by its acknowledgements. Events are not, so a follower that falls this far
/// behind is dropped.
const MAX_EVENT_BACKLOG_BYTES: usize = 32 << 20;

/// Only this user's calls are taken, whoever can reach the socket.
pub(crate) fn accept(
    listener: std::os::unix::net::UnixListener,
    admit: impl Fn(UnixStream) + 'static,
) -> io::Result<JoinHandle<()>> {
    listener.set_nonblocking(true)?;
    let (listener, me) = (UnixListener::try_from(listener)?, nix::unistd::geteuid().as_raw());
    Ok(actix::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == me) => {
                    admit(stream)
                }
                Ok(_) => {}
                // Out of descriptors, until some client leaves.
                Err(_) => tokio::time::sleep(limits::SHORTAGE_WAIT).await,
            }
        }
    }))
}

/// Dropping it does not hang up. The socket closes with this process, which is how `dvm stop` knows
/// that the head is gone.
pub(crate) struct ReplyWriter {
    replies: FrameQueue,
    written: JoinHandle<()>,
}

impl ReplyWriter {
    pub fn start(mut writer: OwnedWriteHalf, greeting: Greeting) -> Self {
        let (replies, backlog) = frames::queue();
        let greeting = [frame::encode(&PROTOCOL), frame::encode(&greeting)].concat();
        let written = actix::spawn(async move {
            // A failed write means that the front end is gone, which its reader finds too.
            if writer.write_all(&greeting).await.is_ok() {
                let _ = backlog.write_to(&mut writer).await;
            }
            writer.forget();
        });
        Self { replies, written }
    }

    pub fn send(&self, reply: Reply) {
        if matches!(reply, Reply::Event(..)) && self.replies.bytes() > MAX_EVENT_BACKLOG_BYTES {
            return self.hang_up();
        }
        self.replies.push(reply);
    }

    pub fn hang_up(&self) {
        self.written.abort();
    }

    pub async fn flush(self) {
        drop(self.replies);
        let _ = self.written.await;
    }
}
