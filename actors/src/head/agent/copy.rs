//! Copies this rlaunch into a host's cache, with nothing but a shell there.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::OnceLock;

use bytes::Bytes;
use rlaunch_wire::job::ExitStatus;

use super::command::{quote, quote_path, words};
use crate::os;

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

pub(super) fn own_binary() -> io::Result<Bytes> {
    static BINARY: OnceLock<Bytes> = OnceLock::new();
    if BINARY.get().is_none() {
        let _ = BINARY.set(std::fs::read(os::OWN_BINARY)?.into());
    }
    Ok(BINARY.get().cloned().unwrap_or_default())
}

pub(super) fn line(cache: &Path, bytes: usize) -> OsString {
    let script = quote(Vec::from_iter(SCRIPT.lines().map(str::trim)).join(" "));
    let facts = format!("{} '{}' {bytes}", os::build_id(), machine());
    words(["exec sh -c".as_ref(), &script, "sh".as_ref(), &quote_path(cache), facts.as_ref()])
}

fn machine() -> String {
    let machine = nix::sys::utsname::uname().map(|names| names.machine().to_owned());
    format!("Linux {}", machine.unwrap_or_default().display())
}

/// `None` unless the script itself has refused. `said` is the last that it printed.
pub(super) fn explain(status: &ExitStatus, said: &[String], cache: &Path) -> Option<String> {
    let (cache, last, said) =
        (cache.display(), said.last().map_or("", |line| line), said.join("\n"));
    let own_build =
        "build rlaunch there, and set launch.binary to a path that each host has its own at";
    let why = match *status {
        ExitStatus::Code(OTHER_MACHINE) => {
            format!("it is {last}, and this rlaunch is built for {}\n{own_build}", machine())
        }
        ExitStatus::Code(CANNOT_RUN) if said.contains("Permission denied") => format!(
            "a copy of rlaunch cannot run from {cache}, which may be mounted noexec\n\
             set launch.cache to a directory that allows programs"
        ),
        ExitStatus::Code(CANNOT_RUN) if said.contains("GLIBC_") => {
            let needed = said
                .split(['`', '\''])
                .rfind(|word| word.starts_with("GLIBC_"))
                .unwrap_or_default();
            format!(
                "its libc is older than the {needed} that this rlaunch needs\nbuild rlaunch on the oldest host"
            )
        }
        ExitStatus::Code(CANNOT_RUN) => {
            format!("a copy of this rlaunch cannot run there\n{said}\n{own_build}")
        }
        ExitStatus::Code(NO_CACHE) => format!(
            "rlaunch cannot be copied into {cache}\n{last}\nmake room there, or set launch.cache"
        ),
        _ => return None,
    };
    Some(why)
}
