//! What a new keeper reads from its agent's standard input.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, BufRead};
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::notice::WELCOME;
use crate::policy::{Network, Policy, Tries};
use crate::tree::{Contact, ReplicaContact};
use crate::{DaemonId, PROTOCOL, ProcessId, frame};

/// For each `read` in the remote shell's start-up files.
const SPARE_LINES: &[u8] = &[b'\n'; 16];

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
    /// `None` if its transports are all pipes.
    pub credentials: Option<Credentials>,
    pub dvm: String,
    /// The head's `$RLAUNCH_STATE_DIR`, which is where logs go on every host.
    pub state_dir: Option<OsString>,
    /// Otherwise the keeper's standard streams lead straight to the head.
    pub has_agent: bool,
    /// The name of the machine where the DVM was started.
    pub origin: String,
}

/// A daemon's place in the DVM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: DaemonId,
    pub policy: Policy,
    pub respawns: Tries,
    pub head: Vec<SocketAddr>,
    /// If the DVM has several heads, these stand in the place of `head`. The leader comes first.
    pub replicas: Vec<ReplicaContact>,
    /// Those that were up when the agent started, nearest first.
    pub ancestors: Vec<Contact>,
    pub predecessor: Option<Predecessor>,
    /// A job waits for this daemon, so it first tries its agent's pipes, which need no handshake.
    pub starts_on_pipe: bool,
}

/// The host's last daemon. If it is dead, the new keeper ends all that it has left running.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Predecessor {
    pub process: ProcessId,
    /// It still has its lease, so no daemon may start unless this one is seen to be dead. If it is
    /// alive, it gets the new agent's pipes.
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
    /// The protocol number comes first in a frame of its own, which every version can read. The rest is
    /// one line of text, which a terminal echoes without harm. With a `build`, no other will do.
    pub fn encode(&self, build: Option<&str>) -> Vec<u8> {
        let protocol = frame::encode(&PROTOCOL);
        let frames = [protocol.clone(), frame::encode(&build), frame::encode(self)].concat();
        let line = format!("{WELCOME}{}\n", BASE64_STANDARD.encode(frames));
        [&protocol, SPARE_LINES, line.as_bytes()].concat()
    }

    pub fn read(
        reader: &mut impl BufRead,
        is_own_build: impl Fn(&str) -> bool,
    ) -> Result<Self, BootstrapError> {
        let check = |protocol| match protocol {
            PROTOCOL => Ok(()),
            other => Err(BootstrapError::Protocol(other)),
        };
        // The shell may have eaten the first frame.
        frame::read(&mut reader.fill_buf()?).map_or(Ok(()), check)?;
        let mut lines = reader.split(b'\n').map_while(Result::ok);
        let line = lines.find(|line| line.starts_with(WELCOME.as_bytes()));
        let line = line.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
        let frames = BASE64_STANDARD.decode(&line[WELCOME.len()..]).map_err(io::Error::other)?;
        let frames = &mut &frames[..];
        check(frame::read(frames)?)?;
        match frame::read::<Option<String>>(frames)? {
            Some(build) if !is_own_build(&build) => Err(BootstrapError::Build),
            _ => Ok(frame::read(frames)?),
        }
    }
}
