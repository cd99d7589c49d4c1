//! The thread that writes a job's output, and tells the head how far it has got.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rlaunch_wire::client::Reply;
use rlaunch_wire::output::OutputItem;

use super::event::FrontEndEvent;
use super::sink::{Sink, Waker};
use crate::failure::{Failure, say, start_thread};

/// Under a steady flow, hosts get room for more after this much rather than when it dries up.
const ACKNOWLEDGE_BYTES: usize = 128 << 10;
/// How much longer than a reader of output anything else may take, such as a disk. Syncing a large
/// file takes a while, and that is no reason to give results up.
const LONG_PATIENCE: Duration = Duration::from_secs(300);

pub(super) struct Writer {
    /// `None` only wakes the sink.
    replies: Sender<Option<Reply>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// From when on the write that is under way counts as slow.
    writing_since: Mutex<Option<Instant>>,
    discarding: AtomicBool,
    is_woken: Arc<AtomicBool>,
}

impl Writer {
    pub fn start(
        make_sink: impl FnOnce(Waker) -> Result<Box<dyn Sink>, Failure>,
        events: Sender<FrontEndEvent>,
    ) -> Result<Self, Failure> {
        let (replies, queued) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let sink =
            make_sink(Waker { replies: replies.clone(), is_woken: shared.is_woken.clone() })?;
        let theirs = shared.clone();
        start_thread(move || write_all(sink, &queued, &theirs, &events))?;
        Ok(Self { replies, shared })
    }

    pub fn sender(&self) -> Sender<Option<Reply>> {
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
    pub fn say_last(&self, message: &str, patience: Duration) {
        let (done, on_done) = mpsc::channel();
        let copy = message.to_owned();
        let started = start_thread(move || {
            say(&copy);
            done.send(())
        });
        if started.is_err() {
            return say(message);
        }
        let discarding = self.shared.discarding.load(Relaxed);
        let _ = on_done.recv_timeout(if discarding { patience } else { Duration::MAX });
    }
}

fn write_all(
    mut sink: Box<dyn Sink>,
    queued: &Receiver<Option<Reply>>,
    shared: &Shared,
    events: &Sender<FrontEndEvent>,
) -> Option<()> {
    let attempt = |extra_time: Duration, work: &mut dyn FnMut() -> io::Result<()>| {
        if !shared.discarding.load(Relaxed) {
            *shared.writing_since.lock().ok()? = Some(Instant::now() + extra_time);
            let written = work();
            *shared.writing_since.lock().ok()? = None;
            if let Err(error) = written {
                shared.discarding.store(true, Relaxed);
                events.send(FrontEndEvent::WriteFailed(error)).ok()?;
            }
        }
        Some(())
    };
    let mut bytes = 0;
    loop {
        let waiting = queued.try_recv().ok();
        if waiting.is_none() || bytes >= ACKNOWLEDGE_BYTES {
            let extra_time = if sink.may_wait_for_disk() { LONG_PATIENCE } else { Duration::ZERO };
            attempt(extra_time, &mut || sink.catch_up())?;
            bytes = 0;
        }
        let next = match waiting {
            Some(next) => next,
            None => queued.recv().ok()?,
        };
        let Some(reply) = next else {
            shared.is_woken.store(false, SeqCst);
            continue;
        };
        let extra_time = match &reply {
            Reply::Output { item: OutputItem::Fetched(_), .. } => LONG_PATIENCE,
            Reply::Done(_) if sink.may_wait_for_disk() || sink.awaits_jobs_at_end() => {
                LONG_PATIENCE
            }
            _ => Duration::ZERO,
        };
        attempt(extra_time, &mut || sink.show(&reply))?;
        match reply {
            Reply::Output { item, .. } => bytes += item.payload_bytes(),
            Reply::Done(_) if !shared.discarding.load(Relaxed) => {
                let is_stderr_tail_in_view = sink.is_stderr_tail_in_view();
                let task_usage = sink.task_usage();
                return events
                    .send(FrontEndEvent::AllWritten { is_stderr_tail_in_view, task_usage })
                    .ok();
            }
            _ => {}
        }
    }
}
