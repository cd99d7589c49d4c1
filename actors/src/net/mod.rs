//! The tree's links: QUIC with mutual TLS, over one UDP socket for each process.

pub(crate) mod addresses;
pub(crate) mod child;
pub(crate) mod children;
pub(crate) mod link;
pub(crate) mod tls;

mod burst;
mod endpoint;
mod icmp;
mod port;
mod route;
mod socket;

pub(crate) use endpoint::Endpoint;
pub(crate) use port::Port;
