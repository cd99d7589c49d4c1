//! What `rlaunch doctor` looks at on each host.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use actix::Addr;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::{User, geteuid};
use rlaunch_core::text::{last_lines, size};
use rlaunch_os::{self as os, hardware, limits};
use rlaunch_wire::survey::Verdict::{Failed, Ok as Fine, Warning};
use rlaunch_wire::survey::{Check, Checkup, Finding};

use super::logind;
use crate::daemon::environment;
use crate::daemon::prepare::devices;
use crate::daemon::processes::{Processes, check_directory, helper};
use crate::pmix::PROBE_FLAG;

/// How long libpmix may take to load, as from a slow file server.
const LIBRARY_WAIT: Duration = Duration::from_secs(15);
/// The daemon's ends of a rank's pipes and sockets.
const FILES_PER_RANK: u64 = 6;
/// The daemon's own descriptors are counted as those of this many ranks.
const SPARE_RANKS: u64 = 8;

/// The checks that only look at files and limits. They may block.
pub(super) fn of_files(checkup: &Checkup) -> Vec<Finding> {
    let binary = std::env::current_exe().unwrap_or_default();
    let mut findings = vec![
        // To have been asked proves these two.
        Check::Agent.found(Fine, ""),
        Check::Binary.found(Fine, binary.to_string_lossy()),
        working_directory(Path::new(&checkup.directory)),
        resource_limits(checkup),
        session_killing(),
    ];
    findings.extend(checkup.devices.iter().map(|wanted| device(&wanted.path)));
    findings
}

fn working_directory(directory: &Path) -> Finding {
    match check_directory(directory) {
        Ok(()) => Check::Directory.found(Fine, directory.to_string_lossy()),
        Err(error) => Check::Directory.found(Failed, error.message),
    }
}

fn device(path: &str) -> Finding {
    if devices::exists(path) {
        Check::Devices.found(Fine, path)
    } else {
        Check::Devices.found(Failed, format!("{path} is missing\nload its driver there"))
    }
}

/// Loads libpmix in a process of its own, since a library's initialisers can do anything.
pub(super) async fn libpmix(checkup: &Checkup, processes: &Addr<Processes>) -> Finding {
    let mut probe = Command::new(os::OWN_BINARY);
    probe.arg(PROBE_FLAG).args(&checkup.pmix_library).process_group(0);
    probe.env_clear().envs(environment::of_this_host()).envs(checkup.env.iter().cloned());
    let outcome = helper::run(probe, LIBRARY_WAIT, processes).await;
    let Some(how) = outcome.failure else {
        return Check::Libpmix.found(Fine, last_lines(&outcome.stdout));
    };

    let mut why = last_lines(&outcome.stderr);
    if why.is_empty() {
        why = format!("a process that loaded it {how}");
    }
    if checkup.pmix_library.is_some() {
        Check::Libpmix.found(Failed, why)
    } else {
        Check::Libpmix.found(Warning, why + "\nonly Open MPI needs it, and may bring its own")
    }
}

fn resource_limits(checkup: &Checkup) -> Finding {
    let hard = |resource| getrlimit(resource).map_or(RLIM_INFINITY, |(_, hard)| hard);
    let files = hard(Resource::RLIMIT_NOFILE);
    let locked = hard(Resource::RLIMIT_MEMLOCK);
    let cores = u64::from(hardware::discover().cores());
    let clipped = limits::clip(&checkup.limits).warnings;

    let (verdict, problem) = if files < (cores + SPARE_RANKS) * FILES_PER_RANK {
        (Failed, format!("`ulimit -Hn` is {files}, too few for a rank on each core"))
    } else if locked != RLIM_INFINITY && devices::exists("/sys/class/infiniband/*") {
        (Warning, format!("`ulimit -Hl` is {}, and RDMA needs it to be unlimited", size(locked)))
    } else if !clipped.is_empty() {
        (Warning, clipped.join("\n"))
    } else {
        return Check::Limits.found(Fine, "");
    };
    let advice = "raise the hard limit in /etc/security/limits.conf there";
    Check::Limits.found(verdict, format!("{problem}\n{advice}"))
}

fn session_killing() -> Finding {
    // A Slurm step is in no login session.
    if os::is_in_slurm_step() {
        return Check::Logind.found(Fine, "");
    }
    let user = match User::from_uid(geteuid()) {
        Ok(Some(user)) => user.name,
        _ => String::new(),
    };
    let Some(setting) = logind::killer_of(&user, &logind::configuration()) else {
        return Check::Logind.found(Fine, "");
    };
    let message = format!(
        "{setting} has logind kill the daemon and its ranks if ssh's connection drops\n\
         add {user} to KillExcludeUsers in /etc/systemd/logind.conf there"
    );
    Check::Logind.found(Failed, message)
}
