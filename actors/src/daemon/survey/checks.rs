//! What `rlaunch doctor` looks at on each host.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use actix::Addr;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::{User, geteuid};
use rlaunch_core::text::{last_lines, size};
use rlaunch_wire::survey::Verdict::{Failed, Ok as Fine, Warning};
use rlaunch_wire::survey::{Check, Checkup, Finding};

use super::logind;
use crate::daemon::environment;
use crate::daemon::prepare::devices;
use crate::daemon::processes::{Processes, check_directory, helper};
use crate::os::{self, hardware, limits};
use crate::pmix::PROBE_FLAG;

const LIBRARY_WAIT: Duration = Duration::from_secs(15);
/// The daemon's ends of a rank's pipes and sockets.
const FILES_PER_RANK: u64 = 6;

pub(super) fn of_files(checkup: &Checkup) -> Vec<Finding> {
    let directory = Path::new(&checkup.directory);
    let mut findings = vec![
        Check::Agent.found(Fine, ""),
        Check::Binary.found(Fine, std::env::current_exe().unwrap_or_default().to_string_lossy()),
        match check_directory(directory) {
            Ok(()) => Check::Directory.found(Fine, directory.to_string_lossy()),
            Err(error) => Check::Directory.found(Failed, error.message),
        },
        resource_limits(checkup),
        session_killing(),
    ];
    findings.extend(checkup.devices.iter().map(|device| {
        match devices::exists(&device.path) {
            true => Check::Devices.found(Fine, &device.path),
            false => Check::Devices
                .found(Failed, format!("{} is missing\nload its driver there", device.path)),
        }
    }));
    findings
}

/// In a process of its own, since a library's initialisers can do anything.
pub(super) async fn libpmix(checkup: &Checkup, processes: &Addr<Processes>) -> Finding {
    let mut probe = Command::new(os::OWN_BINARY);
    probe.arg(PROBE_FLAG).args(&checkup.pmix_library).process_group(0);
    probe.env_clear().envs(environment::of_this_host()).envs(checkup.env.iter().cloned());
    let outcome = helper::run(probe, LIBRARY_WAIT, processes).await;
    let Some(how) = outcome.failure else {
        return Check::Libpmix.found(Fine, last_lines(&outcome.stdout));
    };
    let said = Some(last_lines(&outcome.stderr)).filter(|said| !said.is_empty());
    let why = said.unwrap_or(format!("a process that loaded it {how}"));
    match checkup.pmix_library {
        Some(_) => Check::Libpmix.found(Failed, why),
        None => {
            Check::Libpmix.found(Warning, why + "\nonly Open MPI needs it, and may bring its own")
        }
    }
}

fn resource_limits(checkup: &Checkup) -> Finding {
    let hard = |resource| getrlimit(resource).map_or(RLIM_INFINITY, |(_, hard)| hard);
    let (files, locked) = (hard(Resource::RLIMIT_NOFILE), hard(Resource::RLIMIT_MEMLOCK));
    let cores = u64::from(hardware::discover().cores());
    let (_, clipped) = limits::clip(&checkup.limits);
    let (verdict, problem) = if files < (cores + 8) * FILES_PER_RANK {
        (Failed, format!("`ulimit -Hn` is {files}, too few for a rank on each core"))
    } else if locked != RLIM_INFINITY && devices::exists("/sys/class/infiniband/*") {
        (Warning, format!("`ulimit -Hl` is {}, and RDMA needs it to be unlimited", size(locked)))
    } else if !clipped.is_empty() {
        (Warning, clipped.join("\n"))
    } else {
        return Check::Limits.found(Fine, "");
    };
    Check::Limits
        .found(verdict, problem + "\nraise the hard limit in /etc/security/limits.conf there")
}

fn session_killing() -> Finding {
    let user = User::from_uid(geteuid()).ok().flatten().map(|user| user.name).unwrap_or_default();
    // A Slurm step is in no login session.
    match logind::killer_of(&user, &logind::configuration()).filter(|_| !os::is_in_slurm_step()) {
        None => Check::Logind.found(Fine, ""),
        Some(setting) => Check::Logind.found(
            Failed,
            format!(
                "{setting} has logind kill the daemon and its ranks if ssh's connection drops\n\
                 add {user} to KillExcludeUsers in /etc/systemd/logind.conf there"
            ),
        ),
    }
}
