//! The daemon's parent. A daemon that is killed or stopped cannot end its ranks, so this does.
//!
//! It has no threads and no runtime, which keeps it small and lets it fork the next daemon.
//!
//! - `start_up` reads the keeper's settings, and deals with the host's last daemon.
//! - `respawn` forks one daemon after another, and `watch` waits for each to end.
//! - `rejoin` takes over the pipes of a new agent.
//! - `kill_timer` is the daemon's safeguard against a keeper that is stopped.

mod kill_timer;
mod messages;
mod rejoin;
mod respawn;
mod start_up;
mod watch;

use std::error::Error;
use std::io::{self, IsTerminal};
use std::os::unix::net::UnixStream;

use rlaunch_os::logger::{self, HostLog, Role};
use rlaunch_os::{self as os, children};
use rlaunch_wire::exit;
use rlaunch_wire::notice::Notice;

pub(super) use self::kill_timer::KillTimer;
pub(super) use self::messages::{ToKeeper, tell_head};
pub(super) use self::rejoin::receive_stream;
pub(super) use self::respawn::{StartDaemon, handled_signals};

/// `slurm_task` is the socket on which the task of a Slurm step relays its signals.
pub(super) fn run(start: StartDaemon, slurm_task: Option<UnixStream>) -> ! {
    if io::stdin().is_terminal() || io::stdout().is_terminal() {
        tell_head(&Notice::Terminal);
        os::exit(exit::FAILED);
    }
    match keep_host(start, slurm_task) {
        Ok(()) => {
            tell_head(&Notice::Gone);
            os::exit(0)
        }
        Err(error) => {
            tell_head(&Notice::Failed(error.to_string()));
            os::exit(exit::FAILED)
        }
    }
}

/// Returns when the host's last daemon has ended, and nothing is left of its ranks.
fn keep_host(start: StartDaemon, slurm_task: Option<UnixStream>) -> Result<(), Box<dyn Error>> {
    start_up::shed_inheritance(slurm_task.as_ref())?;
    let bootstrap = start_up::read_bootstrap()?;
    tell_head(&Notice::Started);

    if let Some(daemon) = start_up::daemon_to_rejoin(&bootstrap) {
        rejoin::offer_pipes(daemon)?;
        os::exit(0);
    }
    if let Some(predecessor) = bootstrap.assignment.predecessor {
        start_up::clean_up_after(predecessor)?;
    }

    let log = HostLog::of(&bootstrap);
    logger::install(Role::Host(log.clone()));
    let result = respawn::run_daemons(bootstrap, start, slurm_task);
    children::end_holders();
    match &result {
        Ok(()) => log.remove_if_uneventful(),
        Err(error) => log::warn!("{error}"),
    }
    result
}
