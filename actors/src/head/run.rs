//! Runs one head in this process, and reports why if it cannot start.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use rlaunch_os as os;
use rlaunch_os::state_dir::StateDir;
use rlaunch_wire::client::{Greeting, Opening, Outcome, Reply};
use rlaunch_wire::{exit, frame};

use super::actor::HeadActor;
use super::locate;
use super::resources::{HeadResources, Origin};
use crate::driver;

/// The exit code of a head that could not start, and whose keeper is to try again: `EX_TEMPFAIL`.
pub(super) const SHORT_OF_RESOURCES: u8 = 75;

pub(super) fn become_head(resources: HeadResources, mut origin: Origin) -> ! {
    // A keeper forks, so it has left what takes threads to its head.
    if origin.from_keeper.is_some() {
        os::limits::make_room_for_descriptors();
        if let Some(first) = &mut origin.first_head {
            locate::mark_this_machine(&mut first.hosts, &resources.agent);
        }
    }

    let first_client = origin.first_head.as_ref().map(|first| first.client.clone());
    let error = driver::run_system(|| HeadActor::launch(resources, Some(origin)));
    if let Some(first_client) = first_client {
        fail_to_start(&error, &first_client);
    } else if os::limits::is_shortage(&error) {
        os::exit(SHORT_OF_RESOURCES);
    }
    log::error!("a new head cannot take over from the journal: {}", os::describe(&error));
    os::exit(exit::FAILED)
}

/// Tells the front end that started the DVM why there is none, as a head would answer it.
pub(super) fn fail_to_start(error: &io::Error, mut client: &UnixStream) -> ! {
    let message = format!("{}: {}", os::host_name(), os::diagnose(error));
    let mut answer = Opening::Greeting(Greeting::default()).encode();
    answer.extend(frame::encode(&Reply::Done(Outcome::failure(exit::FAILED, message))));

    // The socket is closed by now, so listing the DVMs clears this one's files away, or its keeper will.
    let _ = StateDir::open().and_then(|state_dir| state_dir.live_dvms());
    // If the front end is gone too, there is nobody to tell.
    let _ = client.write_all(&answer);
    os::exit(exit::FAILED)
}
