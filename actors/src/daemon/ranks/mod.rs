//! The actors for the jobs that run on this host, and for their ranks.
//!
//! `job` has the actor of one part, and `rank` that of one rank. The other files are the
//! futures that those actors run, one for each descriptor.

mod context;
mod fetch;
mod job;
mod output;
mod pmi_socket;
mod rank;
mod stdin;
mod stdin_watch;

pub(super) use self::fetch::{Fetch, TryWatch};
pub(super) use self::job::JobHandle;
