//! Holds each task's output until the task has finished, or until its turn.
//!
//! Its line for the log is held with it, so that no output is missing of a task that the log has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use rlaunch_wire::output::Stream;
use tempfile::SpooledTempFile;

use super::log::TaskLog;
use crate::transcript::Output;
use crate::transcript::files::naming;

/// More of one stream goes to a temporary file.
const MEMORY_BYTES: usize = 32 << 10;
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

#[derive(Default)]
pub(super) struct Spools {
    running: HashMap<(u32, Stream), SpooledTempFile>,
    /// Under `--keep-order`.
    order: Option<TaskOrder>,
    pub log: Option<TaskLog>,
}

/// One slow task may hold up any number of others, so all of those share one file.
#[derive(Default)]
struct TaskOrder {
    unfinished: BTreeSet<u32>,
    /// Where each one's host, stdout, stderr and line for the log begin in the file, and where they end.
    held: BTreeMap<u32, [u64; 5]>,
    file: Option<File>,
}

impl Spools {
    pub fn new(keeps_order: bool, log: Option<TaskLog>) -> Self {
        Self { order: keeps_order.then(TaskOrder::default), log, ..Self::default() }
    }

    pub fn expect(&mut self, task: u32) {
        self.order.iter_mut().for_each(|order| _ = order.unfinished.insert(task));
    }

    pub fn append(&mut self, task: u32, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let spool = self
            .running
            .entry((task, stream))
            .or_insert_with(|| SpooledTempFile::new(MEMORY_BYTES));
        spool.write_all(bytes).map_err(in_temp_dir)
    }

    pub fn void(&mut self, task: u32) {
        STREAMS.into_iter().for_each(|stream| _ = self.running.remove(&(task, stream)));
    }

    pub fn finish(
        &mut self,
        task: u32,
        host: &str,
        line: &[u8],
        output: &mut Output,
    ) -> io::Result<()> {
        let mut spools = STREAMS.map(|stream| self.running.remove(&(task, stream)));
        spools.iter_mut().flatten().try_for_each(Seek::rewind)?;
        if let Some(order) = &mut self.order
            && order.unfinished.remove(&task)
            && order.unfinished.first().is_some_and(|&first| first < task)
        {
            return order.hold(task, host, spools, line).map_err(in_temp_dir);
        }
        output.begin_task(task, host)?;
        for (stream, spool) in STREAMS.into_iter().zip(spools) {
            spool.map_or(Ok(()), |spool| output.write_task(task, stream, spool))?;
        }
        self.log.iter_mut().try_for_each(|log| log.add(line))?;
        self.order.iter_mut().try_for_each(|order| order.release(output, &mut self.log))
    }

    /// For a list that ends early, so that a resume need not run them again.
    pub fn release_all(&mut self, output: &mut Output) -> io::Result<()> {
        self.order.iter_mut().try_for_each(|order| {
            order.unfinished.clear();
            order.release(output, &mut self.log)
        })
    }
}

impl TaskOrder {
    fn hold(
        &mut self,
        task: u32,
        host: &str,
        spools: [Option<SpooledTempFile>; 2],
        line: &[u8],
    ) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let mut places = [file.seek(SeekFrom::End(0))?; 5];
        file.write_all(host.as_bytes())?;
        places[1] += host.len() as u64;
        for (at, spool) in (1..).zip(spools) {
            places[at + 1] =
                places[at] + spool.map_or(Ok(0), |mut spool| io::copy(&mut spool, file))?;
        }
        file.write_all(line)?;
        places[4] = places[3] + line.len() as u64;
        self.held.insert(task, places);
        Ok(())
    }

    fn release(&mut self, output: &mut Output, log: &mut Option<TaskLog>) -> io::Result<()> {
        let (Some(file), next) = (&mut self.file, self.unfinished.first().copied()) else {
            return Ok(());
        };
        for (task, places) in self.held.extract_if(..=next.unwrap_or(u32::MAX), |_, _| true) {
            file.seek(SeekFrom::Start(places[0]))?;
            output.begin_task(task, &io::read_to_string((&*file).take(places[1] - places[0]))?)?;
            for (at, stream) in (1..).zip(STREAMS) {
                output.write_task(task, stream, (&*file).take(places[at + 1] - places[at]))?;
            }
            log.iter_mut().try_for_each(|log| log.add((&*file).take(places[4] - places[3])))?;
        }
        self.file.take_if(|_| self.held.is_empty());
        Ok(())
    }
}

fn in_temp_dir(error: io::Error) -> io::Error {
    naming(&std::env::temp_dir(), &error)
}
