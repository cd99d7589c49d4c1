//! Makes and takes QUIC's handshakes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, ConnectionError, EndpointConfig, ServerConfig, TransportConfig};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use ring::rand::SystemRandom;
use rlaunch_wire::Peer;
use rlaunch_wire::transport::DialError;
use rustls::pki_types::CertificateDer;
use tokio::net::UdpSocket;

use super::connection::QuicConnection;
use super::icmp::Refusals;
use super::route::{MAX_PACKET_BYTES, size_packets};
use super::socket::Socket;
use crate::net::addresses::KernelRoute;
use crate::net::link::LANES;
use crate::net::tls::{self, Keys};

/// The first guess at a round trip. With QUIC's 333 ms, a lost handshake packet costs a second.
const INITIAL_RTT: Duration = Duration::from_millis(20);

/// With the same keys, a new process answers its predecessor's peers with QUIC's stateless reset,
/// and they dial again at once instead of after a link timeout.
pub(in crate::net) struct ResetKeys {
    reset: [u8; 32],
    ids: u64,
}

impl ResetKeys {
    pub fn new() -> io::Result<Self> {
        let reset = ring::rand::generate(&SystemRandom::new());
        let reset = reset.map_err(|_| io::Error::other("the kernel gave no random bytes"))?;
        Ok(Self { reset: reset.expose(), ids: crate::os::random_seed() })
    }

    fn config(&self) -> EndpointConfig {
        let (reset, ids) = (hmac::Key::new(hmac::HMAC_SHA256, &self.reset), self.ids);
        let mut config = EndpointConfig::new(Arc::new(reset));
        config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));
        // All the children come at once, and a stranger cannot make up an id that draws a reset.
        config.min_reset_interval(Duration::ZERO);
        config.max_udp_payload_size(MAX_PACKET_BYTES).expect("it is within QUIC's bounds");
        config
    }
}

pub(in crate::net) struct QuicEndpoint {
    quic: quinn::Endpoint,
    server: ServerConfig,
    client: ClientConfig,
    /// The core decides when a link is dead. This only frees those that it has given up.
    idle_timeout: Duration,
    refusals: Refusals,
}

impl QuicEndpoint {
    pub fn open(
        io: Arc<UdpSocket>,
        reset_keys: &ResetKeys,
        keys: &Keys,
        idle_timeout: Duration,
    ) -> io::Result<Self> {
        let server = QuicServerConfig::try_from(keys.server.clone()).map_err(io::Error::other)?;
        let client = QuicClientConfig::try_from(keys.client.clone()).map_err(io::Error::other)?;
        let server = ServerConfig::with_crypto(Arc::new(server));
        let quic = quinn::Endpoint::new_with_abstract_socket(
            reset_keys.config(),
            Some(server.clone()),
            Socket::serve(io.clone())?,
            Arc::new(quinn::TokioRuntime),
        )?;
        let (client, refusals) = (ClientConfig::new(Arc::new(client)), Refusals::watch(io)?);
        Ok(Self { quic, server, client, idle_timeout, refusals })
    }

    fn transport(&self, route: Option<KernelRoute>) -> Arc<TransportConfig> {
        let mut transport = TransportConfig::default();
        transport
            .initial_rtt(INITIAL_RTT)
            .max_idle_timeout(self.idle_timeout.try_into().ok())
            .max_concurrent_bidi_streams(0u8.into())
            .max_concurrent_uni_streams(LANES.into())
            .datagram_receive_buffer_size(None);
        route.inspect(|&route| size_packets(route, &mut transport));
        transport.into()
    }

    /// Returns the next handshake, or `None` once the endpoint is closed.
    ///
    /// After a pause, most of what waits is from dials that were given up long ago. A retry costs no
    /// cryptography, and only those that still wait follow it, so a crowded endpoint asks for one.
    pub async fn accept<F: Fn() -> bool>(
        &self,
        is_crowded: F,
    ) -> Option<impl Future<Output = Option<(Peer, QuicConnection)>> + use<F>> {
        let incoming = loop {
            match self.quic.accept().await? {
                call if is_crowded() && !call.remote_address_validated() => drop(call.retry()),
                call => break call,
            }
        };
        let (mut config, refusals) = (self.server.clone(), self.refusals.clone());
        config.transport_config(self.transport(KernelRoute::find(incoming.remote_address())));
        let handshake = incoming.accept_with(config.into());
        Some(async move {
            let quic = handshake.ok()?.await.ok()?;
            let chain = quic.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
            Some((tls::holder_of(&chain)?, QuicConnection::new(quic, &refusals)))
        })
    }

    pub async fn dial(&self, peer: Peer, route: KernelRoute) -> Result<QuicConnection, DialError> {
        let refusal = self.refusals.of(route.to);
        let mut config = self.client.clone();
        config.transport_config(self.transport(Some(route)));
        let handshake = self.quic.connect_with(config, route.to, &tls::name_of(peer));
        let handshake = handshake.map_err(|error| DialError::Other(error.to_string()))?;
        tokio::select! {
            () = refusal => Err(DialError::Refused),
            result = handshake => match result {
                Ok(quic) => Ok(QuicConnection::new(quic, &self.refusals)),
                Err(ConnectionError::TransportError(error)) => Err(DialError::Tls(error.reason)),
                Err(ConnectionError::TimedOut) => Err(DialError::TimedOut),
                Err(error) => Err(DialError::Other(error.to_string())),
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
