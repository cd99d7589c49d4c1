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
use crate::{DaemonId, PROTOCOL, Position, ProcessId, frame};

/// Empty lines, one for each `read` in the remote shell's start-up files to eat.
const SPARE_LINES: &[u8] = &[b'\n'; 16];

/// A keeper's first input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Welcome {
    Personal(Bootstrap),
    /// srun gives all its tasks the same input. Each puts its own entry into the `bootstrap`, and
    /// signs a certificate for itself with the credentials there.
    Shared {
        bootstrap: Bootstrap,
        entries: Vec<TaskEntry>,
    },
}

/// What sets one task of a Slurm step apart from the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskEntry {
    pub host: String,
    pub id: DaemonId,
    pub respawns: Tries,
    pub predecessor: Option<Predecessor>,
}

impl TaskEntry {
    pub fn new(host: String, assignment: &Assignment) -> Self {
        let &Assignment { id, respawns, predecessor, .. } = assignment;
        Self { host, id, respawns, predecessor }
    }

    /// Makes the step's shared settings this task's own.
    pub fn apply_to(self, bootstrap: &mut Bootstrap) {
        bootstrap.host = self.host;
        bootstrap.assignment.id = self.id;
        bootstrap.assignment.respawns = self.respawns;
        bootstrap.assignment.predecessor = self.predecessor;
    }
}

/// All the settings of a keeper and its daemons.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    pub assignment: Assignment,
    /// The host's name as the user wrote it.
    pub host: String,
    pub network: Network,
    /// `None` if the daemon's transports are all pipes.
    pub credentials: Option<Credentials>,
    /// The DVM's name.
    pub dvm: String,
    /// The head's `$RLAUNCH_STATE_DIR`, which is where logs go on every host.
    pub state_dir: Option<OsString>,
    /// Without an agent, the keeper's standard streams lead straight to the head.
    pub has_agent: bool,
    /// The name of the machine where the DVM was started.
    pub origin: String,
}

/// A daemon's place in the DVM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: DaemonId,
    pub policy: Policy,
    /// How often the keeper may replace a daemon that dies.
    pub respawns: Tries,
    /// Where to dial the head.
    pub head: Vec<SocketAddr>,
    /// If the DVM has several heads, these stand in the place of `head`. The leader comes first.
    pub replicas: Vec<ReplicaContact>,
    /// The ancestors that were up when the agent started, nearest first.
    pub ancestors: Vec<Contact>,
    pub predecessor: Option<Predecessor>,
    /// A job waits for this daemon, so it first tries its agent's pipes, which need no handshake.
    pub starts_on_pipe: bool,
    /// Front ends may call the DVM through its daemons.
    pub takes_calls: bool,
}

impl Assignment {
    /// Whether the daemon opens its socket for front ends before the head has greeted it.
    ///
    /// `dvm start` returns while that greeting is still on its way, and a call that comes sooner then
    /// waits for it. A keeper's first daemon joins or leaves within seconds, whereas a later one may
    /// go without a head for long. The head's machine has the head's own socket.
    pub fn listens_from_start(&self) -> bool {
        self.takes_calls && self.id.incarnation.respawn == 0 && self.id.position != Position::ROOT
    }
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
        let mut frames = Vec::new();
        frames.extend(frame::encode(&PROTOCOL));
        frames.extend(frame::encode(&build));
        frames.extend(frame::encode(self));
        let line = format!("{WELCOME}{}\n", BASE64_STANDARD.encode(frames));

        let mut input = Vec::new();
        input.extend(frame::encode(&PROTOCOL));
        input.extend(SPARE_LINES);
        input.extend(line.as_bytes());
        input
    }

    pub fn read(
        reader: &mut impl BufRead,
        is_own_build: impl Fn(&str) -> bool,
    ) -> Result<Self, BootstrapError> {
        // The shell may have eaten the first frame.
        if let Ok(protocol) = frame::read(&mut reader.fill_buf()?) {
            check_protocol(protocol)?;
        }

        let mut lines = reader.split(b'\n').map_while(Result::ok);
        let line = lines.find(|line| line.starts_with(WELCOME.as_bytes()));
        let line = line.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
        let frames = BASE64_STANDARD.decode(&line[WELCOME.len()..]).map_err(io::Error::other)?;
        let mut frames = frames.as_slice();

        check_protocol(frame::read(&mut frames)?)?;
        let required_build: Option<String> = frame::read(&mut frames)?;
        if required_build.is_some_and(|build| !is_own_build(&build)) {
            return Err(BootstrapError::Build);
        }
        Ok(frame::read(&mut frames)?)
    }
}

fn check_protocol(protocol: u32) -> Result<(), BootstrapError> {
    if protocol == PROTOCOL { Ok(()) } else { Err(BootstrapError::Protocol(protocol)) }
}
