//! Reads standard input, one piece for each time that the head asks.

use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{getpgrp, tcgetpgrp};
use rlaunch_actors::os;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use signal_hook::consts::SIGTTIN;

use crate::connection::Control;
use crate::failure::say;

const READ_BYTES: usize = 128 << 10;
/// A shell's `fg` sends no signal to a job that is running, so there is nothing to wait on.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

pub(super) struct Forwarder {
    control: Control,
    requests: Option<Sender<()>>,
}

impl Forwarder {
    pub fn new(control: Control) -> Self {
        Self { control, requests: None }
    }

    pub fn send_more(&mut self, consumed: u64) {
        if !self.control.forget_stdin(consumed) {
            return;
        }
        let control = self.control.clone();
        let requests = self.requests.get_or_insert_with(|| {
            // In the background, a read from the terminal then fails instead of stopping us.
            os::ignore_signal(SIGTTIN);
            let (requests, requested) = mpsc::channel();
            thread::spawn(move || {
                for bytes in requested.iter().map(|()| read()) {
                    control.say(|said| said.stdin(bytes));
                }
            });
            requests
        });
        let _ = requests.send(());
    }
}

/// Empty at the end of the input.
fn read() -> Bytes {
    let (stdin, mut buffer) = (io::stdin(), Vec::with_capacity(READ_BYTES));
    loop {
        let _ = poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        match rustix::io::read(&stdin, spare_capacity(&mut buffer)) {
            Ok(_) => return Bytes::copy_from_slice(&buffer),
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(Errno::IO) if tcgetpgrp(&stdin).is_ok_and(|group| group != getpgrp()) => {
                thread::sleep(FOREGROUND_CHECK);
            }
            // `nohup` leaves a descriptor that cannot be read, to mean that there is no input.
            Err(Errno::BADF) => return Bytes::new(),
            Err(error) => {
                say(&format!(
                    "cannot read standard input, so the job's input ends here: {}",
                    os::describe(&error.into())
                ));
                return Bytes::new();
            }
        }
    }
}
