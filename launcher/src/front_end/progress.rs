//! One line on a terminal, for a start-up that is taking a while.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use rlaunch_os as os;
use rlaunch_wire::client::Reply;

use crate::connection::HeadConnection;
use crate::failure::{Failure, say};

const SHOWN_AFTER: Duration = Duration::from_secs(1);
const ERASE_LINE: &str = "\r\x1b[K";

/// Shows the head's progress until it is done. `handle` gets its other replies, and may return
/// something to say.
pub fn follow(
    connection: &mut HeadConnection,
    mut handle: impl FnMut(Reply) -> Option<String>,
) -> Result<(), Failure> {
    let mut line = ProgressLine::new();
    let outcome = loop {
        match connection.receive().unwrap_or_else(|Failure(outcome)| Reply::Done(outcome)) {
            Reply::Progress(text) => line.show(text.as_deref()),
            Reply::Done(outcome) => break outcome,
            reply => {
                if let Some(message) = handle(reply) {
                    line.show(None);
                    say(&message);
                }
            }
        }
    };
    line.show(None);
    Failure::check(outcome)
}

pub struct ProgressLine {
    began: Instant,
    visible: bool,
}

impl ProgressLine {
    pub fn new() -> Self {
        Self { began: Instant::now(), visible: false }
    }

    pub fn is_due(&self) -> bool {
        self.began.elapsed() >= SHOWN_AFTER && !crate::verbosity::is_quiet()
    }

    /// `None` takes the line away.
    pub fn show(&mut self, text: Option<&str>) {
        let line = if self.is_due() { text.and_then(fit_to_terminal) } else { None };
        let was_visible = self.visible;
        self.visible = line.is_some();
        if was_visible || self.visible {
            let drawing = format!("{ERASE_LINE}{}", line.unwrap_or_default());
            let _ = io::stderr().write_all(drawing.as_bytes());
        }
    }
}

/// A line that wraps could not be erased. `None` if stderr is no terminal.
fn fit_to_terminal(text: &str) -> Option<String> {
    let columns = match os::terminal_size(io::stderr())?.columns {
        // Some terminals do not know their width.
        0 => 80,
        columns => usize::from(columns),
    };
    Some(format!("rlaunch: {text}").chars().take(columns - 1).collect())
}
