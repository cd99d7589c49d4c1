//! `rlaunch dvm stop`.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rlaunch_actors::head::Forwarding;
use rlaunch_os as os;
use rlaunch_os::state_dir::StateDir;
use rlaunch_wire::client::Request;
use rlaunch_wire::{ProcessId, exit};

use crate::connection::{HeadConnection, explain_silence};
use crate::failure::{Failure, say};
use crate::handover::hand_over;
use crate::reach::{self, GREETING_WAIT, Obstacle};

pub(super) fn stop(name: &str, force: bool) -> Result<(), Failure> {
    let state_dir = StateDir::open()?;
    let first_process = if reach::is_via() { None } else { state_dir.leader(name) };
    if force {
        // A head that is merely stopped can then end its jobs in good order.
        signal_head(first_process, Signal::SIGCONT);
    }

    let patience = if force { GREETING_WAIT * 3 } else { GREETING_WAIT };
    match HeadConnection::try_open(name, &Request::Shutdown { force }, patience) {
        Ok(connection) => await_shutdown(name, connection)?,
        Err(Obstacle::Silence) if force => kill_head(name, first_process)?,
        Err(Obstacle::Silence) => return Err(Failure::internal(explain_silence(name))),
        Err(Obstacle::OtherRelease) => return Err(hand_over(name)),
        Err(Obstacle::Failure(failure)) if force && !reach::is_via() => {
            let Some(forwarding) = Forwarding::read(&state_dir, name) else { return Err(failure) };
            Forwarding::remove(name, forwarding.identity);
            return Err(Failure::internal(format!(
                "DVM {name} cannot be reached, so this machine has forgotten it\n\
                 if it still runs, `rlaunch dvm stop --via HOST {name}` ends it"
            )));
        }
        Err(Obstacle::Refused(refusal)) => return Err(refusal.into()),
        Err(Obstacle::Absent(failure) | Obstacle::Failure(failure)) => return Err(failure),
    }

    let began = Instant::now();
    while first_process.is_some_and(is_running) && began.elapsed() < patience * 2 {
        std::thread::sleep(Duration::from_millis(1));
    }
    // Looking for live DVMs removes the files of a head that was killed.
    state_dir.live_dvms()?;
    Ok(())
}

fn await_shutdown(name: &str, mut connection: HeadConnection) -> Result<(), Failure> {
    if let Err(failure) = connection.finish(|_| Ok(())) {
        let Failure(outcome) = &failure;
        let was_refused = outcome.exit_code == exit::USAGE;
        // On a direct line, a head that has ended without its last reply serves as well.
        if was_refused || !connection.is_direct() || connection.is_cut_off() {
            return Err(failure);
        }
    }
    if let Some(identity) = connection.identity() {
        Forwarding::remove(name, identity);
    }
    Ok(())
}

fn kill_head(name: &str, first_process: Option<ProcessId>) -> Result<(), Failure> {
    if !signal_head(first_process, Signal::SIGKILL) {
        return Err(Failure::internal(format!(
            "DVM {name} does not answer, and its head cannot be found from here\n\
             send that rlaunch-head SIGCONT, and try again"
        )));
    }
    say(&format!("DVM {name} did not answer, so its head was killed; each host ends its ranks"));
    Ok(())
}

/// The DVM's first process leads the head's process group. Returns whether the signal was sent.
fn signal_head(first_process: Option<ProcessId>, signal: Signal) -> bool {
    let Some(process) = first_process else { return false };
    is_running(process) && killpg(Pid::from_raw(process.pid.cast_signed()), signal).is_ok()
}

fn is_running(process: ProcessId) -> bool {
    os::process::is_alive(process) == Some(true)
}
