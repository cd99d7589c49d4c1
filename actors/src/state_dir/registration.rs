//! One DVM's files in the state directory, for as long as it lives.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use nix::unistd::dup2_stderr;
use rlaunch_wire::ProcessId;

use super::StateDir;
use crate::os;

#[derive(Debug)]
pub(crate) struct Registration {
    directory: StateDir,
    pub name: String,
    leader: ProcessId,
    /// Standard error goes to the log.
    has_log: bool,
}

impl Registration {
    /// For the DVM's first process, once it listens under this name.
    pub fn new(directory: StateDir, name: String, has_log: bool) -> io::Result<Self> {
        let registration = Self { directory, name, leader: os::process::own_id()?, has_log };
        if has_log {
            let log = registration.directory.log(&registration.name);
            let _ = [log.with_added_extension("1"), log].map(fs::remove_file);
        }
        registration.write().map(|()| registration)
    }

    fn write(&self) -> io::Result<()> {
        let Self { directory, name, leader, has_log } = self;
        // systemd-tmpfiles leaves a directory alone while somebody has a lock on it.
        let _ = directory.handle.try_lock_shared();
        let _ = fs::remove_file(directory.leader_link(name));
        symlink(leader.to_string(), directory.leader_link(name))?;
        if *has_log {
            dup2_stderr(File::options().append(true).create(true).open(directory.log(name))?)?;
        }
        Ok(())
    }

    /// The same DVM's, in what is the state directory now. That may have been made anew.
    pub fn reopen(&self) -> io::Result<Self> {
        let Self { ref name, leader, has_log, .. } = *self;
        let directory = StateDir::claim()?;
        let _ = directory.handle.try_lock_shared();
        Ok(Self { directory, name: name.clone(), leader, has_log })
    }

    /// `None` if another DVM has taken the name while this one's files were gone.
    pub fn journal(&self) -> Option<[PathBuf; 2]> {
        (!self.is_taken()).then(|| self.directory.journal(&self.name))
    }

    fn is_taken(&self) -> bool {
        let other = self.directory.leader(&self.name).filter(|&leader| leader != self.leader);
        other.is_some_and(|other| os::process::is_alive(other) != Some(false))
    }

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
        (!is_reachable).then(|| self.directory.listen(&self.name)).transpose()
    }

    pub fn release(&self) {
        if !self.is_taken() {
            self.directory.release(&self.name);
        }
    }

    /// Whether the two are in one place.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.directory.path == other.directory.path
    }
}
