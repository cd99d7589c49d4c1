//! Listens for children and dials ancestors, by whichever transport works.
//!
//! Keys and QUIC are set up when they are first needed, which in a short job is never.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rlaunch_wire::Peer;
use rlaunch_wire::bootstrap::Credentials;
use rlaunch_wire::policy::Policy;
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::Contact;
use tokio::net::{TcpListener, UdpSocket};
use tokio::time::{sleep, timeout};

use super::addresses::KernelRoute;
use super::connection::{Caller, Connection};
use super::pipe::Pipe;
use super::port::Port;
use super::quic::{QuicEndpoint, ResetKeys};
use super::race::{race, race_addresses};
use super::tcp;
use super::tls::Keys;
use crate::os::{self, limits};

/// How long a transport has to itself: many handshakes in a cluster, and too short for a person to notice.
const TRANSPORT_STAGGER: Duration = Duration::from_millis(100);
/// How long a stranger can hold a handshake open.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Past this many open handshakes, a caller over QUIC must first show that it is still there.
const MAX_UNPROVEN_HANDSHAKES: usize = 64;
/// Each has a descriptor. Past this many, callers wait in the kernel's backlog.
const MAX_TCP_HANDSHAKES: usize = 256;
/// The descriptors that callers must leave free.
const SPARE_DESCRIPTORS: u64 = 16;

pub(crate) struct Endpoint {
    policy: Policy,
    udp: Option<(Arc<UdpSocket>, ResetKeys)>,
    tcp: Option<TcpListener>,
    credentials: Box<dyn Fn() -> io::Result<Credentials>>,
    keys: OnceCell<Keys>,
    quic: OnceCell<QuicEndpoint>,
    /// A daemon's way to the head.
    pipe: RefCell<Option<Rc<Pipe>>>,
}

impl Endpoint {
    pub fn open(
        Port { udp, tcp, .. }: Port,
        policy: Policy,
        credentials: impl Fn() -> io::Result<Credentials> + 'static,
    ) -> io::Result<Rc<Self>> {
        let udp = udp.map(|(udp, keys)| UdpSocket::from_std(udp).map(|udp| (udp.into(), keys)));
        let (udp, tcp) = (udp.transpose()?, tcp.map(TcpListener::from_std).transpose()?);
        let (keys, quic, pipe) = Default::default();
        Ok(Self { policy, udp, tcp, credentials: Box::new(credentials), keys, quic, pipe }.into())
    }

    pub fn set_pipe(&self, pipe: Rc<Pipe>) {
        self.pipe.replace(Some(pipe)).inspect(|old| old.close());
    }

    fn keys(&self) -> io::Result<&Keys> {
        get_or_try(&self.keys, || Keys::new(&(self.credentials)()?).map_err(io::Error::other))
    }

    fn quic(&self) -> io::Result<&QuicEndpoint> {
        let (udp, reset_keys) = self.udp.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let open = || QuicEndpoint::open(udp.clone(), reset_keys, self.keys()?, self.policy.lease);
        get_or_try(&self.quic, open)
    }

    /// Hands over the head once it has proved who it is, and each child once it has also spoken.
    pub(super) fn accept(self: &Rc<Self>, admit: impl Fn(Caller) + Clone + 'static) {
        actix::spawn(self.clone().accept_quic(Rc::new(admit.clone())));
        actix::spawn(self.clone().accept_tcp(Rc::new(admit)));
    }

    async fn accept_quic(self: Rc<Self>, admit: Admit) -> Option<()> {
        self.udp.as_ref()?.0.readable().await.ok()?;
        while self.quic().is_err() {
            sleep(limits::SHORTAGE_WAIT).await;
        }
        let callers = Rc::downgrade(&admit);
        loop {
            let callers = callers.clone();
            let is_crowded = move || callers.strong_count() > MAX_UNPROVEN_HANDSHAKES;
            let handshake = self.quic.get()?.accept(is_crowded).await?;
            let caller = handshake.map(|done| done.map(|(peer, it)| (peer, Connection::quic(it))));
            actix::spawn(timeout(HANDSHAKE_TIMEOUT, see_in(caller, admit.clone())));
        }
    }

    async fn accept_tcp(self: Rc<Self>, admit: Admit) -> Option<()> {
        loop {
            let is_crowded = Rc::strong_count(&admit) > MAX_TCP_HANDSHAKES;
            let call = if is_crowded { None } else { self.tcp.as_ref()?.accept().await.ok() };
            let Some(call) = call
                .filter(|(socket, _)| limits::spare_descriptors(socket, SPARE_DESCRIPTORS).is_ok())
            else {
                sleep(limits::SHORTAGE_WAIT).await;
                continue;
            };
            let me = self.clone();
            let caller = async move { tcp::answer(me.keys().ok()?, call, me.policy.lease).await };
            actix::spawn(timeout(HANDSHAKE_TIMEOUT, see_in(caller, admit.clone())));
        }
    }

    /// Races the transports. `failed` hears of each that is out. It may never return, so the caller
    /// sets the time limit.
    pub async fn dial(
        &self,
        contact: &Contact,
        transports: &[Transport],
        mut failed: impl FnMut(Transport, DialError),
    ) -> Option<Connection> {
        let dials = transports.iter().map(async |&transport| {
            self.dial_by(contact, transport).await.map_err(|error| (transport, error))
        });
        let stagger = TRANSPORT_STAGGER.min(self.policy.link_timeout / 10);
        race(dials, stagger, |(transport, error)| failed(transport, error)).await
    }

    /// Races the peer's addresses. It too may never return.
    pub async fn dial_by(
        &self,
        &Contact { peer, ref addresses }: &Contact,
        transport: Transport,
    ) -> Result<Connection, DialError> {
        let routes = || KernelRoute::find_all(addresses).into_iter();
        let unusable = |error| DialError::Other(os::diagnose(&error));
        match transport {
            Transport::Quic => {
                let quic = self.quic().map_err(unusable)?;
                let dials = routes().map(|route| quic.dial(peer, route));
                race_addresses(dials).await.map(Connection::quic)
            }
            Transport::Tcp => {
                let (keys, lease) = (self.keys().map_err(unusable)?, self.policy.lease);
                race_addresses(routes().map(|route| tcp::dial(keys, peer, route.to, lease))).await
            }
            Transport::Local | Transport::Agent => {
                let pipe = self.pipe.borrow().clone();
                pipe.ok_or(DialError::Other("it has no pipes".into()))?.dial().await
            }
        }
    }

    pub async fn close(&self) {
        if let Some(quic) = self.quic.get() {
            quic.close().await;
        }
    }
}

/// Each open handshake has a copy, by which they are counted.
type Admit = Rc<dyn Fn(Caller)>;

async fn see_in(handshake: impl Future<Output = Option<Caller>>, admit: Admit) -> Option<()> {
    admit(match handshake.await? {
        head @ (Peer::Head, _) => head,
        (child, connection) => (child, connection.once_spoken().await?),
    });
    Some(())
}

fn get_or_try<T>(cell: &OnceCell<T>, make: impl FnOnce() -> io::Result<T>) -> io::Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
