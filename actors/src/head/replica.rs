//! The process of a head that a daemon has started, at the leader's request.

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use nix::unistd::dup2_stdout;
use rlaunch_os as os;
use rlaunch_os::logger::{self, Role};
use rlaunch_wire::replica::Recruited;
use rlaunch_wire::{exit, frame};

use super::actor::HeadActor;
use super::resources::{HeadResources, ReplicaSetup};
use crate::driver;
use crate::net::tls::Authority;
use crate::net::{Port, addresses};

/// Reads a [`ReplicaSetup`], answers with [`Recruited`], and runs until its standard input ends.
pub fn run_replica() -> ! {
    let error = match acquire_resources() {
        Ok(resources) => driver::run_system(|| HeadActor::launch(resources, None)),
        Err(error) => error,
    };
    let why = os::diagnose(&error);
    log::error!("cannot run a head: {why}");
    let _ = answer(Err(why));
    os::exit(exit::FAILED)
}

fn acquire_resources() -> io::Result<HeadResources> {
    os::reset_signals()?;
    os::signals::survive_requests();
    os::limits::make_room_for_descriptors();

    let ReplicaSetup { replica, identity, settings, agent, network, authority } =
        frame::read(&mut io::stdin())?;
    logger::install(Role::Head { has_file: true, is_standing: settings.mode.is_standing() });
    let authority = Arc::new(Authority::import(authority)?);
    let port = Port::bind(&network)?;

    let addresses = addresses::offer(&network, port.number)?;
    answer(Ok(addresses))?;
    dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    Ok(HeadResources { replica, identity, settings, agent, network, authority, port })
}

fn answer(result: Result<Vec<SocketAddr>, String>) -> io::Result<()> {
    let mut stdout = io::stdout();
    frame::write(&mut stdout, &Recruited(result))?;
    stdout.flush()
}
