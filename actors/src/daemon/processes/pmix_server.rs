//! Starts a PMIx server's process, and says why it has ended.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::Pid;
use rlaunch_os as os;
use rlaunch_wire::exit;
use rlaunch_wire::job::{ExitStatus, JobSpec, Setup};

use crate::daemon::environment::{self, NAMESPACE};
use crate::pmix::SERVER_FLAG;

/// The server's output, in its job's scratch directory.
const LOG: &str = "server.log";
const LOG_LINES_QUOTED: usize = 6;

/// The server has the job's environment, where a site's modules say how libpmix is to behave.
pub(super) fn start(
    spec: &JobSpec,
    shares_topology: bool,
    directory: &Path,
    daemon: OwnedFd,
) -> io::Result<Pid> {
    let log = std::fs::File::create(directory.join(LOG))?;
    let launch = &spec.launch;
    let mut command = Command::new(os::OWN_BINARY);
    command.arg0("rlaunch").arg(SERVER_FLAG).arg(directory).process_group(0);
    command.stdin(daemon).stdout(log.try_clone()?).stderr(log);

    command.env_clear().envs(environment::of_this_host());
    command.envs(launch.env.iter().cloned()).envs(launch.programs[0].env.iter().cloned());
    command.env_remove("LD_PRELOAD");
    command.env(NAMESPACE, spec.namespace()).env("PMIX_MCA_gds", "hash");
    if launch.pmix.setup == Setup::Never && !shares_topology {
        // Nothing needs the real topology, and to look at that takes most of libpmix's start.
        command.env("HWLOC_SYNTHETIC", "pu:1").env("HWLOC_PLUGINS_PATH", "/dev/null");
    }

    let server = command.spawn()?;
    Ok(Pid::from_raw(server.id().cast_signed()))
}

/// Worded to end the sentence "the job needs PMIx, but ...".
pub(super) fn explain_end(directory: &Path, status: &ExitStatus) -> String {
    let log = std::fs::read(directory.join(LOG)).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = lines[lines.len().saturating_sub(LOG_LINES_QUOTED)..].join("\n");
    match status {
        // The server has said why itself.
        ExitStatus::Code(exit::FAILED) => last,
        _ => format!("its server {status}\n{last}").trim_end().to_owned(),
    }
}
