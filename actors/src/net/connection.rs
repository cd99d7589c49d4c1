//! A link whose handshake is done, whatever its transport.

use std::fmt;
use std::net::SocketAddr;

use rlaunch_wire::Peer;
use rlaunch_wire::frame::Message;
use rlaunch_wire::transport::Transport;

use super::link::{LinkError, Outgoing};
use super::quic::QuicConnection;
use super::stream::StreamConnection;

/// Dropping it closes the link.
pub(crate) struct Connection {
    pub transport: Transport,
    /// The peer's address. A pipe has none.
    pub address: Option<SocketAddr>,
    pub(super) carrier: Carrier,
}

pub(super) enum Carrier {
    Quic(QuicConnection),
    Stream(StreamConnection),
}

/// A peer that has proved who it is.
pub(super) struct Caller {
    pub peer: Peer,
    pub connection: Connection,
}

impl Connection {
    pub(super) fn quic(quic: QuicConnection) -> Self {
        let address = Some(quic.peer_address());
        Self { transport: Transport::Quic, address, carrier: Carrier::Quic(quic) }
    }

    /// Waits for the peer's first bytes. `None` if it hangs up in silence, as a child does on all but
    /// the winner of its race.
    pub async fn once_spoken(mut self) -> Option<Self> {
        let has_spoken = match &mut self.carrier {
            Carrier::Quic(quic) => quic.await_speech().await,
            Carrier::Stream(stream) => stream.await_speech().await,
        };
        has_spoken.then_some(self)
    }

    /// Returns when the link is lost, or the peer sends something that is not a message. `progress`
    /// hears that more of a long message has come.
    pub async fn run<T: Message>(
        self,
        outgoing: Outgoing,
        deliver: impl Fn(T),
        progress: impl Fn(),
    ) -> LinkError {
        match self.carrier {
            Carrier::Quic(quic) => quic.run(outgoing, deliver, progress).await,
            Carrier::Stream(stream) => stream.run(outgoing, deliver, progress).await,
        }
    }
}

/// As in a log.
impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "transport={}", self.transport)?;
        if let Some(address) = self.address {
            write!(f, " address={address}")?;
        }
        Ok(())
    }
}
