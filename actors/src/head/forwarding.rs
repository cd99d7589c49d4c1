//! A file on the machine where a DVM with several heads was started. It says how to reach the DVM when
//! the head there no longer leads.

use std::fs;
use std::io;
use std::path::PathBuf;

use rlaunch_wire::host::HostSpec;
use rlaunch_wire::journal;
use serde::{Deserialize, Serialize};

use super::agent::Agent;
use crate::state_dir::StateDir;

const EXTENSION: &str = "hosts";
/// Any one that is still in the DVM will do.
const MAX_HOSTS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Forwarding {
    pub identity: u64,
    pub agent: Agent,
    pub hosts: Vec<HostSpec>,
}

impl Forwarding {
    pub(super) fn write(mut self, state_dir: &StateDir, dvm: &str) -> io::Result<()> {
        self.hosts.retain(|host| !host.is_here);
        self.hosts.truncate(MAX_HOSTS);
        fs::write(path(state_dir, dvm), [journal::HEADER, &journal::encode(&self)].concat())
    }

    pub fn read(state_dir: &StateDir, dvm: &str) -> Option<Self> {
        journal::decode(&fs::read(path(state_dir, dvm)).ok()?).ok()?.0.pop()
    }

    /// Unless a newer DVM of that name has replaced it.
    pub fn remove(dvm: &str, identity: u64) {
        if let Ok(state_dir) = StateDir::open()
            && Self::read(&state_dir, dvm).is_some_and(|found| found.identity == identity)
        {
            let _ = fs::remove_file(path(&state_dir, dvm));
        }
    }

    /// Of the DVMs that have one.
    pub fn names(state_dir: &StateDir) -> Vec<String> {
        let files = fs::read_dir(state_dir.path()).into_iter().flatten().flatten();
        let name = |file: fs::DirEntry| {
            Some(file.file_name().to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?.to_owned())
        };
        files.filter_map(name).collect()
    }
}

fn path(state_dir: &StateDir, dvm: &str) -> PathBuf {
    state_dir.path().join(format!("{dvm}.{EXTENSION}"))
}
