//! What the log says of earlier runs: which tasks are done, and which numbers they have.
//!
//! A number names a task's output files, so it stays with its command however the list is edited.
//! In a list that has not been edited, each task's number is its position.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use super::log::Entry;

/// Stands for a command, however long that is.
type Digest = [u64; 2];

/// A task in the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Logged {
    command: Digest,
    number: u32,
}

impl Logged {
    fn under_any_number(command: Digest) -> RangeInclusive<Self> {
        Self { command, number: 0 }..=Self { command, number: u32::MAX }
    }
}

#[derive(Default)]
pub(super) struct History {
    hasher: RandomState,
    /// How many successes of each task have not yet been matched with a line of the list.
    successes: BTreeMap<Logged, u32>,
    failures: BTreeSet<Logged>,
    /// Each number in the log, and whether a success or a task of this run has it.
    is_taken: BTreeMap<u32, bool>,
    /// By their numbers, the successes that have gone to a line above the one with that position.
    loans: HashMap<u32, Loan>,
    /// The highest in the log, or in this run.
    highest_number: u32,
}

struct Loan {
    command: Digest,
    /// The position of the line that was skipped for this success.
    borrower: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    HasSucceeded,
    RunsAs(u32),
    NoNumberLeft,
}

impl History {
    pub fn add_entry(&mut self, entry: Entry) {
        let command = entry.pattern.unwrap_or(entry.command);
        self.add(&command, entry.task, entry.exit_code == 0);
    }

    pub fn add(&mut self, command: &str, number: u32, has_succeeded: bool) {
        let key = Logged { command: self.digest(command), number };
        if has_succeeded {
            *self.successes.entry(key).or_default() += 1;
        } else {
            self.failures.insert(key);
        }
        *self.is_taken.entry(number).or_default() |= has_succeeded;
        self.highest_number = self.highest_number.max(number);
    }

    /// It tells only until the first call of [`Self::judge`].
    pub fn has_succeeded(&self, number: u32) -> bool {
        self.is_taken.get(&number) == Some(&true)
    }

    pub fn has_successes(&self) -> bool {
        !self.successes.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.is_taken.is_empty()
    }

    /// Call it for each line of the list in turn. Each success counts for one line.
    pub fn judge(&mut self, command: &str, position: u32) -> Verdict {
        let command = self.digest(command);
        let loan = self.loans.remove(&position).filter(|loan| loan.command == command);
        if self.take_success(command, position) {
            return Verdict::HasSucceeded;
        }

        // Lines that are the same may differ by `$RLAUNCH_TASK`. If one above was skipped for
        // this line's success, this line does that one's work.
        let position = loan.map_or(position, |loan| loan.borrower);
        let other = self.successes.range(Logged::under_any_number(command)).next();
        if let Some((&Logged { number, .. }, _)) = other {
            self.take_success(command, number);
            if number > position {
                self.loans.insert(number, Loan { command, borrower: position });
            }
            return Verdict::HasSucceeded;
        }
        self.number_for(command, position).map_or(Verdict::NoNumberLeft, Verdict::RunsAs)
    }

    /// A task keeps the number under which it has failed. A new one takes its position, if that is free.
    fn number_for(&mut self, command: Digest, position: u32) -> Option<u32> {
        let is_below_last =
            self.is_taken.last_key_value().is_some_and(|(&last, _)| position < last);
        let is_gap = is_below_last && !self.is_taken.contains_key(&position);
        if is_gap || self.take_failure(command, position) {
            return Some(position);
        }
        while let Some(&Logged { number, .. }) =
            self.failures.range(Logged::under_any_number(command)).next()
        {
            if self.take_failure(command, number) {
                return Some(number);
            }
        }
        self.highest_number = self.highest_number.checked_add(1)?.max(position);
        Some(self.highest_number)
    }

    fn take_success(&mut self, command: Digest, number: u32) -> bool {
        let key = Logged { command, number };
        let Some(count) = self.successes.remove(&key) else { return false };
        if count > 1 {
            self.successes.insert(key, count - 1);
        }
        true
    }

    /// Returns whether the command has failed under this number, and may have it again.
    fn take_failure(&mut self, command: Digest, number: u32) -> bool {
        if !self.failures.remove(&Logged { command, number }) {
            return false;
        }
        let was_taken = self.is_taken.insert(number, true);
        was_taken == Some(false)
    }

    fn digest(&self, command: &str) -> Digest {
        [0u8, 1].map(|salt| self.hasher.hash_one((salt, command)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each entry is a command, its number, and whether it has succeeded.
    type Log = Vec<(String, u32, bool)>;

    /// The command and the number of each task that a resume runs.
    fn resume(log: &Log, list: &[String]) -> Vec<(String, u32)> {
        let mut history = History::default();
        for (command, number, has_succeeded) in log {
            history.add(command, *number, *has_succeeded);
        }
        let mut tasks = Vec::new();
        for (position, command) in (1..).zip(list) {
            if let Verdict::RunsAs(number) = history.judge(command, position) {
                tasks.push((command.clone(), number));
            }
        }
        tasks
    }

    /// A task with no fate was interrupted.
    fn record(log: &mut Log, tasks: Vec<(String, u32)>, fates: &[Option<bool>]) {
        for ((command, number), fate) in tasks.into_iter().zip(fates) {
            log.extend(fate.map(|has_succeeded| (command, number, has_succeeded)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn an_unchanged_list_runs_what_is_left_under_its_positions(
            list in vec("[abc]", 0..9),
            runs in vec(vec(any::<Option<bool>>(), 9), 1..5),
        ) {
            let mut log = Log::new();
            for fates in runs {
                let mut tasks = resume(&log, &list);
                tasks.sort_by_key(|(_, number)| *number);
                let mut left = Vec::from_iter(list.iter().cloned().zip(1..));
                left.retain(|(command, number)| !log.contains(&(command.clone(), *number, true)));
                prop_assert_eq!(&tasks, &left);
                record(&mut log, tasks, &fates);
            }
        }

        #[test]
        fn no_edit_gives_a_task_the_number_of_another(
            runs in vec((vec("[a-e]", 0..9), vec(any::<Option<bool>>(), 9)), 1..6),
        ) {
            let mut log = Log::new();
            for (list, fates) in runs {
                let tasks = resume(&log, &list);
                let numbers = BTreeSet::from_iter(tasks.iter().map(|(_, number)| number));
                prop_assert_eq!(numbers.len(), tasks.len());
                for (command, number) in &tasks {
                    let mut earlier = log.iter().filter(|entry| entry.1 == *number);
                    prop_assert!(earlier.all(|entry| entry.0 == *command && !entry.2));
                }
                for command in &list {
                    let lines = list.iter().filter(|line| *line == command).count();
                    let done = log.iter().filter(|entry| entry.0 == *command && entry.2).count();
                    let running = tasks.iter().filter(|task| task.0 == *command).count();
                    prop_assert_eq!(running, lines.saturating_sub(done));
                }
                record(&mut log, tasks, &fates);
            }
        }
    }
}
