//! Writes the `log` crate's records to standard error, which is the DVM's log file unless the head
//! belongs to a command in the foreground. A log is never worth failing for.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use log::{LevelFilter, Log, Metadata, Record};

const LEVEL_VARIABLE: &str = "RLAUNCH_LOG";
/// About 30,000 lines, and short enough to copy between two leases.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// It leads to the log file even after that has been made anew, or in another directory.
const STDERR: &str = "/proc/self/fd/2";

struct Logger {
    has_file: bool,
}

/// For a DVM's first process. The heads that it forks inherit the logger.
pub(super) fn install(has_file: bool, is_standing: bool) {
    let default = match (has_file, is_standing) {
        (false, _) => LevelFilter::Error,
        // An empty log is removed, so a detached job that meets no trouble leaves no file.
        (true, false) => LevelFilter::Warn,
        (true, true) => LevelFilter::Info,
    };
    let chosen = std::env::var(LEVEL_VARIABLE).ok().filter(|word| !word.is_empty());
    let level = chosen.as_deref().map_or(Ok(default), str::parse);
    let _ = log::set_boxed_logger(Box::new(Logger { has_file }));
    log::set_max_level(*level.as_ref().unwrap_or(&default));
    if let (Some(word), Err(_)) = (chosen, level) {
        log::error!("{LEVEL_VARIABLE}={word} is ignored: expected off, error, warn, info or debug");
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("rlaunch")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = record.level().as_str().to_ascii_lowercase();
        let message = record.args().to_string().replace('\n', "; ");
        let mut stderr = io::stderr().lock();
        let line = if self.has_file {
            let _ = rotate_if_full(Path::new(STDERR));
            format!("{} {level} {message}\n", humantime::format_rfc3339_millis(SystemTime::now()))
        } else {
            format!("rlaunch: {level}: {message}\n")
        };
        let _ = stderr.write_all(line.as_bytes());
    }

    fn flush(&self) {}
}

/// Copies the log to `NAME.log.1` and empties it. After a rename, the keeper and the output writers, which
/// have it open too, would go on writing to the older file.
fn rotate_if_full(link: &Path) -> io::Result<()> {
    let log = fs::metadata(link)?;
    if log.len() < MAX_FILE_BYTES {
        return Ok(());
    }
    // A file that has been deleted has no name to put a copy beside.
    if log.nlink() > 0 {
        // On a full disk the copy fails, and the bound matters more.
        let _ = fs::copy(link, fs::read_link(link)?.with_added_extension("1"));
    }
    File::options().write(true).open(link)?.set_len(0)
}
