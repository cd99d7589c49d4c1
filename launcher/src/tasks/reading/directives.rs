//! The `#RLAUNCH` lines of a `--tasks` file, and the lines like them that other tools would obey.

use rlaunch_core::text::likely;
use rlaunch_wire::policy::NEVER;
use rlaunch_wire::tasks::TaskNeeds;

use super::Item;
use crate::failure::quote;
use crate::settings::timeout_from_text;
use crate::settings::values::{device_count, memory_size};

const MARK: &str = "#RLAUNCH";
const BARRIER: &str = "barrier";
/// A batch system's directive is followed by an option, which tells it from an ordinary comment.
const BATCH_MARKS: [&str; 6] = ["#SBATCH", "#PBS", "#BSUB", "#$", "#HQ", "#SWARM"];

const OPTIONS: [(&str, Need); 6] = [
    ("--cpus-per-task", Need::Cpus),
    ("--cpus-per-rank", Need::Cpus),
    ("--gpus-per-task", Need::Gpus),
    ("--gpus-per-rank", Need::Gpus),
    ("--mem-per-task", Need::Memory),
    ("--task-timeout", Need::Timeout),
];

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Cpus,
    Gpus,
    Memory,
    Timeout,
}

/// What the command line says of all tasks, which `#RLAUNCH` lines build on.
#[derive(Clone, Copy, Default)]
pub struct NeedsRules {
    pub defaults: TaskNeeds,
    /// Whether the user has left it to rlaunch how tasks are bound.
    pub may_bind: bool,
    pub is_ensemble: bool,
}

/// `comment` is a line that begins with `#`. An ordinary one gives `None`.
pub(super) fn read(comment: &str, rules: NeedsRules) -> Result<Option<Item>, String> {
    let mut words = comment.split_whitespace();
    let mark = words.next().unwrap_or_default();
    let words = Vec::from_iter(words.take_while(|word| !word.starts_with('#')));
    let first = words.first().copied().unwrap_or_default();

    if mark == MARK {
        read_own(&words, rules).map(Some)
    } else if is_mistyped_mark(mark, first) {
        Err(format!(
            "{} looks like {MARK}, and the tasks would run without this line\n\
             write {MARK} and a space, or put a space after the # to skip it",
            quote(mark)
        ))
    } else if mark.eq_ignore_ascii_case("#DISBATCH") {
        Err(refuse_foreign(mark, instead_of_disbatch(&words)))
    } else if BATCH_MARKS.contains(&mark) && first.starts_with('-') {
        Err(refuse_foreign(mark, "say it with options, or in an #RLAUNCH line"))
    } else {
        Ok(None)
    }
}

fn read_own(words: &[&str], rules: NeedsRules) -> Result<Item, String> {
    if words.iter().any(|word| word.eq_ignore_ascii_case(BARRIER)) {
        if words.len() > 1 {
            return Err(format!(
                "`{MARK} {BARRIER}` takes nothing more; give it a line of its own"
            ));
        }
        return Ok(Item::Barrier);
    }

    let mut needs = rules.defaults;
    let mut given = Vec::new();
    let mut words = words.iter().copied();
    while let Some(word) = words.next() {
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word, words.next()),
        };
        let need = need_named(name, rules)?;
        if given.contains(&need) {
            return Err(format!("{name} is given twice in this line; keep one"));
        }
        given.push(need);

        let value = value.ok_or_else(|| format!("{name} needs a value"))?;
        set(&mut needs, need, value, rules)
            .map_err(|problem| format!("{name} {}: {problem}", quote(value)))?;
    }
    Ok(Item::Needs(needs))
}

fn need_named(name: &str, rules: NeedsRules) -> Result<Need, String> {
    let Some(&(_, need)) = OPTIONS.iter().find(|(known, _)| *known == name) else {
        let known = OPTIONS.iter().map(|(known, _)| *known).chain([BARRIER]);
        let advice = match likely(&name.to_lowercase(), known) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "other options go on the command line, and hold for the whole list".into(),
        };
        return Err(format!(
            "{MARK} takes --cpus-per-task, --gpus-per-task, --mem-per-task, --task-timeout or \
             {BARRIER}, and not {}\n{advice}",
            quote(name)
        ));
    };
    if rules.is_ensemble && need != Need::Timeout {
        return Err(format!(
            "{name} cannot be set here, since all tasks have one size under --ranks-per-task\n\
             {MARK} then takes only --task-timeout or {BARRIER}; make a list for each size"
        ));
    }
    Ok(need)
}

fn set(needs: &mut TaskNeeds, need: Need, value: &str, rules: NeedsRules) -> Result<(), String> {
    match need {
        Need::Cpus => {
            needs.size.slots = device_count(value)?;
            needs.prefers_own_cores = rules.may_bind;
        }
        // For tasks that need none of the GPUs that the command line asks for.
        Need::Gpus if value == "0" => needs.size.gpus = 0,
        Need::Gpus => needs.size.gpus = device_count(value)?,
        Need::Memory => needs.size.memory_bytes = memory_size(value)?,
        Need::Timeout => {
            let timeout = timeout_from_text(value)?;
            needs.timeout = (timeout != NEVER).then_some(timeout);
        }
    }
    Ok(())
}

/// `#RELAUNCH the failed ones` is a comment, so what follows a near miss must fit too.
fn is_mistyped_mark(mark: &str, next: &str) -> bool {
    let mark = mark.to_ascii_uppercase();
    let has_directives_words = next.starts_with("--") || next.eq_ignore_ascii_case(BARRIER);
    let is_near = likely(&mark, [MARK]).is_some() && has_directives_words;
    let lacks_space = mark
        .strip_prefix(MARK)
        .is_some_and(|rest| rest.starts_with("--") || rest.eq_ignore_ascii_case(BARRIER));
    mark == MARK || is_near || lacks_space
}

fn refuse_foreign(mark: &str, instead: &str) -> String {
    format!(
        "{mark} lines are not supported, and the tasks would run without this one\n\
         {instead}\nto skip the line, put a space after the #"
    )
}

fn instead_of_disbatch(words: &[&str]) -> &'static str {
    let keyword = words.first().map(|word| word.to_ascii_uppercase());
    match keyword.as_deref() {
        Some("BARRIER") => {
            "write `#RLAUNCH barrier`; the lines below it start when all above have succeeded"
        }
        Some("PREFIX") => "put its text at the start of each task, or in a script that they call",
        Some("SUFFIX") => {
            "put its text at the end of each task; --output-dir gives each its own output files"
        }
        Some("REPEAT") => "use --array, as in `rlaunch --array 0-99 ./work {}`",
        Some("PERENGINE") => "run its command once on each host first, with `rlaunch --ppn 1`",
        _ => "say it with options, or in each task",
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rlaunch_wire::tasks::Resources;

    use super::*;

    const DEFAULTS: TaskNeeds = TaskNeeds {
        size: Resources { slots: 2, gpus: 1, memory_bytes: 1 << 20 },
        timeout: Some(Duration::from_secs(9)),
        prefers_own_cores: false,
    };
    const RULES: NeedsRules = NeedsRules { defaults: DEFAULTS, may_bind: true, is_ensemble: false };

    #[test]
    fn other_comments_are_skipped() {
        for comment in ["#", "# RLAUNCH barrier", "#RELAUNCH these", "#RLAUNCH_TASK is", "#$ a"] {
            assert_eq!(read(comment, RULES), Ok(None), "{comment}");
        }
    }

    #[test]
    fn a_line_can_take_back_what_the_command_line_gave() {
        let size = Resources { gpus: 0, ..DEFAULTS.size };
        let expected = Item::Needs(TaskNeeds { size, timeout: None, ..DEFAULTS });
        assert_eq!(
            read("#RLAUNCH --gpus-per-task 0 --task-timeout never", RULES),
            Ok(Some(expected))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_line_changes_what_it_names_and_nothing_else(
            counts in prop::array::uniform4(prop::option::of(1..99u32)),
            equals in "=|[ \t]+",
            ending in "( # --retries 1)?",
        ) {
            let [cpus, gpus, gigabytes, minutes] = counts;
            let mut line = MARK.to_owned();
            let mut needs = DEFAULTS;
            if let Some(minutes) = minutes {
                line += &format!(" --task-timeout{equals}{minutes}m");
                needs.timeout = Some(Duration::from_secs(60) * minutes);
            }
            if let Some(cpus) = cpus {
                line += &format!(" --cpus-per-task{equals}{cpus}");
                needs.size.slots = cpus;
                needs.prefers_own_cores = true;
            }
            if let Some(gpus) = gpus {
                line += &format!(" --gpus-per-task{equals}{gpus}");
                needs.size.gpus = gpus;
            }
            if let Some(gigabytes) = gigabytes {
                line += &format!(" --mem-per-task{equals}{gigabytes}G");
                needs.size.memory_bytes = u64::from(gigabytes) << 30;
            }
            prop_assert_eq!(read(&(line + &ending), RULES), Ok(Some(Item::Needs(needs))));
        }
    }
}
