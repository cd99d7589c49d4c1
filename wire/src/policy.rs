//! How patient a DVM is. The head hands one policy to all its daemons.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::transport::Transport;

/// The timeout that users write as `"never"`.
pub const NEVER: Duration = Duration::MAX;

/// A count of tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tries {
    Limited(u32),
    Endless,
}

impl Tries {
    /// What is left once `used` tries have been made.
    pub fn less(self, used: u32) -> Self {
        match self {
            Self::Limited(tries) => Self::Limited(tries.saturating_sub(used)),
            Self::Endless => Self::Endless,
        }
    }

    pub fn is_spent(self) -> bool {
        self == Self::Limited(0)
    }
}

/// As users write it.
impl fmt::Display for Tries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limited(tries) => tries.fmt(f),
            Self::Endless => f.write_str("-1"),
        }
    }
}

/// The timeouts and retries of a DVM's links and daemons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Silence after which a child dials another ancestor.
    pub link_timeout: Duration,
    /// Rounds of dialling before a cut-off daemon leaves.
    pub reconnects: Tries,
    /// The delay between two tries doubles from this up to `max_delay`.
    pub initial_delay: Duration,
    pub max_delay: Duration,
    /// How long a host may run ranks without word from the head.
    pub lease: Duration,
    /// How often within `respawn_window` a host's daemon is started again.
    pub respawns: Tries,
    pub respawn_window: Duration,
}

impl Policy {
    /// The period of pings and lease renewals. Three can go missing before a link times out.
    pub fn tick(&self) -> Duration {
        (self.link_timeout / 4).min(Duration::from_millis(500))
    }

    /// How long past a lease's end the keeper waits for its daemon to act.
    pub fn keeper_margin(&self) -> Duration {
        self.tick() / 2
    }

    /// How long past a lease's end the head waits, so that the keeper has acted by then.
    /// The share of the lease covers clocks that run at different rates.
    pub fn head_margin(&self) -> Duration {
        self.tick() + self.lease / 1000
    }
}

vocabulary!(OnFailure {
    Abort = "abort",
    Continue = "continue",
    RestartRank = "restart-rank",
    RestartJob = "restart-job",
});

/// What a job does about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    pub on_failure: OnFailure,
    pub max_restarts: Tries,
    /// How long a restart counts against the budget, and lengthens the delay.
    pub window: Duration,
    /// The delay before a restart doubles from this up to `max_delay`.
    pub first_delay: Duration,
    pub max_delay: Duration,
    /// How long a restart may wait for room.
    pub timeout: Duration,
    /// How many failures must begin on one host for the ranks to leave it. 0 means that none do.
    pub host_failures: u32,
    /// How long an elastic job waits before its first restart on more hosts.
    pub grow_delay: Duration,
}

impl Default for Recovery {
    /// No recovery at all. The defaults that users get are in the configuration.
    fn default() -> Self {
        Self {
            on_failure: OnFailure::Abort,
            max_restarts: Tries::Limited(0),
            window: Duration::ZERO,
            first_delay: Duration::ZERO,
            max_delay: Duration::ZERO,
            timeout: Duration::ZERO,
            host_failures: 0,
            grow_delay: Duration::ZERO,
        }
    }
}

/// How a process may be reached, and which of its addresses it offers to others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// Best first.
    pub transports: Vec<Transport>,
    /// Further names and addresses of the head's machine, each with a port if that differs too.
    pub advertised: Vec<(String, Option<u16>)>,
    /// Empty means every interface.
    pub interfaces: Vec<Interface>,
    pub ports: Option<RangeInclusive<u16>>,
    /// The whole DVM is on one machine, so nothing need listen beyond loopback.
    pub loopback_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interface {
    Name(String),
    Subnet(IpNet),
}
