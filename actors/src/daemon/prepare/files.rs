//! Writes a job's preloaded files into a folder of its own, and gives that up afterwards.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix::Recipient;
use bytes::Bytes;
use rlaunch_core::daemon::{DaemonInput, ResourceInput};
use rlaunch_core::text::size;
use rlaunch_os as os;
use rlaunch_wire::job::JobSpec;
use rlaunch_wire::needs::{FileKind, Preload, PreloadedFile};
use rlaunch_wire::results::{FileSample, Survey};
use rlaunch_wire::{AttemptId, JobId};
use tokio::sync::{mpsc, oneshot, watch};

use crate::daemon::environment;
use crate::daemon::inventory::{Inventory, Stamp};
use crate::daemon::scratch::Scratch;
use crate::driver::{Feed, off_thread};
use crate::preload;

/// `None` while pieces are still to come.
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
    /// Whether the user has the file as it is, having preloaded it or fetched it.
    pub fn is_safe(&self, file: Stamp) -> bool {
        self.copies.borrow().safe.has(file)
    }

    /// The attempt has sent these files back.
    pub fn note_sent(&self, attempt: AttemptId, files: Vec<Stamp>) {
        self.copies.send_modify(|copies| {
            copies.in_transit.insert(attempt, files);
        });
    }

    /// What the attempt has sent back is now safe.
    pub fn note_stored(&self, attempt: AttemptId) {
        self.copies.send_modify(|copies| {
            if let Some(files) = copies.in_transit.remove(&attempt) {
                copies.safe.add(files);
            }
        });
    }

    /// Looks for results that are only here, and blocks meanwhile. What is in transit counts as fetched, since the head knows if it is not.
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
    /// What the thread returns: the folder, if that stays.
    ended: oneshot::Receiver<Option<PathBuf>>,
}

impl Download {
    pub fn start(
        spec: &JobSpec,
        preload: Preload,
        daemon: Recipient<Feed<DaemonInput>>,
    ) -> io::Result<Self> {
        let preload = Arc::new(preload);
        let mut env = environment::of_program(spec, &spec.launch.programs[0], &[]);
        let (pieces, arrivals) = mpsc::unbounded_channel();
        let (complete, completion) = watch::channel(None);
        let writer = FolderWriter {
            job: spec.id.job,
            preload: preload.clone(),
            tmpdir: env.remove(OsStr::new("TMPDIR")),
            arrivals,
            piece: Bytes::new(),
            daemon,
        };
        let (end, ended) = oneshot::channel();
        std::thread::Builder::new().spawn(move || end.send(writer.run(&complete)))?;
        Ok(Self { preload, pieces, completion, ended })
    }

    pub fn store(&self, piece: Bytes) {
        let _ = self.pieces.send(piece);
    }

    /// `None` until all files are in the folder.
    pub fn folder(&self) -> Option<Folder> {
        self.completion.borrow().clone()?.ok()
    }

    /// Resolves to the folder, once all files are in it.
    pub fn completion(&self) -> impl Future<Output = Result<PathBuf, String>> + use<> {
        let mut completion = self.completion.clone();
        async move {
            let Ok(outcome) = completion.wait_for(Option::is_some).await else {
                return Err("its preloaded files were given up".into());
            };
            let folder = outcome.clone().expect("it has waited for one")?;
            Ok(folder.path)
        }
    }

    /// Reads a piece from this host's copy, for another host.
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

/// The state of a [`Download`]'s thread.
struct FolderWriter {
    job: JobId,
    preload: Arc<Preload>,
    /// The job's `TMPDIR`, which this host may lack.
    tmpdir: Option<OsString>,
    /// It closes when the job gives the folder up.
    arrivals: mpsc::UnboundedReceiver<Bytes>,
    /// What has yet to be written of the latest piece.
    piece: Bytes,
    daemon: Recipient<Feed<DaemonInput>>,
}

/// Why a folder was not filled.
enum Unfilled {
    GivenUp,
    Io(io::Error),
    /// In words for the user.
    Failed(String),
}

impl From<io::Error> for Unfilled {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl FolderWriter {
    /// Fills the folder, and holds it until it is given up. Returns the folder if that stays.
    fn run(mut self, complete: &watch::Sender<Completion>) -> Option<PathBuf> {
        let parent = self.parent();
        let why = match self.fill(&parent) {
            Ok((scratch, folder)) => {
                complete.send_replace(Some(Ok(folder.clone())));
                return self.hold(scratch, folder);
            }
            Err(Unfilled::GivenUp) => return None,
            Err(Unfilled::Failed(why)) => why,
            Err(Unfilled::Io(error)) => format!(
                "cannot store {} of preloaded files in {}: {}\n\
                 make room there, or set preload.directory",
                size(self.preload.bytes()),
                parent.display(),
                os::describe(&error)
            ),
        };
        self.tell(ResourceInput::Discarded);
        complete.send_replace(Some(Err(why)));
        None
    }

    fn tell(&self, input: ResourceInput) {
        self.daemon.do_send(Feed(DaemonInput::Resources(self.job, input)));
    }

    /// The directory in which to make the folder.
    fn parent(&self) -> PathBuf {
        if let Some(chosen) = &self.preload.directory {
            return chosen.into();
        }
        match &self.tmpdir {
            Some(tmpdir) if Path::new(tmpdir).is_dir() => tmpdir.into(),
            _ => std::env::temp_dir(),
        }
    }

    /// The scratch directory lets a keeper find the folder, should this daemon die.
    fn fill(&mut self, parent: &Path) -> Result<(Scratch, Folder), Unfilled> {
        let mut scratch = Scratch::new("").map_err(|error| {
            Unfilled::Failed(format!("cannot use /dev/shm: {}", os::describe(&error)))
        })?;
        let folder = scratch.add_preload_dir(parent)?;

        let preload = self.preload.clone();
        self.await_piece()?;
        for listed in &preload.files {
            if let Some(file) = create(&folder, listed)? {
                self.write(file, listed)?;
            }
        }
        check_links(&folder, &preload).map_err(Unfilled::Failed)?;
        date_directories(&folder, &preload)?;

        let safe = take_inventory(&folder, &preload)?;
        scratch.record_inventory(&safe);
        // The last piece counts as stored only now that the folder is complete.
        self.tell(ResourceInput::Stored);
        let copies = watch::Sender::new(Copies { safe, in_transit: BTreeMap::new() });
        Ok((scratch, Folder { path: folder, copies }))
    }

    fn await_piece(&mut self) -> Result<(), Unfilled> {
        self.piece = self.arrivals.blocking_recv().ok_or(Unfilled::GivenUp)?;
        Ok(())
    }

    fn write(&mut self, mut file: File, listed: &PreloadedFile) -> Result<(), Unfilled> {
        let mut left = listed.bytes;
        let mut checksum = crc32fast::Hasher::new();
        while left > 0 {
            if self.piece.is_empty() {
                self.tell(ResourceInput::Stored);
                self.await_piece()?;
            }
            let length = left.min(self.piece.len() as u64);
            let bytes = self.piece.split_to(length as usize);
            file.write_all(&bytes)?;
            checksum.update(&bytes);
            left -= length;
        }

        if checksum.finalize() != listed.crc32 {
            return Err(Unfilled::Failed(format!(
                "{} arrived with the wrong checksum\nit must not change until the job has ended",
                listed.source.display()
            )));
        }
        file.set_permissions(Permissions::from_mode(listed.mode))?;
        file.set_modified(listed.modified.into())?;
        Ok(())
    }

    /// Waits until the folder is given up, and then removes it unless it holds results.
    fn hold(mut self, scratch: Scratch, folder: Folder) -> Option<PathBuf> {
        // Or the last piece's memory would be kept for the whole job.
        self.piece = Bytes::new();
        while self.arrivals.blocking_recv().is_some() {}

        let safe = folder.copies.borrow().safe.clone();
        let is_gone = safe.remove_if_safe(&folder.path);
        scratch.disown_preload_dir();
        if is_gone { None } else { Some(folder.path) }
    }
}

/// Makes one entry of the folder. A plain file is returned, to be filled.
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
    // An absolute link is named first, since the others may be broken only because they lead to it.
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

/// Sets the directories' times. That comes once they are full, since each new entry changes a directory's time.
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
