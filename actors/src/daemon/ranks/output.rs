//! Passes one of a rank's output streams on to the daemon, in whole lines.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::lines::LineBuffer;
use rlaunch_wire::Rank;
use rlaunch_wire::output::{Chunk, Stream};
use tokio::sync::{oneshot, watch};

use crate::daemon::processes::Heartbeat;
use crate::daemon::reporter::Reporter;
use crate::os::pipe::Source;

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
    pub reporter: Reporter,
    pub throttled: watch::Receiver<bool>,
}

impl OutputForwarder {
    /// Returns at the end of the stream.
    pub async fn run(mut self, catch_up: oneshot::Receiver<CatchUp>) {
        let (mut catch_up, mut is_open) = (catch_up.fuse(), true);
        while is_open {
            tokio::select! {
                biased;
                Ok(_request) = &mut catch_up => self.catch_up().await,
                (lines, has_more) = self.read_lines() => {
                    is_open = has_more;
                    self.pass_on(lines).await;
                }
            }
        }
    }

    /// What can be shown now, and whether the stream goes on. Safe to cancel.
    async fn read_lines(&mut self) -> (Option<Bytes>, bool) {
        // A full pipe then holds the rank up, which is what bounds the memory.
        let _ = self.throttled.wait_for(|&throttled| !throttled).await;
        let (asked, patience) = (Instant::now(), self.lines.patience());
        let read = self.source.read(self.lines.space());
        let has_more = match patience {
            Some(patience) => tokio::time::timeout(patience, read).await,
            None => Ok(read.await),
        };
        match has_more {
            Ok(true) => {
                self.heartbeat.as_deref().map(Heartbeat::note_output);
                match self.is_interactive {
                    true => (self.lines.flush(), true),
                    false => (self.lines.take_lines(asked.elapsed()), true),
                }
            }
            Ok(false) => (self.lines.flush(), false),
            Err(_) => (self.lines.flush(), true),
        }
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
            self.reporter.tell_and_wait(JobInput::Output(chunk)).await;
        }
    }
}
