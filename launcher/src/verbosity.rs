//! How much rlaunch says of its own accord: `-q` and `-v`.

use std::sync::OnceLock;

use clap::Args;
use rlaunch_core::leftovers;
use rlaunch_wire::JobId;
use rlaunch_wire::client::{Event, Reply};

use crate::failure::say;

static VOICE: OnceLock<Verbosity> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Verbosity {
    /// Say what happens to the hosts and the job, as it happens
    #[arg(short, long, overrides_with = "quiet")]
    verbose: bool,
    /// Say only why it failed: no warnings, no progress
    #[arg(short, long)]
    quiet: bool,
    // Hydra's way with a program that handles its ranks' failures itself: quiet, also about those.
    #[arg(long, hide = true)]
    expect_failures: bool,
}

impl Verbosity {
    pub const VERBOSE: Self = Self { verbose: true, quiet: false, expect_failures: false };

    pub fn apply(self) {
        VOICE.get_or_init(|| self);
    }
}

pub fn is_quiet() -> bool {
    VOICE.get().is_some_and(|verbosity| verbosity.quiet) || expects_failures()
}

pub fn expects_failures() -> bool {
    VOICE.get().is_some_and(|verbosity| verbosity.expect_failures && !verbosity.verbose)
}

pub fn is_verbose() -> bool {
    VOICE.get().is_some_and(|verbosity| verbosity.verbose)
}

pub fn warn(text: &str) {
    if !is_quiet() {
        say(text);
    }
}

/// Picks what to say out of the head's replies.
#[derive(Default)]
pub struct Narrator {
    job: Option<JobId>,
    last_note: String,
}

impl Narrator {
    pub fn follow(&mut self, job: JobId) {
        self.job = Some(job);
    }

    pub fn message_for(&mut self, reply: &Reply) -> Option<String> {
        match reply {
            Reply::Job(status) => self.follow(status.id),
            Reply::Note(note) if !is_quiet() => {
                self.last_note.clone_from(note);
                return Some(note.clone());
            }
            // Work that was cut short is named even under `-q`.
            Reply::Leftovers(notice) if notice.news.were_stopped() || !is_quiet() => {
                self.last_note = leftovers::describe(notice);
                return Some(self.last_note.clone());
            }
            // What the user must read comes as a note, just before its event.
            Reply::Event(_, event) if event.message != self.last_note => {
                let is_ours = event.job.is_none() || event.job == self.job;
                return is_ours.then(|| format!("{}: {}", subject(event), event.message));
            }
            _ => {}
        }
        None
    }
}

pub fn subject(Event { job, host, .. }: &Event) -> String {
    job.map(|job| format!("job {job}")).or(host.clone()).unwrap_or("head".into())
}
