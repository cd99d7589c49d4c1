//! A parent's children in the tree: it gives each an actor, and routes messages to their links.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::FutureExt;
use rlaunch_wire::tree::{Down, Up};
use rlaunch_wire::{Peer, Position};

use super::Endpoint;
use super::child::{ChildActor, Link, LinkChange, LinkEvent};
use super::connection::{Caller, Connection};
use super::link;

/// A child has made a new link. The parent passes this to [`Children::connect`].
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ChildDialled(pub Position, pub Connection);

pub(crate) struct Children {
    events: Recipient<LinkEvent>,
    /// How long a child's actor outlives its link.
    window: Duration,
    links_made: u64,
    children: BTreeMap<Position, Child>,
}

struct Child {
    actor: Addr<ChildActor>,
    /// Messages go straight into the link's queues, which spares each a trip through the actor.
    sender: link::Sender,
    link_number: u64,
}

impl Children {
    /// Begins to take calls. A child's actor outlives its link by `window`. `from_head` gets the
    /// links that a head has dialled.
    pub fn accept<P>(
        endpoint: &Rc<Endpoint>,
        parent: Addr<P>,
        window: Duration,
        from_head: impl Fn(Connection) + Clone + 'static,
    ) -> Self
    where
        P: Actor<Context = Context<P>> + Handler<ChildDialled> + Handler<LinkEvent>,
    {
        let events = parent.clone().recipient();
        endpoint.accept(move |Caller { peer, connection }| match peer {
            Peer::Daemon(child) => parent.do_send(ChildDialled(child, connection)),
            Peer::Head => from_head(connection),
        });
        Self { events, window, links_made: 0, children: BTreeMap::new() }
    }

    /// Makes this the child's link, in place of any other. `deliver` gets each message that comes up.
    pub fn connect(
        &mut self,
        ChildDialled(position, connection): ChildDialled,
        deliver: impl Fn(Position, Up) + Send + Sync + 'static,
    ) {
        let actor = match self.children.remove(&position) {
            Some(child) => child.actor,
            None => ChildActor::supervise(position, self.events.clone(), self.window),
        };
        self.links_made += 1;
        let number = self.links_made;
        let way = connection.to_string();
        let (sender, outgoing) = link::sender();
        // A parent never times a link out, so it has no use for progress.
        let run = connection.run(outgoing, move |up| deliver(position, up), || {}).boxed();
        actor.do_send(Link { number, way, run });
        self.children.insert(position, Child { actor, sender, link_number: number });
    }

    pub fn send(&self, child: Position, message: Down) {
        if let Some(Child { sender, .. }) = self.children.get(&child) {
            sender.send(message.lane(), message);
        }
    }

    /// Forgets a child whose window has expired, unless it dialled while that event was on its way.
    pub fn note(&mut self, event: &LinkEvent) {
        let LinkChange::Expired(_) = event.change else { return };
        let Some(child) = self.children.get(&event.child) else { return };
        if child.link_number == event.number {
            self.children.remove(&event.child);
        }
    }
}
