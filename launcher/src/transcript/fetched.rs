//! Stores the files that hosts send back, each host's in a directory of its name.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use nix::fcntl::OFlag;
use rlaunch_actors::os::describe;
use rlaunch_wire::output::{Fetched, FilePiece};
use rlaunch_wire::{AttemptId, frame};

pub(super) fn store(
    root: &Path,
    host: &str,
    attempt: AttemptId,
    mut frame: &[u8],
) -> io::Result<()> {
    let Fetched { directory, path, piece } = frame::read(&mut frame)?;
    let inner = [Path::new(host), path.as_ref()];
    let stored = piece
        .map_err(io::Error::other)
        .and_then(|piece| write(&make_way(root, inner)?, attempt, piece));
    stored.map_err(|error| {
        let (path, why, directory) = (path.display(), describe(&error), directory.display());
        io::Error::other(format!(
            "cannot fetch {path} from {host}: {why}\nthe results stay in {directory} there"
        ))
    })
}

/// Makes the file's directories. Neither a name nor a link on the way can lead out of `root`.
fn make_way(root: &Path, inner: [&Path; 2]) -> io::Result<PathBuf> {
    let is_plain = |path: &&Path| {
        path.file_name().is_some() && path.components().all(|it| matches!(it, Component::Normal(_)))
    };
    if !inner.iter().all(is_plain) {
        return Err(io::Error::other("its path leads out of the directory"));
    }
    let mut path = root.to_owned();
    for (depth, name) in inner.into_iter().flatten().enumerate() {
        match fs::create_dir(&path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            Err(_) if depth > 0 && path.is_symlink() => {
                return Err(io::Error::other(format!("{} is a link", path.display())));
            }
            _ => path.push(name),
        }
    }
    Ok(path)
}

/// A file gets its name only when it is whole and on the disk, since its host then removes its own.
fn write(
    path: &Path,
    attempt: AttemptId,
    FilePiece { offset, bytes, mode }: FilePiece,
) -> io::Result<()> {
    let partial =
        path.with_file_name(format!(".rlaunch-partial-{}-{}", attempt.job, attempt.serial));
    let mut options = File::options();
    options.write(true).create(offset == 0).truncate(offset == 0).mode(0o600);
    let file = options.custom_flags(OFlag::O_NOFOLLOW.bits()).open(&partial)?;
    file.write_all_at(&bytes, offset).inspect_err(|_| _ = fs::remove_file(&partial))?;
    let Some(mode) = mode else { return Ok(()) };
    file.set_permissions(Permissions::from_mode(mode & 0o777))?;
    file.sync_data()?;
    fs::rename(partial, path)
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::JobId;

    use super::*;

    #[test]
    fn nothing_that_a_host_sends_is_written_outside_the_directory() {
        let outside = tempfile::tempdir().unwrap();
        let (root, target) = (outside.path().join("root"), outside.path().join("target"));
        fs::create_dir_all(root.join("h")).unwrap();
        std::os::unix::fs::symlink(outside.path(), root.join("h/door")).unwrap();
        std::os::unix::fs::symlink(&target, root.join("h/file")).unwrap();
        let send = |host, path: &str| {
            let piece = Ok(FilePiece { offset: 0, bytes: "x".into(), mode: Some(0o4755) });
            let frame =
                frame::encode(&Fetched { directory: "/d".into(), path: path.into(), piece });
            store(&root, host, AttemptId { serial: 1, job: JobId(1) }, &frame).is_ok()
        };
        for path in
            ["../../target", "a/../../../target", target.to_str().unwrap(), "door/target", "", "."]
        {
            assert!(!send("h", path), "{path}");
        }
        assert!(!send("..", "target") && send("h", "file") && send("h", "a/b"));
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
        assert_eq!(root.join("h/file").symlink_metadata().unwrap().permissions().mode(), 0o100755);
    }
}
