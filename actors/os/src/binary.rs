//! The rlaunch binary that this process runs.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

/// The path of this very program, even if its installed file has since been replaced.
pub const OWN_BINARY: &str = "/proc/self/exe";

const NOTE_OWNER: &[u8] = b"GNU\0";
const NT_GNU_BUILD_ID: u32 = 3;
/// The length of a SHA-1 hash, which linkers use by default.
const BUILD_ID_BYTES: usize = 20;

/// The linker's hash of this binary's content, in hexadecimal. Without one, the release's version.
pub fn build_id() -> &'static str {
    static ID: LazyLock<String> =
        LazyLock::new(|| read_build_id().unwrap_or_else(|| env!("CARGO_PKG_VERSION").into()));
    &ID
}

/// The id is in an ELF note, which linkers put in the file's first page.
fn read_build_id() -> Option<String> {
    let mut page = [0; 4096];
    File::open(OWN_BINARY).ok()?.read_exact(&mut page).ok()?;

    let mut header = Vec::new();
    header.extend((NOTE_OWNER.len() as u32).to_ne_bytes());
    header.extend((BUILD_ID_BYTES as u32).to_ne_bytes());
    header.extend(NT_GNU_BUILD_ID.to_ne_bytes());
    header.extend(NOTE_OWNER);

    let mut windows = page.windows(header.len() + BUILD_ID_BYTES);
    let id = windows.find_map(|note| note.strip_prefix(header.as_slice()))?;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}
