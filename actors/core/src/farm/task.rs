//! A task as its list gives it, before it is known where it will run.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rlaunch_wire::tasks::{Task, TaskNeeds, TaskNumber};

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
