//! Makes tasks of a list's items: gives each its number, its arguments and its needs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_core::farm::ListedTask;
use rlaunch_wire::tasks::{SizedTask, TaskNeeds};

use super::reading::{self, Arguments, Contents, Filled, Item, Items, Known, NeedsRules, Source};
use super::resume::{History, Verdict};
use crate::failure::Failure;
use crate::settings::TaskOptions;

pub(super) struct List {
    program: OsString,
    arguments: Arguments,
    /// Whether the last argument is a command for a shell, and all that users know of a task.
    has_shell_commands: bool,
}

/// A step for each task and barrier of the list. It ends at the first failure.
pub(super) type Steps = Items<Step>;

pub(super) enum Step {
    /// The task has succeeded in an earlier run.
    Skip,
    Run {
        task: ListedTask,
        /// The command with `{#}` and `{%}` left as they are, if it has either.
        pattern: Option<String>,
    },
    /// The tasks below start when all above have succeeded. It is no task, and is not counted.
    Barrier,
}

/// A list of which all has been checked that is not read as it comes.
pub(super) struct CheckedList {
    pub list: Arc<List>,
    /// How many tasks it has, with those that a resume skips. `None` if it is read as it comes.
    pub total: Option<u64>,
    items: Source<Item>,
    default_needs: TaskNeeds,
    has_own_needs: bool,
}

impl CheckedList {
    /// `argv` is the program and its arguments, or for `--tasks` the shell.
    pub fn open(
        options: &TaskOptions,
        argv: &[OsString],
        rules: NeedsRules,
    ) -> Result<Self, Failure> {
        let Contents { arguments, items, total, has_own_needs } =
            reading::open(options, argv, rules)?;
        let has_shell_commands = !options.tasks.is_empty();
        let list = Arc::new(List { program: argv[0].clone(), arguments, has_shell_commands });
        Ok(Self { list, total, items, default_needs: rules.defaults, has_own_needs })
    }

    /// Takes in all of a list that would be read as it comes, so that its pipe can be let go.
    pub fn read_to_end(self) -> Result<Self, Failure> {
        let Source::Piped(items) = self.items else { return Ok(self) };
        let mut total = 0;
        let mut has_own_needs = false;
        let copy = Known::copy_of(items.inspect(|item| match item {
            Ok(Item::Task(_)) => total += 1,
            Ok(Item::Needs(_)) => has_own_needs = true,
            Ok(Item::Barrier) | Err(_) => {}
        }))?;
        Ok(Self { items: Source::Known(copy), total: Some(total), has_own_needs, ..self })
    }

    /// Also returns the sizes that no other size contains, each with its first task, as far as they
    /// are known before the list runs. A task that `history` has as done does not count.
    pub fn into_steps(self, history: History) -> Result<(Steps, Vec<SizedTask>), Failure> {
        let mut numbering = Numbering { history, verdicts: Vec::new() };
        let largest = self.largest(&mut numbering)?;

        let list = self.list;
        let mut cursor = Cursor { position: 0, needs: self.default_needs };
        let steps = self.items.into_items().filter_map(move |item| {
            let step = item.and_then(|item| cursor.step(item, &list, &mut numbering));
            step.transpose()
        });
        Ok((Box::new(steps), largest))
    }

    fn largest(&self, numbering: &mut Numbering) -> Result<Vec<SizedTask>, Failure> {
        let mut largest = Vec::new();
        let Source::Known(known) = &self.items else {
            // Only a list of commands can have other sizes than the command line's.
            if !self.list.has_shell_commands && numbering.history.is_empty() {
                largest.push(SizedTask { task: 1, size: self.default_needs.size });
            }
            return Ok(largest);
        };

        let mut cursor = Cursor { position: 0, needs: self.default_needs };
        for item in known.items() {
            match item? {
                Item::Task(values) => {
                    let verdict = numbering.judge_ahead(&self.list, &values, cursor.advance()?);
                    if let Verdict::RunsAs(task) = verdict {
                        add_if_largest(&mut largest, SizedTask { task, size: cursor.needs.size });
                        if !self.has_own_needs {
                            break;
                        }
                    }
                }
                Item::Needs(needs) => cursor.needs = needs,
                Item::Barrier => {}
            }
        }
        Ok(largest)
    }
}

fn add_if_largest(largest: &mut Vec<SizedTask>, new: SizedTask) {
    if !largest.iter().any(|known| new.size.fits_in(known.size)) {
        largest.retain(|known| !known.size.fits_in(new.size));
        largest.push(new);
    }
}

/// Says which tasks run, and under which numbers.
struct Numbering {
    history: History,
    /// By position, what `history` has said of the first tasks while their sizes were looked at. It
    /// can be asked only once about each.
    verdicts: Vec<Verdict>,
}

impl Numbering {
    fn judge(&mut self, list: &List, values: &[Bytes], position: u32) -> Verdict {
        if self.history.is_empty() {
            return Verdict::RunsAs(position);
        }
        match self.verdicts.get(position as usize - 1) {
            Some(&verdict) => verdict,
            None => self.history.judge(&list.pattern(values), position),
        }
    }

    fn judge_ahead(&mut self, list: &List, values: &[Bytes], position: u32) -> Verdict {
        let verdict = self.judge(list, values, position);
        if !self.history.is_empty() {
            self.verdicts.push(verdict);
        }
        verdict
    }
}

/// How far one pass over the items has come.
struct Cursor {
    /// That of the last task, from 1.
    position: u32,
    needs: TaskNeeds,
}

impl Cursor {
    fn advance(&mut self) -> Result<u32, Failure> {
        self.position = self.position.checked_add(1).ok_or_else(too_many)?;
        Ok(self.position)
    }

    fn step(
        &mut self,
        item: Item,
        list: &List,
        numbering: &mut Numbering,
    ) -> Result<Option<Step>, Failure> {
        let values = match item {
            Item::Task(values) => values,
            Item::Barrier => return Ok(Some(Step::Barrier)),
            Item::Needs(needs) => {
                self.needs = needs;
                return Ok(None);
            }
        };
        match numbering.judge(list, &values, self.advance()?) {
            Verdict::HasSucceeded => Ok(Some(Step::Skip)),
            Verdict::RunsAs(number) => {
                let Filled { arguments, job_slot_places } = list.arguments.fill(&values, number);
                let task = ListedTask { number, arguments, job_slot_places, needs: self.needs };
                let pattern = list.arguments.depend_on_run().then(|| list.pattern(&values));
                Ok(Some(Step::Run { task, pattern }))
            }
            Verdict::NoNumberLeft => Err(too_many()),
        }
    }
}

fn too_many() -> Failure {
    Failure::usage(format!("that is over the limit of {} tasks", u32::MAX))
}

impl List {
    /// A task's command as a shell would take it.
    pub fn shell_text(&self, arguments: &[OsString]) -> Vec<u8> {
        match arguments.last() {
            Some(line) if self.has_shell_commands => line.as_bytes().to_vec(),
            _ => {
                let words = std::iter::once(&self.program).chain(arguments);
                shlex::bytes::try_join(words.map(|word| word.as_bytes()))
                    .expect("no line or argument has a NUL")
            }
        }
    }

    /// A task's command as the log has it.
    pub fn command(&self, arguments: &[OsString]) -> String {
        String::from_utf8(self.shell_text(arguments))
            .unwrap_or_else(|error| error.as_bytes().escape_ascii().to_string())
    }

    /// What a resume knows a task by.
    fn pattern(&self, values: &[Bytes]) -> String {
        self.command(&self.arguments.pattern(values))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rlaunch_wire::tasks::Resources;

    use super::*;
    use crate::settings::values::ValueSource;

    fn tasks(steps: Steps) -> Vec<ListedTask> {
        let tasks = steps.filter_map(|step| match step.unwrap() {
            Step::Run { task, .. } => Some(task),
            Step::Skip | Step::Barrier => None,
        });
        tasks.collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_shell_would_take_the_logged_command_for_the_same_words(value in "[ -~é]+") {
            let argv = ["app", "a{}b{}", "{"].map(OsString::from);
            let sources = vec![ValueSource::Words(vec![value.clone().into()])];
            let options = TaskOptions { sources, ..TaskOptions::default() };
            let checked = CheckedList::open(&options, &argv, NeedsRules::default()).unwrap();
            let list = checked.list.clone();
            let (steps, _) = checked.into_steps(History::default()).unwrap();
            let command = list.command(&tasks(steps)[0].arguments);
            let expected = ["app".into(), format!("a{value}b{value}"), "{".into()];
            prop_assert_eq!(shlex::split(&command).unwrap(), expected);
        }

        #[test]
        fn the_largest_sizes_are_those_of_the_tasks_that_are_left(
            lines in vec((1..4u32, 0..3u32, any::<bool>()), 0..9),
        ) {
            let mut text = String::new();
            let mut history = History::default();
            let mut left = Vec::new();
            for (task, (slots, gpus, is_done)) in (1..).zip(lines) {
                text += &format!("#RLAUNCH --cpus-per-task {slots} --gpus-per-task {gpus}\n");
                text += &format!("#RLAUNCH barrier\nwork {task}\n");
                if is_done {
                    history.add(&format!("work {task}"), task, true);
                } else {
                    left.push(SizedTask { task, size: Resources { slots, gpus, memory_bytes: 0 } });
                }
            }
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            let options = TaskOptions { tasks: vec![file.path().into()], ..TaskOptions::default() };
            let checked = CheckedList::open(&options, &["sh".into()], NeedsRules::default());
            let (steps, largest) = checked.unwrap().into_steps(history).unwrap();

            let sized = |task: ListedTask| SizedTask { task: task.number, size: task.needs.size };
            prop_assert_eq!(&Vec::from_iter(tasks(steps).into_iter().map(sized)), &left);
            let is_outdone = |one: &SizedTask| {
                left.iter().any(|other| {
                    one.size.fits_in(other.size) && (one.size != other.size || other.task < one.task)
                })
            };
            prop_assert_eq!(largest, Vec::from_iter(left.iter().copied().filter(|one| !is_outdone(one))));
        }
    }
}
