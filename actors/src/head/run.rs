//! Runs one head in this process, and reports why if it cannot start.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use rlaunch_wire::client::{Greeting, Outcome, Reply};
use rlaunch_wire::{PROTOCOL, exit, frame};

use super::actor::HeadActor;
use super::locate;
use super::resources::{FromKeeper, HeadResources, Plan};
use crate::state_dir::StateDir;
use crate::{driver, os};

/// The exit code of a head that could not start, and whose keeper is to try again: `EX_TEMPFAIL`.
pub(super) const SHORT_OF_RESOURCES: u8 = 75;

/// Only a DVM's first head has a first client.
pub(super) fn become_head(
    mut resources: HeadResources,
    first_client: Option<UnixStream>,
    from_keeper: Option<FromKeeper>,
) -> ! {
    let Plan { settings, hosts, agent, .. } = &mut resources.plan;
    if settings.standing {
        os::limits::make_room_for_descriptors();
        if first_client.is_some() {
            locate::mark_this_machine(hosts, agent);
        }
    }
    let launch = || HeadActor::launch(resources, first_client.as_ref(), from_keeper);
    let error = driver::run_system(launch);
    if let Some(first_client) = first_client {
        fail_to_start(&error, first_client);
    } else if os::limits::is_shortage(&error) {
        os::exit(SHORT_OF_RESOURCES);
    }
    log::error!("a new head cannot take over from the journal: {}", os::describe(&error));
    os::exit(exit::FAILED)
}

pub(super) fn fail_to_start(error: &io::Error, mut client: UnixStream) -> ! {
    let outcome =
        Outcome::failure(exit::FAILED, format!("{}: {}", os::host_name(), os::diagnose(error)));
    let frames = [
        frame::encode(&PROTOCOL),
        frame::encode(&Greeting::default()),
        frame::encode(&Reply::Done(outcome)),
    ];
    // The socket is closed by now, so this clears the DVM's files away, or its keeper will.
    let _ = StateDir::open().and_then(|state_dir| state_dir.live_dvms());
    // If the front end is gone too, there is nobody to tell.
    let _ = client.write_all(&frames.concat());
    os::exit(exit::FAILED)
}
