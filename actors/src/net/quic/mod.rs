//! Links over QUIC with mutual TLS, on one UDP socket for each process.

mod burst;
mod congestion;
mod connection;
mod endpoint;
mod icmp;
mod route;
mod socket;

pub(super) use connection::QuicConnection;
pub(super) use endpoint::{QuicEndpoint, ResetKeys};
