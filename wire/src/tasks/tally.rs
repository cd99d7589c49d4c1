//! How many of a list's tasks are done.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How far a task list has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// `None` until the end of a list that is read as it comes.
    pub total: Option<u64>,
    pub succeeded: u64,
    pub failed: u64,
    /// The tasks that have succeeded in an earlier run.
    pub skipped: u64,
}

impl Tally {
    pub fn done(self) -> u64 {
        self.succeeded + self.failed + self.skipped
    }
}

/// `120 of 500 tasks done, 2 failed`.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.done())?;
        if let Some(total) = self.total {
            write!(f, " of {total}")?;
        }
        let last_number = self.total.unwrap_or(self.done());
        f.write_str(if last_number == 1 { " task done" } else { " tasks done" })?;
        if self.failed > 0 {
            write!(f, ", {} failed", self.failed)?;
        }
        Ok(())
    }
}
