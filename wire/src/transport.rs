//! The ways in which a daemon can reach its parent.

use serde::{Deserialize, Serialize};

vocabulary!(Transport { Local = "local", Quic = "quic", Tcp = "tcp", Agent = "agent" });

impl Transport {
    /// What `network.transports` may list, in its default order.
    pub const BETWEEN_HOSTS: [Self; 3] = [Self::Quic, Self::Tcp, Self::Agent];

    /// A pipe uses the keeper's standard streams, so it leads only to the head, and needs no port or key.
    pub fn is_pipe(self) -> bool {
        matches!(self, Self::Local | Self::Agent)
    }

    pub fn pipe_among(transports: &[Self]) -> Option<Self> {
        transports.iter().copied().find(|transport| transport.is_pipe())
    }
}

/// Why one transport did not reach a peer. Where its addresses differ, the greatest counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum DialError {
    #[error("refused")]
    Refused,
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("{0}")]
    Other(String),
    #[error("timed out")]
    TimedOut,
}

impl DialError {
    /// Nothing listens there, somebody else does, or a firewall says so.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused | Self::Tls(_))
    }
}
