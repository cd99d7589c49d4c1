//! The actor that owns the head's state machine.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use actix::prelude::*;
use futures_util::future::join_all;
use nix::sys::signal::SigSet;
use rlaunch_core::head::{ClientId, Head, HeadAction, HeadInfo, HeadInput};
use rlaunch_wire::client::Request;
use rlaunch_wire::policy::Network;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::Contact;
use rlaunch_wire::{DaemonId, Peer};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::agent::{Agent, AgentRequest, Agents, EndAll, LaunchContext, Spawner};
use super::client::{self, ClientHandle, Connected};
use super::event_log::{self, EventLog};
use super::fd_store::{FdKind, FdSender};
use super::input_queue::InputQueue;
use super::journal::Journal;
use super::resources::{FromKeeper, HeadResources, Plan};
use super::{preload, self_check};
use crate::driver::{Alarm, Feed, off_thread};
use crate::net::child::{LinkChange, LinkEvent};
use crate::net::children::{ChildDialled, Children};
use crate::net::{Endpoint, addresses};
use crate::os;
use crate::state_dir::Registration;

/// A refusal takes one round trip. Anything slower is no refusal.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the head's exit waits for a front end, other than its own, that does not read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a journal that could not be written is tried again.
const JOURNAL_RETRY: Duration = Duration::from_secs(1);

pub(super) struct HeadActor {
    core: Head,
    queue: InputQueue,
    /// `None` unless the DVM is a standing one, as is `keeper`.
    journal: Option<Journal>,
    keeper: Option<FdSender>,
    alarm: Alarm,
    event_log: EventLog,
    endpoint: Rc<Endpoint>,
    children: Children,
    agent: Agent,
    agents: Addr<Agents>,
    is_deserted: bool,
    clients: BTreeMap<ClientId, ClientHandle>,
    clients_seen: u64,
    /// Accepts clients. `None` once the DVM has given up its name.
    acceptor: Option<JoinHandle<()>>,
    registration: Arc<Registration>,
    network: Network,
    port: u16,
}

impl Actor for HeadActor {
    type Context = Context<Self>;
}

impl HeadActor {
    pub fn launch(
        resources: HeadResources,
        first_client: Option<&UnixStream>,
        from_keeper: Option<FromKeeper>,
    ) -> io::Result<()> {
        let HeadResources {
            plan,
            identity,
            authority,
            port,
            listener,
            mut registration,
            forked_keeper,
        } = resources;
        let Plan { settings, hosts, agent, network, first_request } = plan;
        nix::sys::prctl::set_name(c"rlaunch-head")?;
        first_client.map(|stream| stream.set_nonblocking(true)).transpose()?;
        let first_client = first_client.map(|stream| stream.try_clone()?.try_into()).transpose()?;
        let mut terminations = signal(SignalKind::terminate())?;
        SigSet::empty().thread_set_mask()?;

        let (policy, head_port, mut addresses) =
            (settings.policy, port.number, addresses::offer(&network, port.number));
        if first_client.is_none() {
            registration = registration.reopen()?;
            // An interface that is down for now must not end the DVM.
            addresses = Ok(addresses.unwrap_or_default());
        }
        let (host, pid, addresses) = (os::host_name(), std::process::id(), addresses?);
        let event_log = EventLog::new();
        let (date, boot) = (SystemTime::now(), os::process::own_id()?.space);
        let head_info = HeadInfo { host, pid, addresses, date, boot, identity };
        let (keeper, ledger_length) =
            from_keeper.map(|from| (from.fd_sender, from.ledger_length)).unzip();
        let paths = || registration.journal().ok_or(io::Error::other("another DVM has its name"));
        let mut journal = ledger_length
            .map(|ledger_length| paths().map(|at| Journal::new(at, ledger_length)))
            .transpose()?;
        let mut core = match journal.as_mut().filter(|_| first_client.is_none()) {
            Some(journal) => {
                Head::resume(os::now(), settings, head_info, journal.resume(identity)?)
            }
            None => Head::new(os::now(), settings, head_info, hosts),
        };
        if let Some(journal) = journal.as_mut().filter(|journal| journal.is_broken()) {
            journal.check(&mut core).map_err(io::Error::other)?;
        }

        let (name, build) = (&registration.name, os::build_id());
        log::info!("the head of DVM {name} starts: pid {pid}, build {build}, port {head_port}");

        let mut ctx = Context::new();
        let me = ctx.address();
        let (dvm, head) = (registration.name.clone(), me.clone().recipient());
        let context = LaunchContext {
            agent: agent.clone(),
            authority: authority.clone(),
            network: network.clone(),
            dvm,
            head_port,
            keeper: keeper.clone(),
            head,
            links: me.clone().recipient(),
            spawner: Spawner::default(),
            forked_keeper: forked_keeper.into(),
        };
        let agents = Agents::new(context).start();
        let endpoint = Endpoint::open(port, policy, move || authority.issue(Peer::Head))?;
        let mut head = Self {
            children: Children::accept(&endpoint, me.clone(), policy.lease, drop),
            queue: InputQueue::default(),
            alarm: Alarm::default(),
            event_log,
            agents,
            is_deserted: false,
            clients: BTreeMap::new(),
            clients_seen: ClientId::FIRST.0 + u64::from(first_client.is_none()),
            core,
            journal,
            keeper,
            endpoint,
            agent,
            acceptor: Some(client::accept(listener, me.clone().recipient())?),
            registration: registration.into(),
            network,
            port: head_port,
        };
        if let Some(request) = head.event_log.subscription() {
            head.feed(request, &mut ctx);
        }
        if let Some(stream) = first_client {
            Handler::handle(&mut head, Connected(stream), &mut ctx);
            head.feed(HeadInput::Client(ClientId::FIRST, first_request), &mut ctx);
        }
        head.feed(HeadInput::Timeout, &mut ctx);
        ctx.run_later(self_check::PERIOD, Self::inspect);
        actix::spawn(async move {
            terminations.recv().await;
            me.do_send(Feed(HeadInput::End("the head got SIGTERM")));
        });
        ctx.run(head);
        Ok(())
    }

    fn receive(&mut self, input: HeadInput, ctx: &mut Context<Self>) {
        if input.is_urgent() {
            self.feed(input, ctx);
        } else {
            self.queue.push(input);
            self.handle_queued(ctx);
        }
    }

    fn handle_queued(&mut self, ctx: &mut Context<Self>) {
        while let Some(input) = self.queue.pop() {
            let began = Instant::now();
            self.feed(input, ctx);
            if self.queue.charge(began.elapsed()) {
                let me = ctx.address();
                actix::spawn(async move {
                    tokio::task::yield_now().await;
                    me.do_send(NextSlice);
                });
            }
        }
    }

    fn feed(&mut self, input: HeadInput, ctx: &mut Context<Self>) {
        if let HeadInput::Client(id, request) = &input
            && let Some(client) = self.clients.get(id)
            && client.is_turned_away(request, || self.core.can_turn_away(request))
        {
            return;
        }
        match input {
            HeadInput::ClientGone(client) => drop(self.clients.remove(&client)),
            HeadInput::Client(_, Request::Submit(_)) => self.check_journal(ctx),
            _ => {}
        }
        self.event_log.input(&input);
        self.core.handle(os::now(), input);
        if let Some(Err(trouble)) =
            self.journal.as_mut().map(|journal| journal.append(&mut self.core))
        {
            self.core.handle(os::now(), HeadInput::Journal(Err(trouble)));
            ctx.run_later(JOURNAL_RETRY, Self::repair_journal);
        }
        while let Some(action) = self.core.poll_action() {
            self.perform(action, ctx);
        }
        if std::mem::replace(&mut self.is_deserted, self.core.is_deserted()) != self.is_deserted {
            self.agents.do_send(AgentRequest::Deserted(self.is_deserted));
        }
        self.alarm.set(self.core.poll_timeout(), ctx, |head, ctx| {
            head.alarm.rang();
            head.feed(HeadInput::Timeout, ctx);
        });
    }

    fn check_journal(&mut self, ctx: &mut Context<Self>) {
        if let Some(health) = self.journal.as_mut().map(|journal| journal.check(&mut self.core)) {
            self.feed(HeadInput::Journal(health), ctx);
        }
    }

    fn repair_journal(&mut self, ctx: &mut Context<Self>) {
        self.check_journal(ctx);
        if self.journal.as_ref().is_some_and(Journal::is_broken) {
            ctx.run_later(JOURNAL_RETRY, Self::repair_journal);
        }
    }

    fn inspect(&mut self, ctx: &mut Context<Self>) {
        let (registration, network, port) =
            (self.registration.clone(), self.network.clone(), self.port);
        let written = self.journal.as_ref().map_or(0, Journal::length);
        let findings =
            off_thread(move || self_check::inspect(&registration, written, &network, port));
        ctx.spawn(fut::wrap_future(findings).map(|findings, head: &mut Self, ctx| {
            if let Ok(self_check::Findings { addresses, damaged }) = findings {
                addresses.into_iter().for_each(|now| head.feed(HeadInput::Addresses(now), ctx));
                // If this fails, the next inspection tries again.
                let _ = damaged.map(|registration| head.restore_files(registration, ctx));
            }
            ctx.run_later(self_check::PERIOD, Self::inspect);
        }));
    }

    fn restore_files(&mut self, current: Registration, ctx: &mut Context<Self>) -> io::Result<()> {
        let Some(acceptor) = &mut self.acceptor else { return Ok(()) };
        if current.journal().is_none() {
            self.journal.iter_mut().for_each(Journal::let_go);
        }
        if let Some(listener) = current.restore()? {
            self.keeper.iter().for_each(|keeper| keeper.store(FdKind::Listener, &listener));
            std::mem::replace(acceptor, client::accept(listener, ctx.address().recipient())?)
                .abort();
        }
        if !current.is_beside(&self.registration) {
            self.registration.release();
        }
        self.registration = current.into();
        log::warn!("restored its files in the state directory, which were removed or damaged");
        if let Some((journal, paths)) = self.journal.as_mut().zip(self.registration.journal()) {
            journal.start_over(paths);
            self.repair_journal(ctx);
        }
        Ok(())
    }

    fn perform(&mut self, action: HeadAction, ctx: &mut Context<Self>) {
        match action {
            HeadAction::SendDown(child, message) => self.children.send(child, message),
            HeadAction::StartAgent(host, assignment) => {
                self.event_log.launch(&host, &assignment);
                self.agents.do_send(AgentRequest::Start(host, assignment.into()));
            }
            HeadAction::EndAgent(agent) => self.agents.do_send(AgentRequest::End(agent)),
            HeadAction::Probe(daemon, addresses, transport) => {
                self.probe(daemon, addresses, transport, ctx.address())
            }
            HeadAction::Fence(daemon, order) => {
                log::info!("running reconnect.fence for {}", order.host);
                self.agents.do_send(AgentRequest::Fence(daemon, order));
            }
            HeadAction::Reply(event_log::CLIENT, reply) => self.event_log.reply(&reply),
            HeadAction::Reply(client, reply) => {
                if let Some(client) = self.clients.get(&client) {
                    client.send(reply);
                }
            }
            HeadAction::StartOutputWriter(job) => {
                self.agents.do_send(AgentRequest::OutputWriter(job))
            }
            HeadAction::ReadPiece(job, request, number) => {
                let (piece, me) = (preload::read_piece(request, number), ctx.address());
                actix::spawn(async move {
                    me.do_send(Feed(HeadInput::Piece(job, number, piece.await)))
                });
            }
            HeadAction::StopListening => {
                log::info!("the DVM ends");
                (self.journal, self.acceptor) = (None, None);
                self.registration.release();
            }
            HeadAction::Exit => self.exit(),
        }
    }

    fn probe(
        &self,
        daemon: DaemonId,
        addresses: Vec<SocketAddr>,
        transport: Transport,
        me: Addr<Self>,
    ) {
        let endpoint = self.endpoint.clone();
        let contact = Contact { peer: Peer::Daemon(daemon.position), addresses };
        actix::spawn(timeout(PROBE_TIMEOUT, async move {
            match endpoint.dial_by(&contact, transport).await {
                // The daemon hangs up once it has seen where the head is.
                Ok(connection) => drop(connection.once_spoken().await),
                Err(error) if error.is_refusal() => me.do_send(Feed(HeadInput::Refused(daemon))),
                Err(_) => {}
            }
        }));
    }

    fn exit(&mut self) {
        let (endpoint, agents_ended) = (self.endpoint.clone(), self.agents.send(EndAll));
        let own_front_end = self.clients.remove(&ClientId::FIRST);
        let others = std::mem::take(&mut self.clients).into_values().map(ClientHandle::flush);
        actix::spawn(async move {
            endpoint.close().await;
            let _ = tokio::join!(agents_ended, timeout(FLUSH_TIMEOUT, join_all(others)));
            if let Some(front_end) = own_front_end {
                front_end.flush().await;
            }
            os::exit(0)
        });
    }
}

impl Handler<Feed<HeadInput>> for HeadActor {
    type Result = ();

    fn handle(&mut self, Feed(input): Feed<HeadInput>, ctx: &mut Context<Self>) {
        self.receive(input, ctx);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct NextSlice;

impl Handler<NextSlice> for HeadActor {
    type Result = ();

    fn handle(&mut self, _: NextSlice, ctx: &mut Context<Self>) {
        self.queue.begin_slice();
        self.handle_queued(ctx);
    }
}

impl Handler<ChildDialled> for HeadActor {
    type Result = ();

    fn handle(&mut self, dialled: ChildDialled, ctx: &mut Context<Self>) {
        let me = ctx.address();
        self.children
            .connect(dialled, move |child, up| me.do_send(Feed(HeadInput::Child(child, up))));
    }
}

impl Handler<LinkEvent> for HeadActor {
    type Result = ();

    fn handle(&mut self, event: LinkEvent, ctx: &mut Context<Self>) {
        self.children.note(&event);
        self.event_log.link_event(&event);
        if let LinkChange::Lost(_) = event.change {
            self.receive(HeadInput::ChildLost(event.child), ctx);
        }
    }
}

impl Handler<Connected> for HeadActor {
    type Result = ();

    fn handle(&mut self, Connected(stream): Connected, ctx: &mut Context<Self>) {
        let id = ClientId(self.clients_seen);
        self.clients_seen += 1;
        self.clients.insert(
            id,
            ClientHandle::start(
                id,
                stream,
                self.core.greeting(),
                ctx.address().recipient(),
                self.agent.clone(),
            ),
        );
    }
}
