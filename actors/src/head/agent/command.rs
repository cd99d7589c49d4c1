//! The command lines that start a daemon.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rlaunch_wire::host::HostSpec;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::daemon::{DAEMON_FLAG, environment};
use crate::os;

/// The first argument with which a front end runs rlaunch on another host, to reach a DVM from there.
/// The DVM's name may follow.
pub const PROXY_FLAG: &str = "--proxy";

/// How to start a daemon on another host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub kind: AgentKind,
    /// The program and its own arguments. The local agent has none.
    pub command: Vec<String>,
    /// Where rlaunch is on the other hosts.
    pub binary: PathBuf,
    /// Where a copy goes if this very build is not there. `None` takes any build, and copies nothing.
    pub cache: Option<PathBuf>,
    /// How many GPUs the Slurm job has on each of its nodes. Empty if it has asked for none.
    pub slurm_gpus: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AgentKind {
    /// This machine plays every host.
    Local,
    Ssh,
    Slurm,
    Command,
}

impl Agent {
    /// Under Slurm even this machine's daemon belongs in the step, with its limits and accounting.
    pub(super) fn is_needed_for(&self, host: &HostSpec) -> bool {
        self.kind == AgentKind::Slurm || (self.kind != AgentKind::Local && !host.is_here)
    }

    pub(super) fn name_for(&self, host: &HostSpec) -> &str {
        self.command.first().filter(|_| self.is_needed_for(host)).map_or("rlaunch", String::as_str)
    }

    pub(super) fn start_daemon(&self, host: &HostSpec, ssh_options: &[&str]) -> Command {
        if self.is_needed_for(host) {
            return self.reach(host, ssh_options, &self.daemon_line());
        }
        let mut command = Command::new(os::OWN_BINARY);
        command.arg0(&self.binary).arg(DAEMON_FLAG).env_clear().envs(environment::as_at_login());
        command
    }

    /// Its standard streams lead to the DVM, or to the only one on that host.
    pub fn start_proxy(&self, host: &HostSpec, dvm: Option<&str>) -> std::process::Command {
        let arguments = Vec::from_iter([PROXY_FLAG].into_iter().chain(dvm));
        if self.kind == AgentKind::Local {
            let mut command = std::process::Command::new(os::OWN_BINARY);
            command.args(arguments);
            return command;
        }
        let (options, line) =
            (["ConnectTimeout=5", "ServerAliveInterval=5"], self.line(&arguments));
        self.reach(host, &options, &line).into_std()
    }

    /// Runs a line for the shell there.
    pub(super) fn reach(&self, host: &HostSpec, ssh_options: &[&str], line: &OsStr) -> Command {
        let mut command = Command::new(self.name_for(host));
        // ssh keeps the first value that it sees: the host's own, the user's, then ours.
        if let Some(user) = host.user.as_ref().filter(|_| self.kind == AgentKind::Ssh) {
            command.args(["-l", user]);
        }
        if let Some(port) = host.port {
            command.args(["-p", &port.to_string()]);
        }
        command.args(self.command.iter().skip(1));
        if self.kind == AgentKind::Ssh {
            command.args(["-T", "-x", "-o", "BatchMode=yes"]);
            command.args(ssh_options.iter().flat_map(|option| ["-o", option]));
        }
        command.arg(match &host.user {
            Some(user) => format!("{user}@{}", host.name),
            None => host.name.clone(),
        });
        command.arg(line);
        command
    }

    pub(super) fn daemon_line(&self) -> OsString {
        self.line(&[DAEMON_FLAG])
    }

    /// It means the same to sh, csh and fish, and takes no process but rlaunch's own.
    pub(super) fn line(&self, arguments: &[&str]) -> OsString {
        let arguments = Vec::from_iter(arguments.iter().map(quote)).join(OsStr::new(" "));
        let exec = |path: &OsStr| words([OsStr::new("exec"), path, &arguments]);
        let installed = exec(&quote_path(&self.binary));
        let Some(cache) = &self.cache else { return installed };
        // Another user's file is never run, whoever can write to the cache.
        let copy = quote_path(&cache.join(os::build_id()));
        words(["test -O".as_ref(), &*copy, "&&".as_ref(), &exec(&copy), "||".as_ref(), &installed])
    }
}

pub(super) fn words<const N: usize>(words: [&OsStr; N]) -> OsString {
    words.join(OsStr::new(" "))
}

pub(super) fn quote(word: impl AsRef<OsStr>) -> OsString {
    let quoter = shlex::bytes::Quoter::new().allow_nul(true);
    OsString::from_vec(quoter.quote(word.as_ref().as_bytes()).unwrap_or_default().into())
}

/// A leading `~` is the home directory there.
pub(super) fn quote_path(path: &Path) -> OsString {
    match path.strip_prefix("~") {
        Ok(rest) => [OsStr::new("~"), &quote(rest)].join(OsStr::new("/")),
        Err(_) => quote(path),
    }
}
