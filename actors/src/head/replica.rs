//! The process of a head that a daemon has started, at the leader's request.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use nix::unistd::dup2_stdout;
use rlaunch_wire::replica::Recruited;
use rlaunch_wire::{exit, frame};

use super::actor::HeadActor;
use super::logger;
use super::resources::{Charter, HeadResources};
use crate::net::tls::Authority;
use crate::net::{Port, addresses};
use crate::{driver, os};

/// It reads a [`Charter`], answers with [`Recruited`], and goes when its standard input ends.
pub fn run_replica() -> ! {
    let error = match acquire_resources() {
        Ok(resources) => driver::run_system(|| HeadActor::launch(resources, None)),
        Err(error) => error,
    };
    log::error!("cannot run a head: {}", os::diagnose(&error));
    let _ = answer(Err(os::diagnose(&error)));
    os::exit(exit::FAILED)
}

fn acquire_resources() -> io::Result<HeadResources> {
    os::reset_signals()?;
    os::signals::survive_requests();
    os::limits::make_room_for_descriptors();
    let Charter { replica, identity, settings, agent, network, authority } =
        frame::read(&mut io::stdin())?;
    logger::install(true, settings.standing);
    let (authority, port) = (Arc::new(Authority::import(authority)?), Port::bind(&network)?);
    answer(Ok(addresses::offer(&network, port.number)?))?;
    dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    Ok(HeadResources { replica, identity, settings, agent, network, authority, port })
}

fn answer(result: Result<Vec<std::net::SocketAddr>, String>) -> io::Result<()> {
    frame::write(&mut io::stdout(), &Recruited(result)).and_then(|()| io::stdout().flush())
}
