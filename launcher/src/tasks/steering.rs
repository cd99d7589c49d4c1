//! Answers what `rlaunch ctl` asks of a running list, and ends the tasks that it names.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::time::Instant;

use rlaunch_core::farm::{Farm, FarmEvent};
use rlaunch_os::describe;
use rlaunch_wire::JobId;
use rlaunch_wire::job::Signal;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{
    ListAnswer, ListQuestion, Resources, Task, TaskNumber, TaskStatus, TryId,
};

use super::ensemble::Ensemble;
use super::list::List;
use super::results::Results;
use crate::transcript::task_index::{IndexEntry, IndexWriter};

/// Far more than anybody sends while one head gives way to the next.
const TICKETS_KEPT: usize = 256;
/// A page of tasks ends once it is about this large.
const PAGE_BYTES: usize = 256 << 10;

pub(super) struct Steering {
    /// The tries that have begun, and whose end has not counted yet.
    starts: HashMap<TaskNumber, Start>,
    /// For a detached list, whose files `ctl` reads itself.
    index: Option<IndexWriter>,
    /// The last requests that have led to a signal. A new head passes them on again.
    signalled: VecDeque<u64>,
}

/// Where and when a try has begun.
pub(super) struct Start {
    task: TaskNumber,
    host: String,
    /// In an ensemble, the job that the try is.
    job: Option<JobId>,
    at: Instant,
}

impl Start {
    pub fn now(task: TaskNumber, host: String, job: Option<JobId>) -> Self {
        Self { task, host, job, at: Instant::now() }
    }
}

/// The parts of a running list that a question may be about.
pub(super) struct Steered<'a> {
    pub list: &'a List,
    pub farm: &'a mut Farm,
    pub ensemble: Option<&'a Ensemble>,
    pub results: &'a Results,
}

impl Steering {
    pub fn new(index: Option<IndexWriter>) -> Self {
        Self { starts: HashMap::new(), index, signalled: VecDeque::new() }
    }

    pub fn note_start(&mut self, start: Start) {
        self.add_to_index(IndexEntry::Began(start.task));
        self.starts.insert(start.task, start);
    }

    pub fn follow(&mut self, event: &FarmEvent) {
        match event {
            FarmEvent::Began { task, host } => {
                self.note_start(Start::now(*task, host.clone(), None))
            }
            FarmEvent::TryDiscarded { task, .. } => {
                self.starts.remove(task);
            }
            FarmEvent::Finished(finished) => {
                self.add_to_index(IndexEntry::Finished(finished.task.number));
                self.starts.remove(&finished.task.number);
            }
            _ => {}
        }
    }

    /// Call it once the events that were followed have been carried out.
    pub fn flush_index(&mut self) -> io::Result<()> {
        self.index.as_mut().map_or(Ok(()), IndexWriter::flush)
    }

    /// All the farm's events must have been followed, and carried out.
    pub fn answer(&mut self, ticket: u64, question: ListQuestion, run: Steered) -> ListAnswer {
        if self.signalled.contains(&ticket) {
            return ListAnswer::Signalled;
        }
        let unreadable = |error| ListAnswer::Unreadable(describe(&error));
        let answer = match question {
            ListQuestion::Running { first } => self.page(first, &run),
            ListQuestion::Printed(task) => printed(task, run.results).unwrap_or_else(unreadable),
            ListQuestion::Output { of, stream, offset, length } => {
                piece(of, stream, offset, length, run.results).unwrap_or_else(unreadable)
            }
            ListQuestion::Kill { task, signal } => self.kill(task, signal, run),
            ListQuestion::Signal(signal) => {
                if let Some(ensemble) = run.ensemble {
                    ensemble.signal(signal);
                }
                ListAnswer::Signalled
            }
        };

        if answer == ListAnswer::Signalled {
            if self.signalled.len() == TICKETS_KEPT {
                self.signalled.pop_front();
            }
            self.signalled.push_back(ticket);
        }
        answer
    }

    fn page(&self, first: TaskNumber, run: &Steered) -> ListAnswer {
        let mut tries: Vec<(Task, u32, Resources)> = match run.ensemble {
            Some(ensemble) => {
                let size = Resources::slots(ensemble.ranks_per_task());
                run.farm.lent().map(|(task, try_number)| (task, try_number, size)).collect()
            }
            None => run.farm.running().map(|it| (it.task, it.try_number, it.size)).collect(),
        };
        tries.retain(|(task, ..)| task.number >= first);
        tries.sort_unstable_by_key(|(task, ..)| task.number);

        let mut tasks = Vec::new();
        let mut bytes = 0;
        for (Task { number, arguments }, try_number, size) in tries {
            // An ensemble's job may still wait for slots.
            let Some(start) = self.starts.get(&number) else { continue };
            if bytes >= PAGE_BYTES {
                return ListAnswer::Running { tasks, next: Some(number) };
            }
            let command = run.list.command(&arguments);
            bytes += size_of::<TaskStatus>() + command.len();
            tasks.push(TaskStatus {
                number,
                host: start.host.clone(),
                time: start.at.elapsed(),
                try_number,
                size,
                command,
                job: start.job,
            });
        }
        ListAnswer::Running { tasks, next: None }
    }

    fn kill(&self, task: TaskNumber, signal: Signal, run: Steered) -> ListAnswer {
        if !self.starts.contains_key(&task) || !run.farm.kill(task, signal) {
            return ListAnswer::NotRunning;
        }
        if let Some(ensemble) = run.ensemble {
            ensemble.kill(task, signal);
        }
        ListAnswer::Signalled
    }

    fn add_to_index(&mut self, entry: IndexEntry) {
        if let Some(index) = &mut self.index {
            index.add(entry);
        }
    }
}

fn printed(task: TaskNumber, results: &Results) -> io::Result<ListAnswer> {
    let Some(output) = results.output_so_far(task)? else { return Ok(ListAnswer::NotRunning) };
    Ok(ListAnswer::Printed {
        by: TryId { task, attempt: results.attempt_of(task) },
        stdout_bytes: output.stdout.len(),
        stderr_bytes: output.stderr.len(),
    })
}

fn piece(
    of: TryId,
    stream: Stream,
    offset: u64,
    length: usize,
    results: &Results,
) -> io::Result<ListAnswer> {
    let is_same_try = results.attempt_of(of.task) == of.attempt;
    let Some(output) = results.output_so_far(of.task)?.filter(|_| is_same_try) else {
        return Ok(ListAnswer::NotRunning);
    };
    let printed = match stream {
        Stream::Stdout => output.stdout,
        Stream::Stderr => output.stderr,
    };
    let mut bytes = vec![0; length.min(ListQuestion::MAX_PIECE_BYTES)];
    printed.read_at(&mut bytes, offset)?;
    Ok(ListAnswer::Output(bytes.into()))
}
