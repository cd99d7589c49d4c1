//! `rlaunch ctl attach` and `logs`: shows a detached job's files, and follows them.

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rlaunch_core::leftovers;
use rlaunch_wire::client::{JobStatus, Outcome, Reply};
use rlaunch_wire::tasks::TaskNumber;
use rlaunch_wire::{JobId, Rank};

use super::followed::Followed;
use super::task_files::TaskFiles;
use super::tasks;
use crate::failure::{Failure, say, start_thread};
use crate::outcomes;
use crate::transcript::directory::files;
use crate::transcript::left_files;

/// As long as an unfinished line waits anyway. A job of many ranks is looked at less often, so
/// that looking takes at most a fifth of the time.
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub rank: Option<Rank>,
    pub task: Option<TaskNumber>,
    /// Of the lines that each file has at first, only this many are shown.
    pub tail: Option<usize>,
    pub follows: bool,
}

impl Selection {
    pub const ALL: Self = Self { rank: None, task: None, tail: None, follows: true };

    fn check_kind(self, job: &JobStatus) -> Result<(), Failure> {
        let id = job.id;
        let is_list = job.tasks.is_some();
        if is_list && self.rank.is_some() {
            return Err(Failure::usage(format!("job {id} is a task list; use --task, not --rank")));
        }
        if !is_list && self.task.is_some() {
            return Err(Failure::usage(format!(
                "job {id} is no task list; use --rank, not --task"
            )));
        }
        Ok(())
    }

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

/// The files that are being shown.
#[derive(Default)]
struct Shown {
    of_ranks: Vec<Followed>,
    of_tasks: Option<TaskFiles>,
}

impl Shown {
    /// Takes up the job's files that are new.
    fn add(&mut self, job: &JobStatus, directory: &Path, wanted: Selection) -> Result<(), Failure> {
        if job.tasks.is_some() {
            if self.of_tasks.is_none() {
                self.of_tasks = Some(TaskFiles::open(directory, wanted)?);
            }
            return Ok(());
        }
        if self.of_ranks.is_empty() {
            locate(job.id, directory, &job.output_places)?;
        }
        // Spawned ranks add files while the job runs.
        for (stream, path) in files(directory, wanted.ranks_of(job)?).skip(self.of_ranks.len()) {
            self.of_ranks.push(Followed::open(stream, path, wanted.tail)?);
        }
        Ok(())
    }

    fn catch_up(&mut self, is_over: bool) -> io::Result<()> {
        for file in &mut self.of_ranks {
            file.catch_up(is_over)?;
        }
        match &mut self.of_tasks {
            Some(files) => files.catch_up(is_over),
            None => Ok(()),
        }
    }

    fn require_task(&self, job: JobId, wanted: Selection) -> Result<(), Failure> {
        let has_found_any = self.of_tasks.as_ref().is_some_and(|files| files.has_found_any);
        match wanted.task {
            Some(task) if !has_found_any => Err(Failure::usage(format!(
                "task {task} of job {job} is not running, and has not run"
            ))),
            _ => Ok(()),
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
    let mut shown = Shown::default();
    let mut pause = LOOK_AGAIN;
    let mut announcer = left_files::Announcer::default();
    loop {
        let reply = received.recv_timeout(pause);
        let began = Instant::now();
        let is_over = matches!(reply, Ok(Reply::Done(_)) | Err(RecvTimeoutError::Disconnected));
        shown.catch_up(is_over)?;
        if shown.of_tasks.as_ref().is_some_and(TaskFiles::is_complete) {
            return Ok(Outcome::default());
        }
        pause = (began.elapsed() * 4).clamp(LOOK_AGAIN, LONGEST_PAUSE);

        if let Ok(Reply::Job(status)) = &reply {
            announcer.hear(status);
            selection.check_kind(status)?;
        }
        match reply {
            Ok(Reply::Job(status)) if status.tasks.is_some() && lacks_task_files(&status) => {
                show_without_files(dvm, &status, selection)?;
                return Ok(Outcome::default());
            }
            Ok(Reply::Job(ref status)) if let Some(directory) = &status.output_dir => {
                shown.add(status, directory.as_ref(), selection)?;
                if !selection.follows {
                    shown.catch_up(true)?;
                    shown.require_task(job, selection)?;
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
            Ok(Reply::Done(outcome)) => {
                shown.require_task(job, selection)?;
                return Ok(outcome);
            }
            _ => {}
        }
    }
}

/// Whether a list is not detached, or has its files where this machine cannot see them.
fn lacks_task_files(list: &JobStatus) -> bool {
    let is_hidden = list.output_dir.as_ref().is_some_and(|path| !Path::new(path).exists());
    !list.detached || is_hidden
}

/// The list's front end can still show what one task has printed so far, while that runs.
fn show_without_files(
    dvm: Option<&str>,
    list: &JobStatus,
    selection: Selection,
) -> Result<(), Failure> {
    let job = list.id;
    if let Some(task) = selection.task
        && !selection.follows
    {
        return tasks::show_output(dvm, job, task, selection.tail);
    }
    let problem = match &list.output_dir {
        Some(directory) if list.detached => {
            let directory = directory.display();
            format!("the output of job {job} is in {directory}, which this machine cannot see")
        }
        _ => format!("job {job} is not detached, so its output goes to the command that runs it"),
    };
    let advice = match selection.task {
        Some(_) => "without --follow, this shows what the task has printed so far".into(),
        None => format!(
            "`rlaunch ctl logs {job} --task N` shows a task that runs, and `rlaunch ctl wait {job}` waits for all"
        ),
    };
    Err(Failure::usage(format!("{problem}\n{advice}")))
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
