//! Replacement strings such as `{.}` in options, where a list would take them as text.

use std::ffi::OsStr;

use crate::failure::{Failure, quote};
use crate::settings::given::Given;
use crate::settings::options::Opt::{self, *};
use crate::settings::options::TaskOptions;

/// What stands between the braces, after the number of a source or column if there is one.
const NAMES: [&str; 7] = ["", ".", "/", "//", "/.", "#", "%"];

/// Options that hold for the whole list, and what to write instead.
const SAME_FOR_ALL_TASKS: &[(&[Opt], &str)] = &[
    (&[Fetch], "write a pattern that fits every task's files, as in --fetch '*.out'"),
    (&[Preload, PreloadFiles], "name the directory that has every task's files"),
    (&[FetchDir, OutputDir], "name one directory"),
    (&[StdoutFile, StderrFile, LabelFormat], "%r stands for the task's number"),
    (&[Wdir], "change the directory in each task, as in `env -C {//} PROGRAM {/}`"),
];

pub fn check(line: &[Given], tasks: &TaskOptions) -> Result<(), Failure> {
    if !tasks.has_list() {
        return Ok(());
    }
    for (options, advice) in SAME_FOR_ALL_TASKS {
        for given in line.iter().filter(|given| given.is_among(options)) {
            if let Some(string) = first_of_list(&given.text, tasks) {
                let option = &given.spelling;
                return Err(Failure::usage(format!(
                    "{} is not replaced in {option}, which holds for all tasks; {advice}",
                    quote(string)
                )));
            }
        }
    }
    Ok(())
}

/// The first string in `text` that this list would replace in its program's arguments. Of `-I`,
/// only the usual strings count, since one such as `%` or `X` may be there for another reason.
fn first_of_list<'a>(text: &'a str, tasks: &'a TaskOptions) -> Option<&'a str> {
    if let Some(string) = tasks.replace.as_deref().and_then(OsStr::to_str) {
        let is_usual = ["{}", "@"].contains(&string);
        return (is_usual && text.contains(string)).then_some(string);
    }
    first_in(text, tasks.header)
}

/// The first replacement string in `text`. With a header, any braces may name a column.
pub fn first_in(text: &str, has_header: bool) -> Option<&str> {
    braces_in(text).find(|braces| has_header || is_replacement_string(braces))
}

/// For a pair of braces. The names of a header's columns do not count.
pub fn is_replacement_string(braces: &str) -> bool {
    NAMES.contains(&name_in(braces).trim_start_matches(|c: char| c.is_ascii_digit()))
}

/// GNU parallel's replacement strings in `text`, less those with a number: `{3}` is common in
/// regular expressions.
pub fn unnumbered_in(text: &str) -> impl Iterator<Item = &str> {
    braces_in(text).filter(|braces| NAMES.contains(&name_in(braces)))
}

/// Each innermost pair of braces with what it holds, unless it is a shell's, as `${1}` is.
pub fn braces_in(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('{').filter_map(|(open, _)| {
        let inside = &text[open + 1..];
        let length = inside.find(['{', '}'])?;
        let is_pair = inside[length..].starts_with('}') && !text[..open].ends_with('$');
        is_pair.then(|| &text[open..open + length + "{}".len()])
    })
}

fn name_in(braces: &str) -> &str {
    &braces[1..braces.len() - 1]
}
