//! The actor for one rank: its output, its input and its PMI socket.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use actix::prelude::*;
use bytes::Bytes;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::lines::LineBuffer;
use rlaunch_wire::job::{ExitStatus, TerminalSize};
use rlaunch_wire::output::Stream;
use rlaunch_wire::{Rank, pmi, pmi2};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};

use super::output::{CatchUp, OutputForwarder};
use crate::daemon::prepare::TopologyFile;
use crate::daemon::processes::Pipes;
use crate::daemon::reporter::Reporter;
use crate::os::{self, pipe::Source};

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum RankMessage {
    Stdin(Arc<SharedStdin>),
    Resize(TerminalSize),
    Pmi(pmi::PmiReply),
    Reaped(ExitStatus),
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum RankEvent {
    /// The daemon has been told of the exit.
    ExitReported,
    OutputEnded(Rank),
}

/// What a rank has from its job.
#[derive(Clone)]
pub(super) struct RankContext {
    pub reporter: Reporter,
    pub job: Recipient<RankEvent>,
    pub throttled: watch::Receiver<bool>,
    pub topology: Option<Rc<TopologyFile>>,
}

/// Some input, which counts as consumed when the last rank that reads it drops it.
pub(super) struct SharedStdin {
    pub bytes: Bytes,
    /// `None` for a runner's batch, which its news answers.
    pub reporter: Option<Reporter>,
}

impl Drop for SharedStdin {
    fn drop(&mut self) {
        self.reporter.iter().for_each(|reporter| reporter.tell(JobInput::StdinConsumed));
    }
}

pub(super) struct RankActor {
    stdin: Option<(mpsc::UnboundedSender<Arc<SharedStdin>>, SpawnHandle)>,
    /// The master of its controlling terminal.
    terminal: Option<OwnedFd>,
    pmi_replies: Option<mpsc::UnboundedSender<pmi::PmiReply>>,
    exited: watch::Sender<bool>,
    /// The status is reported only when the PMI socket has been read to its end, so that an
    /// `abort` comes before the exit that follows it.
    status: Option<ExitStatus>,
    pmi_ended: bool,
    /// A failure also waits for the stderr before it, which tells a cause from its echo.
    stderr: Option<oneshot::Sender<CatchUp>>,
    rank: Rank,
    context: RankContext,
}

impl Actor for RankActor {
    type Context = Context<Self>;
}

impl RankActor {
    /// `swept` is set once no process of the rank is left to write.
    pub fn launch(
        rank: Rank,
        pipes: Pipes,
        swept: &watch::Sender<bool>,
        context: RankContext,
    ) -> io::Result<Addr<Self>> {
        let exited = watch::Sender::new(false);
        let pmi = Source::new(pipes.pmi, exited.subscribe())?;
        let terminal = pipes.stdin.as_ref().filter(|_| pipes.has_terminal).map(OwnedFd::try_clone);
        let terminal = terminal.transpose()?;
        let stdin = pipes.stdin.map(match pipes.has_terminal {
            // It is the rank's output too, whose reader makes it non-blocking.
            true => pipe::Sender::from_owned_fd_unchecked,
            false => pipe::Sender::from_owned_fd,
        });
        let stdin = stdin.transpose()?;
        let (mut outputs, mut stderr) = (Vec::new(), None);
        for (stream, fd) in pipes.outputs {
            let forwarder = OutputForwarder {
                rank,
                stream,
                source: Source::new(fd, swept.subscribe())?,
                lines: LineBuffer::default(),
                is_interactive: pipes.has_terminal,
                heartbeat: pipes.heartbeat.clone(),
                reporter: context.reporter.clone(),
                throttled: context.throttled.clone(),
            };
            let (ask, asked) = oneshot::channel();
            if stream == Stream::Stderr {
                stderr = Some(ask);
            }
            outputs.push(forwarder.run(asked));
        }
        Ok(Self::create(|ctx| {
            let job = context.job.clone();
            ctx.spawn(fut::wrap_future(async move {
                futures_util::future::join_all(outputs).await;
                job.do_send(RankEvent::OutputEnded(rank));
            }));
            let (pmi_replies, replies) = mpsc::unbounded_channel();
            let served = fut::wrap_future(serve_pmi(rank, pmi, replies, context.clone()));
            ctx.spawn(served.map(|(), actor: &mut Self, ctx| {
                actor.pmi_ended = true;
                actor.report_exit_when_ready(ctx);
            }));
            let stdin = stdin.map(|pipe| {
                let (chunks, queued) = mpsc::unbounded_channel();
                (chunks, ctx.spawn(fut::wrap_future(feed_stdin(pipe, queued))))
            });
            let pmi_replies = Some(pmi_replies);
            let (status, pmi_ended) = (None, false);
            Self { stdin, terminal, pmi_replies, exited, status, pmi_ended, stderr, rank, context }
        }))
    }

    fn report_exit_when_ready(&mut self, ctx: &mut Context<Self>) {
        let Some(status) = self.status.take_if(|_| self.pmi_ended) else { return };
        let (request, caught_up) = oneshot::channel();
        let stderr = self.stderr.take().filter(|_| status != ExitStatus::Code(0));
        drop(stderr.map(|stderr| stderr.send(request)));
        ctx.spawn(caught_up.into_actor(self).map(|_, actor, _| {
            actor.context.reporter.tell(JobInput::Exited(actor.rank, status));
            actor.context.job.do_send(RankEvent::ExitReported);
        }));
    }
}

impl Handler<RankMessage> for RankActor {
    type Result = ();

    fn handle(&mut self, message: RankMessage, ctx: &mut Context<Self>) {
        match (message, &self.stdin, &self.pmi_replies) {
            (RankMessage::Stdin(chunk), Some((stdin, _)), _) => drop(stdin.send(chunk)),
            (RankMessage::Pmi(reply), _, Some(replies)) => drop(replies.send(reply)),
            (RankMessage::Stdin(_) | RankMessage::Pmi(_), ..) => {}
            (RankMessage::Resize(size), ..) => {
                self.terminal.iter().for_each(|it| os::set_terminal_size(it, size))
            }
            (RankMessage::Reaped(status), ..) => {
                if let Some((_, feeder)) = self.stdin.take() {
                    ctx.cancel_future(feeder);
                }
                self.pmi_replies = None;
                self.exited.send_replace(true);
                self.status = Some(status);
                self.report_exit_when_ready(ctx);
            }
        }
    }
}

/// One request at a time, as the protocol has it, so a rank cannot pile up replies.
async fn serve_pmi(
    rank: Rank,
    mut socket: Source,
    mut replies: mpsc::UnboundedReceiver<pmi::PmiReply>,
    context: RankContext,
) {
    let mut serve = async |request| {
        if let (pmi::PmiRequest::Get { key }, Some(topology)) = (&request, &context.topology)
            && key == "PMI_hwloc_xmlfile"
        {
            return Some(pmi::PmiReply::Get(topology.path().await.map(Into::into)));
        }
        let has_reply = !matches!(request, pmi::PmiRequest::Abort { .. });
        context.reporter.tell_and_wait(JobInput::Pmi(rank, request)).await;
        if has_reply { replies.recv().await } else { None }
    };
    let mut parser = pmi::Parser::default();
    while let Some(line) = socket.read_line(pmi::MAX_LINE_BYTES).await {
        let Some(request) = parser.parse(&line) else { continue };
        let Some(reply) = serve(request).await else { continue };
        socket.write(&reply.encode()).await;
        while reply == pmi::PmiReply::Init(Some(2))
            && let Some(message) = read_pmi2(&mut socket).await
        {
            let Some(reply) = serve(message.request()).await else { continue };
            socket.write(&message.answer(&reply)).await;
            // The rank may be a script, whose next program begins again with PMI-1.
            if reply == pmi::PmiReply::Finalize {
                break;
            }
        }
    }
}

async fn read_pmi2(socket: &mut Source) -> Option<pmi2::Message> {
    let length = pmi2::body_length(&socket.read_exactly(pmi2::HEADER_BYTES).await?)?;
    Some(pmi2::Message::parse(&socket.read_exactly(length).await?))
}

/// Ends at the empty chunk, or when the rank has closed its input.
async fn feed_stdin(mut pipe: pipe::Sender, mut chunks: mpsc::UnboundedReceiver<Arc<SharedStdin>>) {
    while let Some(chunk) = chunks.recv().await {
        if chunk.bytes.is_empty() || pipe.write_all(&chunk.bytes).await.is_err() {
            return;
        }
    }
}
