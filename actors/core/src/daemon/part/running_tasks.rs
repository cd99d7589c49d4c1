//! What a daemon remembers of an executor's tasks, for when they are asked about.

use std::collections::BTreeMap;

use rlaunch_wire::JobId;
use rlaunch_wire::tasks::{TaskNews, TaskNumber, TaskReport};

use crate::Time;
use crate::daemon::Subject;

#[derive(Debug, Default)]
pub(super) struct RunningTasks {
    by_number: BTreeMap<TaskNumber, RunningTask>,
}

#[derive(Debug)]
struct RunningTask {
    pid: u32,
    /// For a task that has printed nothing, when it began.
    last_output: Time,
}

impl RunningTasks {
    pub fn follow(&mut self, now: Time, report: &TaskReport) {
        for news in &report.news {
            match *news {
                TaskNews::Began { task, pid: Some(pid), .. } => {
                    self.by_number.insert(task, RunningTask { pid, last_output: now });
                }
                TaskNews::Output { task, .. } => {
                    if let Some(running) = self.by_number.get_mut(&task) {
                        running.last_output = now;
                    }
                }
                TaskNews::Ended { task, .. } => {
                    self.by_number.remove(&task);
                }
                _ => {}
            }
        }
    }

    pub fn subjects(&self, job: JobId, now: Time) -> impl Iterator<Item = Subject> {
        self.by_number.iter().map(move |(&number, task)| Subject {
            job,
            rank: number,
            is_task: true,
            pid: Some(task.pid),
            has_joined: false,
            is_in_barrier: false,
            is_silent: false,
            since_output: now - task.last_output,
        })
    }
}
