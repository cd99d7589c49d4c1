//! Writes a job's standard input to one rank.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_core::daemon::JobInput;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use crate::daemon::reporter::Reporter;

/// Some input, which counts as consumed when the last rank that reads it drops it.
pub(super) struct SharedStdin {
    /// Empty at the end of the input.
    pub bytes: Bytes,
    pub reporter: Reporter,
}

impl Drop for SharedStdin {
    fn drop(&mut self) {
        self.reporter.tell(JobInput::StdinConsumed);
    }
}

pub(super) struct StdinWriter(pipe::Sender);

impl StdinWriter {
    pub fn to_pipe(pipe: OwnedFd) -> io::Result<Self> {
        pipe::Sender::from_owned_fd(pipe).map(Self)
    }

    /// The master is the rank's output too, whose reader makes it non-blocking.
    pub fn to_terminal(master: OwnedFd) -> io::Result<Self> {
        pipe::Sender::from_owned_fd_unchecked(master).map(Self)
    }

    /// Returns at the end of the input, or when the rank has closed its own end.
    pub async fn run(mut self, mut chunks: mpsc::UnboundedReceiver<Arc<SharedStdin>>) {
        while let Some(chunk) = chunks.recv().await {
            if chunk.bytes.is_empty() || self.0.write_all(&chunk.bytes).await.is_err() {
                return;
            }
        }
    }
}
