//! A replica's links to the others. Either end may have dialled, since one may be behind a NAT. Raft
//! makes up for whatever is lost.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use actix::Recipient;
use rlaunch_core::Time;
use rlaunch_core::head::HeadInput;
use rlaunch_wire::Peer;
use rlaunch_wire::replica::{PeerMessage, ReplicaId};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::Contact;

use crate::driver::Feed;
use crate::net::connection::Connection;
use crate::net::{Endpoint, link};
use crate::os;

/// Between two dials of a replica that refuses them.
const REDIAL_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Peers {
    endpoint: Rc<Endpoint>,
    transports: Vec<Transport>,
    /// After this much silence a link is given up, since a new one recovers from a cut sooner.
    timeout: Duration,
    head: Recipient<Feed<HeadInput>>,
    /// The link on which each was last heard, or which was last dialled.
    links: RefCell<BTreeMap<ReplicaId, Rc<PeerLink>>>,
}

struct PeerLink {
    sender: link::Sender,
    expiry: Cell<Time>,
}

impl Peers {
    pub fn new(
        endpoint: Rc<Endpoint>,
        transports: Vec<Transport>,
        timeout: Duration,
        head: Recipient<Feed<HeadInput>>,
    ) -> Rc<Self> {
        Self { endpoint, transports, timeout, head, links: RefCell::default() }.into()
    }

    pub fn send(self: &Rc<Self>, message: PeerMessage, addresses: &[SocketAddr]) {
        let mut links = self.links.borrow_mut();
        links.retain(|_, link| os::now() < link.expiry.get());
        let link = links.entry(message.to).or_insert_with(|| {
            let (me, contact) =
                (self.clone(), Contact { peer: Peer::Head, addresses: addresses.into() });
            self.open(async move { me.endpoint.dial(&contact, &me.transports, |_, _| {}).await })
        });
        link.sender.send(message.lane(), message);
    }

    pub fn accept(self: &Rc<Self>, connection: Connection) {
        self.open(async { Some(connection) });
    }

    fn open(
        self: &Rc<Self>,
        connection: impl Future<Output = Option<Connection>> + 'static,
    ) -> Rc<PeerLink> {
        let (sender, outgoing) = link::sender();
        let link = Rc::new(PeerLink { sender, expiry: (os::now() + self.timeout).into() });
        let (me, own) = (self.clone(), link.clone());
        actix::spawn(async move {
            let deliver = |message: PeerMessage| {
                own.expiry.set(os::now() + me.timeout);
                me.links.borrow_mut().insert(message.from, own.clone());
                me.head.do_send(Feed(HeadInput::Peer(message)));
            };
            let run = async { Some(connection.await?.run(outgoing, deliver, || {}).await) };
            let expired = async {
                while os::now() < own.expiry.get() {
                    tokio::time::sleep(own.expiry.get() - os::now()).await;
                }
            };
            tokio::select! {
                biased;
                _ = run => own.expiry.set(os::now() + REDIAL_DELAY),
                () = expired => {}
            }
        });
        link
    }
}
