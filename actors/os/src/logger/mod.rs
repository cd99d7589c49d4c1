//! The one logger behind the `log` crate's macros, in every process of rlaunch. The process's [`Role`]
//! decides where a line goes and how it looks. A log is never worth failing for, so errors are dropped.
//!
//! | Process | Writes to | A line |
//! |---|---|---|
//! | A command | The user's standard error | `rlaunch: TEXT` |
//! | The head of a job in the foreground | The same | `rlaunch: error: TEXT` |
//! | Any other head, and its keeper | `DVM.log` in the state directory | `TIME warn TEXT` |
//! | A daemon and its keeper | `DVM@HOST.log` there | `TIME [PID] warning: TEXT` |

mod head_log;
mod host_log;
mod user;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use log::{Level, LevelFilter, Log, Metadata, Record};

pub use self::host_log::HostLog;
pub use self::user::say;

/// Sets a head's level.
const LEVEL_VARIABLE: &str = "RLAUNCH_LOG";
/// How long a daemon's lines wait unless a warning follows, so that a short job which goes well
/// touches no disk.
const WRITE_DELAY: Duration = Duration::from_millis(500);

/// What kind of process this is.
#[derive(Clone)]
pub enum Role {
    /// What the user has typed. `-q` and `-v` change the level, with `log::set_max_level`.
    Command,
    /// A head or its keeper.
    Head {
        /// Standard error is a log file, and not the user's.
        has_file: bool,
        /// The DVM outlives its jobs.
        is_standing: bool,
    },
    /// A daemon or its keeper.
    Host(HostLog),
}

impl Role {
    fn default_level(&self) -> LevelFilter {
        match self {
            Self::Command => LevelFilter::Warn,
            Self::Head { has_file: false, .. } => LevelFilter::Error,
            // An empty log is removed, so a detached job that meets no trouble leaves no file.
            Self::Head { is_standing: false, .. } => LevelFilter::Warn,
            Self::Head { .. } | Self::Host(_) => LevelFilter::Info,
        }
    }
}

struct State {
    role: Role,
    /// A host's lines that have yet to be written.
    unwritten: String,
    /// See [`write_later`].
    schedule_flush: Option<Box<dyn Fn(Duration) + Send>>,
}

/// The lock is never held during a write, so a slow disk holds up only the thread that writes.
static STATE: Mutex<State> =
    Mutex::new(State { role: Role::Command, unwritten: String::new(), schedule_flush: None });

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Call it again in a forked process that takes another role.
pub fn install(role: Role) {
    let is_head = matches!(role, Role::Head { .. });
    log::set_max_level(role.default_level());
    state().role = role;
    let _ = log::set_logger(&Logger);

    if is_head {
        apply_level_variable();
    }
}

fn apply_level_variable() {
    let word = std::env::var(LEVEL_VARIABLE).unwrap_or_default();
    if let Ok(level) = word.parse() {
        log::set_max_level(level);
    } else if !word.is_empty() {
        log::error!("{LEVEL_VARIABLE}={word} is ignored: expected off, error, warn, info or debug");
    }
}

/// For a daemon, whose main thread must not wait for a disk. From now on lines are kept, and
/// `schedule_flush` must have another thread call [`flush`] after the delay that it is given. It may
/// not log.
pub fn write_later(schedule_flush: impl Fn(Duration) + Send + 'static) {
    state().schedule_flush = Some(Box::new(schedule_flush));
}

/// Undoes [`write_later`]: each line is written before its macro returns.
pub fn write_at_once() {
    state().schedule_flush = None;
}

/// Writes the lines that have been kept for the host's log.
pub fn flush() {
    let mut state = state();
    let lines = std::mem::take(&mut state.unwritten);
    let role = state.role.clone();
    drop(state);

    if let Role::Host(file) = role
        && !lines.is_empty()
    {
        let _ = file.append(&lines);
    }
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("rlaunch")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = record.level();
        let text = record.args().to_string();
        let role = state().role.clone();
        match role {
            Role::Command => say(&text),
            Role::Head { has_file: false, .. } => {
                user::write(&format!("rlaunch: {}: {}\n", name_of(level), on_one_line(&text)))
            }
            Role::Head { has_file: true, .. } => {
                let line = format!("{} {} {}\n", timestamp(), name_of(level), on_one_line(&text));
                head_log::append(&line);
            }
            Role::Host(_) => log_on_host(level, &text),
        }
    }

    fn flush(&self) {
        flush();
    }
}

fn log_on_host(level: Level, text: &str) {
    let is_warning = level <= Level::Warn;
    let mark = if is_warning { host_log::WARNING } else { "" };
    let line = format!("{} [{}] {mark}{}\n", timestamp(), std::process::id(), on_one_line(text));

    let mut state = state();
    let is_first = state.unwritten.is_empty();
    state.unwritten.push_str(&line);
    let Some(schedule_flush) = &state.schedule_flush else {
        drop(state);
        return flush();
    };
    if is_warning {
        schedule_flush(Duration::ZERO);
    } else if is_first {
        schedule_flush(WRITE_DELAY);
    }
}

fn timestamp() -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_millis(SystemTime::now())
}

fn name_of(level: Level) -> String {
    level.as_str().to_ascii_lowercase()
}

fn on_one_line(text: &str) -> String {
    text.replace('\n', "; ")
}
