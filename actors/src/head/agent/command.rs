//! The command lines that start a daemon.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rlaunch_os::{self as os, state_dir};
use rlaunch_wire::host::HostSpec;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::daemon::{DAEMON_FLAG, environment};

/// The first argument with which a front end runs rlaunch on another host, to reach a DVM from there.
/// The DVM's name may follow.
pub const PROXY_FLAG: &str = "--proxy";
/// The same, for a front end with a state directory of its own choice, which comes before the name.
pub const PROXY_IN_FLAG: &str = "--proxy-in";

/// How to start a daemon on another host. A DVM with several heads stores this in a file by the
/// fields' names, which must therefore stay.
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
    /// A program of the user's, which takes a host and a shell line as ssh does.
    Command,
}

impl Agent {
    /// Under Slurm even this machine's daemon belongs in the step, with its limits and accounting.
    pub(super) fn is_needed_for(&self, host: &HostSpec) -> bool {
        match self.kind {
            AgentKind::Local => false,
            AgentKind::Ssh | AgentKind::Command => !host.is_here,
            AgentKind::Slurm => true,
        }
    }

    /// The program that starts this host's daemon.
    pub(super) fn name_for(&self, host: &HostSpec) -> &str {
        match self.command.first() {
            Some(program) if self.is_needed_for(host) => program,
            _ => "rlaunch",
        }
    }

    pub(super) fn start_daemon(&self, host: &HostSpec, ssh_options: &[&str]) -> Command {
        if self.is_needed_for(host) {
            return self.reach(host, ssh_options, &self.daemon_line());
        }
        let mut command = Command::new(os::OWN_BINARY);
        command.arg0(&self.binary).arg(DAEMON_FLAG).env_clear().envs(environment::as_at_login());
        command
    }

    /// A command whose standard streams lead to this DVM, or to the only one on that host.
    pub fn start_proxy(&self, host: &HostSpec, dvm: Option<&str>) -> std::process::Command {
        // A login does not pass the variable on, and the host may be the one that the head is on.
        let mut arguments: Vec<OsString> = match state_dir::from_environment() {
            Some(directory) => vec![PROXY_IN_FLAG.into(), directory.into()],
            None => vec![PROXY_FLAG.into()],
        };
        if let Some(dvm) = dvm {
            arguments.push(dvm.into());
        }
        if self.kind == AgentKind::Local {
            let mut command = std::process::Command::new(os::OWN_BINARY);
            command.args(arguments);
            return command;
        }
        let options = ["ConnectTimeout=5", "ServerAliveInterval=5"];
        let line = self.line(&arguments);
        self.reach(host, &options, &line).into_std()
    }

    /// A command that runs the `line` in a shell on the host.
    pub(super) fn reach(&self, host: &HostSpec, ssh_options: &[&str], line: &OsStr) -> Command {
        let mut command = Command::new(self.name_for(host));
        // ssh keeps the first value that it sees: the host's own, the user's, then ours.
        if self.kind == AgentKind::Ssh
            && let Some(user) = &host.user
        {
            command.args(["-l", user]);
        }
        if let Some(port) = host.port {
            command.args(["-p", &port.to_string()]);
        }
        command.args(self.command.iter().skip(1));
        if self.kind == AgentKind::Ssh {
            command.args(["-T", "-x", "-o", "BatchMode=yes"]);
            for option in ssh_options {
                command.args(["-o", option]);
            }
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

    /// The shell line that runs rlaunch with these arguments. It means the same to sh, csh and fish,
    /// and takes no process but rlaunch's own.
    pub(super) fn line(&self, arguments: &[impl AsRef<OsStr>]) -> OsString {
        let arguments = Vec::from_iter(arguments.iter().map(quote)).join(OsStr::new(" "));
        let run_installed = words(&[&"exec", &quote_path(&self.binary), &arguments]);
        let Some(cache) = &self.cache else { return run_installed };

        let copy = quote_path(&cache.join(os::build_id()));
        // Another user's file is never run, whoever can write to the cache.
        words(&[&"test -O", &copy, &"&& exec", &copy, &arguments, &"||", &run_installed])
    }
}

/// Joins the words with spaces.
pub(super) fn words(words: &[&dyn AsRef<OsStr>]) -> OsString {
    let words = Vec::from_iter(words.iter().map(|word| word.as_ref()));
    words.join(OsStr::new(" "))
}

pub(super) fn quote(word: impl AsRef<OsStr>) -> OsString {
    let quoter = shlex::bytes::Quoter::new().allow_nul(true);
    let quoted = quoter.quote(word.as_ref().as_bytes()).unwrap_or_default();
    OsString::from_vec(quoted.into())
}

/// A leading `~` is left for the remote shell to expand.
pub(super) fn quote_path(path: &Path) -> OsString {
    let Ok(below_home) = path.strip_prefix("~") else { return quote(path) };
    let mut quoted = OsString::from("~/");
    quoted.push(quote(below_home));
    quoted
}
