//! Every decision that rlaunch makes, as state machines with no I/O, clock, thread or ambient
//! randomness.
//!
//! A process has one of them: a [`head::Head`] or a [`daemon::Daemon`]. Its driver calls
//! `handle` with the time and an input, carries out what `poll_action` returns, and comes back by
//! `poll_timeout` at the latest.

pub mod backoff;
pub mod binding;
pub mod daemon;
pub mod executor;
pub mod farm;
pub mod head;
pub mod lines;
pub mod linger;
pub mod output_client;
pub mod placement;
pub mod replicated;
pub mod stacks;
pub mod stdin;
pub mod stream;
pub mod template;
pub mod text;

mod cause;
mod routes;
mod time;
mod topology;
mod wording;

pub use self::time::Time;
pub use self::wording::leftovers;
pub use self::wording::pmi::spawn_refused;
