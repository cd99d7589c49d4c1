//! The collector's thread: makes a round when tries have ended, and tells which tries it counts for.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use rlaunch_core::daemon::JobInput;
use rlaunch_core::text::format_message;
use rlaunch_os as os;
use rlaunch_wire::AttemptId;
use rlaunch_wire::output::Stream;
use rlaunch_wire::results::{FetchSummary, Fetched, FileTime, Round};
use rlaunch_wire::tasks::{TaskNews, TaskNumber, TaskReport};

use super::super::PROBLEMS_TOLD;
use super::super::selection::is_absence;
use super::changes::{Changes, Sign, look_at};
use super::open_files::OpenFiles;
use super::sender::{Sender, State};
use super::tree::{Kind, Visit};
use crate::daemon::inventory::Stamp;
use crate::daemon::prepare::Folder;

/// How long a new directory may go unwatched.
const EVENT_PERIOD: Duration = Duration::from_millis(20);
/// Work that does not shrink with the round, such as a walk, is followed by a pause of this many
/// times its length. So its share of the time is bounded, however long the list is.
const PAUSE_FACTOR: u32 = 4;
/// Each round costs the front end a few syncs.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// The coarsest clock of any file system. Two writes within it may leave the same times.
const FILE_CLOCK_TICK: Duration = Duration::from_secs(2);

pub(super) enum Notice {
    Starts(TaskNumber),
    /// These tasks were given back. One that had been about to start has written nothing.
    NeverRan(Vec<TaskNumber>),
    /// Each task, with whether its try has succeeded.
    Ended(Vec<(TaskNumber, bool)>),
    /// Nothing runs any more.
    Finish,
}

pub(super) struct Rounds {
    changes: Changes,
    sender: Sender,
    notices: Receiver<Notice>,
    folder: Option<Folder>,
    is_executors: bool,
    place: u64,
    /// The tries that have started, and that no round has counted for yet.
    writers: BTreeSet<TaskNumber>,
    /// Those of them that have ended, each with whether it has succeeded.
    ended: Vec<(TaskNumber, bool)>,
    /// The files that were there before the first task are still to be sent.
    has_old_files: bool,
    problems: BTreeMap<PathBuf, Problem>,
    last_cut: SystemTime,
    pause_ends: Instant,
    is_finishing: bool,
}

/// A path that could not be read.
struct Problem {
    /// As `PATH: why`.
    message: String,
    /// The tries that may have written it. Each fails when it ends, unless the path has been read by then.
    writers: BTreeSet<TaskNumber>,
}

impl Rounds {
    /// Returns once the directory is watched.
    pub fn begin(
        mut changes: Changes,
        mut sender: Sender,
        notices: Receiver<Notice>,
        folder: Option<Folder>,
        is_executors: bool,
    ) -> Self {
        let mut has_files = false;
        changes.begin(|path| {
            has_files = true;
            sender.note(path, State::Old);
        });
        Self {
            place: changes.place(),
            changes,
            sender,
            notices,
            folder,
            is_executors,
            writers: BTreeSet::new(),
            ended: Vec::new(),
            // Each job of an ensemble would send those of all the jobs before it.
            has_old_files: has_files && is_executors,
            problems: BTreeMap::new(),
            last_cut: SystemTime::now(),
            pause_ends: Instant::now(),
            is_finishing: false,
        }
    }

    pub fn run(mut self, attempt: AttemptId) {
        // A resumed list must know that its tasks have run here, even if none of them ends.
        self.announce_round(Vec::new());
        while !self.is_finishing {
            match self.notices.recv_timeout(EVENT_PERIOD) {
                Ok(notice) => self.handle(notice),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if self.sender.is_given_up() {
                return;
            }
            self.read_notices();
            self.changes.read_events();
            if !self.ended.is_empty() && self.pause_ends <= Instant::now() {
                self.make_round();
            }
        }
        self.finish(attempt);
    }

    fn read_notices(&mut self) {
        while let Ok(notice) = self.notices.try_recv() {
            self.handle(notice);
        }
    }

    fn handle(&mut self, notice: Notice) {
        match notice {
            Notice::Starts(task) => drop(self.writers.insert(task)),
            Notice::NeverRan(tasks) => {
                for task in tasks {
                    self.writers.remove(&task);
                }
            }
            Notice::Ended(tries) => self.ended.extend(tries),
            Notice::Finish => self.is_finishing = true,
        }
    }

    fn announce_round(&self, writers: Vec<TaskNumber>) {
        let round = Round { place: self.place, writers, matched: self.changes.matched() };
        self.sender.tell(JobInput::Fetched(Fetched::Round(round)));
    }

    fn make_round(&mut self) {
        if mem::take(&mut self.has_old_files) {
            self.send_old_files();
        }
        let ended = mem::take(&mut self.ended);
        let began = Instant::now();
        let racy_since = mem::replace(&mut self.last_cut, SystemTime::now()) - FILE_CLOCK_TICK;
        let cut = self.changes.cut(&|path, file| self.sender.state_of(path, file).is_some());
        let mut overhead = began.elapsed();
        // After the cut, so that every try which has written before it is among the writers.
        self.read_notices();
        self.announce_round(Vec::from_iter(self.writers.iter().copied()));

        for (path, sign) in cut.paths {
            let began = Instant::now();
            let is_repeat = self.sender.has_sent(&path);
            self.see_to(&path, sign, racy_since);
            if is_repeat {
                overhead += began.elapsed();
            }
            self.changes.read_events();
        }
        for (path, error) in cut.errors {
            let state = look_at(&self.full_path(&path)).map(|it| self.sender.state_of(&path, &it));
            if !matches!(state, Ok(Some(State::Old | State::Unreadable))) {
                self.note_problem(&path, &error);
            }
        }
        if ended.iter().any(|&(_, has_succeeded)| !has_succeeded) {
            self.sender.forget_beginnings();
        }
        self.tell_of_tries(ended.into_iter().map(|(task, _)| task));
        self.pause_ends = Instant::now() + (overhead * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
    }

    fn see_to(&mut self, path: &Path, sign: Sign, racy_since: SystemTime) {
        let file = match look_at(&self.full_path(path)) {
            Ok(file) => file,
            Err(error) => {
                self.note_problem(path, &error);
                if sign == Sign::MovedAway {
                    self.sender.forget_beginnings();
                    self.sender.send_removal(path);
                } else if sign == Sign::Removed && self.sender.has_sent(path) {
                    self.sender.send_removal(path);
                }
                return;
            }
        };
        // Whatever has taken its place has an event of its own. A removal does not tell as much: it
        // may be of a directory that once had the name of this file's.
        if sign == Sign::MovedAway {
            return;
        }
        let state = self.sender.state_of(path, &file);
        let is_racy = racy_since <= SystemTime::from(FileTime::changed(&file));
        // Nor does a write through a mapping leave a time, once the page is dirty.
        let may_differ = sign == Sign::Closed && (is_racy || self.sender.has_sent(path));
        let is_mended = file.is_dir() && state == Some(State::Unreadable);
        // A file that is found under a directory's new name has kept its stamp.
        if state.is_some() && !may_differ && !is_mended && sign != Sign::Found {
            return;
        }
        let is_followed = self.changes.is_followed(path);
        match self.sender.send(path, is_followed) {
            Ok(true) => drop(self.problems.remove(path)),
            Ok(false) => self.changes.put_off(path),
            Err(error) => self.note_problem(path, &error),
        }
    }

    fn note_problem(&mut self, path: &Path, error: &io::Error) {
        if is_absence(error) {
            self.problems.remove(path);
            return;
        }
        self.sender.note(path, State::Unreadable);
        let message = describe_problem(path, error);
        let writers = BTreeSet::new();
        let problem = self.problems.entry(path.to_owned()).or_insert(Problem { message, writers });
        problem.writers.extend(&self.writers);
    }

    /// The round has all the files of these tries, but for those that could not be read.
    fn tell_of_tries(&mut self, tasks: impl Iterator<Item = TaskNumber>) {
        let matched = self.changes.matched();
        let mut news = Vec::new();
        let mut output = Vec::new();
        let mut blameless = Vec::new();
        for task in tasks {
            self.writers.remove(&task);
            let mut problems = Vec::new();
            for problem in self.problems.values_mut() {
                if problem.writers.remove(&task) && problems.len() < PROBLEMS_TOLD {
                    problems.push(problem.message.clone());
                }
            }
            if problems.is_empty() {
                blameless.push(task);
                continue;
            }
            for problem in &problems {
                let message = format_message(&format!(
                    "cannot fetch {problem}\nthe file was written while this task ran, so the task counts as failed"
                ));
                news.push(TaskNews::Output { task, stream: Stream::Stderr, length: message.len() });
                output.extend_from_slice(message.as_ref());
            }
            let summary = FetchSummary { matched: matched.clone(), problems };
            news.push(TaskNews::FilesSent { tasks: vec![task], summary });
        }
        if !blameless.is_empty() {
            let summary = FetchSummary { matched, problems: Vec::new() };
            news.push(TaskNews::FilesSent { tasks: blameless, summary });
        }
        if !news.is_empty() {
            self.problems.retain(|_, problem| !problem.writers.is_empty());
            self.sender.tell(JobInput::Tasks(TaskReport { news, output: output.into() }));
        }
    }

    /// A task may find its result there, and leave it as it is. The user has those that were preloaded.
    fn send_old_files(&mut self) {
        self.announce_round(Vec::new());
        let mut problems = Vec::new();
        let mut note = |path: &Path, error: io::Error| {
            if !is_absence(&error) && problems.len() < PROBLEMS_TOLD {
                problems.push(format!("cannot fetch {}", describe_problem(path, &error)));
            }
        };
        let tree = &self.changes.tree;
        // A task of another host that shares the directory may have begun first.
        let real_top = tree.top.canonicalize().unwrap_or_default();
        let open = OpenFiles::find(&|path| path.starts_with(&real_top));
        tree.walk(&mut |visit| match visit {
            Visit::Match { path, kind } => {
                let Ok(file) = look_at(&tree.top.join(path)) else { return };
                let is_old = self.sender.state_of(path, &file) == Some(State::Old);
                let is_preloaded =
                    self.folder.as_ref().is_some_and(|it| it.is_safe(Stamp::of(&file)));
                if is_old
                    && open.writing(&file).is_none()
                    && !is_preloaded
                    && let Err(error) = self.sender.send(path, kind == Kind::Directory)
                {
                    note(path, error);
                }
            }
            Visit::Error { path, error } => note(path, error),
            Visit::Enters { .. } | Visit::Pattern(_) | Visit::DanglingLink => {}
        });
        // The front end does not store an old file that it has from another host.
        self.sender.forget_beginnings();
        if !problems.is_empty() {
            self.sender.tell(JobInput::Notes(problems));
        }
    }

    fn finish(mut self, attempt: AttemptId) {
        if !self.ended.is_empty() {
            self.make_round();
        }
        // What is left after tries that the job's stop has cut short is no result, and stays here.
        if self.writers.is_empty() {
            self.make_last_round();
        }
        let stamps = self.close_directories();
        self.sender.tell(JobInput::Fetched(Fetched::End));
        if let Some(folder) = &self.folder {
            folder.note_sent(attempt, stamps);
        }

        let problems = self.problems.into_values().map(|problem| problem.message);
        let mut problems = Vec::from_iter(problems.take(PROBLEMS_TOLD));
        // An executor has failed the tries that such files were of.
        if self.is_executors {
            problems.clear();
        }
        let summary = FetchSummary { matched: self.changes.matched(), problems };
        self.sender.tell(JobInput::FilesSent(summary));
    }

    fn make_last_round(&mut self) {
        let top = &self.changes.tree.top;
        if self.folder.as_ref().is_some_and(|folder| top.starts_with(&folder.path)) {
            // A change that has no event, such as another name for a file, would keep the folder here.
            self.changes.distrust_events();
            self.make_round();
        } else if !self.is_executors {
            self.make_round();
        } else if self.has_old_files {
            self.send_old_files();
        }
    }

    /// Sends each directory's time, which changes with each file in it. Returns the stamps of all that
    /// is as it was sent.
    fn close_directories(&mut self) -> Vec<Stamp> {
        let mut stamps = Vec::new();
        let mut directories = Vec::new();
        let tree = &self.changes.tree;
        tree.walk(&mut |visit| {
            let Visit::Match { path, kind } = visit else { return };
            if kind != Kind::Directory && self.folder.is_none() {
                return;
            }
            let full_path = tree.top.join(path);
            let Ok(file) = look_at(&full_path) else { return };
            if !matches!(self.sender.state_of(path, &file), Some(State::Sent(_))) {
                return;
            }
            if kind == Kind::Directory {
                directories.push(path.to_owned());
            }
            if self.folder.is_none() {
                return;
            }
            if kind != Kind::Link || file.is_file() {
                stamps.push(Stamp::of(&file));
            }
            if kind != Kind::File {
                stamps.extend(full_path.symlink_metadata().as_ref().map(Stamp::of));
            }
        });
        for directory in directories.iter().rev() {
            let _ = self.sender.send(directory, true);
        }
        stamps
    }

    fn full_path(&self, path: &Path) -> PathBuf {
        self.changes.tree.top.join(path)
    }
}

fn describe_problem(path: &Path, error: &io::Error) -> String {
    format!("{}: {}", path.display(), os::diagnose(error))
}
