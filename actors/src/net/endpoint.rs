//! Listens for children and dials ancestors.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quinn::{ClientConfig, ConnectionError, Incoming, ServerConfig, TransportConfig};
use rlaunch_wire::bootstrap::Credentials;
use rlaunch_wire::policy::Policy;
use rlaunch_wire::tree::Contact;
use rlaunch_wire::{Peer, Position};
use tokio::time::{sleep, timeout};

use super::icmp::Refusals;
use super::link::{LANES, QuicConnection};
use super::port::ServedPort;
use super::route::{KernelRoute, canonical};
use super::tls;

/// The first guess at a round trip. With QUIC's 333 ms, a lost handshake packet costs a second.
const INITIAL_RTT: Duration = Duration::from_millis(20);
/// How long one of a peer's addresses has to itself before the next is tried as well.
const ADDRESS_STAGGER: Duration = Duration::from_millis(25);
/// How long a stranger can hold a handshake open.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Past this many open handshakes, a dialler must first show that it is still there.
const MAX_UNPROVEN_HANDSHAKES: usize = 64;

pub(crate) enum Dialler {
    /// It has begun to speak.
    Child(Position, QuicConnection),
    /// From this address. It only wants to know whether we are here.
    Head(SocketAddr),
}

#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    quic: quinn::Endpoint,
    configs: Arc<(ServerConfig, ClientConfig)>,
    lease: Duration,
    refusals: Refusals,
}

#[derive(Debug)]
pub(crate) struct DialError {
    /// At every address, nothing listens, somebody else does, or a firewall says so.
    pub refused: bool,
}

impl Endpoint {
    pub fn open(port: ServedPort, policy: &Policy, credentials: &Credentials) -> io::Result<Self> {
        let ServedPort { config, socket, refusals } = port;
        let (server, client) = tls::configs(credentials).map_err(io::Error::other)?;
        let configs =
            (ServerConfig::with_crypto(Arc::new(server)), ClientConfig::new(Arc::new(client)));

        let runtime = Arc::new(quinn::TokioRuntime);
        let quic = quinn::Endpoint::new_with_abstract_socket(
            config,
            Some(configs.0.clone()),
            socket,
            runtime,
        )?;
        Ok(Self { quic, configs: configs.into(), lease: policy.lease, refusals })
    }

    fn transport(&self, route: Option<KernelRoute>) -> Arc<TransportConfig> {
        let mut transport = TransportConfig::default();
        transport
            .initial_rtt(INITIAL_RTT)
            // The core decides when a link is dead. This only frees those that it has given up.
            .max_idle_timeout(self.lease.try_into().ok())
            .max_concurrent_bidi_streams(0u8.into())
            .max_concurrent_uni_streams(LANES.into())
            .datagram_receive_buffer_size(None);
        route.inspect(|route| route.size_packets(&mut transport));
        transport.into()
    }

    /// Hands over each peer that has proved who it is.
    pub async fn accept(self, admit: impl Fn(Dialler) + 'static) {
        // Each open handshake has a copy.
        let admit = Rc::new(admit);
        while let Some(incoming) = self.quic.accept().await {
            // After a pause, most of what waits is from dials that were given up long ago. A retry
            // costs no cryptography, and only those that still wait follow it.
            if Rc::strong_count(&admit) > MAX_UNPROVEN_HANDSHAKES
                && !incoming.remote_address_validated()
            {
                let _ = incoming.retry();
                continue;
            }
            let Ok(handshake) = self.answer(incoming) else { continue };
            let (admit, refusals) = (admit.clone(), self.refusals.clone());
            actix::spawn(timeout(HANDSHAKE_TIMEOUT, async move {
                let quic = handshake.await.ok()?;
                admit(match tls::dialler(&quic)? {
                    Peer::Head => Dialler::Head(canonical(quic.remote_address())),
                    Peer::Daemon(position) => {
                        // A child that raced our addresses speaks only on the winner.
                        let first_stream = quic.accept_uni().await.ok()?;
                        Dialler::Child(
                            position,
                            QuicConnection::new(quic, Some(first_stream), &refusals),
                        )
                    }
                });
                Some(())
            }));
        }
    }

    fn answer(&self, incoming: Incoming) -> Result<quinn::Connecting, ConnectionError> {
        let mut config = self.configs.0.clone();
        config.transport_config(self.transport(KernelRoute::find(incoming.remote_address())));
        incoming.accept_with(config.into())
    }

    /// Races the peer's addresses. It may never return, so the caller sets the time limit.
    pub async fn dial(&self, contact: &Contact) -> Result<QuicConnection, DialError> {
        let name = tls::name_of(contact.peer);
        let mut untried = KernelRoute::find_all(&contact.addresses).into_iter();
        let mut refused = untried.len() > 0;
        let mut racing = FuturesUnordered::new();
        loop {
            racing.extend(untried.next().map(|route| self.dial_by(route, &name)));
            tokio::select! {
                finished = racing.next() => match finished {
                    Some(Ok(connection)) => return Ok(connection),
                    Some(Err(error)) => refused &= error.refused,
                    None => return Err(DialError { refused }),
                },
                () = sleep(ADDRESS_STAGGER), if untried.len() > 0 => {}
            }
        }
    }

    async fn dial_by(&self, route: KernelRoute, name: &str) -> Result<QuicConnection, DialError> {
        let refusal = self.refusals.of(route.to);
        let mut config = self.configs.1.clone();
        config.transport_config(self.transport(Some(route)));
        let handshake = self
            .quic
            .connect_with(config, route.to, name)
            .map_err(|_| DialError { refused: false })?;
        tokio::select! {
            () = refusal => Err(DialError { refused: true }),
            result = handshake => match result {
                Ok(quic) => Ok(QuicConnection::new(quic, None, &self.refusals)),
                Err(error) => {
                    Err(DialError { refused: matches!(error, ConnectionError::TransportError(_)) })
                }
            },
        }
    }

    /// Tells every peer, without the wait for stray packets that QUIC asks for. A peer that misses
    /// the word gets a refusal for its next packet.
    pub async fn close(&self) {
        self.quic.close(0u8.into(), b"");
        // Each connection's task needs one turn to send it.
        tokio::task::yield_now().await;
    }
}
