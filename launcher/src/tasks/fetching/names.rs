//! Tells which task a file is named after, as `s17.bam` is after the task that was given `s17.fq`.
//!
//! That is all there is to tell apart the files of tasks that ran side by side.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use rlaunch_wire::tasks::TaskNumber;
use serde::{Deserialize, Serialize};

/// A word that more tasks of a round have is too common to be worth counting.
const MAX_TASKS_OF_A_WORD: usize = 256;
/// A word of a task's arguments says more than its number does.
const ARGUMENT_WEIGHT: u32 = 2;
const NUMBER_WEIGHT: u32 = 1;

/// The digest of a run of letters, or of digits.
type Word = u64;

/// The task that a file is named after.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Namesake {
    pub task: TaskNumber,
    /// The digest of the file's path without the task's own words. `16.res` has the form of `17.res`.
    pub form: u64,
}

#[derive(Default)]
pub(super) struct TaskWords {
    /// Those in the arguments of each unfinished task.
    by_task: HashMap<TaskNumber, BTreeSet<Word>>,
    /// Those that every task so far has had. `None` before the first.
    common: Option<BTreeSet<Word>>,
}

/// For each word, the tasks of one round that have it, with its weight for each.
#[derive(Default)]
pub(super) struct WordIndex(HashMap<Word, Vec<(TaskNumber, u32)>>);

impl TaskWords {
    pub fn add(&mut self, task: TaskNumber, arguments: &[OsString]) {
        let runs = arguments.iter().flat_map(|argument| runs_of(argument.as_encoded_bytes()));
        let words = BTreeSet::from_iter(runs.filter_map(word_of));
        self.common.get_or_insert_with(|| words.clone()).retain(|word| words.contains(word));
        self.by_task.insert(task, words);
    }

    pub fn remove(&mut self, task: TaskNumber) {
        self.by_task.remove(&task);
    }

    pub fn index(&self, tasks: &[TaskNumber]) -> WordIndex {
        let mut index = WordIndex::default();
        for &task in tasks {
            for (word, weight) in self.own_words(task) {
                index.0.entry(word).or_default().push((task, weight));
            }
        }
        index.0.retain(|_, tasks| tasks.len() <= MAX_TASKS_OF_A_WORD);
        index
    }

    /// The one task of the index that has more of the path's words than any other.
    pub fn namesake(&self, index: &WordIndex, path: &Path) -> Option<Namesake> {
        let stem = path.with_extension("");
        let stem = stem.as_os_str().as_encoded_bytes();
        let mut scores = HashMap::<TaskNumber, u32>::new();
        for word in BTreeSet::from_iter(runs_of(stem).filter_map(word_of)) {
            for &(task, weight) in index.0.get(&word).into_iter().flatten() {
                *scores.entry(task).or_default() += weight;
            }
        }
        let (&task, &best) = scores.iter().max_by_key(|&(_, score)| score)?;
        if scores.values().filter(|&&score| score == best).count() > 1 {
            return None;
        }

        let own = BTreeSet::from_iter(self.own_words(task).map(|(word, _)| word));
        let mut form = DefaultHasher::new();
        for run in runs_of(stem) {
            let is_own = word_of(run).is_some_and(|word| own.contains(&word));
            (!is_own).then_some(run).hash(&mut form);
        }
        path.extension().hash(&mut form);
        Some(Namesake { task, form: form.finish() })
    }

    fn own_words(&self, task: TaskNumber) -> impl Iterator<Item = (Word, u32)> {
        let is_common = |word: &Word| self.common.as_ref().is_some_and(|it| it.contains(word));
        let arguments = self.by_task.get(&task).into_iter().flatten();
        let arguments = arguments.filter(move |word| !is_common(word));
        let number = word_of(task.to_string().as_bytes());
        let weighted = arguments.map(|&word| (word, ARGUMENT_WEIGHT));
        weighted.chain(number.map(|word| (word, NUMBER_WEIGHT)))
    }
}

#[derive(PartialEq)]
enum Class {
    Digit,
    Letter,
    Other,
}

fn class_of(byte: u8) -> Class {
    match byte {
        b'0'..=b'9' => Class::Digit,
        b'a'..=b'z' | b'A'..=b'Z' | 0x80.. => Class::Letter,
        _ => Class::Other,
    }
}

fn runs_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|&one, &next| class_of(one) == class_of(next))
}

/// `None` for punctuation. `007` is the same word as `7`.
fn word_of(run: &[u8]) -> Option<Word> {
    if class_of(*run.first()?) == Class::Other {
        return None;
    }
    let zeros = run.iter().take_while(|&&byte| byte == b'0').count();
    let mut hasher = DefaultHasher::new();
    run[zeros..].hash(&mut hasher);
    Some(hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn namesakes(commands: &[&str], paths: &[&str]) -> Vec<Option<Namesake>> {
        let mut words = TaskWords::default();
        let tasks = Vec::from_iter(101..101 + commands.len() as TaskNumber);
        for (&task, command) in tasks.iter().zip(commands) {
            words.add(task, &Vec::from_iter(command.split(' ').map(OsString::from)));
        }
        let index = words.index(&tasks);
        paths.iter().map(|path| words.namesake(&index, path.as_ref())).collect()
    }

    fn tasks(commands: &[&str], paths: &[&str]) -> Vec<TaskNumber> {
        namesakes(commands, paths).iter().map(|it| it.map_or(0, |it| it.task)).collect()
    }

    #[test]
    fn a_file_is_named_after_the_one_task_that_has_most_of_its_words() {
        let samples = ["align in/s7.fq", "align in/s8.fq"];
        let paths = ["s7.bam", "out/s008/log", "102.res", "align.csv", "s7_s8.bam"];
        assert_eq!(tasks(&samples, &paths), [101, 102, 102, 0, 0]);
        let sweep = ["fit a 1", "fit a 2", "fit b 1", "fit b 2"];
        assert_eq!(tasks(&sweep, &["a_2.pt", "b/1.pt", "a.csv"]), [102, 103, 0]);
    }

    #[test]
    fn files_have_the_same_form_if_only_their_tasks_words_differ() {
        let found = namesakes(&["run 1", "run 2"], &["1.res", "2.res", "2.log", "part2.res"]);
        let forms = Vec::from_iter(found.iter().map(|namesake| namesake.unwrap().form));
        assert_eq!(forms[0], forms[1]);
        assert!(!forms[2..].contains(&forms[0]));
    }
}
