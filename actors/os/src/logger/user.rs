//! Messages for the person at the terminal.

use std::io::{self, Write};

use rlaunch_core::text::format_message;

/// Tells the user, whatever the level.
pub fn say(text: &str) {
    write(&format_message(text));
}

pub(super) fn write(lines: &str) {
    // With standard error gone, the exit code is all that is left to speak with.
    let _ = io::stderr().write_all(lines.as_bytes());
}
