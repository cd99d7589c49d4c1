//! Every sentence that the head says, by subject.
//!
//! The rest of the core decides with typed values, and never reads or compares these texts. A new
//! line starts a hint. [`crate::text`] has the pieces that sentences share, such as folded lists.

pub mod failures;
pub mod head;
pub mod host_launches;
pub mod hosts;
pub mod jobs;
pub mod leftovers;
mod placement;
pub mod pmi;
pub mod preload;
pub mod requests;
pub mod restarts;
pub mod tasks;
pub mod verdicts;
