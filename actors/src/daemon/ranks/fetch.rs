//! Sends the files that a job fetches, as the last of its output from this host.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rlaunch_core::daemon::JobInput;
use rlaunch_wire::job::{JobSpec, Share};
use rlaunch_wire::output::{Chunk, Fetched, FilePiece, Stream};
use rlaunch_wire::{Rank, frame};
use tokio::sync::{mpsc, watch};

use crate::daemon::prepare::results;
use crate::daemon::reporter::Reporter;
use crate::os;

const PIECE_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub(super) struct Fetch {
    /// Where the ranks have started.
    pub directory: PathBuf,
    patterns: Vec<String>,
    /// Any of the part's.
    rank: Rank,
}

impl Fetch {
    pub fn of(spec: &JobSpec, share: &Share) -> Option<Self> {
        let (needs, (rank, _)) = (&spec.launch.needs, share.ranks().next()?);
        needs.fetches().then(|| Self {
            directory: PathBuf::new(),
            patterns: needs.fetch.clone(),
            rank,
        })
    }

    pub async fn run(self, reporter: Reporter, mut throttled: watch::Receiver<bool>) {
        let (sender, mut pieces) = mpsc::channel(1);
        let (fetch, failures) = (self.clone(), sender.clone());
        if let Err(error) = std::thread::Builder::new().spawn(move || fetch.read_all(&sender)) {
            let _ = failures.try_send(self.message(&self.directory, Err(error)));
        }
        drop(failures);
        while let Some(fetched) = pieces.recv().await {
            let _ = throttled.wait_for(|&throttled| !throttled).await;
            let bytes = frame::encode(&fetched).into();
            reporter
                .tell_and_wait(JobInput::Output(Chunk {
                    rank: self.rank,
                    stream: Stream::Files,
                    bytes,
                }))
                .await;
        }
    }

    /// All are listed first: on the front end's machine, what is fetched may land among them.
    fn read_all(&self, sender: &mpsc::Sender<Fetched>) -> Option<()> {
        let send = |path: &Path, piece| sender.blocking_send(self.message(path, piece)).ok();
        let matches = self.patterns.iter().flat_map(|it| results::matches(&self.directory, it));
        let (mut files, named) = (BTreeSet::new(), BTreeSet::from_iter(matches));
        let mut pending = Vec::from_iter(named.iter().cloned());
        while let Some(path) = pending.pop() {
            // Any other link to a directory is not followed, since it may lead round in a circle.
            if path.is_file() {
                files.insert(path);
            } else if path.is_dir() && (named.contains(&path) || !path.is_symlink()) {
                match fs::read_dir(&path)
                    .and_then(|all| all.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>())
                {
                    Ok(inner) => pending.extend(inner),
                    Err(error) => send(&path, Err(error))?,
                }
            }
        }
        files.iter().try_for_each(|path| match File::open(path) {
            Ok(file) => pieces(file).try_for_each(|piece| send(path, piece)),
            Err(error) => send(path, Err(error)),
        })
    }

    fn message(&self, path: &Path, piece: io::Result<FilePiece>) -> Fetched {
        let path = path.strip_prefix(&self.directory).unwrap_or(path).into();
        let piece = piece.map_err(|error| os::diagnose(&error));
        Fetched { directory: self.directory.clone().into(), path, piece }
    }
}

fn pieces(file: File) -> impl Iterator<Item = io::Result<FilePiece>> {
    let read = move |offset| {
        let mut bytes = Vec::new();
        let is_last = (&file).take(PIECE_BYTES).read_to_end(&mut bytes)? < PIECE_BYTES as usize;
        let mode = is_last.then(|| file.metadata()).transpose()?.map(|it| it.permissions().mode());
        Ok(FilePiece { offset, bytes: bytes.into(), mode })
    };
    std::iter::successors(Some(read(0)), move |last: &io::Result<FilePiece>| {
        last.as_ref()
            .ok()
            .filter(|last| last.mode.is_none())
            .map(|last| read(last.offset + PIECE_BYTES))
    })
}
