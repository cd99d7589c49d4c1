//! What a new keeper does before it starts a daemon.

use std::error::Error;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::unistd::Pid;
use rlaunch_os::{self as os, children, process};
use rlaunch_wire::ProcessId;
use rlaunch_wire::bootstrap::{Bootstrap, Predecessor, Welcome};
use rlaunch_wire::transport::Transport;

use crate::daemon::environment::DAEMON;
use crate::daemon::scratch;
use crate::net::tls;

/// Drops the descriptors, signal settings and soft limits that the agent has passed on.
pub(super) fn shed_inheritance(slurm_task: Option<&UnixStream>) -> io::Result<()> {
    match slurm_task {
        // A Slurm task has reset the signals already, and blocked those that it survives.
        Some(socket) => os::close_descriptors_except(&[socket.as_raw_fd()])?,
        None => {
            os::close_descriptors_except(&[])?;
            os::reset_signals()?;
        }
    }
    os::limits::lift();
    Ok(())
}

pub(super) fn read_bootstrap() -> Result<Bootstrap, Box<dyn Error>> {
    let welcome = Welcome::read(&mut io::stdin().lock(), |build| build == os::build_id())?;
    let (mut bootstrap, entries) = match welcome {
        Welcome::Personal(bootstrap) => return Ok(bootstrap),
        Welcome::Shared { bootstrap, entries } => (bootstrap, entries),
    };

    // All of srun's tasks have read the same input, and each takes its own entry.
    let task = std::env::var("SLURM_PROCID").ok().and_then(|task| task.parse().ok());
    let own = task.and_then(|task| entries.into_iter().nth(task));
    own.ok_or("srun gave it no task number")?.apply_to(&mut bootstrap);

    if let Some(delegate) = bootstrap.credentials {
        bootstrap.credentials = Some(tls::issue_by(delegate, bootstrap.assignment.id.position)?);
    }
    Ok(bootstrap)
}

/// The host's last daemon, if that still runs and only needs new pipes to the head.
pub(super) fn daemon_to_rejoin(bootstrap: &Bootstrap) -> Option<Pid> {
    let last = bootstrap.assignment.predecessor?;
    let can_use_pipes = Transport::pipe_among(&bootstrap.network.transports).is_some();
    let can_rejoin = last.is_member && can_use_pipes && process::is_alive(last.process)?;
    can_rejoin.then_some(Pid::from_raw(last.process.pid.cast_signed()))
}

/// Ends and removes all that a dead daemon has left. The head may then write its ranks off.
pub(super) fn clean_up_after(last: Predecessor) -> Result<(), &'static str> {
    if process::is_alive(last.process) == Some(false) {
        end_processes_of(last.process);
    } else if last.is_member {
        return Err("its last daemon may still be running");
    }
    scratch::remove_abandoned();
    Ok(())
}

/// They are not this keeper's children, so they are found by the variable that marks them.
fn end_processes_of(daemon: ProcessId) {
    let mark = Some(daemon.to_string());
    let me = Pid::this();
    // A job that a rank has submitted with sbatch has the mark too, but another cgroup.
    let is_marked = |&pid: &Pid| {
        pid != me
            && process::variable(pid, DAEMON) == mark
            && process::cgroups(pid) == daemon.cgroups
    };
    children::end_until_gone(children::DEATH_WAIT, || process::all().filter(is_marked).collect());
}
