//! The DVM's end of a front end's call, whether a head or a daemon takes it.

use std::io;

use rlaunch_core::stream::Splitter;
use rlaunch_os::{limits, unix_socket};
use rlaunch_wire::client::{Opening, Reply};
use rlaunch_wire::frame;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;

use crate::frames::{self, FrameQueue};

/// Output is bounded by its acknowledgements. Events are not, so a follower that falls this far
/// behind is dropped.
const MAX_EVENT_BACKLOG_BYTES: usize = 32 << 20;
/// A larger reply goes in fragments. A frame's limit counts each number at its full size, which can
/// be eight times that of its encoding.
const MAX_WHOLE_REPLY_BYTES: usize = frame::MAX_FRAME_BYTES / 8;

/// Only this user's calls are taken, whoever can reach the socket.
pub(crate) fn accept(
    listener: std::os::unix::net::UnixListener,
    admit: impl Fn(UnixStream) + 'static,
) -> io::Result<JoinHandle<()>> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::try_from(listener)?;
    Ok(actix::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    if unix_socket::check_same_user(&stream).is_ok() {
                        admit(stream);
                    }
                }
                // Out of descriptors, until some client leaves.
                Err(_) => tokio::time::sleep(limits::SHORTAGE_WAIT).await,
            }
        }
    }))
}

/// Sends replies to one front end, without ever waiting for it.
///
/// Dropping it does not hang up. The socket closes with this process, which is how `dvm stop` knows
/// that the head is gone.
pub(crate) struct ReplyWriter {
    replies: FrameQueue,
    written: JoinHandle<()>,
}

impl ReplyWriter {
    pub fn start(mut writer: OwnedWriteHalf, opening: &Opening) -> Self {
        let (replies, backlog) = frames::queue();
        let opening = opening.encode();
        let written = actix::spawn(async move {
            // A failed write means that the front end is gone, which its reader finds too.
            if writer.write_all(&opening).await.is_ok() {
                let _ = backlog.write_to(&mut writer).await;
            }
            writer.forget();
        });
        Self { replies, written }
    }

    pub fn send(&self, reply: Reply) {
        if matches!(reply, Reply::Event { .. }) && self.replies.bytes() > MAX_EVENT_BACKLOG_BYTES {
            return self.hang_up();
        }
        if frame::size(&reply) <= MAX_WHOLE_REPLY_BYTES {
            return self.replies.push(reply);
        }
        for fragment in Splitter::default().split(frame::to_bytes(&reply).into()) {
            self.replies.push(Reply::Fragment(fragment));
        }
    }

    pub fn hang_up(&self) {
        self.written.abort();
    }

    /// Returns when all replies are written, or the front end has gone.
    pub async fn flush(self) {
        drop(self.replies);
        let _ = self.written.await;
    }
}
