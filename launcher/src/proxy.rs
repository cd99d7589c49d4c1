//! The far end of `--via`: joins its standard streams to a DVM on this host.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rlaunch_actors::head::{Forwarding, PROXY_FLAG};
use rlaunch_os::OWN_BINARY;
use rlaunch_os::state_dir::{self, StateDir};
use rlaunch_wire::client::Opening;

use crate::connection::explain_silence;
use crate::failure::{Failure, start_thread};
use crate::handover::hand_over;
use crate::reach::{self, GREETING_WAIT, Line, Obstacle, PROXY_MARK};

/// For a front end that has named a state directory. That applies if the DVM was started in it, on this machine.
pub fn run_in(directory: &Path, dvm: Option<&OsString>) -> Result<(), Failure> {
    if !was_started_in(directory, dvm) {
        return run(dvm);
    }
    let mut proxy = Command::new(OWN_BINARY);
    proxy.arg0("rlaunch").arg(PROXY_FLAG).args(dvm);
    proxy.env(state_dir::VARIABLE, directory);
    Err(proxy.exec().into())
}

fn was_started_in(directory: &Path, dvm: Option<&OsString>) -> bool {
    // Opening the directory would make it.
    if !directory.is_dir() {
        return false;
    }
    let Ok(state_dir) = StateDir::open_named(directory.into()) else { return false };
    let mut names = state_dir.live_dvms().unwrap_or_default();
    names.extend(Forwarding::names(&state_dir));
    match dvm {
        Some(dvm) => names.iter().any(|name| dvm == name.as_str()),
        None => !names.is_empty(),
    }
}

pub fn run(dvm: Option<&OsString>) -> Result<(), Failure> {
    let dvm = reach::choose_dvm(dvm.and_then(|name| name.to_str()))?;
    let Line { dvm, replies, greeting, .. } = match reach::dial_here(&dvm, GREETING_WAIT, None) {
        Ok(line) => line,
        Err(Obstacle::OtherRelease) => return Err(hand_over(&dvm)),
        Err(Obstacle::Silence) => return Err(Failure::internal(explain_silence(&dvm))),
        Err(Obstacle::Refused(refusal)) => {
            open_output(&dvm, &Opening::Refusal(refusal))?;
            return Ok(());
        }
        Err(Obstacle::Absent(failure) | Obstacle::Failure(failure)) => return Err(failure),
    };
    replies.get_ref().set_read_timeout(None)?;
    let mut requests = replies.get_ref().try_clone()?;
    start_thread(move || {
        let _ = pass_on(io::stdin().lock(), &mut requests);
        requests.shutdown(std::net::Shutdown::Both)
    })?;
    let mut output = open_output(&dvm, &Opening::Greeting(greeting))?;
    Ok(pass_on(replies, &mut output)?)
}

/// Tells the front end where the DVM's answer begins, and how it does.
fn open_output(dvm: &str, opening: &Opening) -> io::Result<File> {
    // Not through `stdout()`, which would hold back what follows the last newline.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut bytes = format!("\n{PROXY_MARK}{dvm}\n").into_bytes();
    bytes.extend(opening.encode());
    output.write_all(&bytes)?;
    Ok(output)
}

/// `io::copy` would splice, and a splice that waits for a socket keeps the pipe's reader waiting too.
fn pass_on(mut source: impl BufRead, sink: &mut impl Write) -> io::Result<()> {
    loop {
        let bytes = source.fill_buf()?;
        if bytes.is_empty() {
            return Ok(());
        }
        sink.write_all(bytes)?;
        let count = bytes.len();
        source.consume(count);
    }
}
