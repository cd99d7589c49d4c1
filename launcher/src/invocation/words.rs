//! One pass over the words before clap sees them: it finds each PROGRAM, and puts every option as
//! rlaunch's own `--name=value`.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Arg, Command};

use super::given::Given;
use crate::cli::options::Dialect;
use crate::config::Setting;
use crate::dialect;
use crate::dialect::table::{Meaning, Translation};
use crate::failure::{Failure, quote};
use crate::text_file::{check_decoded, read_text};

/// Options that take `NAME VALUE` as two words, or `NAME=VALUE` as one.
const PAIRS: [&str; 5] = ["env", "genv", "mca", "prepend-env", "append-env"];
/// Room for 100,000 programs.
const MAX_APPFILE_BYTES: u64 = 16 << 20;
/// More can only be a file that names itself.
const MAX_APPFILES: usize = 16;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ProgramWords {
    pub options: Vec<OsString>,
    pub argv: Vec<OsString>,
}

#[derive(Debug, Default)]
pub(super) struct Split {
    pub programs: Vec<ProgramWords>,
    /// The options of all programs, in order.
    pub given: Vec<Given>,
    pub config: Vec<Setting>,
}

enum Token {
    Word(OsString),
    /// Of a line of an appfile.
    EndOfLine,
    EndOfAppfile,
}

struct Splitter<'a> {
    command: &'a Command,
    dialect: Option<Dialect>,
    tokens: VecDeque<Token>,
    appfiles: usize,
}

pub(super) fn split(
    command: &Command,
    dialect: Option<Dialect>,
    words: &[OsString],
) -> Result<Split, String> {
    let tokens = words.iter().cloned().map(Token::Word).collect();
    let mut splitter = Splitter { command, dialect, tokens, appfiles: 0 };
    let mut split = Split::default();
    let mut program = ProgramWords::default();
    while let Some(token) = splitter.tokens.pop_front() {
        match token {
            Token::Word(word) if word == ":" && dialect != Some(Dialect::Torchrun) => {
                if splitter.appfiles == 0 || !program.argv.is_empty() {
                    split.programs.push(std::mem::take(&mut program));
                }
            }
            Token::Word(word) if !program.argv.is_empty() || !word.as_bytes().starts_with(b"-") => {
                if dialect.is_none() {
                    refuse_parallels_separator(&word, &program.argv)?;
                }
                program.argv.push(word);
            }
            Token::Word(word) if word == "--" => {
                program.argv.extend(std::iter::from_fn(|| splitter.next_word()));
            }
            Token::Word(word) => {
                let translation = splitter.translate(&word)?;
                split.add_option(&mut program, &word, translation);
            }
            // A line that has only options goes with the next.
            Token::EndOfLine if program.argv.is_empty() => {}
            Token::EndOfLine => split.programs.push(std::mem::take(&mut program)),
            Token::EndOfAppfile if split.programs.is_empty() => {}
            Token::EndOfAppfile => splitter.refuse_stray_argument()?,
        }
    }
    match split.programs.first_mut() {
        // Options count the same after an appfile as before it.
        Some(first) if splitter.appfiles > 0 && program.argv.is_empty() => {
            first.options.append(&mut program.options);
        }
        _ => split.programs.push(program),
    }
    Ok(split)
}

impl Split {
    fn add_option(&mut self, program: &mut ProgramWords, typed: &OsStr, translation: Translation) {
        let (_, attached) = name_and_value(typed);
        let spelling = &typed.as_bytes()[..typed.len() - attached.map_or(0, OsStr::len)];
        let spelling = String::from_utf8_lossy(spelling);
        let spelling = spelling.trim_end_matches('=');
        for word in translation.words {
            self.given.push(Given::new(spelling, &word, self.programs.len()));
            program.options.push(word);
        }
        for setting in translation.config {
            self.config.push(Setting { source: typed.to_string_lossy().into(), ..setting });
        }
    }
}

/// A line that was written for GNU parallel would run its program once, on all the values.
fn refuse_parallels_separator(word: &OsStr, earlier: &[OsString]) -> Result<(), String> {
    let is_separator = [":::", ":::+", "::::", "::::+"].iter().any(|separator| word == *separator);
    if is_separator && !earlier.iter().any(|word| Path::new(word).ends_with("parallel")) {
        return Err(format!(
            "{} is GNU parallel's; put the values in a file, one on each line, and give --each FILE\n\
             if it is meant for the program, put -- before the program",
            quote(&word.to_string_lossy())
        ));
    }
    Ok(())
}

impl Splitter<'_> {
    fn translate(&mut self, word: &OsStr) -> Result<Translation, String> {
        let (name, attached) = name_and_value(word);
        let shown = quote(&word.to_string_lossy());
        let own = |word: OsString| Ok(Translation { words: vec![word], config: Vec::new() });
        if ["h", "help", "V", "version"].contains(&&*name) {
            return own(if name.starts_with('h') { "--help" } else { "--version" }.into());
        }
        let option =
            self.command.get_arguments().find(|option| spellings(option).any(|s| s == name));
        let meaning = dialect::meaning(self.dialect, &name, option.is_some());
        let mut value =
            |is_pair| self.value(attached, is_pair).ok_or(format!("{shown} needs a value"));
        let (meaning, value) = match (meaning, option.and_then(|o| Some((o, o.get_long()?)))) {
            (Some(Meaning::Appfile), _) => {
                let path = value(false)?;
                return self.insert_appfile(path.as_ref()).map(|()| Translation::default());
            }
            (Some(Meaning::Refused(advice)), _) => {
                return Err(format!("the option {shown} is not supported; {advice}"));
            }
            (Some(flag @ Meaning::Flag(_)), _) if attached.is_none() => (flag, OsString::new()),
            (Some(Meaning::Flag(_)), _) => return Err(format!("{shown} takes no value")),
            (Some(meaning), _) => (meaning, value(matches!(meaning, Meaning::Pair(_)))?),
            (None, Some((option, long)))
                if option.get_action().takes_values() || attached.is_some() =>
            {
                return own([format!("--{long}=").into(), value(PAIRS.contains(&long))?]
                    .into_iter()
                    .collect::<OsString>());
            }
            (None, Some((_, long))) => return own(format!("--{long}").into()),
            (None, None) => {
                let advice = advice(self.command, &name);
                return Err(format!("the option {shown} is not supported; {advice}"));
            }
        };
        Translation::of(meaning, &value).map_err(|why| format!("{shown}: {why}"))
    }

    fn value(&mut self, attached: Option<&OsStr>, is_pair: bool) -> Option<OsString> {
        let mut value = attached.map(OsString::from).or_else(|| self.next_word())?;
        if is_pair && !value.as_bytes().contains(&b'=') {
            value.extend(["=".into(), self.next_word()?]);
        }
        Some(value)
    }

    /// `None` at the end of the line.
    fn next_word(&mut self) -> Option<OsString> {
        match self.tokens.pop_front()? {
            Token::Word(word) => Some(word),
            end => {
                self.tokens.push_front(end);
                None
            }
        }
    }

    fn refuse_stray_argument(&self) -> Result<(), String> {
        match self.tokens.front() {
            Some(Token::Word(word)) if word != ":" && !word.as_bytes().starts_with(b"-") => {
                let word = quote(&word.to_string_lossy());
                Err(format!(
                    "{word} follows a file of programs; put it on one of that file's lines"
                ))
            }
            _ => Ok(()),
        }
    }

    /// Its lines come next, as if they had colons between them.
    fn insert_appfile(&mut self, path: &Path) -> Result<(), String> {
        self.appfiles += 1;
        if self.appfiles > MAX_APPFILES {
            return Err(format!(
                "{}: that is over the limit of {MAX_APPFILES} such files",
                path.display()
            ));
        }
        let text = read_text(path, MAX_APPFILE_BYTES).map_err(Failure::into_message)?;
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let explain = |problem| format!("{}:{number}: {problem}", path.display());
            let words = shlex::split(line).ok_or_else(|| explain("a quote is not closed"))?;
            check_decoded(&words.concat()).map_err(explain)?;
            if !words.is_empty() {
                lines.push(words);
            }
        }
        self.tokens.push_front(Token::EndOfAppfile);
        for line in lines.into_iter().rev() {
            self.tokens.push_front(Token::EndOfLine);
            for word in line.into_iter().rev() {
                self.tokens.push_front(Token::Word(word.into()));
            }
        }
        Ok(())
    }
}

/// `--name=value`, `-name`, or a letter with a number as in `-n4`.
fn name_and_value(word: &OsStr) -> (String, Option<&OsStr>) {
    let word = word.as_bytes();
    // As xargs has it, in `-I{}`.
    if let Some(value @ [first, ..]) = word.strip_prefix(b"-I")
        && *first != b'='
    {
        return ("I".into(), Some(OsStr::from_bytes(value)));
    }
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
    let known = Vec::from_iter(
        command.get_arguments().filter(|option| !option.is_hide_set()).flat_map(spellings),
    );
    match rlaunch_core::text::likely(name, known.iter().map(String::as_str)) {
        Some(likely) => format!("did you mean --{likely}?"),
        None => "`rlaunch --help` lists those that are".to_owned(),
    }
}

/// For subcommands, where no PROGRAM has to be found.
pub(super) fn with_two_dashes(command: &Command, mut words: Vec<OsString>) -> Vec<OsString> {
    // What follows `exec` is partly another program's.
    for word in words.iter_mut().take_while(|word| *word != "--" && *word != "exec") {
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
        split(&RunOptions::command(), None, &words(line)).map(|split| split.programs)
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
            prop_assert_eq!(&split(&RunOptions::command(), None, &line).unwrap().programs[0].argv, &argv);
        }
    }
}
