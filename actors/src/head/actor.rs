//! The actor that owns the head's state machine.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, SystemTime};

use actix::prelude::*;
use futures_util::future::join_all;
use rlaunch_core::head::{Action, ClientId, Head, Input, Surroundings};
use rlaunch_wire::tree::Contact;
use rlaunch_wire::{DaemonId, Peer};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::agent::{AgentOrder, Agents, EndAll};
use super::client::{self, ClientHandle, Connected};
use super::{Agent, Plan};
use crate::driver::{Alarm, Feed};
use crate::net::Endpoint;
use crate::net::child::{ChildEvent, Children};
use crate::net::tls::Authority;
use crate::os;
use crate::state_dir::StateDir;

/// A refusal takes one round trip. Anything slower is no refusal.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the head's exit waits for a front end, other than its own, that does not read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct HeadActor {
    core: Head,
    alarm: Alarm,
    endpoint: Endpoint,
    children: Children,
    agent: Agent,
    agents: Addr<Agents>,
    clients: BTreeMap<ClientId, ClientHandle>,
    clients_seen: u64,
    name: String,
    state_dir: StateDir,
}

impl Actor for HeadActor {
    type Context = Context<Self>;
}

impl HeadActor {
    pub fn launch(
        plan: Plan,
        state_dir: StateDir,
        listener: UnixListener,
        first_client: UnixStream,
    ) -> io::Result<()> {
        let Plan { settings, hosts, agent, network, first_request } = plan;
        let authority = Authority::new()?;
        let endpoint = Endpoint::open(&network, &settings.policy, &authority.issue(Peer::Head)?)?;
        listener.set_nonblocking(true)?;
        first_client.set_nonblocking(true)?;
        let (listener, first_client) = (listener.try_into()?, first_client.try_into()?);
        let mut terminations = signal(SignalKind::terminate())?;

        Self::create(|ctx| {
            let me = ctx.address();
            let agents = Agents {
                agent: agent.clone(),
                authority,
                network,
                head_port: endpoint.port,
                head: me.clone().recipient(),
                running: BTreeMap::new(),
            };
            let surroundings = Surroundings {
                host: os::host_name(),
                pid: std::process::id(),
                addresses: endpoint.addresses.clone(),
                date: SystemTime::now(),
                seed: os::random_seed(),
            };
            let mut head = Self {
                children: Children::accept(
                    &endpoint,
                    me.clone().recipient(),
                    settings.policy.lease,
                ),
                name: settings.name.clone(),
                core: Head::new(os::now(), settings, surroundings, hosts),
                alarm: Alarm::default(),
                agents: Agents::start_in_arbiter(&Arbiter::new().handle(), |_| agents),
                clients: BTreeMap::new(),
                clients_seen: ClientId::FIRST.0,
                endpoint,
                agent,
                state_dir,
            };
            Handler::handle(&mut head, Connected(first_client), ctx);
            head.feed(Input::Client(ClientId::FIRST, first_request), ctx);
            actix::spawn(client::accept(listener, me.clone()));
            actix::spawn(async move {
                terminations.recv().await;
                me.do_send(Feed(Input::Sigterm));
            });
            head
        });
        Ok(())
    }

    fn feed(&mut self, input: Input, ctx: &mut Context<Self>) {
        if let Input::ClientGone(client) = input {
            self.clients.remove(&client);
        }
        self.core.handle(os::now(), input);
        while let Some(action) = self.core.poll_action() {
            self.perform(action, ctx);
        }
        self.alarm.set(self.core.poll_timeout(), ctx, |head, ctx| {
            head.alarm.rang();
            head.feed(Input::Timeout, ctx);
        });
    }

    fn perform(&mut self, action: Action, ctx: &mut Context<Self>) {
        match action {
            Action::SendDown(child, message) => self.children.send(child, &message),
            Action::StartAgent(host, assignment) => {
                self.agents.do_send(AgentOrder::Start(host, assignment.into()));
            }
            Action::EndAgent(agent) => self.agents.do_send(AgentOrder::End(agent)),
            Action::Probe(daemon, addresses) => self.probe(daemon, addresses, ctx.address()),
            Action::Reply(client, reply) => {
                if let Some(client) = self.clients.get(&client) {
                    client.send(&reply);
                }
            }
            Action::StopListening => self.state_dir.release(&self.name),
            Action::Exit => self.exit(),
        }
    }

    fn probe(&self, daemon: DaemonId, addresses: Vec<SocketAddr>, me: Addr<Self>) {
        let endpoint = self.endpoint.clone();
        let contact = Contact { peer: Peer::Daemon(daemon.position), addresses };
        actix::spawn(timeout(PROBE_TIMEOUT, async move {
            if endpoint.dial(&contact).await.is_err_and(|error| error.refused) {
                me.do_send(Feed(Input::Refused(daemon)));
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
            std::process::exit(0)
        });
    }
}

impl Handler<Feed<Input>> for HeadActor {
    type Result = ();

    fn handle(&mut self, Feed(input): Feed<Input>, ctx: &mut Context<Self>) {
        self.feed(input, ctx);
    }
}

impl Handler<ChildEvent> for HeadActor {
    type Result = ();

    fn handle(&mut self, event: ChildEvent, ctx: &mut Context<Self>) {
        if let Some(input) = self.children.handle(event, Input::Child, Input::ChildLost) {
            self.feed(input, ctx);
        }
    }
}

impl Handler<Connected> for HeadActor {
    type Result = ();

    fn handle(&mut self, Connected(stream): Connected, ctx: &mut Context<Self>) {
        let id = ClientId(self.clients_seen);
        self.clients_seen += 1;
        self.clients.insert(id, ClientHandle::start(id, stream, ctx.address(), self.agent.clone()));
    }
}
