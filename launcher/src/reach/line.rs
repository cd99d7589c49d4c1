//! A call to a DVM, by whichever way.

use std::io::{BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rlaunch_wire::client::{Greeting, Opening, Refusal};
use rlaunch_wire::{PROTOCOL, frame};

use crate::failure::Failure;

/// A head greets a caller before it does any other work, so one that takes this long is in trouble.
pub const GREETING_WAIT: Duration = Duration::from_secs(3);

/// A call that has been greeted.
pub struct Line {
    pub dvm: String,
    pub replies: BufReader<UnixStream>,
    pub greeting: Greeting,
    /// The line leads straight to a head on this machine.
    pub is_direct: bool,
    /// The line runs through the agent.
    pub is_relayed: bool,
}

/// Why a call has not become a [`Line`].
pub enum Obstacle {
    /// The head has not answered in time.
    Silence,
    /// The head speaks another protocol.
    OtherRelease,
    /// There is no such DVM.
    Absent(Failure),
    /// The DVM has a daemon that answers, but that has no lease.
    Refused(Refusal),
    Failure(Failure),
}

impl<T: Into<Failure>> From<T> for Obstacle {
    fn from(failure: T) -> Self {
        Self::Failure(failure.into())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::internal(refusal.why)
    }
}

/// `None` if the other end has hung up first.
pub fn read_greeting(replies: &mut BufReader<UnixStream>) -> Result<Option<Greeting>, Obstacle> {
    match frame::read(replies) {
        Ok(PROTOCOL) => match frame::read(replies) {
            Ok(Opening::Greeting(greeting)) => Ok(Some(greeting)),
            Ok(Opening::Refusal(refusal)) => Err(Obstacle::Refused(refusal)),
            Err(_) => Ok(None),
        },
        Ok(_) => Err(Obstacle::OtherRelease),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Obstacle::Silence),
        Err(_) => Ok(None),
    }
}
