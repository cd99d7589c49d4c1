//! The files that tasks write on their hosts. Nothing but a fetch brings them to the front end.

use std::collections::BTreeMap;
use std::mem;

use bytes::Bytes;
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::results::{Directories, Entry, FetchSummary, Fetched, FilePiece, FileTime};
use rlaunch_wire::tasks::{TaskNews, TaskNumber, TaskReport};

use super::executors::{Site, TaskWork};
use super::truth::Serial;
use crate::simulator::World;
use crate::simulator::ranks::number_of;

const DIRECTORY: &str = "/work";
/// The longest that a host takes to find and read new files, in milliseconds.
const READ_MS: u64 = 200;

#[derive(Default)]
pub(super) struct Files {
    /// The files that have not been sent, each with the try that wrote it.
    unsent: BTreeMap<TaskNumber, Serial>,
    /// The tasks whose ends have been reported, and whose files have not been sent.
    ended: Vec<TaskNumber>,
    has_sent_any: bool,
}

impl Files {
    pub fn write(&mut self, task: TaskNumber, serial: Serial) {
        self.unsent.insert(task, serial);
    }

    fn summary(&self) -> FetchSummary {
        let matched = if self.has_sent_any { vec![0] } else { Vec::new() };
        FetchSummary { matched, problems: Vec::new() }
    }
}

/// The task and the try whose file this is.
pub(super) fn writer_of(fetched: &Fetched) -> (TaskNumber, Serial) {
    let Fetched::Entry { path, entry: Entry::File(piece), .. } = fetched else {
        unreachable!("these hosts send only files");
    };
    (path.to_str().unwrap().parse().unwrap(), number_of(&piece.bytes))
}

fn file_of(task: TaskNumber, serial: Serial) -> Fetched {
    let bytes = Bytes::copy_from_slice(&serial.to_le_bytes());
    let piece = FilePiece {
        transfer: 0,
        offset: 0,
        file_bytes: bytes.len() as u64,
        bytes,
        mode: 0o644,
        modified: FileTime::default(),
        changed: FileTime::default(),
        revises: None,
    };
    let path = task.to_string().into();
    Fetched::Entry { directory: DIRECTORY.into(), path, entry: Entry::File(piece) }
}

impl World {
    pub(super) fn begin_fetch(&mut self, site: Site) {
        self.executor(site).unwrap().files = Some(Files::default());
        let directories = Directories { folder: None, fetch_from: vec![DIRECTORY.into()] };
        self.tell_part(site, JobInput::Directories(directories));
    }

    /// For a report that is about to be sent.
    pub(super) fn plan_sending(&mut self, site: Site, report: &TaskReport) {
        let Some(files) = &mut self.executor(site).unwrap().files else { return };
        let was_idle = files.ended.is_empty();
        for news in &report.news {
            if let TaskNews::Ended { task, .. } = news {
                files.ended.push(*task);
            }
        }
        if was_idle && !files.ended.is_empty() {
            let done = self.now + self.up_to(READ_MS);
            self.schedule_task_work(site, done, TaskWork::FilesRead);
        }
    }

    pub(super) fn send_files(&mut self, site: Site) {
        let Some(files) = &mut self.executor(site).unwrap().files else { return };
        let tasks = mem::take(&mut files.ended);
        let mut sent = Vec::new();
        for &task in &tasks {
            if let Some(serial) = files.unsent.remove(&task) {
                files.has_sent_any = true;
                sent.push(file_of(task, serial));
            }
        }
        let news = vec![TaskNews::FilesSent { tasks, summary: files.summary() }];

        for file in sent {
            self.tell_part(site, JobInput::Fetched(file));
        }
        self.tell_part(site, JobInput::Tasks(TaskReport { news, output: Bytes::new() }));
        self.finish_if_files_are_sent(site);
    }

    pub(super) fn finish_if_files_are_sent(&mut self, site: Site) {
        let executor = self.executor(site).unwrap();
        let is_sending = executor.files.as_ref().is_some_and(|files| !files.ended.is_empty());
        if !executor.has_ended || is_sending {
            return;
        }
        if let Some(files) = executor.files.take() {
            self.tell_part(site, JobInput::FilesSent(files.summary()));
        }
        self.daemon(site.daemon).unwrap().executors.remove(&site.attempt);
        self.tell_part(site, JobInput::Finished);
    }
}
