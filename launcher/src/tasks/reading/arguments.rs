//! The arguments of a list's program, and what each task's values make of them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use bytes::Bytes;
use rlaunch_core::farm::ArgumentPlace;

use super::placeholders::{Part, Piece, Scope, split_at_string};
use super::script::{ScriptGuard, find_script};
use crate::failure::{Failure, quote};
use crate::settings::with_values_as_arguments;

/// GNU parallel hands its command to a shell, so its users write these among the arguments.
const SHELL_OPERATORS: [&str; 9] = ["|", "||", "&&", "<", ">", ">>", "2>", "&>", "2>&1"];

pub struct Arguments {
    words: Vec<Vec<Piece>>,
    pub(super) guard: ScriptGuard,
}

/// The arguments of one task.
#[derive(Debug, PartialEq)]
pub struct Filled {
    pub arguments: Vec<OsString>,
    pub job_slot_places: Vec<ArgumentPlace>,
}

impl Arguments {
    /// `only` is the string that `-I` names.
    pub(super) fn parse(
        argv: &[OsString],
        only: Option<&OsStr>,
        scope: &Scope,
    ) -> Result<Self, Failure> {
        let mut words = Vec::new();
        for word in argv {
            words.push(match only {
                Some(string) => split_at_string(word.as_bytes(), string.as_bytes()),
                None => scope.split_at_braces(word.as_bytes())?,
            });
        }
        if varies(&words[0]) {
            return Err(refuse_varying_program(argv));
        }

        let script_index = find_script(argv);
        if script_index.is_some_and(|index| misses_value(argv, &words, index)) {
            log::warn!(
                "the shell takes the first word after its script for $0, so $1 will not have the value\n\
                 put a name there, as in sh -c 'work \"$1\"' sh {{}}"
            );
        }
        let script = script_index.map_or(&[][..], |index| &words[index]);
        check_stays_whole(script, scope.width())?;
        // With `-I` the user's words and the values go in as they are, as under xargs.
        let mut guard = ScriptGuard::default();
        if only.is_none() {
            guard = ScriptGuard::new(script);
            check_operators(argv, &words)?;
        }

        words.remove(0);
        if !words.iter().any(|word| varies(word)) {
            words.push(vec![Piece::Values(Part::Whole)]);
        }
        Ok(Self { words, guard })
    }

    /// For a program that takes the value after all of `words`, which are text.
    pub(super) fn ending_in_value(words: &[OsString]) -> Self {
        let mut pieces = Vec::new();
        for word in words {
            pieces.push(vec![Piece::Text(word.as_bytes().into())]);
        }
        pieces.push(vec![Piece::Values(Part::Whole)]);
        Self { words: pieces, guard: ScriptGuard::default() }
    }

    /// Whether any argument has this one of a task's values.
    pub(super) fn use_column(&self, wanted: usize) -> bool {
        self.words.iter().flatten().any(|piece| match piece {
            Piece::Value { column, .. } => *column == wanted,
            other => matches!(other, Piece::Values(_)),
        })
    }

    /// Whether the same values may give another command in another run.
    pub fn depend_on_run(&self) -> bool {
        self.words.iter().flatten().any(|piece| matches!(piece, Piece::TaskNumber | Piece::JobSlot))
    }

    pub fn fill(&self, values: &[Bytes], task_number: u32) -> Filled {
        self.fill_with(values, &task_number.to_string(), "")
    }

    /// With `{#}` and `{%}` left as they are.
    pub fn pattern(&self, values: &[Bytes]) -> Vec<OsString> {
        self.fill_with(values, "{#}", "{%}").arguments
    }

    fn fill_with(&self, values: &[Bytes], task_number: &str, job_slot: &str) -> Filled {
        let mut arguments = Vec::new();
        let mut job_slot_places = Vec::new();
        for pieces in &self.words {
            let mut word = Vec::new();
            for piece in pieces {
                match piece {
                    Piece::Text(text) => word.extend_from_slice(text),
                    Piece::Value { column, part } => {
                        word.extend_from_slice(part.of(&values[*column]))
                    }
                    Piece::Values(part) => {
                        for (index, value) in values.iter().enumerate() {
                            if index > 0 {
                                arguments.push(OsString::from_vec(std::mem::take(&mut word)));
                            }
                            word.extend_from_slice(part.of(value));
                        }
                    }
                    Piece::TaskNumber => word.extend_from_slice(task_number.as_bytes()),
                    Piece::JobSlot => {
                        let place = ArgumentPlace { argument: arguments.len(), offset: word.len() };
                        job_slot_places.push(place);
                        word.extend_from_slice(job_slot.as_bytes());
                    }
                }
            }
            arguments.push(OsString::from_vec(word));
        }
        Filled { arguments, job_slot_places }
    }
}

fn varies(word: &[Piece]) -> bool {
    word.iter().any(Piece::varies)
}

fn refuse_varying_program(argv: &[OsString]) -> Failure {
    let program = argv[0].to_string_lossy();
    let advice = if program.contains(char::is_whitespace) {
        let command = argv.join(" ".as_ref());
        format!(
            "for a shell command write {}",
            with_values_as_arguments(&command.to_string_lossy())
        )
    } else {
        "put `env` before it".to_owned()
    };
    Failure::usage(format!(
        "the program {} must be the same for all tasks\n{advice}",
        quote(&program)
    ))
}

/// As in `sh -c 'work "$1"' {}`, where the shell's own name is missing. `script` is an index.
fn misses_value(argv: &[OsString], words: &[Vec<Piece>], script: usize) -> bool {
    let text = argv[script].to_string_lossy();
    let reads =
        |name: &str| text.contains(&format!("${name}")) || text.contains(&format!("${{{name}"));
    let is_name_a_value = match words.get(script + 1) {
        Some(name) => varies(name),
        None => !words.iter().any(|word| varies(word)),
    };
    is_name_a_value && (reads("1") || reads("@")) && !reads("0")
}

/// A shell would run what comes before the second value, and drop the rest without a word.
fn check_stays_whole(script: &[Piece], width: usize) -> Result<(), Failure> {
    if width > 1 && script.iter().any(|piece| matches!(piece, Piece::Values(_))) {
        return Err(Failure::usage(format!(
            "each task has {width} values, which are as many arguments, so they would cut the \
             shell's script apart\n\
             name each, as in {{1}} and {{2}}, or pass them to it: sh -c 'work \"$@\"' sh {{}}"
        )));
    }
    Ok(())
}

/// Refuses such as `gzip -c {} '>' {}.gz`. An operator that comes before all values, or after an
/// option, is usually meant as text: `grep '>' {}`, `sort {} -t '|'`.
fn check_operators(argv: &[OsString], words: &[Vec<Piece>]) -> Result<(), Failure> {
    let Some(first_value) = words.iter().position(|word| varies(word)) else { return Ok(()) };
    for pair in argv[first_value..].windows(2) {
        let follows_option = pair[0].as_bytes().starts_with(b"-");
        if !follows_option && SHELL_OPERATORS.iter().any(|operator| pair[1] == *operator) {
            return Err(Failure::usage(format!(
                "{} would reach the program as an argument, since no shell runs these tasks\n\
                 for a pipe or a redirection, write sh -c 'work \"$1\" | sort >\"$2\"' sh {{}} {{.}}.out\n\
                 if it is meant as text, give -I {{}}",
                quote(&pair[1].to_string_lossy())
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rlaunch_core::farm::ListedTask;

    use super::super::table::{Format, Heading};
    use super::*;

    fn parse(words: &[String]) -> Result<Arguments, Failure> {
        let headings = vec![Heading { name: "-".into(), first_row: None }; 2];
        let format = Format { separator: None, has_header: false, ends_in_nul: false };
        let mut argv = vec![OsString::from("app")];
        argv.extend(words.iter().map(OsString::from));
        Arguments::parse(&argv, None, &Scope::new(&headings, format))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_task_is_its_pattern_with_its_number_and_job_slot(
            words in vec(r"(é|\{(|1|-1/|%|#)\}){0,4}", 0..4),
            values in vec("[a/.é]{0,4}", 2),
        ) {
            let values = Vec::from_iter(values.into_iter().map(Bytes::from));
            let template = parse(&words).unwrap();
            let Filled { arguments, job_slot_places } = template.fill(&values, 7);
            let task = ListedTask { arguments, job_slot_places, ..ListedTask::default() };
            let expected = template.pattern(&values).into_iter().map(|word| {
                OsString::from(word.to_str().unwrap().replace("{#}", "7").replace("{%}", "12"))
            });
            prop_assert_eq!(task.in_job_slot(12).arguments, Vec::from_iter(expected));
        }

        #[test]
        fn any_arguments_are_refused_or_keep_a_values_braces(
            words in vec(r"[{}{}0-3/.#%=$a-]{0,8}", 0..3),
        ) {
            let mut words = words;
            words.push("{2}".into());
            if let Ok(template) = parse(&words) {
                let filled = template.fill(&["a".into(), "{1}{%}{#}".into()], 1);
                prop_assert_eq!(filled.arguments.last().unwrap(), "{1}{%}{#}");
            }
        }
    }
}
