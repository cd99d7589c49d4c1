//! Writes a job's preloaded files into a folder of its own, and removes that afterwards.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix::Recipient;
use bytes::Bytes;
use rlaunch_core::daemon::{DaemonInput, ResourceInput};
use rlaunch_core::text::size;
use rlaunch_wire::AttemptId;
use rlaunch_wire::job::JobSpec;
use rlaunch_wire::needs::{FileKind, Preload, PreloadedFile};
use tokio::sync::{mpsc, oneshot, watch};

use super::results;
use crate::daemon::environment;
use crate::daemon::scratch::Scratch;
use crate::driver::{Feed, off_thread};
use crate::{os, preload};

type Completion = Option<Result<PathBuf, String>>;

/// A thread that lives as long as the folder.
pub(super) struct Download {
    preload: Arc<Preload>,
    pieces: mpsc::UnboundedSender<Bytes>,
    completion: watch::Receiver<Completion>,
    /// The attempts whose files are not known to be stored.
    pub unfetched: watch::Sender<BTreeSet<AttemptId>>,
    /// With a warning, once the folder is gone.
    removed: oneshot::Receiver<Option<String>>,
}

impl Download {
    pub fn start(
        spec: &JobSpec,
        mut preload: Preload,
        daemon: Recipient<Feed<DaemonInput>>,
    ) -> io::Result<Self> {
        let (job, listed) = (spec.id.job, Arc::new(preload.clone()));
        let temporary = environment::of_program(spec, &spec.launch.programs[0], &[])
            .remove(OsStr::new("TMPDIR"));
        let (pieces, mut arrivals) = mpsc::unbounded_channel();
        let (complete, completion) = watch::channel(None);
        let (unfetched, still_unfetched) = watch::channel(BTreeSet::new());
        let patterns = spec.launch.needs.fetch.clone();
        let tell = move |input| daemon.do_send(Feed(DaemonInput::Resources(job, input)));
        let keep_folder = move || {
            preload.directory =
                preload.directory.or(temporary.filter(|path| Path::new(path).is_dir()));
            let pieces = std::iter::from_fn(|| arrivals.blocking_recv());
            match receive(&preload, pieces, || tell(ResourceInput::Stored)) {
                Ok(folder) => {
                    let (scratch, path) = folder?;
                    if !patterns.is_empty() {
                        scratch.disown_preload_dir();
                    }
                    complete.send_replace(Some(Ok(path.clone())));
                    while arrivals.blocking_recv().is_some() {}
                    let is_fetched = still_unfetched.borrow().is_empty();
                    results::settle(&path, &preload, &patterns, is_fetched)
                }
                Err(why) => {
                    tell(ResourceInput::Discarded);
                    complete.send_replace(Some(Err(why)));
                    None
                }
            }
        };
        let (finish, removed) = oneshot::channel();
        std::thread::Builder::new().spawn(move || finish.send(keep_folder()))?;
        Ok(Self { preload: listed, pieces, completion, unfetched, removed })
    }

    pub fn store(&self, piece: Bytes) {
        let _ = self.pieces.send(piece);
    }

    /// Resolves to the folder, once all is in it.
    pub fn completion(&self) -> impl Future<Output = Result<PathBuf, String>> + use<> {
        let mut completion = self.completion.clone();
        async move {
            let outcome = completion.wait_for(Option::is_some).await.ok().and_then(|c| c.clone());
            outcome.unwrap_or(Err("its preloaded files were given up".into()))
        }
    }

    /// From this host's copy, for another host.
    pub fn read(&self, number: u64) -> impl Future<Output = Result<Bytes, String>> + use<> {
        let (files, folder) = (self.preload.clone(), self.completion());
        async move {
            let folder = folder.await?;
            let piece =
                off_thread(move || preload::read(&files, number, |file| folder.join(&file.name)));
            piece.await.map_err(|error| os::diagnose(&error))?
        }
    }

    /// May return a warning.
    pub async fn remove(self) -> Option<String> {
        drop(self.pieces);
        self.removed.await.ok()?
    }
}

/// `None` if the pieces end before the files do.
fn receive(
    preload: &Preload,
    mut pieces: impl Iterator<Item = Bytes>,
    stored: impl Fn(),
) -> Result<Option<(Scratch, PathBuf)>, String> {
    let parent = preload.directory.clone().map_or_else(std::env::temp_dir, PathBuf::from);
    let explain = |error: io::Error| {
        let (all, parent, why) = (size(preload.bytes()), parent.display(), os::describe(&error));
        format!(
            "cannot store {all} of preloaded files in {parent}: {why}\n\
             make room there, or set preload.directory"
        )
    };
    let mut scratch = Scratch::new("")
        .map_err(|error| format!("cannot use /dev/shm: {}", os::describe(&error)))?;
    let folder = scratch.add_preload_dir(&parent).map_err(explain)?;
    let Some(mut piece) = pieces.next() else { return Ok(None) };
    for PreloadedFile { source, name, bytes, mode, crc32, kind } in &preload.files {
        match kind {
            // Its owner must be able to fill it, and to remove it.
            FileKind::Directory => fs::create_dir(folder.join(name))
                .and_then(|()| {
                    fs::set_permissions(folder.join(name), Permissions::from_mode(mode | 0o700))
                })
                .map_err(explain)?,
            FileKind::Link(target) => symlink(target, folder.join(name)).map_err(explain)?,
            FileKind::Plain => {}
        }
        if *kind != FileKind::Plain {
            continue;
        }
        let mut file = File::create_new(folder.join(name)).map_err(explain)?;
        let (mut left, mut checksum) = (*bytes, crc32fast::Hasher::new());
        while left > 0 {
            if piece.is_empty() {
                stored();
                let Some(next) = pieces.next() else { return Ok(None) };
                piece = next;
            }
            let own = piece.split_to(left.min(piece.len() as u64) as usize);
            file.write_all(&own).map_err(explain)?;
            checksum.update(&own);
            left -= own.len() as u64;
        }
        if checksum.finalize() != *crc32 {
            return Err(format!(
                "{} arrived with the wrong checksum\nit must not change until the job has ended",
                source.display()
            ));
        }
        file.set_permissions(Permissions::from_mode(*mode)).map_err(explain)?;
    }
    stored();
    Ok(Some((scratch, folder)))
}
