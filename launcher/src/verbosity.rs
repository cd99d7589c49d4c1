//! How much rlaunch says of its own accord: `-q` and `-v`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use clap::Args;
use log::LevelFilter;
use rlaunch_core::leftovers;
use rlaunch_wire::JobId;
use rlaunch_wire::client::{Event, Reply};

static EXPECTS_FAILURES: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Verbosity {
    /// Say what happens to the hosts and the job, as it happens
    #[arg(short, long, overrides_with = "quiet")]
    pub verbose: bool,
    /// Say only why it failed: no warnings, no progress
    #[arg(short, long)]
    pub quiet: bool,
    /// Hydra's way with a program that handles its ranks' failures itself: quiet, also about those.
    #[arg(skip)]
    pub expect_failures: bool,
}

impl Verbosity {
    pub const VERBOSE: Self = Self { verbose: true, quiet: false, expect_failures: false };

    /// Sets the logger's level.
    pub fn apply(self) {
        let expects_failures = self.expect_failures && !self.verbose;
        EXPECTS_FAILURES.store(expects_failures, Relaxed);
        if self.verbose {
            log::set_max_level(LevelFilter::Info);
        } else if self.quiet || expects_failures {
            log::set_max_level(LevelFilter::Error);
        }
    }
}

pub fn is_quiet() -> bool {
    log::max_level() < LevelFilter::Warn
}

pub fn is_verbose() -> bool {
    log::max_level() >= LevelFilter::Info
}

pub fn expects_failures() -> bool {
    EXPECTS_FAILURES.load(Relaxed)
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
            Reply::Event { event, .. } if event.message != self.last_note => {
                let is_ours = event.job.is_none() || event.job == self.job;
                return is_ours.then(|| format!("{}: {}", subject(event), event.message));
            }
            _ => {}
        }
        None
    }
}

/// What an event is about: a job, a host or the head.
pub fn subject(event: &Event) -> String {
    match (event.job, &event.host) {
        (Some(job), _) => format!("job {job}"),
        (None, Some(host)) => host.clone(),
        (None, None) => "head".into(),
    }
}
