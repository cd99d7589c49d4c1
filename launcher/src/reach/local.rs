//! The DVMs that have a head or a daemon on this machine.

use std::collections::BTreeSet;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rlaunch_actors::daemon_socket::DaemonSocket;
use rlaunch_actors::head::Forwarding;
use rlaunch_actors::state_dir::StateDir;
use rlaunch_core::text::nearest;

use super::line::{GREETING_WAIT, Line, Obstacle, read_greeting};
use crate::failure::Failure;

/// How many heads in a row may die between taking a call and answering it.
const MAX_CALLS: usize = 20;

/// Those that this machine has started and leads, those with a daemon here, and those that have moved away.
pub(super) fn dvms_by_nearness() -> Result<impl Iterator<Item = Vec<String>>, Failure> {
    let state_dir = StateDir::open()?;
    let hosted =
        || Vec::from_iter(BTreeSet::from_iter(DaemonSocket::all().into_iter().map(|it| it.dvm)));
    let further = std::iter::once_with(hosted);
    Ok([state_dir.live_dvms()?].into_iter().chain(further).chain([Forwarding::names(&state_dir)]))
}

pub fn all_dvms() -> Result<BTreeSet<String>, Failure> {
    Ok(dvms_by_nearness()?.flatten().collect())
}

pub fn dial_here(dvm: &str, patience: Duration, identity: Option<u64>) -> Result<Line, Obstacle> {
    let state_dir = StateDir::open()?;
    let greet = |connect: &dyn Fn() -> io::Result<UnixStream>, is_direct| {
        for _ in 0..MAX_CALLS {
            let mut replies = match connect() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Some(Err(Obstacle::Silence));
                }
                stream => BufReader::new(stream.ok()?),
            };
            match read_greeting(&mut replies).transpose() {
                Some(Ok(greeting))
                    if identity.is_some_and(|wanted| wanted != greeting.identity) =>
                {
                    break;
                }
                Some(greeted) => {
                    return Some(greeted.map(|greeting| Line {
                        dvm: dvm.into(),
                        replies,
                        greeting,
                        is_direct,
                        is_relayed: false,
                    }));
                }
                None => {}
            }
        }
        None
    };
    let direct = greet(&|| state_dir.connect(dvm, Some(patience)), true);
    if let Some(Ok(_) | Err(Obstacle::OtherRelease)) = direct {
        return direct.unwrap();
    }
    let sockets =
        Vec::from_iter(DaemonSocket::all().into_iter().filter(|socket| socket.dvm == dvm));
    if identity.is_none() && sockets.iter().any(|socket| socket.origin != sockets[0].origin) {
        return Err(Failure::usage(format!(
            "several DVMs named {dvm} have a daemon here; reach one with --via and the machine that started it"
        ))
        .into());
    }
    let hosted =
        sockets.iter().filter_map(|socket| greet(&|| socket.connect(GREETING_WAIT), false));
    let mut silence = direct;
    for result in hosted {
        match result {
            Err(Obstacle::Silence) => silence = Some(result),
            result => return result,
        }
    }
    silence.unwrap_or_else(|| {
        let live = all_dvms()?;
        let advice = match nearest(dvm, live.iter().map(String::as_str).filter(|&name| name != dvm))
        {
            Some(nearest) => format!("the nearest name is {nearest}"),
            None => format!("`rlaunch dvm start --name {dvm}` starts one"),
        };
        Err(Obstacle::Absent(Failure::usage(format!(
            "no DVM named {dvm} is running here; {advice}"
        ))))
    })
}
