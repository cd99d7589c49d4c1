//! Sees to a part's files once its ranks have ended: sends those that the job fetches, as the last
//! of its output, and says what else is in the folder of preloaded files. The tasks of a list have
//! theirs sent as they end, which is the work of `collector`.

mod collector;
mod selection;

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures_util::future::LocalBoxFuture;
use rlaunch_core::daemon::JobInput;
use rlaunch_os as os;
use rlaunch_wire::job::{JobKind, JobSpec, Purpose, StartError};
use rlaunch_wire::results::{Directories, Entry, FetchSummary, Fetched, FilePiece, FileTime};
use tokio::sync::{mpsc, watch};

use self::collector::Collector;
pub(in crate::daemon) use self::collector::TryWatch;
use self::selection::{Selection, is_absence};
use crate::daemon::inventory::Stamp;
use crate::daemon::prepare::{Folder, Preparer};
use crate::daemon::processes::{Programs, start_error};
use crate::daemon::reporter::Reporter;
use crate::driver::off_thread;

/// As large as a piece of a preloaded file: a quarter of the largest output window.
const PIECE_BYTES: u64 = 256 << 10;
/// Of the files that cannot be read, the user is told of this many.
const PROBLEMS_TOLD: usize = 3;

/// The files of one part.
pub(in crate::daemon) struct Fetch {
    patterns: Vec<String>,
    /// Where the ranks have started.
    directories: BTreeSet<PathBuf>,
    /// The folder of preloaded files.
    folder: Option<Folder>,
    /// Set if the part runs tasks, and they fetch.
    collector: Option<Collector>,
}

impl Fetch {
    /// `None` if the job neither fetches nor preloads.
    pub fn of(spec: &JobSpec) -> Option<Self> {
        let needs = &spec.launch.needs;
        let has_files = needs.fetches() || needs.preload.is_some();
        if !has_files {
            return None;
        }
        let kind = spec.launch.kind;
        let runs_tasks = kind.has_executors() || kind == JobKind::Ranks(Purpose::Task);
        Some(Self {
            patterns: needs.fetch.clone(),
            directories: BTreeSet::new(),
            folder: None,
            collector: (runs_tasks && needs.fetches())
                .then(|| Collector::new(kind.has_executors())),
        })
    }

    /// What an executor must tell of its tries. `None` if their files are not fetched.
    pub fn try_watch(&self) -> Option<TryWatch> {
        self.collector.as_ref().map(Collector::try_watch)
    }

    /// For just before the ranks start, so that the head can name the place if this host is lost.
    /// If it returns a future, nothing may start until that is ready.
    pub fn begin(
        &mut self,
        programs: &Programs,
        preparer: &Preparer,
        reporter: &Reporter,
        throttled: watch::Receiver<bool>,
    ) -> Option<LocalBoxFuture<'static, Result<(), StartError>>> {
        self.folder = preparer.folder(reporter.id.job);
        self.directories =
            programs.values().flatten().map(|program| program.directory.clone()).collect();
        let first_directory = self.directories.first()?;
        let folder = self.folder.as_ref().map(|folder| folder.path.clone().into());
        let mut fetch_from = Vec::new();
        if !self.patterns.is_empty() {
            fetch_from.extend(self.directories.iter().map(Into::into));
        }
        reporter.tell(JobInput::Directories(Directories { folder, fetch_from }));

        // A list has one program, and so one directory.
        let watching = self.collector.as_mut()?.start(
            first_directory.clone(),
            self.patterns.clone(),
            self.folder.clone(),
            reporter.clone(),
            throttled,
        );
        Some(Box::pin(async { watching.await.map_err(start_error::no_thread) }))
    }

    /// False if no rank could start.
    pub fn has_begun(&self) -> bool {
        !self.directories.is_empty()
    }

    /// For when the ranks have ended. It waits while the part's output is throttled.
    pub async fn run(mut self, reporter: Reporter, throttled: watch::Receiver<bool>) {
        if let Some(collector) = self.collector.take() {
            collector.finish().await;
        } else if !self.patterns.is_empty() {
            let summary = self.send_files(&reporter, throttled).await;
            reporter.tell(JobInput::FilesSent(summary));
        }
        if let Some(folder) = self.folder
            && let Ok(survey) = off_thread(move || folder.survey()).await
        {
            reporter.tell(JobInput::FolderSurveyed(survey));
        }
    }

    async fn send_files(
        &self,
        reporter: &Reporter,
        mut throttled: watch::Receiver<bool>,
    ) -> FetchSummary {
        let (messages, mut ready) = mpsc::channel(1);
        let reader = Reader { messages, sent: Sent::default() };
        let directories = self.directories.clone();
        let patterns = self.patterns.clone();
        let reading = off_thread(move || reader.read_all(&directories, &patterns));
        let sending = async {
            while let Some(message) = ready.recv().await {
                let _ = throttled.wait_for(|&throttled| !throttled).await;
                reporter.tell_and_wait(JobInput::Fetched(message)).await;
            }
        };
        let (read, ()) = tokio::join!(reading, sending);

        match read {
            Ok(Sent { summary, stamps }) => {
                if let Some(folder) = &self.folder {
                    folder.note_sent(reporter.id, stamps);
                }
                summary
            }
            Err(error) => {
                let problem = format!("any file: {}", os::diagnose(&error));
                FetchSummary { matched: Vec::new(), problems: vec![problem] }
            }
        }
    }
}

/// Reads the files on a thread of its own. One that it cannot read does not keep the others back.
struct Reader {
    messages: mpsc::Sender<Fetched>,
    sent: Sent,
}

#[derive(Default)]
struct Sent {
    summary: FetchSummary,
    /// Each file as it was before it was read.
    stamps: Vec<Stamp>,
}

impl Reader {
    fn read_all(mut self, directories: &BTreeSet<PathBuf>, patterns: &[String]) -> Sent {
        // All are listed first: on the front end's machine, what is fetched may land among them.
        let mut selections = Vec::new();
        for directory in directories {
            let mut selection = Selection::default();
            for (pattern, index) in patterns.iter().zip(0..) {
                if selection.add_matches(directory, pattern) {
                    self.sent.summary.matched.push(index);
                }
            }
            selections.push((directory, selection));
        }
        for (directory, selection) in &selections {
            self.send_selection(directory, selection);
        }
        let _ = self.messages.blocking_send(Fetched::End);
        self.sent
    }

    fn send_selection(&mut self, top: &Path, selection: &Selection) {
        for (path, error) in &selection.errors {
            self.note_problem(top, path, error);
        }
        let links = selection.links.iter().filter(|link| !selection.is_followed(link));
        self.send_each(top, selection.files.iter(), Self::send_file);
        self.send_each(top, links, Self::send_link);
        self.send_each(top, selection.directories.iter().rev(), Self::send_directory);
    }

    fn send_each<'a>(
        &mut self,
        top: &Path,
        paths: impl Iterator<Item = &'a PathBuf>,
        send: fn(&Self, &Path, &Path) -> io::Result<Stamp>,
    ) {
        for path in paths {
            if self.messages.is_closed() {
                return;
            }
            match send(self, top, path) {
                Ok(stamp) => self.sent.stamps.push(stamp),
                Err(error) => {
                    self.note_problem(top, path, &error);
                    continue;
                }
            }
            // A link that was followed has come back too, as what it leads to.
            if let Ok(link) = path.symlink_metadata()
                && link.is_symlink()
            {
                self.sent.stamps.push(Stamp::of(&link));
            }
        }
    }

    fn send_file(&self, top: &Path, path: &Path) -> io::Result<Stamp> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        let transfer = os::random_seed();
        // An empty file has one piece too.
        for offset in (0..metadata.len().max(1)).step_by(PIECE_BYTES as usize) {
            let piece = read_piece(&mut file, &metadata, transfer, offset)?;
            self.send(top, path, Entry::File(piece))?;
        }
        Ok(Stamp::of(&metadata))
    }

    fn send_link(&self, top: &Path, path: &Path) -> io::Result<Stamp> {
        let metadata = path.symlink_metadata()?;
        self.send(top, path, Entry::Link(fs::read_link(path)?.into()))?;
        Ok(Stamp::of(&metadata))
    }

    fn send_directory(&self, top: &Path, path: &Path) -> io::Result<Stamp> {
        let metadata = path.metadata()?;
        let modified = FileTime::modified(&metadata);
        self.send(top, path, Entry::Directory { mode: metadata.mode(), modified })?;
        Ok(Stamp::of(&metadata))
    }

    fn send(&self, top: &Path, path: &Path, entry: Entry) -> io::Result<()> {
        let path = path.strip_prefix(top).unwrap_or(path).into();
        let message = Fetched::Entry { directory: top.into(), path, entry };
        self.messages.blocking_send(message).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn note_problem(&mut self, top: &Path, path: &Path, error: &io::Error) {
        if is_absence(error) {
            return;
        }
        let why = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it became shorter while it was read".to_owned(),
            _ => os::diagnose(error),
        };
        let problem = format!("{}: {why}", path.strip_prefix(top).unwrap_or(path).display());
        let problems = &mut self.sent.summary.problems;
        if problems.len() < PROBLEMS_TOLD && !problems.contains(&problem) {
            problems.push(problem);
        }
    }
}

/// Reads the file's next piece, which begins at `offset`. `metadata` is as of the transfer's start.
fn read_piece(
    file: &mut File,
    metadata: &Metadata,
    transfer: u64,
    offset: u64,
) -> io::Result<FilePiece> {
    let mut bytes = vec![0; PIECE_BYTES.min(metadata.len() - offset) as usize];
    file.read_exact(&mut bytes)?;
    Ok(FilePiece {
        transfer,
        offset,
        bytes: bytes.into(),
        file_bytes: metadata.len(),
        mode: metadata.mode(),
        modified: FileTime::modified(metadata),
        changed: FileTime::changed(metadata),
        revises: None,
    })
}
