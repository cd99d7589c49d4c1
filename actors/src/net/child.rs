//! A parent's supervised actor for each remote child.
//!
//! The actor owns the child's link and stops when that is lost. Its supervisor then restarts it,
//! which reports the loss and holds the child's place for as long as the policy lets it reconnect.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use actix::prelude::*;
use rlaunch_wire::Position;
use rlaunch_wire::tree::{Down, Up};

use super::Endpoint;
use super::endpoint::Dialler;
use super::link::{self, Connection};

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum ChildEvent {
    Dialled(Position, Connection),
    Message(Position, Up),
    Lost(Position),
    /// It has not come back.
    Overdue(Position),
}

pub(crate) struct Children {
    parent: Recipient<ChildEvent>,
    patience: Duration,
    children: BTreeMap<Position, (Addr<Child>, link::Sender)>,
}

impl Children {
    /// `head_at` hears the address from which the head has dialled.
    pub fn accept(
        endpoint: &Endpoint,
        parent: Recipient<ChildEvent>,
        patience: Duration,
        head_at: impl Fn(SocketAddr) + 'static,
    ) -> Self {
        let recipient = parent.clone();
        actix::spawn(endpoint.clone().accept(move |dialler| match dialler {
            Dialler::Child(at, connection) => {
                recipient.do_send(ChildEvent::Dialled(at, connection))
            }
            Dialler::Head(address) => head_at(address),
        }));
        Self { parent, patience, children: BTreeMap::new() }
    }

    pub fn send(&self, child: Position, message: &Down) {
        if let Some((_, link)) = self.children.get(&child) {
            link.send(message.lane(), message);
        }
    }

    /// Returns the input, if any, that the event is for the parent's state machine.
    pub fn handle<I>(
        &mut self,
        event: ChildEvent,
        heard: fn(Position, Up) -> I,
        lost: fn(Position) -> I,
    ) -> Option<I> {
        match event {
            ChildEvent::Message(position, message) => return Some(heard(position, message)),
            ChildEvent::Lost(position) => return Some(lost(position)),
            ChildEvent::Dialled(position, connection) => self.connect(position, connection),
            // With its last address gone, the supervisor lets the actor rest.
            ChildEvent::Overdue(position) => drop(self.children.remove(&position)),
        }
        None
    }

    fn connect(&mut self, position: Position, connection: Connection) {
        let (parent, patience) = (self.parent.clone(), self.patience);
        let supervise = || {
            Supervisor::start(move |_| Child { position, parent, patience, task: None, links: 0 })
        };
        let actor = self.children.get(&position).map_or_else(supervise, |(actor, _)| actor.clone());
        let (link, outgoing) = link::sender();
        actor.do_send(Connect(connection, outgoing));
        self.children.insert(position, (actor, link));
    }
}

struct Child {
    position: Position,
    parent: Recipient<ChildEvent>,
    patience: Duration,
    /// Runs the link, or waits for the next one.
    task: Option<SpawnHandle>,
    /// How many links it has had.
    links: u64,
}

impl Actor for Child {
    type Context = Context<Self>;
}

impl Supervised for Child {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.parent.do_send(ChildEvent::Lost(self.position));
        self.task = Some(ctx.run_later(self.patience, |child, _| {
            child.parent.do_send(ChildEvent::Overdue(child.position));
        }));
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Connect(Connection, link::Outgoing);

impl Handler<Connect> for Child {
    type Result = ();

    /// A child dials again only when its last link is gone or silent, so the new one replaces it.
    fn handle(&mut self, Connect(connection, outgoing): Connect, ctx: &mut Context<Self>) {
        let (parent, position) = (self.parent.clone(), self.position);
        let deliver = move |up| parent.do_send(ChildEvent::Message(position, up));
        // A parent never times a link out, so it has no use for progress.
        let link = connection.run(outgoing, deliver, || {});
        self.links += 1;
        let number = self.links;
        let task = ctx.spawn(link.into_actor(self).map(move |(), child, ctx| {
            // actix polls a cancelled future once more, and the old link's end is not the new one's.
            if child.links == number {
                ctx.stop();
            }
        }));
        if let Some(old) = self.task.replace(task) {
            ctx.cancel_future(old);
        }
    }
}
