//! `rlaunch ctl attach` and `logs`: shows a detached job's files, and follows them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rlaunch_core::leftovers;
use rlaunch_core::lines::MAX_LINE_BYTES;
use rlaunch_wire::client::{JobStatus, Outcome, Reply};
use rlaunch_wire::output::Stream;
use rlaunch_wire::{JobId, Rank};

use crate::failure::{Failure, say, start_thread};
use crate::outcomes;
use crate::transcript::directory::files;
use crate::transcript::files::naming;
use crate::transcript::left_files;

/// As long as an unfinished line waits anyway. A job of many ranks is looked at less often, so
/// that looking takes at most a fifth of the time.
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// One file of the job's output.
struct Followed {
    stream: Stream,
    path: PathBuf,
    /// How many of the file's bytes have been shown or skipped.
    shown: u64,
    /// The file's length at the last look.
    seen: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub rank: Option<Rank>,
    /// Of the lines that each file has at first, only this many are shown.
    pub tail: Option<usize>,
    pub follows: bool,
}

impl Selection {
    pub const ALL: Self = Self { rank: None, tail: None, follows: true };

    fn ranks_of(self, job: &JobStatus) -> Result<Range<Rank>, Failure> {
        let all = job.size + job.added_ranks;
        match self.rank {
            None => Ok(0..all),
            Some(rank) if rank < all => Ok(rank..rank + 1),
            Some(rank) => Err(Failure::usage(format!(
                "job {} has no rank {rank}: it has {all}, counted from 0",
                job.id
            ))),
        }
    }
}

/// Returns the job's outcome, if it has followed it to its end.
pub(super) fn follow(
    dvm: Option<&str>,
    job: JobId,
    selection: Selection,
) -> Result<Outcome, Failure> {
    let mut replies = outcomes::wait(dvm, job)?;
    let (sender, received) = mpsc::channel();
    start_thread(move || replies.try_for_each(|reply| sender.send(reply).ok()))?;
    let mut followed = Vec::<Followed>::new();
    let mut pause = LOOK_AGAIN;
    let mut announcer = left_files::Announcer::default();
    loop {
        let reply = received.recv_timeout(pause);
        let began = Instant::now();
        let is_over = matches!(reply, Ok(Reply::Done(_)) | Err(RecvTimeoutError::Disconnected));
        for file in &mut followed {
            file.catch_up(is_over)?;
        }
        pause = (began.elapsed() * 4).clamp(LOOK_AGAIN, LONGEST_PAUSE);

        if let Ok(Reply::Job(status)) = &reply {
            announcer.hear(status);
        }
        match reply {
            Ok(Reply::Job(ref status)) if let Some(directory) = &status.output_dir => {
                if followed.is_empty() {
                    locate(job, directory.as_ref(), &status.output_places)?;
                }
                let ranks = selection.ranks_of(status)?;
                // Spawned ranks add files while the job runs.
                for (stream, path) in files(directory.as_ref(), ranks).skip(followed.len()) {
                    followed.push(Followed::open(stream, path, selection.tail)?);
                }
                if !selection.follows {
                    for file in &mut followed {
                        file.catch_up(true)?;
                    }
                    return Ok(Outcome::default());
                }
            }
            Ok(Reply::Job(status)) if !status.detached => {
                return Err(Failure::usage(format!(
                    "job {job} is not detached, so its output is in no file; `rlaunch ctl wait {job}` waits for it"
                )));
            }
            Ok(Reply::Job(status)) if status.attempt.is_none() && !selection.follows => {
                say(&format!("job {job} has not started"));
                return Ok(Outcome::default());
            }
            Ok(Reply::Note(note)) => say(&note),
            Ok(Reply::Leftovers(notice)) => say(&leftovers::describe(&notice)),
            Ok(Reply::Done(outcome)) => return Ok(outcome),
            _ => {}
        }
    }
}

/// Where the file's last lines begin. It reads backwards, since the file may be huge.
fn start_of_tail(path: &Path, lines: usize) -> io::Result<u64> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut block = vec![0; 64 << 10];
    // The last byte ends a line, or is within one.
    let mut end = length.saturating_sub(1);
    let mut wanted = lines;
    while end > 0 && wanted > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        for newline in memchr::memrchr_iter(b'\n', block) {
            wanted -= 1;
            if wanted == 0 {
                return Ok(start + newline as u64 + 1);
            }
        }
        end = start;
    }
    Ok(if lines == 0 { length } else { 0 })
}

/// Says where the files are, if that is not simply here.
fn locate(job: JobId, directory: &Path, places: &[(String, OsString)]) -> Result<(), Failure> {
    let names = places.iter().map(|(host, directory)| format!("{host}:{}", directory.display()));
    let names = Vec::from_iter(names).join(", and then in ");
    let listed = format!("the output of job {job} is in {names}");
    if !places.is_empty() && !directory.exists() {
        return Err(Failure::usage(format!(
            "{listed}\nthis machine cannot see it, so attach there"
        )));
    }
    if places.len() > 1 {
        say(&format!("{listed}\nonly what this machine can see follows"));
    }
    Ok(())
}

impl Followed {
    fn open(stream: Stream, path: PathBuf, tail: Option<usize>) -> io::Result<Self> {
        let shown = match tail {
            Some(lines) => start_of_tail(&path, lines).map_err(|error| naming(&path, &error))?,
            None => 0,
        };
        Ok(Self { stream, path, shown, seen: 0 })
    }

    /// An unfinished line is held back until the file has stopped growing.
    fn catch_up(&mut self, is_over: bool) -> io::Result<()> {
        let length = match self.path.metadata() {
            // A rank that was just spawned has none yet.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !is_over => 0,
            file => file.map_err(|error| naming(&self.path, &error))?.len(),
        };
        let has_stopped_growing = is_over || self.seen == length;
        self.seen = length;
        while self.shown < length {
            let mut bytes = self.read().map_err(|error| naming(&self.path, &error))?;
            match memchr::memrchr(b'\n', &bytes) {
                Some(newline) => bytes.truncate(newline + 1),
                None if has_stopped_growing || bytes.len() > MAX_LINE_BYTES => {}
                None => break,
            }
            if bytes.is_empty() {
                break;
            }
            self.shown += bytes.len() as u64;
            match self.stream {
                Stream::Stdout => {
                    io::stdout().write_all(&bytes)?;
                    io::stdout().flush()?;
                }
                Stream::Stderr => io::stderr().write_all(&bytes)?,
            }
        }
        Ok(())
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.shown))?;
        file.take(MAX_LINE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
