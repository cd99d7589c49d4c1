//! The actor that stands between one job's ranks here and their PMIx server.
//!
//! It listens in the server's place and starts it for the first rank that connects, so a job that
//! does not speak PMIx costs one socket. From then on it relays their bytes.

use std::collections::BTreeMap;
use std::io;
use std::io::ErrorKind::{ConnectionAborted, NotConnected};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use actix::prelude::*;
use rlaunch_core::daemon::JobInput;
use rlaunch_os as os;
use rlaunch_wire::job::Setup;
use rlaunch_wire::pmix::{FromServer, PmixMessage, PmixReport, ToServer};
use rlaunch_wire::{Rank, frame, pmi};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

use super::processes::{ProcessRequest, Processes, ServerEnded};
use super::reporter::Reporter;
use crate::frames::{self, FrameQueue, QueuedFrames};
use crate::pmix::{BoundCpus, ServerConfig};

/// All of a host's ranks may connect at once. The kernel lowers it to its own limit.
const BACKLOG: u32 = 65_535;
/// How long to wait after a failure to accept, as for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum GatewayMessage {
    ToServer(PmixMessage),
    /// The host is prepared, and its ranks have these CPUs. No server starts before that.
    Bound(BTreeMap<Rank, BoundCpus>),
    Connected(TcpStream),
    /// Why, to end the sentence "the job needs PMIx, but ...".
    Failed(String),
    Close,
}

pub(super) struct Gateway {
    reporter: Reporter,
    processes: Addr<Processes>,
    to_server: FrameQueue,
    /// `None` once the server has been started.
    unstarted: Option<Unstarted>,
    /// The port of the server itself, once that listens.
    port: watch::Sender<Option<u16>>,
    /// Whether ranks are waiting for the server, or may call on it.
    is_needed: bool,
    is_prepared: bool,
    /// A rank has connected.
    has_clients: bool,
    /// Why there is no server, kept until one is needed.
    failure: Option<String>,
    /// Why the server has exited, kept until all that it sent has been read.
    exit: Option<String>,
    has_read_all: bool,
}

/// What a server gets when it starts.
struct Unstarted {
    config: ServerConfig,
    /// The messages that have come for it so far.
    backlog: QueuedFrames,
}

impl Actor for Gateway {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.serve_if_needed(ctx);
    }
}

impl Gateway {
    /// Also returns the port that the ranks are to dial.
    pub fn open(
        config: ServerConfig,
        reporter: Reporter,
        processes: Addr<Processes>,
    ) -> io::Result<(Addr<Self>, u16)> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let port = listener.local_addr()?.port();

        let gateway = Self::create(|ctx| {
            ctx.spawn(fut::wrap_future(accept(listener, ctx.address())));
            let (to_server, backlog) = frames::queue();
            let is_needed = config.spec.launch.pmix.setup != Setup::Never;
            Self {
                reporter,
                processes,
                to_server,
                unstarted: Some(Unstarted { config, backlog }),
                port: watch::Sender::new(None),
                is_needed,
                is_prepared: false,
                has_clients: false,
                failure: None,
                exit: None,
                has_read_all: false,
            }
        });
        Ok((gateway, port))
    }

    /// Starts the server when its time has come, and reports a failure if that matters to the job.
    fn serve_if_needed(&mut self, ctx: &mut Context<Self>) {
        if self.is_needed
            && self.is_prepared
            && let Some(unstarted) = self.unstarted.take()
            && let Err(error) = self.start_server(unstarted, ctx)
        {
            self.failure = Some(format!("its server cannot be started: {}", os::describe(&error)));
        }
        if self.has_read_all
            && let Some(why) = self.exit.take()
        {
            self.failure = Some(why);
        }
        if self.is_needed
            && let Some(failure) = self.failure.take()
        {
            self.reporter.tell(JobInput::Pmix(PmixReport::Failed(failure)));
        }
    }

    fn start_server(&self, unstarted: Unstarted, ctx: &mut Context<Self>) -> io::Result<()> {
        let Unstarted { config, backlog } = unstarted;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (reader, mut writer) = tokio::net::UnixStream::from_std(ours)?.into_split();
        self.processes.do_send(ProcessRequest::StartServer {
            attempt: self.reporter.id,
            socket: theirs.into(),
            on_end: ctx.address().recipient(),
        });
        ctx.add_stream(frames::read::<FromServer, _>(reader));

        let config = frame::encode(&config);
        ctx.spawn(fut::wrap_future(async move {
            // If the server has died, its exit says why.
            if writer.write_all(&config).await.is_ok() {
                let _ = backlog.write_to(writer).await;
            }
        }));
        Ok(())
    }

    fn note_client(&mut self) {
        if !self.has_clients {
            self.has_clients = true;
            self.reporter.tell(JobInput::Pmix(PmixReport::Wanted));
        }
    }
}

async fn accept(listener: TcpListener, gateway: Addr<Gateway>) {
    loop {
        match admit(&listener).await {
            Ok(Some(rank)) => gateway.do_send(GatewayMessage::Connected(rank)),
            Ok(None) => {}
            // The caller has hung up already.
            Err(error) if matches!(error.kind(), NotConnected | ConnectionAborted) => {}
            Err(error) => {
                let why = os::diagnose(&error);
                gateway.do_send(GatewayMessage::Failed(format!("it cannot be let in: {why}")));
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Takes the next connection. `None` if that was another user's.
async fn admit(listener: &TcpListener) -> io::Result<Option<TcpStream>> {
    let (caller, _) = listener.accept().await?;
    let is_ours = os::peer::is_ours(&caller)?;
    Ok(is_ours.then_some(caller))
}

/// Without a server the rank is kept waiting: turned away, it would carry on as a world of one.
async fn relay(
    mut rank: TcpStream,
    mut port: watch::Receiver<Option<u16>>,
    gateway: Addr<Gateway>,
) {
    let port = port.wait_for(Option::is_some).await.ok().and_then(|port| *port);
    match TcpStream::connect((Ipv4Addr::LOCALHOST, port.unwrap_or_default())).await {
        Ok(mut server) => {
            let _ = rank.set_nodelay(true);
            let _ = server.set_nodelay(true);
            let _ = tokio::io::copy_bidirectional(&mut rank, &mut server).await;
        }
        Err(error) => {
            let why = os::diagnose(&error);
            gateway.do_send(GatewayMessage::Failed(format!("its server cannot be reached: {why}")));
            std::future::pending().await
        }
    }
}

impl Handler<GatewayMessage> for Gateway {
    type Result = ();

    fn handle(&mut self, message: GatewayMessage, ctx: &mut Context<Self>) {
        match message {
            GatewayMessage::ToServer(message) => self.to_server.push(ToServer::Message(message)),
            GatewayMessage::Bound(cpus) => {
                self.is_prepared = true;
                if let Some(unstarted) = &mut self.unstarted {
                    unstarted.config.cpus = cpus;
                }
            }
            GatewayMessage::Connected(rank) => {
                self.is_needed = true;
                self.note_client();
                ctx.spawn(fut::wrap_future(relay(rank, self.port.subscribe(), ctx.address())));
            }
            GatewayMessage::Failed(why) => self.failure = Some(why),
            GatewayMessage::Close => return ctx.stop(),
        }
        self.serve_if_needed(ctx);
    }
}

impl Handler<ServerEnded> for Gateway {
    type Result = ();

    fn handle(&mut self, ended: ServerEnded, ctx: &mut Context<Self>) {
        match ended {
            ServerEnded::NotStarted(why) => self.failure = Some(why),
            ServerEnded::Exited(why) => self.exit = Some(why),
        }
        self.serve_if_needed(ctx);
    }
}

impl StreamHandler<io::Result<FromServer>> for Gateway {
    fn handle(&mut self, message: io::Result<FromServer>, _: &mut Context<Self>) {
        // If the server has died, its exit says why.
        let Ok(message) = message else { return };
        match message {
            FromServer::Prepared(variables) => {
                self.is_needed = self.has_clients;
                let attempt = self.reporter.id;
                self.processes.do_send(ProcessRequest::FabricReady { attempt, variables });
            }
            FromServer::Listening { port } => {
                self.port.send_replace(Some(port));
            }
            FromServer::Joined(rank) => {
                self.reporter.tell(JobInput::PmixPresence { rank, is_connected: true });
            }
            FromServer::Finalized(rank) => {
                self.to_server.push(ToServer::Noted);
                self.reporter.tell(JobInput::PmixPresence { rank, is_connected: false });
            }
            FromServer::Aborted { rank, code } => {
                let request = pmi::PmiRequest::Abort { code };
                self.reporter.tell(JobInput::Pmi { rank, request });
            }
            FromServer::Logged(chunk) => self.reporter.tell(JobInput::Output(chunk)),
            FromServer::Report(report) => self.reporter.tell(JobInput::Pmix(report)),
        }
    }

    fn finished(&mut self, ctx: &mut Context<Self>) {
        self.has_read_all = true;
        self.serve_if_needed(ctx);
    }
}
