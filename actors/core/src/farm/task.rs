//! A task as its list gives it, and one try of it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rlaunch_wire::Position;
use rlaunch_wire::job::Signal;
use rlaunch_wire::tasks::{Task, TaskEnd, TaskNeeds, TaskNumber};

use super::FarmEvent;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListedTask {
    pub number: TaskNumber,
    /// What the job's program is run with, but for the job slot.
    pub arguments: Vec<OsString>,
    /// Where `{%}` stood, from the first place to the last.
    pub job_slot_places: Vec<ArgumentPlace>,
    pub needs: TaskNeeds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArgumentPlace {
    /// The argument's index.
    pub argument: usize,
    /// How many of its bytes come before the place.
    pub offset: usize,
}

impl ListedTask {
    /// A job slot counts from 1, and no two tasks of a list that run at once have the same.
    pub fn in_job_slot(&self, job_slot: u32) -> Task {
        let mut arguments = self.arguments.clone();
        for place in self.job_slot_places.iter().rev() {
            let argument = &mut arguments[place.argument];
            let (before, after) = argument.as_bytes().split_at(place.offset);
            let filled = [before, job_slot.to_string().as_bytes(), after].concat();
            *argument = OsString::from_vec(filled);
        }
        Task { number: self.number, arguments }
    }
}

/// A task that is to run, or is running.
#[derive(Debug, PartialEq)]
pub(super) struct Try {
    pub task: ListedTask,
    /// The task's place among those of this run. After an edit of the list, its number does not tell.
    pub turn: u64,
    /// How many earlier tries have counted against `--retries`.
    pub tries: u32,
    /// The one that it has, or has last had.
    pub job_slot: u32,
    /// Where the last try has failed.
    pub failed_on: Option<Position>,
    /// A task gets one retry that does not count, if its host may have been at fault.
    pub has_had_free_retry: bool,
    /// A host under suspicion for failing this task. The result of this try is evidence about it.
    pub suspect: Option<Position>,
    /// The user has ended the task with this signal, so it does not run again.
    pub killed_by: Option<Signal>,
    /// A process of this try could not be killed, and no other try may run beside that.
    pub has_survivor: bool,
}

impl Try {
    pub fn first(task: ListedTask, turn: u64) -> Self {
        Self {
            task,
            turn,
            tries: 0,
            job_slot: 0,
            failed_on: None,
            has_had_free_retry: false,
            suspect: None,
            killed_by: None,
            has_survivor: false,
        }
    }

    pub fn may_run_again(&self) -> bool {
        self.killed_by.is_none() && !self.has_survivor
    }

    /// The task with its arguments as they are in this try.
    pub fn as_run(&self) -> Task {
        self.task.in_job_slot(self.job_slot)
    }

    pub fn discarded(&self, end: Option<TaskEnd>) -> FarmEvent {
        FarmEvent::TryDiscarded { task: self.task.number, needs: self.task.needs, end }
    }

    pub fn argument_bytes(&self) -> usize {
        self.task.arguments.iter().map(|argument| argument.len()).sum()
    }
}
