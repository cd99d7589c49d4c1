//! Holds each task's output until the task has finished, or until its turn.
//!
//! A task's line for the log is held with its output, so the log never has a task whose output is missing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::TaskNumber;
use tempfile::SpooledTempFile;

use super::results::Results;
use crate::transcript::directory::STREAMS;
use crate::transcript::files::naming;

/// More of one stream goes to a temporary file.
const MEMORY_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Spools {
    running: HashMap<(TaskNumber, Stream), SpooledTempFile>,
    /// Under `--keep-order`.
    order: Option<TaskOrder>,
}

/// One slow task may hold up any number of others, so all of those share one file.
#[derive(Default)]
struct TaskOrder {
    /// Where in the list each unfinished task is. After an edit, its number does not tell.
    turns: HashMap<TaskNumber, u64>,
    next_turn: u64,
    unfinished_turns: BTreeSet<u64>,
    /// The finished tasks that wait for an earlier one, by their turns.
    held: BTreeMap<u64, HeldTask>,
    file: Option<File>,
}

/// From `start` on, the file has these four things one after another.
struct HeldTask {
    number: TaskNumber,
    start: u64,
    host_bytes: u64,
    stream_bytes: [u64; 2],
    line_bytes: u64,
}

impl Spools {
    /// For `--keep-order`.
    pub fn in_list_order() -> Self {
        Self { running: HashMap::new(), order: Some(TaskOrder::default()) }
    }

    /// Call it for each task, in the list's order.
    pub fn expect(&mut self, task: TaskNumber) {
        if let Some(order) = &mut self.order {
            order.turns.insert(task, order.next_turn);
            order.unfinished_turns.insert(order.next_turn);
            order.next_turn += 1;
        }
    }

    pub fn append(&mut self, task: TaskNumber, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let spool = self
            .running
            .entry((task, stream))
            .or_insert_with(|| SpooledTempFile::new(MEMORY_BYTES));
        spool.write_all(bytes).map_err(in_temp_dir)
    }

    pub fn discard(&mut self, task: TaskNumber) {
        for stream in STREAMS {
            self.running.remove(&(task, stream));
        }
    }

    /// Gives the task to `results`, now or when its turn comes. `line` is for the log.
    pub fn finish(
        &mut self,
        task: TaskNumber,
        host: &str,
        line: &[u8],
        results: &mut Results,
    ) -> io::Result<()> {
        let mut spools = STREAMS.map(|stream| self.running.remove(&(task, stream)));
        for spool in spools.iter_mut().flatten() {
            spool.rewind()?;
        }
        if let Some(order) = &mut self.order
            && let Some(turn) = order.turns.remove(&task)
        {
            order.unfinished_turns.remove(&turn);
            if order.first_unfinished_turn() < turn {
                let held = order.store(task, host, spools, line).map_err(in_temp_dir)?;
                order.held.insert(turn, held);
                return Ok(());
            }
        }

        results.begin_task(task, host)?;
        for (stream, spool) in STREAMS.into_iter().zip(spools) {
            if let Some(spool) = spool {
                results.write(task, stream, spool)?;
            }
        }
        results.end_task(line)?;
        if let Some(order) = &mut self.order {
            order.release(results)?;
        }
        Ok(())
    }

    /// Gives up on the order of a list that ends early, so that a resume need not run the held tasks.
    pub fn release_all(&mut self, results: &mut Results) -> io::Result<()> {
        let Some(order) = &mut self.order else { return Ok(()) };
        order.unfinished_turns.clear();
        order.release(results)
    }
}

impl TaskOrder {
    fn first_unfinished_turn(&self) -> u64 {
        self.unfinished_turns.first().copied().unwrap_or(u64::MAX)
    }

    fn store(
        &mut self,
        number: TaskNumber,
        host: &str,
        spools: [Option<SpooledTempFile>; 2],
        line: &[u8],
    ) -> io::Result<HeldTask> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(host.as_bytes())?;
        let mut stream_bytes = [0; 2];
        for (bytes, spool) in stream_bytes.iter_mut().zip(spools) {
            if let Some(mut spool) = spool {
                *bytes = io::copy(&mut spool, file)?;
            }
        }
        file.write_all(line)?;
        let host_bytes = host.len() as u64;
        Ok(HeldTask { number, start, host_bytes, stream_bytes, line_bytes: line.len() as u64 })
    }

    /// Gives `results` the held tasks whose turn has come.
    fn release(&mut self, results: &mut Results) -> io::Result<()> {
        let Some(mut file) = self.file.as_ref() else { return Ok(()) };
        let next = self.first_unfinished_turn();
        for (_, task) in self.held.extract_if(..next, |_, _| true) {
            file.seek(SeekFrom::Start(task.start))?;
            let host = io::read_to_string(file.take(task.host_bytes))?;
            results.begin_task(task.number, &host)?;
            for (stream, bytes) in STREAMS.into_iter().zip(task.stream_bytes) {
                if bytes > 0 {
                    results.write(task.number, stream, file.take(bytes))?;
                }
            }
            results.end_task(file.take(task.line_bytes))?;
        }
        if self.held.is_empty() {
            self.file = None;
        }
        Ok(())
    }
}

fn in_temp_dir(error: io::Error) -> io::Error {
    naming(&std::env::temp_dir(), &error)
}
