//! The daemon's end of the socket to a task list's runner.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use futures_util::StreamExt;
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::Rank;
use rlaunch_wire::tasks::RunnerReport;
use socket2::SockRef;
use tokio::net::UnixStream;
use tokio::sync::watch;

use super::context::RankContext;
use crate::daemon::processes::Heartbeat;
use crate::frames::{self, FrameQueue, QueuedFrames};

pub(super) struct RunnerChannel {
    rank: Rank,
    socket: UnixStream,
    orders: QueuedFrames,
    heartbeat: Option<Arc<Heartbeat>>,
    context: RankContext,
}

impl RunnerChannel {
    /// Also returns the queue for the runner's orders. That stays short, since a runner has one
    /// batch at a time.
    pub fn new(
        rank: Rank,
        socket: OwnedFd,
        heartbeat: Option<Arc<Heartbeat>>,
        context: RankContext,
    ) -> io::Result<(Self, FrameQueue)> {
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        let socket = UnixStream::from_std(socket)?;
        let (queue, orders) = frames::queue();
        Ok((Self { rank, socket, orders, heartbeat, context }, queue))
    }

    /// Returns once the runner has gone, and the daemon has had all its reports.
    pub async fn run(self, mut swept: watch::Receiver<bool>) {
        let Self { rank, socket, orders, heartbeat, mut context } = self;
        let (reader, mut writer) = socket.into_split();

        let forward_reports = async {
            let mut reports = frames::read::<RunnerReport, _>(reader);
            loop {
                context.wait_for_room().await;
                // A runner that is killed may leave half a report, which counts for nothing.
                let Some(Ok(report)) = reports.next().await else { return };
                if let Some(heartbeat) = &heartbeat {
                    heartbeat.note_output();
                }
                context.reporter.tell_and_wait(JobInput::RunnerReport { rank, report }).await;
            }
        };
        let send_orders = async {
            tokio::select! {
                Err(_) = orders.write_to(&mut writer) => {}
                _ = swept.wait_for(|&swept| swept) => {}
            }
            // A runner that SIGKILL has not ended never closes its socket. This ends the reports
            // after those that it has written.
            let _ = SockRef::from(writer.as_ref()).shutdown(Shutdown::Read);
            std::future::pending().await
        };
        tokio::select! {
            () = forward_reports => {}
            () = send_orders => {}
        }
    }
}
