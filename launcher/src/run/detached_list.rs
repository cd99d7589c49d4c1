//! `--detach` for a task list. Only its front end knows the tasks, so that goes into the background,
//! and writes the files that an output writer would for ranks.

use std::io::{self, Write};
use std::path::PathBuf;

use nix::sys::wait::waitpid;
use rlaunch_wire::client::{JobControl, JobStatus, Reply};
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::transcript::Transcript;

use super::background::{self, Fork, Worker};
use super::{Submitted, Target, submit};
use crate::connection::HeadConnection;
use crate::failure::{Failure, say};
use crate::front_end::progress::ProgressLine;
use crate::tasks::{ListRun, TaskList};
use crate::transcript::detached::{self, ListDirectory};
use crate::transcript::result_file;
use crate::transcript::summary::TaskUsage;
use crate::{front_end, outcomes, verbosity};

const EARLIER_OUTPUT: &str = "the output of the tasks that have succeeded before stays where that run has put it\n\
    give each run the same --output-dir to have all in one place";

pub(super) fn run(request: JobRequest, target: Target, tasks: TaskList) -> Result<(), Failure> {
    match background::fork()? {
        Fork::Caller(result) => result,
        Fork::Worker(worker) => work(request, target, tasks, worker),
    }
}

fn work(
    request: JobRequest,
    target: Target,
    mut tasks: TaskList,
    worker: Worker,
) -> Result<(), Failure> {
    let transcript = request.transcript.clone();
    let Submitted { mut connection, own_head } = submit(request, target)?;
    let job = await_acceptance(&mut connection, own_head.is_some(), &transcript);
    if job.is_err()
        && connection.is_direct()
        && let Some(head) = own_head
    {
        let _ = waitpid(head, None);
    }
    let job = job?;

    let dvm = connection.dvm().to_owned();
    let control = connection.control();
    let ListDirectory { path, log, index } =
        ListDirectory::begin(&transcript, &dvm, job.id, tasks.is_resumed())
            .map_err(Failure::unwritable)?;
    control.send_for_good(JobControl::FilesReady(path.clone().into()));
    tasks.keep_index(index);

    writeln!(io::stdout(), "{}", job.id)?;
    worker.let_caller_go(&log)?;
    let _ = nix::sys::prctl::set_name(c"rlaunch-list");
    if tasks.is_resumed() && transcript.output_dir.is_none() {
        say(EARLIER_OUTPUT);
    }

    let transcript = Transcript { output_dir: Some(path.clone().into()), ..transcript };
    let record = Record { directory: path, ending_dvm: own_head.map(|_| dvm.clone()) };
    front_end::signals::hold()?;
    front_end::follow_detached(
        connection,
        &transcript,
        |output, waker| Ok(Box::new(ListRun::start(tasks, dvm, output, control, waker)?)),
        |status, task_usage| record.write(status, task_usage),
    )
}

/// Waits until nothing can refuse the list any more. A DVM that is made for it knows its hosts
/// only once it has started. The replies that the list needs are left for it to read.
fn await_acceptance(
    connection: &mut HeadConnection,
    has_own_dvm: bool,
    transcript: &Transcript,
) -> Result<JobStatus, Failure> {
    let mut progress = ProgressLine::new();
    let mut kept = Vec::new();
    let mut last_status = None;
    let outcome = loop {
        let reply = connection.receive().unwrap_or_else(|Failure(outcome)| Reply::Done(outcome));
        if !matches!(reply, Reply::Progress(_)) {
            progress.show(None);
        }
        match reply {
            Reply::Progress(text) => progress.show(text.as_deref()),
            Reply::Note(note) if !verbosity::is_quiet() => say(&note),
            Reply::Job(status) if is_accepted(&status, has_own_dvm) => {
                kept.push(Reply::Job(status.clone()));
                connection.put_back(kept);
                return Ok(*status);
            }
            Reply::Job(status) => last_status = Some(*status),
            Reply::Done(outcome) => break outcome,
            reply => kept.push(reply),
        }
    };
    if let Some(status) = last_status
        && let Some(path) = &transcript.result_file
    {
        result_file::write(path.as_ref(), &result_file::concluded(status, &outcome), None)?;
    }
    Err(Failure(outcome))
}

fn is_accepted(status: &JobStatus, has_own_dvm: bool) -> bool {
    status.attempt.is_some() || (!has_own_dvm && status.exit_code.is_none())
}

/// Where a detached job's end is written down, besides `--result-file`.
struct Record {
    directory: PathBuf,
    /// The DVM's name, if it ends with this list.
    ending_dvm: Option<String>,
}

impl Record {
    fn write(&self, status: &JobStatus, task_usage: Option<&TaskUsage>) {
        let status =
            JobStatus { output_dir: Some(self.directory.clone().into()), ..status.clone() };
        if let Some(dvm) = &self.ending_dvm {
            outcomes::keep(dvm, &status);
        }
        detached::write_outcome(&self.directory, &status, task_usage);
    }
}
