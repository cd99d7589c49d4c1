//! The actors for the jobs that run on this host, and for their ranks.

mod fetch;
mod job;
mod output;
mod rank;
mod stdin_watch;

pub(super) use self::job::JobHandle;
