//! Every decision that rlaunch makes, as state machines with no I/O, clock, thread or ambient
//! randomness.
//!
//! A process has one of them: a [`head::Head`] or a [`daemon::Daemon`]. Its driver calls
//! `handle` with the time and an input, carries out what `poll_action` returns, and comes back by
//! `poll_timeout` at the latest.

pub mod backoff;
pub mod binding;
pub mod daemon;
pub mod farm;
pub mod head;
pub mod leftovers;
pub mod lines;
pub mod linger;
pub mod output_client;
pub mod placement;
pub mod stacks;
pub mod stdin;
pub mod template;
pub mod text;

mod delivery;
mod routes;
mod time;
mod topology;

pub use time::Time;
