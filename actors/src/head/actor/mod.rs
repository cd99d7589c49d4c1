//! The actor that owns the head's state machine.

mod actions;
mod start;
mod upkeep;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use actix::prelude::*;
use rlaunch_core::head::{ClientId, Head, HeadInput, Settings};
use rlaunch_core::replicated::ReplicaInput;
use rlaunch_os as os;
use rlaunch_wire::client::Request;
use rlaunch_wire::policy::Network;
use rlaunch_wire::replica::PeerMessage;
use rlaunch_wire::transport::Transport;

use super::agent::{Agent, AgentRequest, Agents};
use super::client::{ClientHandle, Connected};
use super::event_log::EventLog;
use super::files::HeadFiles;
use super::input_queue::InputQueue;
use super::peers::Peers;
use super::state_machine::StateMachine;
use crate::driver::{Alarm, Feed};
use crate::net::Endpoint;
use crate::net::child::{LinkChange, LinkEvent};
use crate::net::children::{ChildDialled, Children};
use crate::net::tls::Authority;

pub(super) struct HeadActor {
    machine: StateMachine,
    queue: InputQueue,
    alarm: Alarm,
    event_log: EventLog,
    /// `None` on other machines than the first, and once the DVM has given up its name there.
    files: Option<HeadFiles>,

    endpoint: Rc<Endpoint>,
    children: Children,
    peers: Rc<Peers>,
    agents: Addr<Agents>,
    clients: BTreeMap<ClientId, ClientHandle>,
    next_client: ClientId,

    /// What [`Agents`] was last told: that the DVM runs on with no daemon left.
    is_deserted: bool,
    /// This head is ending the DVM, and must outlast its host's daemon to do so.
    is_closing: bool,
    has_resigned: bool,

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
    /// Handles an urgent input now, and any other in its turn.
    fn receive(&mut self, input: ReplicaInput, ctx: &mut Context<Self>) {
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
            self.queue.charge(began.elapsed());

            if self.queue.is_slice_used_up() {
                let me = ctx.address();
                actix::spawn(async move {
                    tokio::task::yield_now().await;
                    me.do_send(NextSlice);
                });
            }
        }
    }

    fn feed_head(&mut self, input: HeadInput, ctx: &mut Context<Self>) {
        self.feed(ReplicaInput::Head(input), ctx);
    }

    /// Gives the state machine one input, journals what it decides, and then carries that out.
    fn feed(&mut self, input: ReplicaInput, ctx: &mut Context<Self>) {
        if let ReplicaInput::Head(input) = &input {
            if self.turn_away(input) {
                return;
            }
            self.prepare_for(input, ctx);
        }
        self.machine.handle(os::now(), input);
        self.append_to_journal(ctx);
        while let Some(action) = self.machine.poll_action() {
            self.perform(action, ctx);
        }

        self.follow_desertion();
        self.alarm.set(self.machine.poll_timeout(), ctx, |actor, ctx| {
            actor.alarm.rang();
            actor.feed_head(HeadInput::Timeout, ctx);
        });
    }

    /// Refuses a request whose connection the head has no descriptors to keep. Returns whether it did.
    fn turn_away(&self, input: &HeadInput) -> bool {
        let HeadInput::Client(id, request) = input else { return false };
        let Some(client) = self.clients.get(id) else { return false };
        let is_refused = !client.has_room_for(request, self.machine.head());
        if is_refused {
            client.refuse();
        }
        is_refused
    }

    fn prepare_for(&mut self, input: &HeadInput, ctx: &mut Context<Self>) {
        match input {
            HeadInput::ClientGone(client) => {
                self.clients.remove(client);
            }
            // A job is taken only if the journal has room for it.
            HeadInput::Client(_, Request::Submit(_)) => self.check_journal(ctx),
            _ => {}
        }
        self.event_log.log_input(input);
    }

    fn follow_desertion(&mut self) {
        let is_deserted = self.machine.head().is_some_and(Head::is_deserted);
        if self.is_deserted != is_deserted {
            self.is_deserted = is_deserted;
            self.agents.do_send(AgentRequest::Deserted(is_deserted));
        }
    }

    /// Has a new `Head` send its events to the log.
    fn follow_events(&mut self, ctx: &mut Context<Self>) {
        if let Some(request) = self.event_log.subscription() {
            self.feed_head(request, ctx);
        }
    }

    /// Takes a client whose connection did not come through the control socket.
    fn admit(&mut self, client: UnixStream, ctx: &mut Context<Self>) -> io::Result<()> {
        client.set_nonblocking(true)?;
        self.connect(client.try_into()?, ctx);
        Ok(())
    }

    /// A follower hangs up, and the front end then looks for the leader.
    fn connect(&mut self, stream: tokio::net::UnixStream, ctx: &mut Context<Self>) {
        let Some(greeting) = self.machine.head().map(Head::greeting) else { return };
        let id = self.next_client;
        self.next_client = ClientId(id.0 + 1);

        let me = ctx.address().recipient();
        let client = ClientHandle::start(id, stream, greeting, me, self.agent.clone());
        self.clients.insert(id, client);
    }
}

/// The transports by which a head can dial.
fn dialled_transports(network: &Network) -> Vec<Transport> {
    network.transports.iter().copied().filter(|transport| !transport.is_pipe()).collect()
}

impl Handler<Feed<HeadInput>> for HeadActor {
    type Result = ();

    fn handle(&mut self, Feed(input): Feed<HeadInput>, ctx: &mut Context<Self>) {
        self.receive(ReplicaInput::Head(input), ctx);
    }
}

impl Handler<Feed<PeerMessage>> for HeadActor {
    type Result = ();

    fn handle(&mut self, Feed(message): Feed<PeerMessage>, ctx: &mut Context<Self>) {
        self.receive(ReplicaInput::Peer(message), ctx);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Sigterm;

impl Handler<Sigterm> for HeadActor {
    type Result = ();

    fn handle(&mut self, _: Sigterm, ctx: &mut Context<Self>) {
        self.receive(self.machine.input_for_sigterm(), ctx);
    }
}

/// The sockets have had their turn, and the queue's work goes on.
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
        let deliver = move |child, message| me.do_send(Feed(HeadInput::Child(child, message)));
        self.children.connect(dialled, deliver);
    }
}

impl Handler<LinkEvent> for HeadActor {
    type Result = ();

    fn handle(&mut self, event: LinkEvent, ctx: &mut Context<Self>) {
        self.children.note(&event);
        self.event_log.log_link_event(&event);
        if let LinkChange::Lost(_) = event.change {
            self.receive(ReplicaInput::Head(HeadInput::ChildLost(event.child)), ctx);
        }
    }
}

impl Handler<Connected> for HeadActor {
    type Result = ();

    fn handle(&mut self, Connected(stream): Connected, ctx: &mut Context<Self>) {
        self.connect(stream, ctx);
    }
}
