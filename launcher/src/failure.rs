//! How a command ends when it does not succeed.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use rlaunch_actors::os::{describe, diagnose};
use rlaunch_wire::client::Outcome;
use rlaunch_wire::exit;
use rlaunch_wire::job::Signal;

const PREFIX: &str = "rlaunch: ";

#[derive(Debug, PartialEq, Eq)]
pub struct Failure(pub Outcome);

impl Failure {
    /// The user asked for something that cannot be done, and nothing was started.
    pub fn usage(message: impl Display) -> Self {
        Self(Outcome::failure(exit::USAGE, message.to_string()))
    }

    pub fn internal(message: impl Display) -> Self {
        Self(Outcome::failure(exit::FAILED, message.to_string()))
    }

    pub fn unwritable(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::BrokenPipe => error.into(),
            _ => Self::internal(format!("cannot write the job's output: {}", describe(&error))),
        }
    }

    pub fn silent(exit_code: u8) -> Self {
        Self(Outcome { exit_code, message: None })
    }

    pub fn check(outcome: Outcome) -> Result<(), Self> {
        if outcome == Outcome::default() { Ok(()) } else { Err(Self(outcome)) }
    }

    /// With one more line.
    pub fn followed_by(self, advice: &str) -> Self {
        let exit_code = self.0.exit_code;
        Self(Outcome::failure(exit_code, format!("{}\n{advice}", self.into_message())))
    }

    pub fn into_message(self) -> String {
        self.0.message.unwrap_or_default()
    }

    /// Returns the exit code.
    pub fn report(self) -> u8 {
        self.0.message.as_deref().map(say);
        self.0.exit_code
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // As `head` does to any other command.
            ErrorKind::BrokenPipe => Self::silent(exit::by_signal(Signal::PIPE)),
            _ => Self::internal(describe(&error)),
        }
    }
}

/// Each paragraph is a message of its own, whose further lines hang under its first.
pub fn format_message(text: &str) -> String {
    let hanging = format!("\n{:1$}", "", PREFIX.len());
    let messages = text.trim_end().split("\n\n");
    messages.map(|message| format!("{PREFIX}{}\n", message.replace('\n', &hanging))).collect()
}

pub fn say(text: &str) {
    // With stderr gone, the exit code is all that is left to speak with.
    let _ = io::stderr().write_all(format_message(text).as_bytes());
}

/// Where `thread::spawn` would panic, as when a job has used up `ulimit -u`.
pub fn start_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<(), Failure> {
    let failure = |error| Failure::internal(format!("cannot start a thread: {}", diagnose(&error)));
    std::thread::Builder::new().spawn(work).map(drop).map_err(failure)
}

/// A user's text, made safe and short enough to show.
pub fn quote(text: &str) -> String {
    let shown: String = text.chars().take(80).collect();
    let more = if shown.len() < text.len() { "..." } else { "" };
    let visible = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    format!("`{}{more}`", shown.chars().map(visible).collect::<String>())
}
