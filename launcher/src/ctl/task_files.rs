//! Shows the files of a detached list's tasks, which it learns of from the list's index.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use rlaunch_wire::tasks::TaskNumber;

use super::attach::Selection;
use super::followed::Followed;
use crate::transcript::directory::files_of;
use crate::transcript::task_index::{IndexEntry, IndexReader};

pub(super) struct TaskFiles {
    directory: PathBuf,
    index: IndexReader,
    only: Option<TaskNumber>,
    /// It holds for the tasks that the first look finds.
    tail: Option<usize>,
    /// The files of the tasks that have begun, and have not finished.
    open: BTreeMap<TaskNumber, Vec<Followed>>,
    /// Whether any of the selected tasks has begun.
    pub has_found_any: bool,
}

impl TaskFiles {
    pub fn open(directory: &Path, selection: Selection) -> io::Result<Self> {
        Ok(Self {
            directory: directory.into(),
            index: IndexReader::open(directory)?,
            only: selection.task,
            tail: selection.tail,
            open: BTreeMap::new(),
            has_found_any: false,
        })
    }

    /// Whether the one task that was selected has finished, and has been shown.
    pub fn is_complete(&self) -> bool {
        self.only.is_some() && self.has_found_any && self.open.is_empty()
    }

    pub fn catch_up(&mut self, is_over: bool) -> io::Result<()> {
        while let Some(entry) = self.index.read()? {
            match entry {
                IndexEntry::Began(task) if self.only.is_none_or(|only| only == task) => {
                    self.has_found_any = true;
                    // A new try has new files, which are shown from their start.
                    self.open.insert(task, self.files_of(task)?);
                }
                IndexEntry::Began(_) => {}
                IndexEntry::Finished(task) => {
                    show(&mut self.open.remove(&task).unwrap_or_default(), true)?;
                }
            }
        }
        self.tail = None;
        for files in self.open.values_mut() {
            show(files, is_over)?;
        }
        Ok(())
    }

    fn files_of(&self, task: TaskNumber) -> io::Result<Vec<Followed>> {
        let mut followed = Vec::new();
        for (stream, path) in files_of(&self.directory, task) {
            let tail = self.tail.filter(|_| path.exists());
            followed.push(Followed::open(stream, path, tail)?);
        }
        Ok(followed)
    }
}

/// The user may have moved the files of tasks that are done.
fn show(files: &mut [Followed], is_over: bool) -> io::Result<()> {
    for file in files.iter_mut().filter(|file| file.exists()) {
        file.catch_up(is_over)?;
    }
    Ok(())
}
