//! What a new keeper reads from its agent's standard input.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Read};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::policy::{Network, Policy, Tries};
use crate::tree::Contact;
use crate::{DaemonId, PROTOCOL, ProcessId, frame};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Welcome {
    Personal(Bootstrap),
    /// srun gives all its tasks the same input. Each takes its own entry in place of the first's, and
    /// signs a certificate for itself with the credentials.
    Shared(Bootstrap, Vec<(String, DaemonId, Tries, Option<Predecessor>)>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    pub assignment: Assignment,
    /// The host's name as the user wrote it.
    pub host: String,
    pub network: Network,
    pub credentials: Credentials,
    pub dvm: String,
    /// The head's `$RLAUNCH_STATE_DIR`, which is where logs go on every host.
    pub state_dir: Option<OsString>,
    /// Otherwise the keeper's standard streams lead straight to the head.
    pub has_agent: bool,
}

/// A daemon's place in the DVM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: DaemonId,
    pub policy: Policy,
    pub respawns: Tries,
    pub head: Vec<SocketAddr>,
    /// Those that were up when the agent started, nearest first.
    pub ancestors: Vec<Contact>,
    pub predecessor: Option<Predecessor>,
}

/// The host's last daemon. If it is dead, the new keeper ends all that it has left running.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Predecessor {
    pub process: ProcessId,
    /// It still has its lease, so no daemon may start unless this one is seen to be dead.
    pub is_member: bool,
}

/// One peer's proof that it belongs to the DVM, in DER.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    pub authority: Vec<u8>,
    /// The peer's own certificate first.
    pub chain: Vec<Vec<u8>>,
    pub private_key: Vec<u8>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BootstrapError {
    #[error(
        "its rlaunch speaks protocol {PROTOCOL}, and the head's speaks protocol {0}\n\
         install the same version on every host"
    )]
    Protocol(u32),
    #[error("its rlaunch is another build than the head's")]
    Build,
    #[error("the daemon could not read its settings ({0})\nthe agent must pass standard input on")]
    Unreadable(#[from] io::Error),
}

impl Welcome {
    /// The protocol number has a frame to itself, which every version can read. With a `build`, no
    /// other will do.
    pub fn encode(&self, build: Option<&str>) -> Vec<u8> {
        [frame::encode(&PROTOCOL), frame::encode(&build), frame::encode(self)].concat()
    }

    pub fn read(
        reader: &mut impl Read,
        is_own_build: impl Fn(&str) -> bool,
    ) -> Result<Self, BootstrapError> {
        match frame::read(reader)? {
            PROTOCOL => {}
            other => return Err(BootstrapError::Protocol(other)),
        }
        match frame::read::<Option<String>>(reader)? {
            Some(build) if !is_own_build(&build) => Err(BootstrapError::Build),
            _ => Ok(frame::read(reader)?),
        }
    }
}
