//! Where the state directory is, and that no other user can reach it.

use std::ffi::OsString;
use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access, geteuid};

/// The environment variable that names the state directory.
pub const VARIABLE: &str = "RLAUNCH_STATE_DIR";

const PRIVATE_MODE: u32 = 0o700;
/// The bits of a mode that let the group or others write, and that let them do anything.
const OTHERS_WRITE: u32 = 0o022;
const OTHERS_ANY: u32 = 0o077;
const ROOT: u32 = 0;

/// The state directory that this process's environment leads to, or `None` for the usual one in /tmp.
pub fn chosen() -> Option<OsString> {
    let path = from_environment().or_else(in_place_of_read_only_tmp)?;
    Some(path.into_os_string())
}

/// The state directory that the user has named.
pub fn from_environment() -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(VARIABLE)?).ok()
}

fn in_place_of_read_only_tmp() -> Option<PathBuf> {
    if access("/tmp", AccessFlags::W_OK).is_ok() {
        return None;
    }
    std::path::absolute(std::env::temp_dir().join(default_name())).ok()
}

fn default_name() -> String {
    format!("rlaunch-{}", geteuid())
}

/// The path for what [`chosen`] has returned, here or on another host.
pub(crate) fn path_or_default(chosen: Option<OsString>) -> PathBuf {
    match chosen {
        Some(path) => path.into(),
        None => Path::new("/tmp").join(default_name()),
    }
}

/// Opens a directory, which is made if need be. It is refused if another user could have written to it.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(PRIVATE_MODE).create(path)?;
    let handle = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;

    let link = path.symlink_metadata()?;
    let directory = handle.metadata()?;
    let me = geteuid().as_raw();
    let is_link_trusted = link.uid() == me || link.uid() == ROOT;
    if directory.uid() != me || !is_link_trusted {
        return Err(io::Error::other("it belongs to another user"));
    }
    if directory.mode() & OTHERS_WRITE != 0 {
        return Err(io::Error::other("other users can write to it"));
    }

    // What `mkdir` made for the user has never been open to tampering, so it can just be closed.
    if directory.mode() & OTHERS_ANY != 0 {
        handle.set_permissions(Permissions::from_mode(PRIVATE_MODE))?;
    }
    Ok(handle)
}
