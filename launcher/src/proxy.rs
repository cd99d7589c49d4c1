//! The far end of `--via`: joins its standard streams to a DVM on this host.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;

use rlaunch_wire::{PROTOCOL, frame};

use crate::connection::explain_silence;
use crate::failure::{Failure, start_thread};
use crate::handover::hand_over;
use crate::reach::{self, GREETING_WAIT, Line, Obstacle, PROXY_MARK};

pub fn run(dvm: Option<&OsString>) -> Result<(), Failure> {
    let dvm = reach::choose_dvm(dvm.and_then(|name| name.to_str()))?;
    let Line { dvm, replies, greeting, .. } = match reach::dial_here(&dvm, GREETING_WAIT, None) {
        Ok(line) => line,
        Err(Obstacle::OtherRelease) => return Err(hand_over(&dvm)),
        Err(Obstacle::Silence) => return Err(Failure::internal(explain_silence(&dvm))),
        Err(Obstacle::Absent(failure) | Obstacle::Failure(failure)) => return Err(failure),
    };
    replies.get_ref().set_read_timeout(None)?;
    let mut requests = replies.get_ref().try_clone()?;
    start_thread(move || {
        let _ = pass_on(io::stdin().lock(), &mut requests);
        requests.shutdown(std::net::Shutdown::Both)
    })?;
    // Not through `stdout()`, which would hold back what follows the last newline.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mark = format!("\n{PROXY_MARK}{dvm}\n").into_bytes();
    output.write_all(&[mark, frame::encode(&PROTOCOL), frame::encode(&greeting)].concat())?;
    Ok(pass_on(replies, &mut output)?)
}

/// `io::copy` would splice, and a splice that waits for a socket keeps the pipe's reader waiting too.
fn pass_on(mut source: impl BufRead, sink: &mut impl Write) -> io::Result<()> {
    while let bytes @ [_, ..] = source.fill_buf()? {
        sink.write_all(bytes)?;
        let count = bytes.len();
        source.consume(count);
    }
    Ok(())
}
