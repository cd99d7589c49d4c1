//! Copies this rlaunch into a host's cache, with nothing but a shell there.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::OnceLock;

use bytes::Bytes;
use rlaunch_core::head::CopyError;
use rlaunch_os as os;
use rlaunch_wire::job::ExitStatus;

use super::command::{quote, quote_path, words};

// The exit codes of `SCRIPT`.
const OTHER_MACHINE: u8 = 91;
const NO_CACHE: u8 = 92;
const CANNOT_RUN: u8 = 93;

/// A copy gets its name only once it is whole and has been seen to run. `ln` leaves one alone that
/// another launch has made meanwhile, which other hosts may be running from a shared home.
///
/// It must stay one line with no single quote, backslash or `!`, for the sake of csh and fish.
const SCRIPT: &str = r#"cache=$1 copy=$1/$2 machine=$3 bytes=$4 draft=; umask 077;
    tidy() { rm -f "$draft"; }; trap tidy EXIT;
    [ "$(uname -sm)" = "$machine" ] || { uname -sm; exit 91; };
    mkdir -p "$cache" && draft=$(mktemp "$cache/draft.XXXXXX") && cat >"$draft" || exit 92;
    [ $(wc -c <"$draft") = $bytes ] || { echo only part of it arrived; exit 1; };
    chmod 700 "$draft" && "$draft" --version >/dev/null || exit 93;
    ln "$draft" "$copy" 2>/dev/null || { [ -O "$copy" ] && cmp -s "$draft" "$copy"; } ||
    mv -f "$draft" "$copy" || exit 92"#;

/// Read once, and shared by all copies.
pub(super) fn own_binary() -> io::Result<Bytes> {
    static BINARY: OnceLock<Bytes> = OnceLock::new();
    if let Some(binary) = BINARY.get() {
        return Ok(binary.clone());
    }
    let binary = Bytes::from(std::fs::read(os::OWN_BINARY)?);
    Ok(BINARY.get_or_init(|| binary).clone())
}

/// The shell line that stores a binary of this many `bytes` from its standard input.
pub(super) fn line(cache: &Path, bytes: usize) -> OsString {
    let script = Vec::from_iter(SCRIPT.lines().map(str::trim)).join(" ");
    let cache = quote_path(cache);
    let other_arguments = format!("{} '{}' {bytes}", os::build_id(), machine());
    words(&[&"exec sh -c", &quote(script), &"sh", &cache, &other_arguments])
}

/// What `uname -sm` prints here.
fn machine() -> String {
    let machine = nix::sys::utsname::uname().map(|names| names.machine().to_owned());
    format!("Linux {}", machine.unwrap_or_default().display())
}

/// `None` unless the script itself has refused. `last_lines` are the last that it printed.
pub(super) fn explain(
    status: &ExitStatus,
    last_lines: &[String],
    cache: &Path,
) -> Option<CopyError> {
    let last_line = last_lines.last().cloned().unwrap_or_default();
    match *status {
        ExitStatus::Code(OTHER_MACHINE) => {
            Some(CopyError::OtherMachine { theirs: last_line, ours: machine() })
        }
        ExitStatus::Code(NO_CACHE) => {
            Some(CopyError::CannotWrite { cache: cache.into(), error: last_line })
        }
        ExitStatus::Code(CANNOT_RUN) => Some(explain_failed_run(last_lines.join("\n"), cache)),
        _ => None,
    }
}

/// `output` is what the shell or the dynamic linker said when the copy was tried.
fn explain_failed_run(output: String, cache: &Path) -> CopyError {
    if output.contains("Permission denied") {
        return CopyError::NotExecutable { cache: cache.into() };
    }
    if !output.contains("GLIBC_") {
        return CopyError::CannotRun { output };
    }
    // The linker says: version `GLIBC_2.34' not found.
    let needed = output.split(['`', '\'']).rfind(|word| word.starts_with("GLIBC_"));
    CopyError::OldLibc { needed: needed.unwrap_or_default().to_owned() }
}
