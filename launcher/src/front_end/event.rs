//! What the front end's threads tell its main one.

use std::io;

use rlaunch_wire::client::{JobStatus, Outcome};

use crate::connection::HeadConnection;
use crate::failure::Failure;
use crate::transcript::summary::TaskUsage;

pub(super) enum FrontEndEvent {
    Signal(i32),
    Cancelled,
    Status(Box<JobStatus>),
    /// A detached list has its result, and the head on this line waits until that is written down.
    RecordDue(Box<HeadConnection>),
    Done(Outcome),
    AllWritten {
        is_stderr_tail_in_view: bool,
        task_usage: Option<TaskUsage>,
    },
    WriteFailed(io::Error),
    StdinFailed(Failure),
}
