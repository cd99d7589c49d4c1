//! How a call begins.

use serde::{Deserialize, Serialize};

use crate::{JobId, PROTOCOL, frame};

/// The first answer to each call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Opening {
    Greeting(Greeting),
    Refusal(Refusal),
}

impl Opening {
    /// Its frame follows one with the protocol's number, which every release can read.
    pub fn encode(&self) -> Vec<u8> {
        let mut frames = frame::encode(&PROTOCOL);
        frames.extend(frame::encode(self));
        frames
    }
}

/// Which head has taken a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// Tells this DVM from any other that has had its name.
    pub identity: u64,
    /// How many heads the DVM has had before this one.
    pub epoch: u32,
}

/// A daemon cannot pass calls on. Another host may, and so may this one later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// That of its DVM, as in a [`Greeting`].
    pub identity: u64,
    pub why: String,
}

/// One call that a front end has made to a daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallerId {
    /// The epoch of the head that greeted the call. The call means nothing to any other head.
    pub epoch: u32,
    pub number: u64,
}

/// What a front end says of its call before it gives its command. A call with no such word has the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// How many calls this front end has made before. An earlier one may reach the head after a later one.
    pub number: u64,
    /// The line runs through an agent such as ssh, so it can end while the front end lives.
    pub is_relayed: bool,
    /// The job that an earlier call was told about.
    pub job: Option<JobId>,
}
