//! The actors that drive the core, and their edges: QUIC, agents and processes.
//!
//! Each process has one actor that owns its state machine. The others move bytes and turn what
//! happens into that machine's inputs; none of them decides anything.

pub mod daemon;
pub mod daemon_socket;
pub mod head;
pub mod pmix;

mod async_fd;
mod control;
mod driver;
mod frames;
mod net;
mod preload;
