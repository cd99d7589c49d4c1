//! Makes and takes QUIC's handshakes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    ClientConfig, ConnectionError, EndpointConfig, Incoming, ServerConfig, TransportConfig,
};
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
    /// Signs the reset tokens.
    reset: [u8; 32],
    /// Marks the connection ids as this port's own.
    ids: u64,
}

impl ResetKeys {
    pub fn new() -> io::Result<Self> {
        let reset = ring::rand::generate(&SystemRandom::new());
        let reset = reset.map_err(|_| io::Error::other("the kernel gave no random bytes"))?;
        Ok(Self { reset: reset.expose(), ids: rlaunch_os::random_seed() })
    }

    fn config(&self) -> EndpointConfig {
        let reset = hmac::Key::new(hmac::HMAC_SHA256, &self.reset);
        let ids = self.ids;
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
        let client = ClientConfig::new(Arc::new(client));
        let refusals = Refusals::watch(io)?;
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
        if let Some(route) = route {
            size_packets(route, &mut transport);
        }
        transport.into()
    }

    /// `None` once the endpoint is closed.
    pub async fn next_call(&self) -> Option<Incoming> {
        self.quic.accept().await
    }

    /// The result is `None` unless the caller proves that it belongs to the DVM.
    pub fn answer(
        &self,
        call: Incoming,
    ) -> impl Future<Output = Option<(Peer, QuicConnection)>> + use<> {
        let mut config = self.server.clone();
        config.transport_config(self.transport(KernelRoute::find(call.remote_address())));
        let handshake = call.accept_with(config.into());

        let refusals = self.refusals.clone();
        async move {
            let quic = handshake.ok()?.await.ok()?;
            let chain = quic.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
            let peer = tls::holder_of(&chain)?;
            Some((peer, QuicConnection::new(quic, &refusals)))
        }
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
        // Each connection's task needs one turn to send its last packet.
        tokio::task::yield_now().await;
    }
}
