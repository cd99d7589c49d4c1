//! What rlaunch's processes say to each other, and the bytes they say it in.
//!
//! Field and variant order is the format: changing either needs a new [`PROTOCOL`], and
//! `integration/tests/protocol/` fails until it has one. Types that are [`stored`] must keep their
//! names as well.

/// Defines an enum whose variants have the fixed names that users and their scripts see.
macro_rules! vocabulary {
    ($name:ident { $($variant:ident = $word:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name { $($variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn named(word: &str) -> Option<Self> {
                match word { $($word => Some(Self::$variant),)* _ => None }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),* })
            }
        }
    };
}

pub mod bootstrap;
pub mod client;
pub mod cpus;
pub mod env_edit;
pub mod frame;
pub mod host;
pub mod inspection;
pub mod job;
pub mod journal;
pub mod layout;
pub mod leftovers;
pub mod needs;
pub mod notice;
pub mod output;
pub mod packet;
pub mod pmi;
pub mod pmi2;
pub mod pmix;
pub mod policy;
pub mod replica;
pub mod results;
pub mod stored;
pub mod stream;
pub mod survey;
pub mod tasks;
pub mod transcript;
pub mod transport;
pub mod tree;

mod ids;

pub use ids::{AttemptId, DaemonId, Incarnation, JobId, PartId, Peer, Position, ProcessId, Rank};

/// All processes of one DVM speak the same protocol, and refuse any other.
pub const PROTOCOL: u32 = 10;

/// The exit codes that are rlaunch's own, rather than a rank's.
pub mod exit {
    /// As xargs has it.
    pub const TASKS_FAILED: u8 = 123;
    pub const USAGE: u8 = 2;
    pub const TIMEOUT: u8 = 124;
    pub const FAILED: u8 = 125;
    pub const CANNOT_RUN: u8 = 126;
    pub const NOT_FOUND: u8 = 127;

    /// The shell's convention for an end caused by a signal.
    pub fn by_signal(signal: crate::job::Signal) -> u8 {
        128u8.saturating_add(signal.0)
    }
}
