//! The tree's links. A link carries three lanes of messages each way, over one of four transports.
//!
//! - `quic` gives each lane a stream of its own.
//! - `tcp` and `pipe` carry packets in order, which `stream` shares among the lanes. A local link is a pipe.
//! - `endpoint` races them for a child, and listens on them for a parent.

pub(crate) mod addresses;
pub(crate) mod call;
pub(crate) mod child;
pub(crate) mod children;
pub(crate) mod connection;
pub(crate) mod link;
pub(crate) mod pipe;
pub(crate) mod tls;

mod endpoint;
mod flow;
mod port;
mod quic;
mod race;
mod stream;
mod tcp;

pub(crate) use endpoint::Endpoint;
pub(crate) use port::Port;
