//! The sending half of a line to a DVM, which several threads share.

use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rlaunch_core::output_client::ControlReplay;
use rlaunch_wire::client::{JobControl, Request};
use rlaunch_wire::frame;
use rlaunch_wire::job::Signal;

use crate::verbosity::{Narrator, is_verbose};

/// Sends what a front end has to say about its job. No send fails: the thread that reads finds a
/// broken line, and calls again.
#[derive(Clone)]
pub struct Control(Arc<Mutex<Sending>>);

struct Sending {
    /// `None` once a write has failed, since nothing may follow half a frame.
    stream: Option<UnixStream>,
    /// A write has timed out, and has ended the reading of this line.
    is_stalled: bool,
    replay: ControlReplay,
    /// The line leads straight to a head on this machine.
    is_direct: bool,
}

impl Control {
    pub(super) fn direct(stream: UnixStream) -> Self {
        let sending = Sending {
            stream: Some(stream),
            is_stalled: false,
            replay: ControlReplay::default(),
            is_direct: true,
        };
        Self(Arc::new(Mutex::new(sending)))
    }

    /// Moves to a new line. `opening` is sent first, and then all that a new head must hear again.
    pub(super) fn move_to(&self, stream: UnixStream, is_direct: bool, mut opening: Vec<u8>) {
        let mut sending = self.lock();
        for control in sending.replay.again() {
            opening.extend(frame::encode(&Request::Job(control)));
        }
        sending.stream = Some(stream);
        sending.is_stalled = false;
        sending.is_direct = is_direct;
        sending.write(&opening);
    }

    pub(super) fn send_request(&self, frame: &[u8]) {
        self.lock().write(frame);
    }

    /// Under `-v`, this also asks the head for its events.
    pub fn narrator(&self) -> Narrator {
        if is_verbose() {
            self.send_for_good(JobControl::Watch);
        }
        Narrator::default()
    }

    /// For what a new head asks for again, or does not need.
    pub fn send(&self, control: JobControl) {
        self.lock().send(control);
    }

    /// For what holds until the job's end. Each new head is told too.
    pub fn send_for_good(&self, control: JobControl) {
        let mut sending = self.lock();
        let control = sending.replay.for_good(control);
        sending.send(control);
    }

    /// The ranks get the signal once, though each new head is told of it.
    pub fn send_signal(&self, signal: Signal) {
        let mut sending = self.lock();
        let control = sending.replay.signal(signal);
        sending.send(control);
    }

    pub fn is_direct(&self) -> bool {
        self.lock().is_direct
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.lock().is_stalled
    }

    fn lock(&self) -> MutexGuard<'_, Sending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sending {
    fn send(&mut self, control: JobControl) {
        self.write(&frame::encode(&Request::Job(control)));
    }

    fn write(&mut self, frames: &[u8]) {
        let Some(stream) = &mut self.stream else { return };
        let Err(error) = stream.write_all(frames) else { return };
        if error.kind() == ErrorKind::WouldBlock {
            self.is_stalled = true;
            // This wakes the thread that reads, which then calls again.
            let _ = stream.shutdown(Shutdown::Read);
        }
        self.stream = None;
    }
}
