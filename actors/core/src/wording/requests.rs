//! What the head says to a front end about its request.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use rlaunch_wire::JobId;
use rlaunch_wire::host::MAX_HOSTS;
use rlaunch_wire::tasks::ListQuestion;

use crate::head::clients::{DrainNote, Refusal};
use crate::head::cluster::HostRefusal;
use crate::text::{count, fold, fold_messages, name_jobs, span};

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::JobHasEnded(job) => write!(f, "job {job} has ended"),
            Self::NoList(job) => {
                write!(f, "job {job} is no task list; `rlaunch ctl ps {job}` lists its ranks")
            }
            Self::ListHasNoPolicy(job) => write!(
                f,
                "job {job} is a task list, which has no on_failure or max_restarts\n\
                 a task runs again as often as --retries said when the list began"
            ),
            Self::DrainWouldEndJobs(jobs) => write!(
                f,
                "that would end {}, so nothing was drained\n\
                 add --force, or first say `rlaunch ctl set {} on_failure=restart-job`",
                name_jobs(jobs.iter().copied()),
                jobs[0]
            ),
            Self::DvmHasJobs { dvm, jobs } => {
                let jobs = count(*jobs, "job");
                write!(f, "DVM {dvm} still has {jobs}; wait, or stop it with --force")
            }
        }
    }
}

impl Display for HostRefusal {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Unknown { host, nearest } => {
                write!(f, "this DVM has no host {host}; the nearest name is {nearest}")
            }
            Self::HasLeft { host, state } => {
                write!(f, "{host} is {state}; `rlaunch ctl add {host}` brings it back")
            }
            Self::IsDraining { host } => {
                write!(f, "{host} is draining; wait for that, or `rlaunch ctl uncordon` it")
            }
            Self::TooManyHosts => {
                write!(f, "that would be over the limit of {MAX_HOSTS} hosts in one DVM")
            }
        }
    }
}

impl Display for DrainNote {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::HasOnlyHead => {
                write!(f, "this is the head's machine, so a drain leaves it cordoned")
            }
            Self::HasLastHead => {
                write!(f, "no other host can take over its head, so a drain leaves it cordoned")
            }
            Self::Plan(plan) => plan.fmt(f),
            Self::Stopping(ranks) => write!(f, "stopping {ranks}"),
            Self::Waiting(ranks) => write!(f, "waiting for {ranks}"),
        }
    }
}

/// One line for all the machines whose drains go alike.
pub fn drain_notes(notes: &[(&str, DrainNote)]) -> Vec<String> {
    let notes = Vec::from_iter(notes.iter().map(|(machine, note)| (*machine, note.to_string())));
    fold_messages(notes.iter().map(|(machine, note)| (*machine, note.as_str())))
}

pub fn drain_called_off(machine: &str) -> String {
    format!("the drain of {machine} was called off")
}

/// For a job's front end that has come back too late.
pub fn detached_meanwhile(job: JobId) -> String {
    format!("job {job} was detached meanwhile; `rlaunch ctl attach {job}` shows its output")
}

/// The front end that has the list has not answered this question in time.
pub fn list_is_silent(job: JobId, question: ListQuestion, waited: Duration) -> String {
    let mut message = format!(
        "the rlaunch command that holds the list of job {job} has not answered for {}\n\
         it may be suspended or out of touch, or its output may wait for a reader or a disk",
        span(waited)
    );
    if matches!(question, ListQuestion::Kill { .. } | ListQuestion::Signal(_)) {
        message += "\nit may still send the signal when it goes on";
    }
    message
}

/// For those who wait for the DVM's end, which could not reach these hosts.
pub fn left_to_end(hosts: &[&str]) -> String {
    format!("{}: unreachable, so its daemon is left to end by itself", fold(hosts.iter().copied()))
}
