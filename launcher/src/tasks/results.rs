//! What becomes of tasks' output.
//!
//! What goes to a file of the task's own is written as it comes. What goes to a place that tasks share
//! waits in a spool until the task has finished, so that it comes whole and once.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rlaunch_os::describe;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::TaskNumber;

use super::commit::Committer;
use super::log::TaskLog;
use super::order::{DueTask, TaskOrder, Turn};
use super::report::Unfinished;
use super::spools::{Spool, SpoolSpace};
use super::try_output::{TaskOutput, TryOutput, TryState, read_back};
use crate::failure::Failure;
use crate::front_end::sink::Waker;
use crate::transcript::Output;
use crate::transcript::directory::STREAMS;
use crate::transcript::files::{OpenFiles, naming};
use crate::transcript::task_files::{OldFiles, TaskFiles, TryName};

/// For each task, call [`Self::expect`], [`Self::begin_try`] and [`Self::append`] for each try, and then
/// [`Self::finish`]. After any of those, call [`Self::commit`] before going idle.
pub(super) struct Results {
    pub output: Output,
    committer: Committer,
    /// Under `--keep-order`.
    order: Option<TaskOrder>,
    /// The tasks that are expected and have not finished.
    tasks: HashMap<TaskNumber, Pending>,
    highest_expected: TaskNumber,
    /// What a task's first try in this run does with files of its names.
    old_files: OldFiles,
    own_files: OpenFiles,
    spool_space: SpoolSpace,
    /// Where tries have begun, and the highest attempt among them. Files' names may have both.
    hosts: BTreeSet<String>,
    highest_attempt: u32,
    tries_begun: u64,
}

#[derive(Default)]
struct Pending {
    /// `None` if the task need not wait for those before it.
    turn: Option<Turn>,
    /// The one that runs, or else the last.
    current: Option<Box<TryOutput>>,
}

impl Results {
    pub fn start(
        output: Output,
        log: Option<TaskLog>,
        keeps_order: bool,
        waker: Waker,
    ) -> Result<Self, Failure> {
        let is_continued = log.as_ref().is_some_and(|log| log.is_continued);
        Ok(Self {
            output,
            committer: Committer::start(log, waker)?,
            order: keeps_order.then(TaskOrder::default),
            tasks: HashMap::new(),
            highest_expected: 0,
            old_files: if is_continued { OldFiles::Keep } else { OldFiles::Replace },
            own_files: OpenFiles::default(),
            spool_space: SpoolSpace::default(),
            hosts: BTreeSet::new(),
            highest_attempt: 0,
            tries_begun: 0,
        })
    }

    pub fn log_path(&self) -> Option<&Path> {
        self.committer.log_path()
    }

    /// The lines of tasks that finish during a hold reach the log only if it ends.
    pub fn set_log_hold(&mut self, is_on_hold: bool) -> io::Result<()> {
        self.committer.set_log_hold(is_on_hold)
    }

    pub fn tries_begun(&self) -> u64 {
        self.tries_begun
    }

    /// Call it for each task, in the list's order.
    pub fn expect(&mut self, task: TaskNumber) {
        let order = self.order.as_mut().filter(|_| self.output.printer.shares_any(task));
        self.tasks.insert(task, Pending { turn: order.map(TaskOrder::take_turn), current: None });
        self.highest_expected = self.highest_expected.max(task);
    }

    /// Makes the try's own files. A try of the task that still counts as running was interrupted.
    pub fn begin_try(&mut self, task: TaskNumber, host: &str) -> io::Result<()> {
        let earlier = self.tasks.entry(task).or_default().current.take();
        let attempt = earlier.as_ref().map_or(0, |earlier| earlier.name.attempt + 1);
        let name = TryName { task, host: host.to_owned(), attempt };
        self.tries_begun += 1;
        self.highest_attempt = self.highest_attempt.max(attempt);
        if !self.hosts.contains(host) {
            self.hosts.insert(host.to_owned());
        }

        let mut files = self.output.printer.own_files(&name);
        let made = match earlier {
            Some(earlier) => {
                earlier.tell("runs again", &mut self.output)?;
                self.make_files_after(&earlier.files, &mut files)
            }
            None => files.create(self.old_files),
        };
        made.map_err(|error| self.give_up(task, &error))?;
        let begun = TryOutput { name, files, spools: Default::default(), state: TryState::Running };
        self.tasks.entry(task).or_default().current = Some(Box::new(begun));
        Ok(())
    }

    pub fn append(&mut self, task: TaskNumber, stream: Stream, bytes: &Bytes) -> io::Result<()> {
        let current = self.tasks.get_mut(&task).and_then(|pending| pending.current.as_mut());
        let current = current.expect("a try begins before it prints");
        let mut written = current.files.append(stream, bytes, &mut self.own_files);
        if written.is_ok() && self.output.printer.shares(task, stream) {
            let spool = &mut current.spools[stream as usize];
            written = spool.append(bytes, &mut self.spool_space).map_err(in_temp_dir);
        }
        written.map_err(|error| self.give_up(task, &error))
    }

    /// The try is over, and does not finish its task. `failure` is as in `exited with code 1`, or `None`
    /// if the try was interrupted.
    pub fn discard_try(&mut self, task: TaskNumber, failure: Option<String>) -> io::Result<()> {
        let current = self.tasks.get_mut(&task).and_then(|pending| pending.current.as_mut());
        let Some(current) = current else { return Ok(()) };
        current.state = failure.map_or(TryState::Interrupted, TryState::Failed);
        current.files.close(&mut self.own_files).map_err(|error| self.give_up(task, &error))
    }

    /// The file that has the stderr of the task's current try, if there is any in a file.
    pub fn stderr_file(&self, task: TaskNumber) -> Option<PathBuf> {
        let current = self.tasks.get(&task)?.current.as_ref()?;
        if let Some(path) = current.files.path(Stream::Stderr) {
            return path.metadata().is_ok_and(|file| file.len() > 0).then(|| path.to_owned());
        }
        if current.spools[Stream::Stderr as usize].is_empty() {
            return None;
        }
        self.output.printer.shared_file(&current.name, Stream::Stderr)
    }

    /// Writes the task down, now or when its turn comes. `line` is for the log.
    pub fn finish(&mut self, task: TaskNumber, line: &[u8]) -> io::Result<()> {
        let Pending { turn, current } = self.tasks.remove(&task).unwrap_or_default();
        let TryOutput { name, files, spools, .. } = *current.expect("a try begins before it ends");
        files.close(&mut self.own_files).map_err(|error| self.give_up(task, &error))?;
        self.committer.add_own_files(files);

        if let Some(turn) = turn
            && let Some(order) = &mut self.order
            && !order.finish(turn)
        {
            let held = order.hold(turn, &name, line, spools);
            return held.map_err(|error| self.give_up(task, &in_temp_dir(error)));
        }
        self.committer.write_shared(&name, spools.map(Spool::into_reader), &mut self.output)?;
        self.committer.add_line(line, &mut self.output)?;
        self.write_due()
    }

    /// For a task that will not finish. Those after it no longer wait for it.
    pub fn leave_out(&mut self, task: TaskNumber) -> io::Result<()> {
        let Some(pending) = self.tasks.get_mut(&task) else { return Ok(()) };
        if let (Some(turn), Some(order)) = (pending.turn.take(), &mut self.order) {
            order.finish(turn);
        }
        // The report tells of one that has had a try.
        if pending.current.is_none() {
            self.tasks.remove(&task);
        }
        self.write_due()
    }

    /// Whether there is a log, and tasks' stdout goes to no pipe or terminal. A write that was cut
    /// short there would leave half a task's output in a file, before the whole that a resume adds.
    pub fn commits_to_disk(&self) -> bool {
        self.committer.syncs_our_stdout()
            || (self.log_path().is_some() && !self.output.printer.shows_tasks_stdout())
    }

    /// Logs the tasks whose output is safe by now.
    pub fn commit(&mut self) -> io::Result<()> {
        self.committer.commit(&mut self.output)
    }

    /// Writes down and logs all that has finished, for a list in which no more will.
    pub fn close(&mut self) -> io::Result<()> {
        if let Some(order) = &mut self.order {
            order.give_up();
        }
        self.write_due()?;
        self.committer.commit_all(&mut self.output)
    }

    /// Tells of the failed tries that no other has followed, for a list that has ended.
    pub fn tell_of_last_failures(&mut self) -> io::Result<()> {
        let tries = self.tasks.values().filter_map(|pending| pending.current.as_ref());
        let mut failed = Vec::from_iter(tries.filter(|it| matches!(it.state, TryState::Failed(_))));
        failed.sort_by_key(|failed| failed.name.task);
        for failed in failed {
            failed.tell("was not tried again", &mut self.output)?;
        }
        Ok(())
    }

    /// Counts the tasks that have begun and have not finished.
    pub fn unfinished(&self) -> Unfinished {
        let mut unfinished = Unfinished::default();
        for current in self.tasks.values().filter_map(|pending| pending.current.as_ref()) {
            if let TryState::Failed(_) = current.state {
                unfinished.not_retried += 1;
            } else {
                unfinished.interrupted += 1;
                unfinished.dropped_bytes += current.dropped_bytes();
            }
        }
        unfinished
    }

    /// That of the task's current or last try. `None` if it has not begun, or has finished.
    pub fn attempt_of(&self, task: TaskNumber) -> Option<u32> {
        Some(self.tasks.get(&task)?.current.as_ref()?.name.attempt)
    }

    /// What the task's current or last try has printed by now. If both streams go to one file, `stdout` has all of it.
    ///
    /// `None` if the task has not begun, or has finished and has no file of its own.
    pub fn output_so_far(&self, task: TaskNumber) -> io::Result<Option<TaskOutput>> {
        let pending = self.tasks.get(&task);
        if let Some(current) = pending.and_then(|pending| pending.current.as_ref()) {
            return read_back(&current.files, &current.spools).map(Some);
        }
        let has_not_begun = pending.is_some() || task > self.highest_expected;
        if has_not_begun && self.old_files == OldFiles::Replace {
            return Ok(None);
        }
        self.find_files(task).map(|files| read_back(&files, &Default::default())).transpose()
    }

    /// Nothing is remembered of a finished task, so this takes the newest files that it could have had.
    fn find_files(&self, task: TaskNumber) -> Option<TaskFiles> {
        let hosts = self.hosts.iter().map(String::as_str).chain([""]);
        let names = hosts.flat_map(|host| {
            (0..=self.highest_attempt).map(move |attempt| TryName {
                task,
                host: host.into(),
                attempt,
            })
        });
        let found = names.filter_map(|name| {
            let files = self.output.printer.own_files(&name);
            let paths = STREAMS.into_iter().filter_map(|stream| files.path(stream));
            let times = paths.map(|path| path.metadata().and_then(|file| file.modified()).ok());
            Some((times.collect::<Option<Vec<_>>>()?.into_iter().max()?, files))
        });
        found.max_by_key(|(modified, _)| *modified).map(|(_, files)| files)
    }

    fn make_files_after(&mut self, earlier: &TaskFiles, files: &mut TaskFiles) -> io::Result<()> {
        earlier.close(&mut self.own_files)?;
        files.succeed(earlier)?;
        files.create(OldFiles::Keep)
    }

    fn write_due(&mut self) -> io::Result<()> {
        let Some(order) = &mut self.order else { return Ok(()) };
        while let Some(DueTask { name, line, streams }) = order.next_due()? {
            self.committer.write_shared(&name, streams, &mut self.output)?;
            self.committer.add_line(&line, &mut self.output)?;
        }
        Ok(())
    }

    /// The error that ends the list, since one task's output has nowhere to go. What the other tasks
    /// have finished is written down first, so that a resume need not run them.
    fn give_up(&mut self, task: TaskNumber, error: &io::Error) -> io::Error {
        // A second error would only hide the first.
        let _ = self.close();
        io::Error::other(format!("task {task}: {}", describe(error)))
    }
}

fn in_temp_dir(error: io::Error) -> io::Error {
    io::Error::other(format!(
        "{}\nits output waits there until it can be shown: \
         set TMPDIR to a directory with room for it, or give --output-dir",
        naming(&std::env::temp_dir(), &error)
    ))
}
