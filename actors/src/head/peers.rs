//! A replica's links to the others. Either end may have dialled, since one may be behind a NAT. The
//! core makes up for whatever is lost.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use actix::Recipient;
use rlaunch_core::Time;
use rlaunch_os as os;
use rlaunch_wire::Peer;
use rlaunch_wire::replica::{PeerMessage, ReplicaId};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::Contact;

use crate::driver::Feed;
use crate::net::connection::Connection;
use crate::net::{Endpoint, link};

/// Between two dials of a replica that refuses them.
const REDIAL_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Peers {
    endpoint: Rc<Endpoint>,
    transports: Vec<Transport>,
    /// After this much silence a link is given up, since a new one recovers from a cut sooner.
    timeout: Duration,
    head: Recipient<Feed<PeerMessage>>,
    /// The link on which each replica was last heard, or which was last dialled.
    links: RefCell<BTreeMap<ReplicaId, Rc<PeerLink>>>,
}

struct PeerLink {
    sender: link::Sender,
    /// From then on, the next message dials a new link.
    expiry: Cell<Time>,
}

impl Peers {
    pub fn new(
        endpoint: Rc<Endpoint>,
        transports: Vec<Transport>,
        timeout: Duration,
        head: Recipient<Feed<PeerMessage>>,
    ) -> Rc<Self> {
        Rc::new(Self { endpoint, transports, timeout, head, links: RefCell::default() })
    }

    /// Dials `addresses` if there is no link to the receiver.
    pub fn send(self: &Rc<Self>, message: PeerMessage, addresses: &[SocketAddr]) {
        let now = os::now();
        let mut links = self.links.borrow_mut();
        links.retain(|_, link| now < link.expiry.get());

        let link = links.entry(message.to).or_insert_with(|| self.dial(addresses));
        link.sender.send(message.lane(), message);
    }

    /// Takes a link that another replica has dialled. Its first message says which.
    pub fn accept(self: &Rc<Self>, connection: Connection) {
        self.open(async { Some(connection) });
    }

    fn dial(self: &Rc<Self>, addresses: &[SocketAddr]) -> Rc<PeerLink> {
        let peers = self.clone();
        let contact = Contact { peer: Peer::Head, addresses: addresses.into() };
        self.open(async move { peers.endpoint.dial(&contact, &peers.transports, |_, _| {}).await })
    }

    /// Returns a link that takes messages at once, and sends them when it has its connection.
    fn open(
        self: &Rc<Self>,
        connecting: impl Future<Output = Option<Connection>> + 'static,
    ) -> Rc<PeerLink> {
        let (sender, outgoing) = link::sender();
        let link = Rc::new(PeerLink { sender, expiry: Cell::new(os::now() + self.timeout) });
        actix::spawn(self.clone().serve(link.clone(), connecting, outgoing));
        link
    }

    /// Returns when the link has been lost, or has expired.
    async fn serve(
        self: Rc<Self>,
        link: Rc<PeerLink>,
        connecting: impl Future<Output = Option<Connection>>,
        outgoing: link::Outgoing,
    ) {
        let deliver = |message: PeerMessage| {
            link.expiry.set(os::now() + self.timeout);
            self.links.borrow_mut().insert(message.from, link.clone());
            self.head.do_send(Feed(message));
        };
        let lost = async {
            if let Some(connection) = connecting.await {
                connection.run(outgoing, deliver, || {}).await;
            }
        };
        tokio::select! {
            biased;
            () = lost => link.expiry.set(os::now() + REDIAL_DELAY),
            () = link.expired() => {}
        }
    }
}

impl PeerLink {
    async fn expired(&self) {
        while os::now() < self.expiry.get() {
            tokio::time::sleep(self.expiry.get() - os::now()).await;
        }
    }
}
