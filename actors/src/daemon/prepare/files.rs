//! Writes a job's preloaded files into a folder of its own, and gives that up afterwards.

use std::collections::BTreeMap;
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
use rlaunch_wire::results::{FileSample, Survey};
use tokio::sync::{mpsc, oneshot, watch};

use crate::daemon::environment;
use crate::daemon::inventory::{Inventory, Stamp};
use crate::daemon::scratch::Scratch;
use crate::driver::{Feed, off_thread};
use crate::{os, preload};

type Completion = Option<Result<Folder, String>>;

/// A folder that has all the job's preloaded files.
#[derive(Clone)]
pub(in crate::daemon) struct Folder {
    pub path: PathBuf,
    copies: watch::Sender<Copies>,
}

/// Which of a folder's files the user has too.
#[derive(Clone)]
struct Copies {
    safe: Inventory,
    /// What each attempt has sent back, until that is known to be stored.
    in_transit: BTreeMap<AttemptId, Vec<Stamp>>,
}

impl Folder {
    pub fn note_sent(&self, attempt: AttemptId, files: Vec<Stamp>) {
        self.copies.send_modify(|copies| {
            copies.in_transit.insert(attempt, files);
        });
    }

    pub fn note_stored(&self, attempt: AttemptId) {
        self.copies.send_modify(|copies| {
            copies.safe.add(copies.in_transit.remove(&attempt).unwrap_or_default());
        });
    }

    /// It blocks. What is in transit counts as fetched, since the head knows if it is not.
    pub fn survey(&self) -> Survey {
        let Copies { mut safe, in_transit } = self.copies.borrow().clone();
        safe.add(in_transit.into_values().flatten());
        let results = safe.results_in(&self.path);
        let others = results.len().saturating_sub(1) as u64;
        let unsent = results.first().map(|first| FileSample { first: first.into(), others });
        Survey { folder: self.path.clone().into(), unsent }
    }
}

/// A thread that lives as long as the job has the folder.
pub(super) struct Download {
    preload: Arc<Preload>,
    pieces: mpsc::UnboundedSender<Bytes>,
    completion: watch::Receiver<Completion>,
    /// With the folder, if that stays.
    ended: oneshot::Receiver<Option<PathBuf>>,
}

impl Download {
    pub fn start(
        spec: &JobSpec,
        mut preload: Preload,
        daemon: Recipient<Feed<DaemonInput>>,
    ) -> io::Result<Self> {
        let job = spec.id.job;
        let listed = Arc::new(preload.clone());
        let temporary = environment::of_program(spec, &spec.launch.programs[0], &[])
            .remove(OsStr::new("TMPDIR"));
        let (pieces, mut arrivals) = mpsc::unbounded_channel();
        let (complete, completion) = watch::channel(None);
        let tell = move |input| daemon.do_send(Feed(DaemonInput::Resources(job, input)));
        let hold_folder = move || {
            preload.directory =
                preload.directory.or(temporary.filter(|path| Path::new(path).is_dir()));
            let pieces = std::iter::from_fn(|| arrivals.blocking_recv());
            let (scratch, folder) = match receive(&preload, pieces, || tell(ResourceInput::Stored))
            {
                Ok(received) => received?,
                Err(why) => {
                    tell(ResourceInput::Discarded);
                    complete.send_replace(Some(Err(why)));
                    return None;
                }
            };
            complete.send_replace(Some(Ok(folder.clone())));
            while arrivals.blocking_recv().is_some() {}
            let safe = folder.copies.borrow().safe.clone();
            let is_gone = safe.remove_if_safe(&folder.path);
            scratch.disown_preload_dir();
            (!is_gone).then_some(folder.path)
        };
        let (end, ended) = oneshot::channel();
        std::thread::Builder::new().spawn(move || end.send(hold_folder()))?;
        Ok(Self { preload: listed, pieces, completion, ended })
    }

    pub fn store(&self, piece: Bytes) {
        let _ = self.pieces.send(piece);
    }

    /// `None` until all is in it.
    pub fn folder(&self) -> Option<Folder> {
        self.completion.borrow().clone()?.ok()
    }

    /// Resolves to the folder, once all is in it.
    pub fn completion(&self) -> impl Future<Output = Result<PathBuf, String>> + use<> {
        let mut completion = self.completion.clone();
        async move {
            let outcome = completion.wait_for(Option::is_some).await.ok().and_then(|c| c.clone());
            let folder = outcome.ok_or("its preloaded files were given up")??;
            Ok(folder.path)
        }
    }

    /// From this host's copy, for another host.
    pub fn read(&self, number: u64) -> impl Future<Output = Result<Bytes, String>> + use<> {
        let files = self.preload.clone();
        let folder = self.completion();
        async move {
            let folder = folder.await?;
            let piece =
                off_thread(move || preload::read(&files, number, |file| folder.join(&file.name)));
            piece.await.map_err(|error| os::diagnose(&error))?
        }
    }

    /// Returns the folder if it stays, since it holds results.
    pub async fn give_up(self) -> Option<PathBuf> {
        drop(self.pieces);
        self.ended.await.ok()?
    }
}

/// `None` if the pieces end before the files do.
fn receive(
    preload: &Preload,
    mut pieces: impl Iterator<Item = Bytes>,
    stored: impl Fn(),
) -> Result<Option<(Scratch, Folder)>, String> {
    let parent = preload.directory.clone().map_or_else(std::env::temp_dir, PathBuf::from);
    let explain = |error: io::Error| {
        format!(
            "cannot store {} of preloaded files in {}: {}\n\
             make room there, or set preload.directory",
            size(preload.bytes()),
            parent.display(),
            os::describe(&error)
        )
    };
    let mut scratch = Scratch::new("")
        .map_err(|error| format!("cannot use /dev/shm: {}", os::describe(&error)))?;
    let folder = scratch.add_preload_dir(&parent).map_err(explain)?;
    let Some(mut piece) = pieces.next() else { return Ok(None) };
    for listed in &preload.files {
        let Some(mut file) = create(&folder, listed).map_err(explain)? else { continue };
        let mut left = listed.bytes;
        let mut checksum = crc32fast::Hasher::new();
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
        if checksum.finalize() != listed.crc32 {
            return Err(format!(
                "{} arrived with the wrong checksum\nit must not change until the job has ended",
                listed.source.display()
            ));
        }
        file.set_permissions(Permissions::from_mode(listed.mode)).map_err(explain)?;
        file.set_modified(listed.modified.into()).map_err(explain)?;
    }
    check_links(&folder, preload)?;
    date_directories(&folder, preload).map_err(explain)?;
    let safe = take_inventory(&folder, preload).map_err(explain)?;
    scratch.record_inventory(&safe);
    stored();
    let copies = watch::Sender::new(Copies { safe, in_transit: BTreeMap::new() });
    Ok(Some((scratch, Folder { path: folder, copies })))
}

/// Returns a plain file, to be filled.
fn create(folder: &Path, listed: &PreloadedFile) -> io::Result<Option<File>> {
    let path = folder.join(&listed.name);
    match &listed.kind {
        FileKind::Plain => return File::create_new(path).map(Some),
        FileKind::Directory => {
            fs::create_dir(&path)?;
            // Its owner must be able to fill it, and to remove it.
            fs::set_permissions(path, Permissions::from_mode(listed.mode | 0o700))?;
        }
        FileKind::Link { target, .. } => symlink(target, path)?,
    }
    Ok(None)
}

/// A link that led somewhere on the user's machine must do so here.
fn check_links(folder: &Path, preload: &Preload) -> Result<(), String> {
    let mut broken = Vec::new();
    for listed in &preload.files {
        if let FileKind::Link { target, dangles: false } = &listed.kind
            && !folder.join(&listed.name).exists()
        {
            broken.push((&listed.name, Path::new(target)));
        }
    }
    // The others may only lead to one that leads out of the folder.
    let Some((name, target)) = broken.iter().max_by_key(|(_, target)| target.is_absolute()) else {
        return Ok(());
    };
    Err(format!(
        "the preloaded link {} leads to {}, which this host lacks\n\
         give that to --preload too, or put a copy in the link's place",
        name.display(),
        target.display()
    ))
}

/// Only once they are full, since each new entry changes a directory's time.
fn date_directories(folder: &Path, preload: &Preload) -> io::Result<()> {
    for listed in preload.files.iter().filter(|listed| listed.kind == FileKind::Directory) {
        File::open(folder.join(&listed.name))?.set_modified(listed.modified.into())?;
    }
    Ok(())
}

fn take_inventory(folder: &Path, preload: &Preload) -> io::Result<Inventory> {
    let mut inventory = Inventory::default();
    inventory.add([Stamp::of(&folder.metadata()?)]);
    for listed in &preload.files {
        inventory.add([Stamp::of(&folder.join(&listed.name).symlink_metadata()?)]);
    }
    Ok(inventory)
}
