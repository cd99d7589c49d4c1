//! Why a host's daemon did not come up, and what to do about it.

use std::fmt::{self, Display, Formatter};

use rlaunch_wire::client::HostState;
use rlaunch_wire::survey::Check;

use crate::head::cluster::{AgentExit, CopyError, LaunchError};
use crate::text::{fold, fold_messages, span};

const BUILD_IT_THERE: &str =
    "build rlaunch there, and set launch.binary to a path that each host has its own at";

impl Display for LaunchError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::CannotRunAgent { agent, error } => write!(f, "cannot run {agent}: {error}"),
            Self::Terminal { agent } => write!(
                f,
                "{agent} puts a terminal between rlaunch and its daemon, which would alter their \
                 messages\n\
                 take the option that asks for one, such as -t, out of the agent's command"
            ),
            Self::LoginRefused(exit) | Self::AgentEnded(exit) => exit.fmt(f),
            Self::NoBinary { exit, path } => {
                let path = path.display();
                write!(f, "{exit}\ninstall rlaunch at {path} there, or set launch.binary")
            }
            Self::Rejected(reason) | Self::DaemonFailed(reason) => f.write_str(reason),
            Self::Copy(error) => error.fmt(f),
            Self::TimedOut(timeout) => {
                write!(f, "no daemon came up within {} (launch.timeout)", span(*timeout))
            }
        }
    }
}

impl Display for AgentExit {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} {} before a daemon came up", self.agent, self.status)?;
        for line in &self.last_lines {
            write!(f, "\n{line}")?;
        }
        Ok(())
    }
}

impl Display for CopyError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::OtherMachine { theirs, ours } => {
                write!(f, "it is {theirs}, and this rlaunch is built for {ours}\n{BUILD_IT_THERE}")
            }
            Self::CannotWrite { cache, error } => write!(
                f,
                "rlaunch cannot be copied into {}\n{error}\nmake room there, or set launch.cache",
                cache.display()
            ),
            Self::NotExecutable { cache } => write!(
                f,
                "a copy of rlaunch cannot run from {}, which may be mounted noexec\n\
                 set launch.cache to a directory that allows programs",
                cache.display()
            ),
            Self::OldLibc { needed } => write!(
                f,
                "its libc is older than the {needed} that this rlaunch needs\n\
                 build rlaunch on the oldest host"
            ),
            Self::CannotRun { output } => {
                write!(f, "a copy of this rlaunch cannot run there\n{output}\n{BUILD_IT_THERE}")
            }
        }
    }
}

/// The line that shows how far the DVM's start has come.
pub fn progress<'a>(up: usize, total: usize, awaited: impl Iterator<Item = &'a str>) -> String {
    let awaited = fold(awaited);
    if awaited.is_empty() {
        format!("{up} of {total} hosts are up")
    } else {
        format!("{up} of {total} hosts are up; waiting for {awaited}")
    }
}

/// One paragraph for all the hosts that failed alike.
pub fn failures(errors: &[(&str, &LaunchError)]) -> String {
    fold_errors(errors).join("\n\n")
}

/// One note for all the hosts that failed alike, in a start that can do without them.
pub fn going_on_without(errors: &[(&str, &LaunchError)]) -> Vec<String> {
    fold_errors(errors).iter().map(|failure| format!("going on without {failure}")).collect()
}

fn fold_errors(errors: &[(&str, &LaunchError)]) -> Vec<String> {
    let messages = Vec::from_iter(errors.iter().map(|&(host, error)| (host, error.to_string())));
    fold_messages(messages.iter().map(|(host, message)| (*host, message.as_str())))
}

/// What `rlaunch doctor` says of a host whose launch failed.
pub fn diagnosis(error: &LaunchError) -> String {
    if error.check() == Check::Agent {
        format!(
            "{error}\nthe agent must run a command there without asking anything: try it by hand"
        )
    } else {
        error.to_string()
    }
}

/// What `rlaunch doctor` says of any other host that does not answer.
pub fn no_answer(state: HostState) -> String {
    format!("it is {state}, and gave no answer\n`rlaunch ctl events` may say why")
}
