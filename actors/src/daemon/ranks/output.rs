//! Passes one of a rank's output streams on to the daemon, in whole lines.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::lines::LineBuffer;
use rlaunch_wire::Rank;
use rlaunch_wire::output::{Chunk, Stream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::context::RankContext;
use crate::async_fd::Source;
use crate::daemon::processes::Heartbeat;

/// Asks for all that has been written so far. It is dropped once the daemon has that.
pub(super) type CatchUp = oneshot::Sender<()>;

pub(super) struct OutputForwarder {
    pub rank: Rank,
    pub stream: Stream,
    pub source: Source,
    pub lines: LineBuffer,
    /// Somebody waits for each character.
    pub is_interactive: bool,
    pub heartbeat: Option<Arc<Heartbeat>>,
    pub context: RankContext,
}

/// What one read has made ready to be shown.
struct Read {
    lines: Option<Bytes>,
    is_last: bool,
}

impl OutputForwarder {
    /// Returns at the end of the stream.
    pub async fn run(mut self, catch_up: oneshot::Receiver<CatchUp>) {
        let mut catch_up = catch_up.fuse();
        loop {
            tokio::select! {
                biased;
                Ok(_request) = &mut catch_up => self.catch_up().await,
                read = self.read() => {
                    self.pass_on(read.lines).await;
                    if read.is_last {
                        return;
                    }
                }
            }
        }
    }

    /// Safe to cancel.
    async fn read(&mut self) -> Read {
        self.context.wait_for_room().await;
        let asked = Instant::now();
        let patience = self.lines.patience();
        let read = self.source.read(self.lines.space());
        let has_more = match patience {
            None => read.await,
            Some(patience) => match timeout(patience, read).await {
                Ok(has_more) => has_more,
                // The rank has paused in the middle of a line, as at a prompt.
                Err(_) => return Read { lines: self.lines.flush(), is_last: false },
            },
        };
        if !has_more {
            return Read { lines: self.lines.flush(), is_last: true };
        }

        if let Some(heartbeat) = &self.heartbeat {
            heartbeat.note_output();
        }
        let lines = if self.is_interactive {
            self.lines.flush()
        } else {
            self.lines.take_lines(asked.elapsed())
        };
        Read { lines, is_last: false }
    }

    /// It takes one pipeful at most, so it need not heed the throttle.
    async fn catch_up(&mut self) {
        self.source.read_now(self.lines.space());
        let all = self.lines.flush();
        self.pass_on(all).await;
    }

    async fn pass_on(&self, lines: Option<Bytes>) {
        if let Some(bytes) = lines {
            let chunk = Chunk { rank: self.rank, stream: self.stream, bytes };
            self.context.reporter.tell_and_wait(JobInput::Output(chunk)).await;
        }
    }
}
