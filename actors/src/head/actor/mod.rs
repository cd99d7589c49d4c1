//! The actor that owns the head's state machine.

mod actions;
mod start;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use rlaunch_core::head::{ClientId, Head, HeadInput, Settings};
use rlaunch_wire::client::Request;
use rlaunch_wire::policy::Network;
use rlaunch_wire::transport::Transport;

use super::agent::{Agent, AgentRequest, Agents};
use super::client::{ClientHandle, Connected};
use super::core::Core;
use super::event_log::EventLog;
use super::files::HeadFiles;
use super::input_queue::InputQueue;
use super::journal::Journal;
use super::peers::Peers;
use super::self_check;
use crate::driver::{Alarm, Feed, off_thread};
use crate::net::Endpoint;
use crate::net::child::{LinkChange, LinkEvent};
use crate::net::children::{ChildDialled, Children};
use crate::net::tls::Authority;
use crate::os;

/// How often a journal that could not be written is tried again.
const JOURNAL_RETRY: Duration = Duration::from_secs(1);

pub(super) struct HeadActor {
    core: Core,
    queue: InputQueue,
    alarm: Alarm,
    event_log: EventLog,
    /// `None` on other machines than the first, and once the DVM has given up its name there.
    files: Option<HeadFiles>,
    endpoint: Rc<Endpoint>,
    children: Children,
    peers: Rc<Peers>,
    agents: Addr<Agents>,
    is_deserted: bool,
    is_closing: bool,
    has_resigned: bool,
    clients: BTreeMap<ClientId, ClientHandle>,
    clients_seen: u64,
    identity: u64,
    settings: Settings,
    agent: Agent,
    network: Network,
    authority: Arc<Authority>,
    port: u16,
}

impl Actor for HeadActor {
    type Context = Context<Self>;
}

impl HeadActor {
    fn follow_events(&mut self, ctx: &mut Context<Self>) {
        if let Some(request) = self.event_log.subscription() {
            self.feed(request, ctx);
        }
    }

    fn admit(&mut self, client: UnixStream, ctx: &mut Context<Self>) -> io::Result<()> {
        client.set_nonblocking(true)?;
        Handler::handle(self, Connected(client.try_into()?), ctx);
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
            && client.is_turned_away(request, || {
                self.core.head().is_some_and(|head| head.can_turn_away(request))
            })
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
        if let Some(Err(trouble)) = self.with_journal(Journal::append) {
            self.core.handle(os::now(), HeadInput::Journal(Err(trouble)));
            ctx.run_later(JOURNAL_RETRY, Self::repair_journal);
        }
        while let Some(action) = self.core.poll_action() {
            self.perform(action, ctx);
        }
        let is_deserted = self.core.head().is_some_and(Head::is_deserted);
        if std::mem::replace(&mut self.is_deserted, is_deserted) != is_deserted {
            self.agents.do_send(AgentRequest::Deserted(self.is_deserted));
        }
        self.alarm.set(self.core.poll_timeout(), ctx, |head, ctx| {
            head.alarm.rang();
            head.feed(HeadInput::Timeout, ctx);
        });
    }

    fn journal(&self) -> Option<&Journal> {
        self.files.as_ref()?.journal.as_ref()
    }

    fn with_journal<T>(&mut self, act: fn(&mut Journal, &mut Head) -> T) -> Option<T> {
        Some(act(self.files.as_mut()?.journal.as_mut()?, self.core.sole()?))
    }

    fn check_journal(&mut self, ctx: &mut Context<Self>) {
        if let Some(health) = self.with_journal(Journal::check) {
            self.feed(HeadInput::Journal(health), ctx);
        }
    }

    fn repair_journal(&mut self, ctx: &mut Context<Self>) {
        self.check_journal(ctx);
        if self.journal().is_some_and(Journal::is_broken) {
            ctx.run_later(JOURNAL_RETRY, Self::repair_journal);
        }
    }

    fn inspect(&mut self, ctx: &mut Context<Self>) {
        let registration = self.files.as_ref().map(|files| files.registration.clone());
        let (written, network, port) =
            (self.journal().map_or(0, Journal::length), self.network.clone(), self.port);
        let findings = off_thread(move || {
            self_check::inspect(registration.as_deref(), written, &network, port)
        });
        ctx.spawn(fut::wrap_future(findings).map(|findings, head: &mut Self, ctx| {
            if let Ok(self_check::Findings { addresses, damaged }) = findings {
                addresses.into_iter().for_each(|now| head.feed(HeadInput::Addresses(now), ctx));
                // If this fails, the next inspection tries again.
                if let Some(Ok(())) =
                    head.files.as_mut().zip(damaged).map(|(files, now)| files.restore(now))
                {
                    head.repair_journal(ctx);
                }
            }
            ctx.run_later(self_check::PERIOD, Self::inspect);
        }));
    }
}

/// The transports by which a head can dial.
fn dialled(network: &Network) -> Vec<Transport> {
    network.transports.iter().copied().filter(|transport| !transport.is_pipe()).collect()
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
        let Some(greeting) = self.core.head().map(Head::greeting) else { return };
        let (id, me) = (ClientId(self.clients_seen), ctx.address().recipient());
        self.clients_seen += 1;
        self.clients.insert(id, ClientHandle::start(id, stream, greeting, me, self.agent.clone()));
    }
}
