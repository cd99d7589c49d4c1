//! What a job needs of each host before a rank starts there.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::Tries;
use crate::results::FileTime;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub fabric: Fabric,
    pub gpus_per_rank: Option<u32>,
    pub preload: Option<Preload>,
    pub torch: Option<Torch>,
    /// Globs for the files to bring back once the ranks on a host have ended.
    #[serde(default)]
    pub fetch: Vec<String>,
}

impl Needs {
    /// Without any, ranks start at once. With some, none starts until all its hosts are ready.
    pub fn are_any(&self) -> bool {
        *self != Self::default()
    }

    pub fn fetches(&self) -> bool {
        !self.fetch.is_empty()
    }

    /// Whether a host keeps something for the job from one attempt to the next.
    pub fn outlast_attempts(&self) -> bool {
        self.preload.is_some() || self.fabric.credentials.iter().any(|c| c.scope == Scope::Job)
    }
}

/// The ranks are to have torchrun's variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Torch {
    pub max_restarts: Tries,
    #[serde(default)]
    pub role: Option<String>,
    #[serde(default)]
    pub run_id: Option<String>,
    /// The job is one node of a larger world, whose other nodes are started by other commands.
    #[serde(default)]
    pub node: Option<TorchNode>,
    /// Each rank's arguments get its local rank for `${local_rank}`, as under torchrun.
    pub fills_arguments: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TorchNode {
    pub rank: u32,
    pub count: u32,
}

/// A port that is free on rank 0's host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendezvous {
    pub address: String,
    pub port: u16,
}

/// What a site's configuration asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fabric {
    pub devices: Vec<Device>,
    pub credentials: Vec<CredentialSource>,
    #[serde(default)]
    pub health: Vec<HealthCheck>,
}

impl Fabric {
    /// Adds those of `other` that are about another path, command or variable.
    pub fn complete_with(&mut self, other: &Self) {
        add_devices(&mut self.devices, &other.devices);
        let is_new = |new: &&HealthCheck| self.health.iter().all(|own| own.command != new.command);
        self.health.extend(Vec::from_iter(other.health.iter().filter(is_new).cloned()));
        let variables = Vec::from_iter(self.credentials.iter().flat_map(|own| &own.fields));
        let is_new = |new: &&CredentialSource| {
            new.fields.iter().any(|(name, _)| variables.iter().all(|(own, _)| own != name))
        };
        let credentials = Vec::from_iter(other.credentials.iter().filter(is_new).cloned());
        // Of two that set one variable, the later wins.
        self.credentials.splice(..0, credentials);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// A glob, which at least one file must match.
    pub path: String,
    pub wait: Duration,
}

/// Those of `others` that are about another path.
pub fn add_devices(devices: &mut Vec<Device>, others: &[Device]) {
    let new = others.iter().filter(|new| devices.iter().all(|own| own.path != new.path));
    devices.extend(Vec::from_iter(new.cloned()));
}

/// A command that fails on a host which is unfit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthCheck {
    pub command: Vec<String>,
    pub timeout: Duration,
}

/// A command that prints a JSON array, with one object for each NIC.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CredentialSource {
    pub command: Vec<String>,
    /// Empty if there is nothing to give back.
    pub release: Vec<String>,
    pub scope: Scope,
    /// For each of the two commands.
    pub timeout: Duration,
    pub separator: String,
    /// Each variable, with the field that it lists.
    pub fields: Vec<(String, String)>,
}

vocabulary!(Scope { Daemon = "daemon", Job = "job" });

/// Files for each host. They travel end to end as one run of bytes, cut into numbered pieces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preload {
    pub files: Vec<PreloadedFile>,
    /// Where each host makes the job's folder. `None` means its temporary directory.
    pub directory: Option<OsString>,
}

impl Preload {
    pub const PIECE_BYTES: u64 = 256 << 10;

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Files that are all empty still have one.
    pub fn pieces(&self) -> u64 {
        self.bytes().div_ceil(Self::PIECE_BYTES).max(1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreloadedFile {
    /// Its path on the head's machine.
    pub source: OsString,
    /// Its path in the job's folder.
    pub name: OsString,
    pub bytes: u64,
    pub mode: u32,
    pub modified: FileTime,
    pub crc32: u32,
    #[serde(default)]
    pub kind: FileKind,
}

/// A directory is listed before what is in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum FileKind {
    #[default]
    Plain,
    Directory,
    Link {
        target: OsString,
        /// It leads nowhere on the user's machine either.
        dangles: bool,
    },
}

/// What the job's folder of preloaded files is to one program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FolderUse {
    /// The program's own name in there.
    pub binary: Option<OsString>,
    pub as_directory: When,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum When {
    #[default]
    Never,
    IfItsOwnIsMissing,
    Always,
}
