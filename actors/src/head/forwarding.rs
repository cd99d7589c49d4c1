//! A file on the machine where a DVM with several heads was started. It says how to reach the DVM when
//! the head there no longer leads.

use std::fs;
use std::io;
use std::path::PathBuf;

use rlaunch_os::state_dir::StateDir;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::stored;
use serde::{Deserialize, Serialize};

use super::agent::Agent;

const SUFFIX: &str = ".hosts";
/// How many hosts are kept. A front end needs only one that is still in the DVM.
const MAX_HOSTS: usize = 16;

/// What `NAME.hosts` holds. A later release may read it, so the rules of [`stored`] apply.
#[derive(Debug, Serialize, Deserialize)]
pub struct Forwarding {
    pub identity: u64,
    pub agent: Agent,
    pub hosts: Vec<HostSpec>,
}

impl Forwarding {
    pub(super) fn new(identity: u64, agent: &Agent, hosts: &[HostSpec]) -> Self {
        let remote_hosts = hosts.iter().filter(|host| !host.is_here);
        let hosts = remote_hosts.take(MAX_HOSTS).cloned().collect();
        Self { identity, agent: agent.clone(), hosts }
    }

    pub(super) fn write(&self, state_dir: &StateDir, dvm: &str) -> io::Result<()> {
        fs::write(path(state_dir, dvm), stored::encode(self))
    }

    pub fn read(state_dir: &StateDir, dvm: &str) -> Option<Self> {
        let file = fs::read(path(state_dir, dvm)).ok()?;
        stored::decode(&file)
    }

    /// Removes the file, unless a newer DVM of that name has replaced it.
    pub fn remove(dvm: &str, identity: u64) {
        if let Ok(state_dir) = StateDir::open()
            && Self::read(&state_dir, dvm).is_some_and(|found| found.identity == identity)
        {
            let _ = fs::remove_file(path(&state_dir, dvm));
        }
    }

    /// The names of the DVMs that have such a file.
    pub fn names(state_dir: &StateDir) -> Vec<String> {
        let Ok(files) = fs::read_dir(state_dir.path()) else { return Vec::new() };
        let mut names = Vec::new();
        for file in files.flatten() {
            if let Some(file_name) = file.file_name().to_str()
                && let Some(name) = file_name.strip_suffix(SUFFIX)
            {
                names.push(name.to_owned());
            }
        }
        names
    }
}

fn path(state_dir: &StateDir, dvm: &str) -> PathBuf {
    state_dir.path().join(format!("{dvm}{SUFFIX}"))
}
