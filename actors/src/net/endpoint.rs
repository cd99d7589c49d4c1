//! Listens for children and dials ancestors, by whichever transport works.
//!
//! Keys and QUIC are set up when they are first needed, which in a short job is never.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rlaunch_os::{self as os, limits};
use rlaunch_wire::Peer;
use rlaunch_wire::bootstrap::Credentials;
use rlaunch_wire::policy::Policy;
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::Contact;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use super::addresses::KernelRoute;
use super::connection::{Caller, Connection};
use super::pipe::Pipe;
use super::port::{Port, UdpPort};
use super::quic::{QuicEndpoint, ResetKeys};
use super::race::{race, race_addresses};
use super::tcp;
use super::tls::Keys;

/// How long a transport has to itself: many handshakes in a cluster, and too short for a person to notice.
const TRANSPORT_STAGGER: Duration = Duration::from_millis(100);
/// How long a stranger can hold a handshake open.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Past this many open handshakes, a caller over QUIC must first show that it is still there.
const MAX_UNPROVEN_HANDSHAKES: usize = 64;
/// Each handshake over TCP holds a descriptor. Past this many, callers wait in the kernel's backlog.
const MAX_TCP_HANDSHAKES: usize = 256;
/// The descriptors that callers must leave free.
const SPARE_DESCRIPTORS: u64 = 16;

/// One process's end of all its links.
pub(crate) struct Endpoint {
    policy: Policy,
    udp: Option<Udp>,
    tcp: Option<TcpListener>,
    make_credentials: Box<dyn Fn() -> io::Result<Credentials>>,
    keys: OnceCell<Keys>,
    quic: OnceCell<QuicEndpoint>,
    /// A daemon's way to the head through its agent.
    pipe: RefCell<Option<Rc<Pipe>>>,
}

struct Udp {
    socket: Arc<UdpSocket>,
    reset_keys: ResetKeys,
}

impl Endpoint {
    pub fn open(
        port: Port,
        policy: Policy,
        make_credentials: impl Fn() -> io::Result<Credentials> + 'static,
    ) -> io::Result<Rc<Self>> {
        let mut udp = None;
        if let Some(UdpPort { socket, reset_keys }) = port.udp {
            udp = Some(Udp { socket: Arc::new(UdpSocket::from_std(socket)?), reset_keys });
        }
        Ok(Rc::new(Self {
            policy,
            udp,
            tcp: port.tcp.map(TcpListener::from_std).transpose()?,
            make_credentials: Box::new(make_credentials),
            keys: OnceCell::new(),
            quic: OnceCell::new(),
            pipe: RefCell::new(None),
        }))
    }

    /// Dials through this pipe from now on, and ends any link on the last.
    pub fn set_pipe(&self, pipe: Rc<Pipe>) {
        if let Some(old) = self.pipe.replace(Some(pipe)) {
            old.close();
        }
    }

    fn keys(&self) -> io::Result<&Keys> {
        if let Some(keys) = self.keys.get() {
            return Ok(keys);
        }
        let credentials = (self.make_credentials)()?;
        let keys = Keys::new(&credentials).map_err(io::Error::other)?;
        Ok(self.keys.get_or_init(|| keys))
    }

    fn quic(&self) -> io::Result<&QuicEndpoint> {
        if let Some(quic) = self.quic.get() {
            return Ok(quic);
        }
        let Udp { socket, reset_keys } = self.udp.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let quic = QuicEndpoint::open(socket.clone(), reset_keys, self.keys()?, self.policy.lease)?;
        Ok(self.quic.get_or_init(|| quic))
    }

    /// Hands over the head once it has proved who it is, and each child once it has also spoken.
    pub(super) fn accept(self: &Rc<Self>, admit: impl Fn(Caller) + Clone + 'static) {
        actix::spawn(self.clone().accept_quic(Handshakes::new(admit.clone())));
        actix::spawn(self.clone().accept_tcp(Handshakes::new(admit)));
    }

    async fn accept_quic(self: Rc<Self>, handshakes: Handshakes) {
        let Some(udp) = &self.udp else { return };
        if udp.socket.readable().await.is_err() {
            return;
        }
        let quic = loop {
            match self.quic() {
                Ok(quic) => break quic,
                Err(_) => sleep(limits::SHORTAGE_WAIT).await,
            }
        };

        while let Some(call) = quic.next_call().await {
            // After a pause, most calls are from dials that were given up long ago. A retry costs no
            // cryptography, and only callers that still wait follow it.
            if handshakes.open() >= MAX_UNPROVEN_HANDSHAKES && !call.remote_address_validated() {
                let _ = call.retry();
                continue;
            }
            let handshake = quic.answer(call);
            handshakes.start(async move {
                let (peer, quic) = handshake.await?;
                Some(Caller { peer, connection: Connection::quic(quic) })
            });
        }
    }

    async fn accept_tcp(self: Rc<Self>, handshakes: Handshakes) {
        let Some(listener) = &self.tcp else { return };
        loop {
            let Some((socket, address)) = next_tcp_call(listener, &handshakes).await else {
                sleep(limits::SHORTAGE_WAIT).await;
                continue;
            };
            let endpoint = self.clone();
            handshakes.start(async move {
                let keys = endpoint.keys().ok()?;
                tcp::answer(keys, socket, address, endpoint.policy.lease).await
            });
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

    /// Races the peer's addresses. It may never return, so the caller sets the time limit.
    pub async fn dial_by(
        &self,
        contact: &Contact,
        transport: Transport,
    ) -> Result<Connection, DialError> {
        let peer = contact.peer;
        let routes = || KernelRoute::find_all(&contact.addresses).into_iter();
        let unusable = |error| DialError::Other(os::diagnose(&error));
        match transport {
            Transport::Quic => {
                let quic = self.quic().map_err(unusable)?;
                let dials = routes().map(|route| quic.dial(peer, route));
                race_addresses(dials).await.map(Connection::quic)
            }
            Transport::Tcp => {
                let keys = self.keys().map_err(unusable)?;
                let lease = self.policy.lease;
                race_addresses(routes().map(|route| tcp::dial(keys, peer, route.to, lease))).await
            }
            Transport::Local | Transport::Agent => {
                let pipe = self.pipe.borrow().clone();
                match pipe {
                    Some(pipe) => pipe.dial().await,
                    None => Err(DialError::Other("it has no pipes".into())),
                }
            }
        }
    }

    pub async fn close(&self) {
        if let Some(quic) = self.quic.get() {
            quic.close().await;
        }
    }
}

/// `None` if there are too many handshakes, or too few descriptors.
async fn next_tcp_call(
    listener: &TcpListener,
    handshakes: &Handshakes,
) -> Option<(TcpStream, SocketAddr)> {
    if handshakes.open() >= MAX_TCP_HANDSHAKES {
        return None;
    }
    let (socket, address) = listener.accept().await.ok()?;
    limits::spare_descriptors(&socket, SPARE_DESCRIPTORS).ok()?;
    Some((socket, address))
}

/// The open handshakes of one transport.
struct Handshakes {
    /// Each handshake holds a clone, by which they are counted.
    admit: Rc<dyn Fn(Caller)>,
}

impl Handshakes {
    fn new(admit: impl Fn(Caller) + 'static) -> Self {
        Self { admit: Rc::new(admit) }
    }

    fn open(&self) -> usize {
        Rc::strong_count(&self.admit) - 1
    }

    fn start(&self, handshake: impl Future<Output = Option<Caller>> + 'static) {
        let admit = self.admit.clone();
        actix::spawn(timeout(HANDSHAKE_TIMEOUT, async move {
            let Some(Caller { peer, connection }) = handshake.await else { return };
            // A child's new link takes the place of its last, so a loser of its race must not count.
            let connection = match peer {
                Peer::Head => Some(connection),
                Peer::Daemon(_) => connection.once_spoken().await,
            };
            if let Some(connection) = connection {
                admit(Caller { peer, connection });
            }
        }));
    }
}
