//! The actor for one rank: its output, its input and its socket to the daemon.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use actix::prelude::*;
use futures_util::future::join_all;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::lines::LineBuffer;
use rlaunch_os as os;
use rlaunch_wire::Rank;
use rlaunch_wire::job::{ExitStatus, TerminalSize};
use rlaunch_wire::output::Stream;
use rlaunch_wire::pmi::PmiReply;
use tokio::sync::{mpsc, oneshot, watch};

use super::context::RankContext;
use super::output::{CatchUp, OutputForwarder};
use super::pmi_socket::PmiSocket;
use super::stdin::{SharedStdin, StdinWriter};
use crate::async_fd::Source;
use crate::daemon::processes::Pipes;

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum RankMessage {
    Stdin(Arc<SharedStdin>),
    Resize(TerminalSize),
    Pmi(PmiReply),
    Reaped(ExitStatus),
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum RankEvent {
    /// The daemon has been told of the exit.
    ExitReported,
    OutputEnded(Rank),
}

pub(super) struct RankActor {
    rank: Rank,
    context: RankContext,
    job: Recipient<RankEvent>,
    stdin: Option<StdinFeed>,
    /// The master of the rank's controlling terminal.
    terminal: Option<OwnedFd>,
    pmi_replies: Option<mpsc::UnboundedSender<PmiReply>>,
    exited: watch::Sender<bool>,
    /// The status of an exit that has yet to be reported.
    status: Option<ExitStatus>,
    /// An exit waits for the end of the PMI socket, so that an `abort` comes before it.
    is_pmi_open: bool,
    /// A failure also waits for the stderr before it, which tells a cause from its echo.
    stderr: Option<oneshot::Sender<CatchUp>>,
}

struct StdinFeed {
    chunks: mpsc::UnboundedSender<Arc<SharedStdin>>,
    writer: SpawnHandle,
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
        job: Recipient<RankEvent>,
    ) -> io::Result<Addr<Self>> {
        let mut actor = Self {
            rank,
            context,
            job,
            stdin: None,
            terminal: None,
            pmi_replies: None,
            exited: watch::Sender::new(false),
            status: None,
            is_pmi_open: false,
            stderr: None,
        };
        let mut ctx = Context::new();
        actor.serve(pipes, swept, &mut ctx)?;
        Ok(ctx.run(actor))
    }

    /// Starts a future for each of the rank's descriptors.
    fn serve(
        &mut self,
        pipes: Pipes,
        swept: &watch::Sender<bool>,
        ctx: &mut Context<Self>,
    ) -> io::Result<()> {
        let Pipes { stdin, outputs, has_terminal, pmi: socket, heartbeat } = pipes;
        let rank = self.rank;

        let mut readers = Vec::new();
        for (stream, fd) in outputs {
            let forwarder = OutputForwarder {
                rank,
                stream,
                source: Source::new(fd, swept.subscribe())?,
                lines: LineBuffer::default(),
                is_interactive: has_terminal,
                heartbeat: heartbeat.clone(),
                context: self.context.clone(),
            };
            let (catch_up, on_catch_up) = oneshot::channel();
            if stream == Stream::Stderr {
                self.stderr = Some(catch_up);
            }
            readers.push(forwarder.run(on_catch_up));
        }

        self.serve_pmi(socket, ctx)?;

        match stdin {
            Some(master) if has_terminal => {
                self.terminal = Some(master.try_clone()?);
                self.feed_stdin(StdinWriter::to_terminal(master)?, ctx);
            }
            Some(pipe) => self.feed_stdin(StdinWriter::to_pipe(pipe)?, ctx),
            None => {}
        }

        let job = self.job.clone();
        ctx.spawn(fut::wrap_future(async move {
            join_all(readers).await;
            job.do_send(RankEvent::OutputEnded(rank));
        }));
        Ok(())
    }

    fn serve_pmi(&mut self, socket: OwnedFd, ctx: &mut Context<Self>) -> io::Result<()> {
        let socket = Source::new(socket, self.exited.subscribe())?;
        let (sender, replies) = mpsc::unbounded_channel();
        self.pmi_replies = Some(sender);
        self.is_pmi_open = true;

        let server = PmiSocket { rank: self.rank, socket, replies, context: self.context.clone() };
        ctx.spawn(server.run().into_actor(self).map(|(), actor, ctx| {
            actor.is_pmi_open = false;
            actor.report_exit_when_ready(ctx);
        }));
        Ok(())
    }

    fn feed_stdin(&mut self, writer: StdinWriter, ctx: &mut Context<Self>) {
        let (chunks, queued) = mpsc::unbounded_channel();
        let writer = ctx.spawn(fut::wrap_future(writer.run(queued)));
        self.stdin = Some(StdinFeed { chunks, writer });
    }

    fn handle_exit(&mut self, status: ExitStatus, ctx: &mut Context<Self>) {
        if let Some(stdin) = self.stdin.take() {
            ctx.cancel_future(stdin.writer);
        }
        self.pmi_replies = None;
        self.exited.send_replace(true);
        self.status = Some(status);
        self.report_exit_when_ready(ctx);
    }

    fn report_exit_when_ready(&mut self, ctx: &mut Context<Self>) {
        if self.is_pmi_open {
            return;
        }
        let Some(status) = self.status.take() else { return };

        // `caught_up` is ready once `request` is dropped, here or by the reader of stderr.
        let (request, caught_up) = oneshot::channel();
        if let Some(stderr) = self.stderr.take()
            && status != ExitStatus::Code(0)
        {
            let _ = stderr.send(request);
        }
        ctx.spawn(caught_up.into_actor(self).map(|_, actor, _| {
            actor.context.reporter.tell(JobInput::Exited { rank: actor.rank, status });
            actor.job.do_send(RankEvent::ExitReported);
        }));
    }
}

impl Handler<RankMessage> for RankActor {
    type Result = ();

    fn handle(&mut self, message: RankMessage, ctx: &mut Context<Self>) {
        match message {
            RankMessage::Stdin(chunk) => {
                if let Some(stdin) = &self.stdin {
                    let _ = stdin.chunks.send(chunk);
                }
            }
            RankMessage::Resize(size) => {
                if let Some(terminal) = &self.terminal {
                    os::set_terminal_size(terminal, size);
                }
            }
            RankMessage::Pmi(reply) => {
                if let Some(replies) = &self.pmi_replies {
                    let _ = replies.send(reply);
                }
            }
            RankMessage::Reaped(status) => self.handle_exit(status, ctx),
        }
    }
}
