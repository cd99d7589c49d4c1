//! What a job needs of each host before a rank starts there.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::Tries;
use crate::results::FileTime;

/// All that a host must get ready for a job, or do after it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub fabric: Fabric,
    pub gpus_per_rank: Option<u32>,
    pub preload: Option<Preload>,
    pub torch: Option<Torch>,
    /// Globs for the files to bring back once the ranks on a host have ended.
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
        let mut credentials = self.fabric.credentials.iter();
        self.preload.is_some() || credentials.any(|source| source.scope == Scope::Job)
    }
}

/// The ranks are to have torchrun's variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Torch {
    pub max_restarts: Tries,
    pub role: Option<String>,
    pub run_id: Option<String>,
    /// The job is one node of a larger world, whose other nodes are started by other commands.
    pub node: Option<TorchNode>,
    /// Each rank's arguments get its local rank for `${local_rank}`, as under torchrun.
    pub fills_arguments: bool,
}

/// torchrun's `--node-rank` and `--nnodes`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TorchNode {
    pub rank: u32,
    pub count: u32,
}

/// Where PyTorch's ranks meet: a port that is free on rank 0's host.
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
    pub health: Vec<HealthCheck>,
}

impl Fabric {
    /// Adds those of `other`'s entries that are about another path, command or variable.
    pub fn complete_with(&mut self, other: &Self) {
        add_devices(&mut self.devices, &other.devices);

        let mut checks = other.health.clone();
        checks.retain(|new| self.health.iter().all(|own| own.command != new.command));
        self.health.extend(checks);

        let mut sources = other.credentials.clone();
        sources.retain(|new| new.variables().any(|name| !self.sets_variable(name)));
        // The new ones go first, since of two that set one variable the later wins.
        self.credentials.splice(..0, sources);
    }

    fn sets_variable(&self, name: &str) -> bool {
        self.credentials.iter().flat_map(CredentialSource::variables).any(|own| own == name)
    }
}

/// A file that a host must have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// A glob, which at least one file must match.
    pub path: String,
    /// How long the device may take to appear.
    pub wait: Duration,
}

/// Adds those of `others` that are about another path.
pub fn add_devices(devices: &mut Vec<Device>, others: &[Device]) {
    let mut others = others.to_vec();
    others.retain(|new| devices.iter().all(|own| own.path != new.path));
    devices.extend(others);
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
    /// The command that gives the credentials back. Empty if there is nothing to give back.
    pub release: Vec<String>,
    pub scope: Scope,
    /// How long each of the two commands may take.
    pub timeout: Duration,
    /// Goes between the NICs' values in a variable.
    pub separator: String,
    /// Each variable, with the field that it lists.
    pub fields: Vec<(String, String)>,
}

impl CredentialSource {
    fn variables(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(variable, _)| variable.as_str())
    }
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

    /// How many pieces the files make. Files that are all empty still make one.
    pub fn pieces(&self) -> u64 {
        self.bytes().div_ceil(Self::PIECE_BYTES).max(1)
    }
}

/// One entry of a job's folder. A directory is listed before what is in it.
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
    pub kind: FileKind,
}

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
    /// The program's own name in the folder, if it was preloaded.
    pub binary: Option<OsString>,
    /// When the folder is the program's working directory.
    pub as_directory: When,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum When {
    #[default]
    Never,
    IfItsOwnIsMissing,
    Always,
}
