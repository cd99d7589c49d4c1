//! The links that the daemon has dialled: the one to its parent, and any that race it.

use std::collections::BTreeMap;
use std::rc::Rc;

use actix::prelude::*;
use rlaunch_core::daemon::{DaemonInput, LinkId};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{Contact, Up};

use super::DaemonActor;
use crate::driver::Feed;
use crate::net::{Endpoint, link};

#[derive(Default)]
pub(super) struct Uplinks {
    open: BTreeMap<LinkId, Uplink>,
}

struct Uplink {
    sender: link::Sender,
    /// Dials, and then runs the connection.
    task: SpawnHandle,
}

impl Uplinks {
    pub fn dial(
        &mut self,
        link: LinkId,
        contact: Contact,
        transports: Vec<Transport>,
        endpoint: Rc<Endpoint>,
        ctx: &mut Context<DaemonActor>,
    ) {
        let daemon = ctx.address();
        let (sender, outgoing) = link::sender();
        let run = async move {
            let feed = |input| daemon.do_send(Feed(input));
            let on_failure =
                |transport, error| feed(DaemonInput::DialFailed { link, transport, error });
            if let Some(connection) = endpoint.dial(&contact, &transports, on_failure).await {
                feed(DaemonInput::Connected { link, transport: connection.transport });
                let on_message = |message| feed(DaemonInput::Parent(link, message));
                let on_progress = || feed(DaemonInput::ParentProgress(link));
                connection.run(outgoing, on_message, on_progress).await;
            }
            feed(DaemonInput::ParentLost(link));
        };
        let task = ctx.spawn(fut::wrap_future(run));
        self.open.insert(link, Uplink { sender, task });
    }

    pub fn send(&self, link: LinkId, message: Up) {
        if let Some(uplink) = self.open.get(&link) {
            uplink.sender.send(message.lane(), message);
        }
    }

    pub fn hang_up(&mut self, link: LinkId, ctx: &mut Context<DaemonActor>) {
        if let Some(uplink) = self.open.remove(&link) {
            ctx.cancel_future(uplink.task);
        }
    }

    /// For a link that has ended by itself.
    pub fn forget(&mut self, link: LinkId) {
        self.open.remove(&link);
    }
}
