//! Between a front end and the head, over the control socket or by way of a daemon.
//!
//! The head opens with a frame that holds [`crate::PROTOCOL`], and an [`Opening`]. The front end
//! sends one command, and the head ends its answer with [`Reply::Done`]. If the head dies first, or
//! the line breaks, the front end calls again with the same command, so no command may do anything twice.
//! After the answer, another command may follow on the same line.

mod call;
mod event;
mod job_status;
mod reply;
mod request;
mod status;

pub use self::call::{Call, CallerId, Greeting, Opening, Refusal};
pub use self::event::{Event, EventKind};
pub use self::job_status::{Cause, FailureEntry, JobHistory, JobState, JobStatus};
pub use self::reply::{Outcome, Reply};
pub use self::request::{Bookmark, DrainMode, Eviction, JobControl, Request, Setting, StdinChunk};
pub use self::status::{HostState, HostStatus, LINK_DROPS_WINDOW, Status, UNSTABLE_LINK_DROPS};
