//! Which tasks have succeeded in an earlier run. They are known by their command.

use std::hash::{BuildHasher, RandomState};

/// It keeps 24 bytes of each, however long its command.
#[derive(Default)]
pub(super) struct Successes {
    hasher: RandomState,
    /// Sorted by [`Self::seal`].
    all: Vec<Success>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Success {
    digest: [u64; 2],
    task: u32,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Used,
    /// For the task that still has its number.
    Reserved,
    Free,
}

impl Successes {
    pub fn add(&mut self, command: &str, task: u32) {
        self.all.push(Success { digest: self.digest(command), task, state: State::Free });
    }

    pub fn seal(&mut self) {
        self.all.sort_unstable();
    }

    /// Lines that are the same may differ by `$RLAUNCH_TASK`, so one that has kept its place gets its own success.
    pub fn reserve(&mut self, command: &str, task: u32) {
        if let Ok(at) =
            self.all.binary_search_by_key(&(self.digest(command), task), |it| (it.digest, it.task))
        {
            self.all[at].state = State::Reserved;
        }
    }

    /// Returns the numbers of the tasks that have one reserved, in order, and leaves the others.
    pub fn take_reserved(&mut self) -> Vec<u32> {
        let reserved = self.all.extract_if(.., |it| it.state == State::Reserved);
        let mut numbers = Vec::from_iter(reserved.map(|it| it.task));
        numbers.sort_unstable();
        self.all.shrink_to_fit();
        numbers
    }

    /// Each success counts for one task.
    pub fn take(&mut self, command: &str) -> bool {
        let digest = self.digest(command);
        let at = self.all.partition_point(|it| (it.digest, it.state) < (digest, State::Free));
        self.all
            .get_mut(at)
            .filter(|it| it.digest == digest)
            .map(|it| it.state = State::Used)
            .is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn digest(&self, command: &str) -> [u64; 2] {
        [0u8, 1].map(|salt| self.hasher.hash_one((salt, command)))
    }
}
