//! The DVMs that have a head or a daemon on this machine.

use std::collections::BTreeSet;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rlaunch_actors::daemon_socket::DaemonSocket;
use rlaunch_actors::head::Forwarding;
use rlaunch_core::text::nearest;
use rlaunch_os::state_dir::StateDir;

use super::line::{GREETING_WAIT, Line, Obstacle, read_greeting};
use crate::failure::Failure;

/// How many heads in a row may die between taking a call and answering it.
const MAX_CALLS: usize = 20;

/// The names of the DVMs that this machine has started and leads. Failing those, the DVMs with a daemon
/// here, and failing those, the ones that have moved away.
pub(super) fn nearest_dvms() -> Result<Vec<String>, Failure> {
    let state_dir = StateDir::open()?;
    let led = state_dir.live_dvms()?;
    if !led.is_empty() {
        return Ok(led);
    }
    let hosted = hosted_dvms();
    if !hosted.is_empty() {
        return Ok(Vec::from_iter(hosted));
    }
    Ok(Forwarding::names(&state_dir))
}

pub fn all_dvms() -> Result<BTreeSet<String>, Failure> {
    let state_dir = StateDir::open()?;
    let mut names = BTreeSet::from_iter(state_dir.live_dvms()?);
    names.extend(hosted_dvms());
    names.extend(Forwarding::names(&state_dir));
    Ok(names)
}

fn hosted_dvms() -> BTreeSet<String> {
    DaemonSocket::all().into_iter().map(|socket| socket.dvm).collect()
}

/// Calls the DVM's head on this machine, or else its daemon. With an `identity`, no other DVM of that
/// name will do.
pub fn dial_here(dvm: &str, patience: Duration, identity: Option<u64>) -> Result<Line, Obstacle> {
    let state_dir = StateDir::open()?;
    let mut has_met_silence = false;
    match call(dvm, identity, || state_dir.connect(dvm, Some(patience))) {
        Ok(Some(line)) => return Ok(Line { is_direct: true, ..line }),
        Ok(None) => {}
        Err(Obstacle::Silence) => has_met_silence = true,
        Err(obstacle) => return Err(obstacle),
    }

    let mut sockets = DaemonSocket::all();
    sockets.retain(|socket| socket.dvm == dvm);
    let is_ambiguous = sockets.iter().any(|socket| !socket.shares_names_with(&sockets[0]));
    if identity.is_none() && is_ambiguous {
        return Err(Obstacle::Failure(Failure::usage(format!(
            "several DVMs named {dvm} have a daemon here; reach one with --via and the machine that started it\n\
             if it was started with RLAUNCH_STATE_DIR, set that too"
        ))));
    }
    // Several daemons of one DVM can share a machine, and another may have its lease.
    let mut last_refusal = None;
    for socket in sockets {
        match call(dvm, identity, || socket.connect(GREETING_WAIT)) {
            Ok(Some(line)) => return Ok(line),
            Ok(None) => {}
            Err(Obstacle::Silence) => has_met_silence = true,
            Err(Obstacle::Refused(refusal)) => {
                if identity.is_none_or(|wanted| wanted == refusal.identity) {
                    last_refusal = Some(refusal);
                }
            }
            Err(obstacle) => return Err(obstacle),
        }
    }

    if let Some(refusal) = last_refusal {
        return Err(Obstacle::Refused(refusal));
    }
    if has_met_silence {
        return Err(Obstacle::Silence);
    }
    Err(Obstacle::Absent(explain_absence(dvm)?))
}

/// `None` if nobody listens there, or if another DVM than the one with `identity` does.
fn call(
    dvm: &str,
    identity: Option<u64>,
    connect: impl Fn() -> io::Result<UnixStream>,
) -> Result<Option<Line>, Obstacle> {
    for _ in 0..MAX_CALLS {
        let mut replies = match connect() {
            Ok(stream) => BufReader::new(stream),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(Obstacle::Silence),
            Err(_) => return Ok(None),
        };
        let Some(greeting) = read_greeting(&mut replies)? else { continue };
        if identity.is_some_and(|wanted| wanted != greeting.identity) {
            return Ok(None);
        }
        let dvm = dvm.to_owned();
        return Ok(Some(Line { dvm, replies, greeting, is_direct: false, is_relayed: false }));
    }
    Ok(None)
}

fn explain_absence(dvm: &str) -> Result<Failure, Failure> {
    let mut others = all_dvms()?;
    others.remove(dvm);
    let advice = match nearest(dvm, others.iter().map(String::as_str)) {
        Some(nearest) => format!("the nearest name is {nearest}"),
        None => format!("`rlaunch dvm start --name {dvm}` starts one"),
    };
    Ok(Failure::usage(format!("no DVM named {dvm} is running here; {advice}")))
}
