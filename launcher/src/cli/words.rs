//! One pass over the words before clap sees them: it finds each PROGRAM, and respells mpirun's
//! options (`-np 4`, `-mca K V`) as `--name=value`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::slice::Iter;

use clap::{Arg, Command};

use crate::failure::quote;

/// Options that take `NAME VALUE` as two words, or `NAME=VALUE` as one.
const PAIRS: [&str; 3] = ["env", "genv", "mca"];

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ProgramWords {
    pub options: Vec<OsString>,
    pub argv: Vec<OsString>,
}

pub(super) fn split(command: &Command, words: &[OsString]) -> Result<Vec<ProgramWords>, String> {
    let (mut words, mut segments) = (words.iter(), Vec::new());
    let mut segment = ProgramWords::default();
    while let Some(word) = words.next() {
        if word == ":" {
            segments.push(std::mem::take(&mut segment));
        } else if !segment.argv.is_empty() || !word.as_bytes().starts_with(b"-") {
            segment.argv.push(word.clone());
        } else if word == "--" {
            segment.argv.extend(words.by_ref().cloned());
        } else {
            segment.options.push(respell(command, word, &mut words)?);
        }
    }
    segments.push(segment);
    Ok(segments)
}

fn respell(command: &Command, word: &OsStr, rest: &mut Iter<OsString>) -> Result<OsString, String> {
    let (name, attached) = name_and_value(word);
    let shown = || quote(&word.to_string_lossy());
    if ["h", "help", "V", "version"].contains(&&*name) {
        return Ok(if name.starts_with('h') { "--help" } else { "--version" }.into());
    }
    let option = command.get_arguments().find(|option| spellings(option).any(|s| s == name));
    let Some((option, long)) = option.and_then(|option| Some((option, option.get_long()?))) else {
        return Err(format!("the option {} is not supported; {}", shown(), advice(command, &name)));
    };
    let mut next =
        || rest.next().map(OsString::as_os_str).ok_or(format!("{} needs a value", shown()));
    let mut respelt = vec![OsString::from(format!("--{long}"))];
    match attached {
        Some(value) => respelt.push(value.into()),
        None if option.get_action().takes_values() => respelt.push(next()?.into()),
        None => {}
    }
    if PAIRS.contains(&long) && !respelt[1].as_bytes().contains(&b'=') {
        respelt.push(next()?.into());
    }
    Ok(respelt.join(OsStr::new("=")))
}

/// `--name=value`, `-name`, or a letter with a number as in `-n4`.
fn name_and_value(word: &OsStr) -> (String, Option<&OsStr>) {
    let word = word.as_bytes();
    let word = word.strip_prefix(b"--").unwrap_or(&word[1..]);
    let (name, value) = match word.iter().position(|&byte| byte == b'=') {
        Some(equals) => (&word[..equals], Some(&word[equals + 1..])),
        None if word.len() > 1 && word[1..].iter().all(u8::is_ascii_digit) => {
            (&word[..1], Some(&word[1..]))
        }
        None => (word, None),
    };
    (String::from_utf8_lossy(name).into(), value.map(OsStr::from_bytes))
}

fn spellings(option: &Arg) -> impl Iterator<Item = String> {
    let shorts = option.get_short_and_visible_aliases().into_iter().flatten().map(String::from);
    let longs = option.get_long().into_iter().chain(option.get_all_aliases().into_iter().flatten());
    shorts.chain(longs.map(String::from))
}

fn advice(command: &Command, name: &str) -> String {
    let known = Vec::from_iter(command.get_arguments().flat_map(spellings));
    match rlaunch_core::text::likely(name, known.iter().map(String::as_str)) {
        Some(likely) => format!("did you mean --{likely}?"),
        None => "`rlaunch --help` lists those that are".to_owned(),
    }
}

/// For subcommands, where no PROGRAM has to be found.
pub(super) fn with_two_dashes(command: &Command, mut words: Vec<OsString>) -> Vec<OsString> {
    for word in words.iter_mut().take_while(|word| *word != "--") {
        if matches!(word.as_bytes(), [b'-', first, _, ..] if *first != b'-')
            && has_long(command, &name_and_value(word).0)
        {
            *word = [OsStr::new("-"), word].join(OsStr::new(""));
        }
    }
    words
}

fn has_long(command: &Command, name: &str) -> bool {
    name == "help"
        || command.get_arguments().flat_map(spellings).any(|long| long.len() > 1 && long == name)
        || command.get_subcommands().any(|command| has_long(command, name))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::cli::options::RunOptions;

    fn words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(OsString::from).collect()
    }

    fn segments(line: &str) -> Result<Vec<ProgramWords>, String> {
        split(&RunOptions::command(), &words(line))
    }

    #[test]
    fn mpiruns_spellings_become_long_options() {
        let line = "-np 4 -c2 -mca k -v -genv A=1 -env B 2 -l -H=a app -n 1 : --wd /x app2";
        let first = "--np=4 --np=2 --mca=k=-v --genv=A=1 --env=B=2 --label --host=a";
        let expected = [
            ProgramWords { options: words(first), argv: words("app -n 1") },
            ProgramWords { options: words("--wdir=/x"), argv: words("app2") },
        ];
        assert_eq!(segments(line).unwrap(), expected);
    }

    #[test]
    fn a_colon_is_literal_after_two_dashes() {
        assert_eq!(segments("-- app : b").unwrap()[0].argv, words("app : b"));
    }

    #[test]
    fn short_options_never_cluster() {
        assert!(segments("-ln 2 app").unwrap_err().contains("`-ln` is not supported"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn arguments_reach_the_program_unchanged(arguments in prop::collection::vec("[-=a-z ]*", 0..6)) {
            let argv = [words("app"), arguments.into_iter().map(OsString::from).collect()].concat();
            let line = [words("-n 2"), argv.clone()].concat();
            prop_assert_eq!(&split(&RunOptions::command(), &line).unwrap()[0].argv, &argv);
        }
    }
}
