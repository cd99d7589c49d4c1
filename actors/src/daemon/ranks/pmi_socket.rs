//! Serves one rank's PMI socket, in either version of the protocol.

use rlaunch_core::daemon::JobInput;
use rlaunch_wire::pmi::{self, PmiReply, PmiRequest};
use rlaunch_wire::{Rank, pmi2};
use tokio::sync::mpsc;

use super::context::RankContext;
use crate::async_fd::Source;

/// The key under which MPICH asks for a file that describes the host.
const TOPOLOGY_KEY: &str = "PMI_hwloc_xmlfile";

/// It takes one request at a time, as the protocol has it, so a rank cannot pile up replies.
pub(super) struct PmiSocket {
    pub rank: Rank,
    pub socket: Source,
    pub replies: mpsc::UnboundedReceiver<PmiReply>,
    pub context: RankContext,
}

impl PmiSocket {
    /// Returns when the socket has been read to its end.
    pub async fn run(mut self) {
        let mut parser = pmi::Parser::default();
        while let Some(line) = self.socket.read_line(pmi::MAX_LINE_BYTES).await {
            let Some(request) = parser.parse(&line) else { continue };
            let Some(reply) = self.answer(request).await else { continue };
            self.socket.write(&reply.encode()).await;
            if reply == PmiReply::Init(Some(2)) {
                self.serve_pmi2().await;
            }
        }
    }

    /// Returns after a finalize: the rank may be a script, whose next program begins with PMI-1.
    async fn serve_pmi2(&mut self) {
        while let Some(message) = self.read_pmi2().await {
            let Some(reply) = self.answer(message.request()).await else { continue };
            self.socket.write(&message.answer(&reply)).await;
            if reply == PmiReply::Finalize {
                return;
            }
        }
    }

    async fn read_pmi2(&mut self) -> Option<pmi2::Message> {
        let header = self.socket.read_exactly(pmi2::HEADER_BYTES).await?;
        let body = self.socket.read_exactly(pmi2::body_length(&header)?).await?;
        Some(pmi2::Message::parse(&body))
    }

    /// `None` for a request that has no reply, or once the rank has exited.
    async fn answer(&mut self, request: PmiRequest) -> Option<PmiReply> {
        if let Some(topology) = &self.context.topology
            && matches!(&request, PmiRequest::Get { key } if key == TOPOLOGY_KEY)
        {
            return Some(PmiReply::Get(topology.path().await.map(Into::into)));
        }
        let has_reply = !matches!(request, PmiRequest::Abort { .. });
        self.context.reporter.tell_and_wait(JobInput::Pmi { rank: self.rank, request }).await;
        if has_reply { self.replies.recv().await } else { None }
    }
}
