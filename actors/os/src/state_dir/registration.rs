//! One DVM's files in the state directory, for as long as it lives.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use nix::unistd::dup2_stderr;
use rlaunch_wire::ProcessId;

use super::directory::StateDir;
use crate::process;

/// A DVM's hold on its name: its socket, its log, its journal, and the link to its first process.
#[derive(Debug)]
pub struct Registration {
    directory: StateDir,
    /// The DVM's name.
    pub name: String,
    /// The DVM's first process.
    leader: ProcessId,
    /// Standard error goes to the log.
    has_log: bool,
}

impl Registration {
    /// For the DVM's first process, once it listens under this name.
    pub fn new(directory: StateDir, name: String, has_log: bool) -> io::Result<Self> {
        if has_log {
            // These are an earlier DVM's.
            let log = directory.log(&name);
            let _ = fs::remove_file(log.with_added_extension("1"));
            let _ = fs::remove_file(log);
        }
        let registration = Self { directory, name, leader: process::own_id()?, has_log };
        registration.write()?;
        Ok(registration)
    }

    fn write(&self) -> io::Result<()> {
        self.directory.protect_from_cleaners();

        let link = self.directory.leader_link(&self.name);
        let _ = fs::remove_file(&link);
        symlink(self.leader.to_string(), link)?;

        if self.has_log {
            let path = self.directory.log(&self.name);
            dup2_stderr(File::options().append(true).create(true).open(path)?)?;
        }
        Ok(())
    }

    /// The same DVM's registration in what is the state directory now, which may have been made anew.
    pub fn reopen(&self) -> io::Result<Self> {
        let directory = StateDir::claim()?;
        directory.protect_from_cleaners();
        Ok(Self { directory, name: self.name.clone(), leader: self.leader, has_log: self.has_log })
    }

    /// The journal's path, and that of the file in which its next form is prepared.
    /// `None` if another DVM has taken the name while this one's files were gone.
    pub fn journal(&self) -> Option<[PathBuf; 2]> {
        (!self.is_taken()).then(|| self.directory.journal(&self.name))
    }

    fn is_taken(&self) -> bool {
        let Some(leader) = self.directory.leader(&self.name) else { return false };
        leader != self.leader && process::is_alive(leader) != Some(false)
    }

    /// Whether all the DVM's files are still there, leaving the journal aside.
    pub fn is_intact(&self) -> bool {
        let Self { directory, name, leader, has_log } = self;
        directory.leader(name) == Some(*leader)
            && directory.socket(name).exists()
            && (!has_log || directory.log(name).exists())
    }

    /// Puts back what has been removed. Returns the new socket, if the old one was among that.
    pub fn restore(&self) -> io::Result<Option<UnixListener>> {
        if self.is_taken() {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let is_reachable = {
            let _lock = self.directory.lock()?;
            self.directory.is_live(&self.name)
        };
        self.write()?;
        if is_reachable {
            return Ok(None);
        }
        self.directory.listen(&self.name).map(Some)
    }

    /// Removes the DVM's files, unless another DVM has taken its name. A log with entries stays.
    pub fn release(&self) {
        if !self.is_taken() {
            self.directory.release(&self.name);
        }
    }

    /// Whether the two are in the same state directory.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.directory.path() == other.directory.path()
    }
}
