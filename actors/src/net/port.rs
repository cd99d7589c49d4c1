//! A UDP port that one process after another can serve.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::EndpointConfig;
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use ring::rand::SystemRandom;
use rlaunch_wire::policy::Network;

use super::addresses;
use super::icmp::Refusals;
use super::route::MAX_PACKET_BYTES;
use super::socket::Socket;

pub(crate) struct Port {
    socket: UdpSocket,
    /// With the same keys, a new process answers its predecessor's peers with QUIC's stateless
    /// reset, and they dial again at once instead of after a link timeout.
    reset_key: hmac::Key,
    id_key: u64,
}

pub(crate) struct ServedPort {
    pub(super) config: EndpointConfig,
    pub(super) socket: Arc<Socket>,
    pub(super) refusals: Refusals,
}

impl Port {
    pub fn bind(network: &Network) -> io::Result<Self> {
        let reset_key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        let reset_key =
            reset_key.map_err(|_| io::Error::other("the kernel gave no random bytes"))?;
        Ok(Self { socket: addresses::bind(network)?, reset_key, id_key: crate::os::random_seed() })
    }

    /// Where others may dial it. There is at least one.
    pub fn addresses(&self, network: &Network) -> io::Result<Vec<SocketAddr>> {
        addresses::offer(network, self.number()?)
    }

    pub fn number(&self) -> io::Result<u16> {
        Ok(self.socket.local_addr()?.port())
    }

    /// For the current runtime.
    pub fn serve(self) -> io::Result<ServedPort> {
        self.socket.set_nonblocking(true)?;
        let (config, io) = (self.config(), Arc::new(tokio::net::UdpSocket::from_std(self.socket)?));
        Ok(ServedPort {
            config,
            refusals: Refusals::watch(io.clone())?,
            socket: Socket::serve(io)?,
        })
    }

    fn config(&self) -> EndpointConfig {
        let (mut config, id_key) =
            (EndpointConfig::new(Arc::new(self.reset_key.clone())), self.id_key);
        config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
        // All the children come at once, and a stranger cannot make up an id that draws a reset.
        config.min_reset_interval(Duration::ZERO);
        config.max_udp_payload_size(MAX_PACKET_BYTES).expect("it is within QUIC's bounds");
        config
    }
}
