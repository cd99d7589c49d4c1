//! How a command ends when it does not succeed.

use std::fmt::Display;
use std::io::{self, ErrorKind};

pub use rlaunch_os::logger::say;
use rlaunch_os::{describe, diagnose};
use rlaunch_wire::client::Outcome;
use rlaunch_wire::exit;
use rlaunch_wire::job::Signal;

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

    /// Adds a line to the message.
    pub fn followed_by(self, advice: &str) -> Self {
        let exit_code = self.0.exit_code;
        Self(Outcome::failure(exit_code, format!("{}\n{advice}", self.into_message())))
    }

    pub fn into_message(self) -> String {
        self.0.message.unwrap_or_default()
    }

    /// Says the message, and returns the exit code.
    pub fn report(self) -> u8 {
        let Self(outcome) = self;
        if let Some(message) = &outcome.message {
            say(message);
        }
        outcome.exit_code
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

/// Where `thread::spawn` would panic, as when a job has used up `ulimit -u`.
pub fn start_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<(), Failure> {
    match std::thread::Builder::new().spawn(work) {
        Ok(_) => Ok(()),
        Err(error) => {
            Err(Failure::internal(format!("cannot start a thread: {}", diagnose(&error))))
        }
    }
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
