//! What takes the head's replies in the front end's writing thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;

use rlaunch_wire::client::Reply;

use crate::transcript::summary::TaskUsage;

pub trait Sink: Send {
    fn show(&mut self, reply: &Reply) -> io::Result<()>;

    /// Called when no reply waits, after many bytes, and after a [`Waker::wake`].
    fn catch_up(&mut self) -> io::Result<()>;

    /// Whether the next call may have to wait for a disk to take results that must not be given up.
    fn may_wait_for_disk(&self) -> bool {
        false
    }

    /// Whether the last reply makes it wait for jobs of its own, which have their grace period.
    fn awaits_jobs_at_end(&self) -> bool {
        false
    }

    /// Whether the end of the failed rank's stderr is on the user's screen.
    fn is_stderr_tail_in_view(&mut self) -> bool {
        false
    }

    /// `None` unless the job is a task list.
    fn task_usage(&self) -> Option<TaskUsage> {
        None
    }
}

/// For a sink that has other sources than the head.
#[derive(Clone)]
pub struct Waker {
    pub(super) replies: Sender<Option<Reply>>,
    pub(super) is_woken: Arc<AtomicBool>,
}

impl Waker {
    /// `None` if the sink is gone.
    pub fn wake(&self) -> Option<()> {
        let was_woken = self.is_woken.swap(true, SeqCst);
        if !was_woken {
            self.replies.send(None).ok()?;
        }
        Some(())
    }
}
