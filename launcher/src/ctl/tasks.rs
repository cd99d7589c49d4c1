//! `rlaunch ctl tasks`, and `logs` and `kill` for one task.

use std::io::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use rlaunch_core::text::{count, memory_size, rough_span};
use rlaunch_wire::JobId;
use rlaunch_wire::job::Signal;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{ListAnswer, ListQuestion, TaskNumber, TaskStatus, TryId};
use serde_json::Value;

use super::list_line::ListLine;
use super::tail::start_of_tail;
use super::{json, table};
use crate::failure::Failure;

/// Between two looks at a task that has been told to end.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub(super) fn list(dvm: Option<&str>, job: JobId, as_json: bool) -> Result<String, Failure> {
    let tasks = ListLine::new(dvm, job).running_tasks()?;
    if as_json {
        let objects = tasks.iter().map(|task| json::task(job, task));
        return Ok(format!("{}\n", Value::from_iter(objects)));
    }
    let rows = tasks.iter().map(|task| {
        [
            task.number.to_string(),
            task.host.clone(),
            rough_span(Duration::from_secs(task.time.as_secs())),
            task.try_number.to_string(),
            describe_size(task),
            command_of(task),
        ]
    });
    Ok(table::render(["TASK", "HOST", "TIME", "TRY", "SIZE", "COMMAND"], rows))
}

/// On one line.
pub(super) fn command_of(task: &TaskStatus) -> String {
    task.command.replace(char::is_control, " ")
}

/// `8 CPUs, 1 GPU, 32G`, or in an ensemble `4 ranks (job 7)`.
fn describe_size(task: &TaskStatus) -> String {
    let size = task.size;
    if let Some(job) = task.job {
        return format!("{} (job {job})", count(size.slots, "rank"));
    }
    let mut kinds = vec![count(size.slots, "CPU")];
    if size.gpus > 0 {
        kinds.push(count(size.gpus, "GPU"));
    }
    if size.memory_bytes > 0 {
        kinds.push(memory_size(size.memory_bytes));
    }
    kinds.join(", ")
}

/// Returns once the task has ended, as `kill` does for a job.
pub(super) fn kill(
    dvm: Option<&str>,
    job: JobId,
    task: TaskNumber,
    signal: Signal,
) -> Result<(), Failure> {
    let mut line = ListLine::new(dvm, job);
    if line.ask(ListQuestion::Kill { task, signal })? == ListAnswer::NotRunning {
        return Err(not_running(job, task));
    }
    // The list may end with this task, and then answers no more.
    while let Ok(ListAnswer::Running { tasks, .. }) =
        line.ask(ListQuestion::Running { first: task })
        && tasks.first().is_some_and(|first| first.number == task)
    {
        std::thread::sleep(LOOK_AGAIN);
    }
    Ok(())
}

/// Shows what a task has printed by now, or the last `tail` lines of each stream.
pub(super) fn show_output(
    dvm: Option<&str>,
    job: JobId,
    task: TaskNumber,
    tail: Option<usize>,
) -> Result<(), Failure> {
    let mut line = ListLine::new(dvm, job);
    let (of, lengths) = match line.ask(ListQuestion::Printed(task))? {
        ListAnswer::Printed { by, stdout_bytes, stderr_bytes } => {
            (by, [(Stream::Stdout, stdout_bytes), (Stream::Stderr, stderr_bytes)])
        }
        ListAnswer::Unreadable(why) => return Err(unreadable(task, &why)),
        _ => return Err(not_running(job, task)),
    };

    for (stream, length) in lengths {
        let mut read = |offset, length| read_piece(&mut line, of, stream, offset, length);
        let mut offset = match tail {
            Some(lines) => start_of_tail(length, lines, &mut read)?,
            None => 0,
        };
        while offset < length {
            let wanted = (length - offset).min(ListQuestion::MAX_PIECE_BYTES as u64);
            let bytes = read(offset, wanted as usize)?;
            match stream {
                Stream::Stdout => io::stdout().write_all(&bytes)?,
                Stream::Stderr => io::stderr().write_all(&bytes)?,
            }
            offset += wanted;
        }
        io::stdout().flush()?;
    }
    Ok(())
}

fn read_piece(
    line: &mut ListLine,
    of: TryId,
    stream: Stream,
    offset: u64,
    length: usize,
) -> Result<Bytes, Failure> {
    let task = of.task;
    match line.ask(ListQuestion::Output { of, stream, offset, length })? {
        ListAnswer::Output(bytes) => Ok(bytes),
        ListAnswer::Unreadable(why) => Err(unreadable(task, &why)),
        _ => Err(Failure::internal(format!(
            "task {task} has ended while its output was read, so that is cut short here"
        ))),
    }
}

fn unreadable(task: TaskNumber, why: &str) -> Failure {
    Failure::internal(format!("cannot read the output of task {task}: {why}"))
}

fn not_running(job: JobId, task: TaskNumber) -> Failure {
    Failure::usage(format!(
        "task {task} of job {job} is not running; `rlaunch ctl tasks {job}` lists those that are"
    ))
}
