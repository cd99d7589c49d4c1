//! One line on a terminal, for a start-up that is taking a while.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use rlaunch_actors::os;

const SHOWN_AFTER: Duration = Duration::from_secs(1);
const ERASE_LINE: &str = "\r\x1b[K";

pub struct ProgressLine {
    began: Instant,
    visible: bool,
}

impl ProgressLine {
    pub fn new() -> Self {
        Self { began: Instant::now(), visible: false }
    }

    /// `None` takes the line away.
    pub fn show(&mut self, text: Option<&str>) {
        let due = text.filter(|_| self.began.elapsed() >= SHOWN_AFTER && !crate::voice::is_quiet());
        let line = due.and_then(|text| {
            // A line that wraps could not be erased. Some terminals give their width as 0.
            let columns = os::terminal_size(io::stderr())?.columns.checked_sub(1).unwrap_or(79);
            Some(String::from_iter(format!("rlaunch: {text}").chars().take(columns.into())))
        });
        if std::mem::replace(&mut self.visible, line.is_some()) || self.visible {
            let _ = io::stderr()
                .write_all(format!("{ERASE_LINE}{}", line.unwrap_or_default()).as_bytes());
        }
    }
}
