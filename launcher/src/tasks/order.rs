//! `--keep-order`: holds finished tasks until those before them have finished too.
//!
//! One slow task may hold up any number of others, so nothing of those stays in memory. A task's line
//! for the log is held with its output, so the log never has a task whose output is missing.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FallocateFlags, fallocate};

use super::spools::Spool;
use crate::transcript::task_files::TryName;

/// Less than this may cover no whole block of the disk, so freeing it is not worth a system call.
const LEAST_BYTES_TO_FREE: u64 = 8 << 10;

/// A task's place among those whose output is kept in order. After an edit, its number does not tell.
pub(super) type Turn = u64;

#[derive(Default)]
pub(super) struct TaskOrder {
    next_turn: Turn,
    unfinished: BTreeSet<Turn>,
    /// `None` while no task is held.
    shelf: Option<Shelf>,
}

/// A task whose turn has come.
pub(super) struct DueTask<'a> {
    pub name: TryName,
    pub line: Vec<u8>,
    /// Its stdout and its stderr.
    pub streams: [Section<'a>; 2],
}

/// Some bytes of a file.
pub(super) struct Section<'a> {
    file: &'a File,
    start: u64,
    end: u64,
}

struct Shelf {
    /// An [`Entry`] for each turn from `first` to `end`. That of a turn with no held task is all zeros.
    index: File,
    /// Each task's host, line, stdout and stderr, one after another.
    data: File,
    data_bytes: u64,
    /// Where in the data the task is that was given out last, until that room has been freed.
    given_out: Range<u64>,
    first: Turn,
    /// The turns before this one have been given out.
    next: Turn,
    end: Turn,
}

/// The five offsets that bound a task's four parts in the data, its attempt, and its number. That is never 0
/// and comes last, so an entry that a full disk has cut short counts as none.
type Entry = [[u8; 8]; 7];

impl TaskOrder {
    /// Call it in the list's order.
    pub fn take_turn(&mut self) -> Turn {
        let turn = self.next_turn;
        self.next_turn += 1;
        self.unfinished.insert(turn);
        turn
    }

    /// Returns whether the task may be written now. If not, give it to [`Self::hold`].
    pub fn finish(&mut self, turn: Turn) -> bool {
        self.unfinished.remove(&turn);
        turn < self.first_unfinished()
    }

    pub fn hold(
        &mut self,
        turn: Turn,
        name: &TryName,
        line: &[u8],
        spools: [Spool; 2],
    ) -> io::Result<()> {
        let first = self.first_unfinished();
        let shelf = match &mut self.shelf {
            Some(shelf) => shelf,
            None => self.shelf.insert(Shelf::new(first)?),
        };
        shelf.put(turn, name, line, spools)
    }

    /// Makes all held tasks due, for a list that ends early. A resume then need not run them.
    pub fn give_up(&mut self) {
        self.unfinished.clear();
    }

    pub fn next_due(&mut self) -> io::Result<Option<DueTask<'_>>> {
        let first_unfinished = self.first_unfinished();
        self.shelf.take_if(|shelf| shelf.next == shelf.end);
        match &mut self.shelf {
            Some(shelf) => shelf.take_before(first_unfinished),
            None => Ok(None),
        }
    }

    fn first_unfinished(&self) -> Turn {
        self.unfinished.first().copied().unwrap_or(self.next_turn)
    }
}

impl Shelf {
    fn new(first: Turn) -> io::Result<Self> {
        let index = tempfile::tempfile()?;
        let data = tempfile::tempfile()?;
        Ok(Self { index, data, data_bytes: 0, given_out: 0..0, first, next: first, end: first })
    }

    fn put(
        &mut self,
        turn: Turn,
        name: &TryName,
        line: &[u8],
        spools: [Spool; 2],
    ) -> io::Result<()> {
        let host = self.data_bytes;
        let line_start = host + name.host.len() as u64;
        let stdout = line_start + line.len() as u64;
        let stderr = stdout + spools[0].len();
        let end = stderr + spools[1].len();

        let mut data = BufWriter::new(&self.data);
        data.write_all(name.host.as_bytes())?;
        data.write_all(line)?;
        for spool in spools.into_iter().filter(|spool| !spool.is_empty()) {
            io::copy(&mut spool.into_reader(), &mut data)?;
        }
        data.flush()?;
        self.data_bytes = end;

        let fields = [host, line_start, stdout, stderr, end, name.attempt.into(), name.task.into()];
        let entry: Entry = fields.map(u64::to_le_bytes);
        self.index.write_all_at(entry.as_flattened(), self.place_of(turn))?;
        self.end = self.end.max(turn + 1);
        Ok(())
    }

    fn take_before(&mut self, limit: Turn) -> io::Result<Option<DueTask<'_>>> {
        self.free_given_out();
        while self.next < limit.min(self.end) {
            let mut entry = Entry::default();
            self.index.read_exact_at(entry.as_flattened_mut(), self.place_of(self.next))?;
            self.next += 1;
            if entry.last() != Some(&[0; 8]) {
                return self.read(entry).map(Some);
            }
        }
        Ok(None)
    }

    /// In a long list some task is always held, so the shelf would else grow to all of its output.
    fn free_given_out(&mut self) {
        let Range { start, end } = std::mem::take(&mut self.given_out);
        if end - start >= LEAST_BYTES_TO_FREE {
            let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            // A file system that has no holes frees it with the shelf.
            let _ = fallocate(&self.data, mode, start as _, (end - start) as _);
        }
    }

    fn read(&mut self, entry: Entry) -> io::Result<DueTask<'_>> {
        let [host, line, stdout, stderr, end, attempt, task] = entry.map(u64::from_le_bytes);
        self.given_out = host..end;
        let mut host_and_line = vec![0; (stdout - host) as usize];
        self.data.read_exact_at(&mut host_and_line, host)?;
        let line = host_and_line.split_off((line - host) as usize);
        let host = String::from_utf8_lossy(&host_and_line).into_owned();

        let section = |start, end| Section { file: &self.data, start, end };
        Ok(DueTask {
            name: TryName { task: task as u32, host, attempt: attempt as u32 },
            line,
            streams: [section(stdout, stderr), section(stderr, end)],
        })
    }

    fn place_of(&self, turn: Turn) -> u64 {
        (turn - self.first) * size_of::<Entry>() as u64
    }
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.end - self.start).min(buffer.len() as u64);
        self.file.read_exact_at(&mut buffer[..length as usize], self.start)?;
        self.start += length;
        Ok(length as usize)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::spools::SpoolSpace;
    use super::*;

    fn take_due(order: &mut TaskOrder, written: &mut Vec<Turn>) {
        while let Some(DueTask { name, line, streams }) = order.next_due().unwrap() {
            let turn = Turn::from(name.task - 1);
            assert_eq!(name.host, format!("host{turn}"));
            assert_eq!(line, format!("line{turn}").as_bytes());
            let streams = streams.map(|stream| io::read_to_string(stream).unwrap());
            assert_eq!(streams, [format!("out{turn}"), "e".repeat(turn as usize % 2)]);
            written.push(turn);
        }
    }

    #[test]
    fn the_room_of_written_tasks_is_freed_while_a_later_one_is_held() {
        let mut order = TaskOrder::default();
        let [slow, large, slower, last] = [(); 4].map(|()| order.take_turn());
        for (turn, bytes) in [(large, 1 << 20), (last, 1)] {
            let mut stdout = Spool::default();
            stdout.append(&vec![b'x'; bytes], &mut SpoolSpace::default()).unwrap();
            let name = TryName { task: turn as u32 + 1, host: "host".into(), attempt: 0 };
            assert!(!order.finish(turn));
            order.hold(turn, &name, b"", [stdout, Spool::default()]).unwrap();
        }
        assert!(order.finish(slow));
        while order.next_due().unwrap().is_some() {}
        let data = order.shelf.as_ref().unwrap().data.metadata().unwrap();
        assert!(data.blocks() * 512 < 64 << 10, "{} blocks", data.blocks());

        assert!(order.finish(slower));
        let [stdout, _] = order.next_due().unwrap().unwrap().streams;
        assert_eq!(io::read_to_string(stdout).unwrap(), "x");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

        #[test]
        fn each_finished_task_comes_once_and_in_its_turn(
            mut finishing in Just(Vec::from_iter(0..12u64)).prop_shuffle(),
            finished in 0..=12usize,
        ) {
            finishing.truncate(finished);
            let mut order = TaskOrder::default();
            for _ in 0..12 {
                order.take_turn();
            }
            let mut written = Vec::new();
            for &turn in &finishing {
                if order.finish(turn) {
                    written.push(turn);
                } else {
                    let name = TryName { task: turn as u32 + 1, host: format!("host{turn}"), attempt: 0 };
                    let spools = [format!("out{turn}"), "e".repeat(turn as usize % 2)].map(|text| {
                        let mut spool = Spool::default();
                        spool.append(text.as_bytes(), &mut SpoolSpace::default()).unwrap();
                        spool
                    });
                    order.hold(turn, &name, format!("line{turn}").as_bytes(), spools).unwrap();
                }
                take_due(&mut order, &mut written);
                prop_assert!(written.iter().copied().eq(0..order.first_unfinished()));
            }
            order.give_up();
            take_due(&mut order, &mut written);
            finishing.sort();
            prop_assert_eq!(written, finishing);
        }
    }
}
