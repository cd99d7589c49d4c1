//! The thread that writes a job's output, and tells the head how far it has got.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rlaunch_wire::client::Reply;

use super::event::FrontEndEvent;
use crate::failure::{Failure, say, start_thread};
use crate::transcript::Output;

/// Under a steady flow, hosts get room for more after this much rather than when it dries up.
const ACKNOWLEDGE_BYTES: usize = 128 << 10;

pub(super) struct Writer {
    replies: Sender<Reply>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    writing_since: Mutex<Option<Instant>>,
    discarding: AtomicBool,
}

impl Writer {
    pub fn start(output: Output, events: Sender<FrontEndEvent>) -> Result<Self, Failure> {
        let (replies, queued) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        start_thread(move || write_all(output, &queued, &theirs, &events))?;
        Ok(Self { replies, shared })
    }

    pub fn sender(&self) -> Sender<Reply> {
        self.replies.clone()
    }

    pub fn is_stuck(&self, patience: Duration) -> bool {
        let since = self.shared.writing_since.lock();
        since.is_ok_and(|since| since.is_some_and(|since| since.elapsed() >= patience))
    }

    pub fn discard(&self) {
        self.shared.discarding.store(true, Relaxed);
    }

    /// If output was given up, stderr may be stuck too, and gets only so long.
    pub fn say_last(&self, message: Option<String>, patience: Duration) {
        let Some(message) = message else { return };
        let (done, on_done) = mpsc::channel();
        let copy = message.clone();
        let started = start_thread(move || {
            say(&copy);
            done.send(())
        });
        if started.is_err() {
            return say(&message);
        }
        let discarding = self.shared.discarding.load(Relaxed);
        let _ = on_done.recv_timeout(if discarding { patience } else { Duration::MAX });
    }
}

fn write_all(
    mut output: Output,
    queued: &Receiver<Reply>,
    shared: &Shared,
    events: &Sender<FrontEndEvent>,
) -> Option<()> {
    let mut bytes = 0;
    loop {
        let next = queued.try_recv();
        if next.is_err() || bytes >= ACKNOWLEDGE_BYTES {
            output.acknowledge();
            bytes = 0;
        }
        let reply = next.or_else(|_| queued.recv()).ok()?;
        if shared.discarding.load(Relaxed) {
            continue;
        }
        *shared.writing_since.lock().ok()? = Some(Instant::now());
        let written = output.show(&reply);
        *shared.writing_since.lock().ok()? = None;
        match (written, reply) {
            (Err(error), _) => {
                shared.discarding.store(true, Relaxed);
                events.send(FrontEndEvent::WriteFailed(error)).ok()?;
            }
            (Ok(()), Reply::Output(.., chunk)) => bytes += chunk.bytes.len(),
            (Ok(()), Reply::Done(_)) => {
                let are_last_words_in_view = output.are_last_words_in_view();
                return events.send(FrontEndEvent::AllWritten { are_last_words_in_view }).ok();
            }
            (Ok(()), _) => {}
        }
    }
}
