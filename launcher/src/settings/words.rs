//! The one pass over a job's command line. It finds each PROGRAM, and turns each option into
//! settings as it comes.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rlaunch_core::text::likely;

use super::dialect::{self, DialectConfig, Meaning, Rejection, Translation, list_tools};
use super::given::Given;
use super::options::{Opt, Setting};
use super::usage::with_usage;
use super::values::{Dialect, ValueSource};
use crate::failure::{Failure, quote};
use crate::text_file::{check_decoded, read_text};

/// Room for 100,000 programs.
const MAX_APPFILE_BYTES: u64 = 16 << 20;
/// More can only be a file that names itself.
const MAX_APPFILES: usize = 16;
const SOURCE_SEPARATORS: [&str; 4] = [":::", ":::+", "::::", "::::+"];

#[derive(Debug, Default)]
pub struct CommandLine {
    /// There is at least one, though it may have no words.
    pub programs: Vec<ProgramWords>,
    /// What other launchers' options configure.
    pub config: DialectConfig,
    /// The options and separators of GNU parallel, xargs and disBatch, as the user wrote them.
    pub borrowed: Vec<String>,
}

#[derive(Debug, Default)]
pub struct ProgramWords {
    /// The options before this program, also those that hold for the whole job.
    pub given: Vec<Given>,
    pub argv: Vec<OsString>,
    pub follows_two_dashes: bool,
}

impl CommandLine {
    /// The options of all programs, in order.
    pub fn given(&self) -> Vec<Given> {
        self.programs.iter().flat_map(|program| &program.given).cloned().collect()
    }
}

enum Token {
    Word(OsString),
    /// The end of one of an appfile's lines.
    EndOfLine,
    EndOfAppfile,
}

struct Reader {
    dialect: Option<Dialect>,
    tokens: VecDeque<Token>,
    appfiles_read: usize,
    /// The line has one of GNU parallel's separators, so it is a list's.
    has_sources: bool,
    line: CommandLine,
    /// The program that is being read.
    program: ProgramWords,
}

pub fn read(dialect: Option<Dialect>, words: &[OsString]) -> Result<CommandLine, String> {
    let mut reader = Reader {
        dialect,
        tokens: words.iter().cloned().map(Token::Word).collect(),
        appfiles_read: 0,
        has_sources: dialect.is_none() && has_own_separator(words),
        line: CommandLine::default(),
        program: ProgramWords::default(),
    };
    while let Some(token) = reader.tokens.pop_front() {
        match token {
            Token::Word(word) => reader.take_word(word)?,
            // A line that has only options goes with the next.
            Token::EndOfLine if reader.program.argv.is_empty() => {}
            Token::EndOfLine => reader.end_program(),
            Token::EndOfAppfile => reader.refuse_stray_argument()?,
        }
    }
    Ok(reader.finish())
}

impl Reader {
    fn take_word(&mut self, word: OsString) -> Result<(), String> {
        let has_program = !self.program.argv.is_empty();
        if word == ":" && !self.is_colon_text() {
            // An appfile's last line has already ended its program.
            if has_program || self.appfiles_read == 0 {
                self.end_program();
            }
        } else if self.is_source_separator(&word) {
            self.take_sources(&word.to_string_lossy())?;
        } else if has_program || !is_option(&word) {
            self.program.argv.push(word);
        } else if word == "--" {
            self.program.follows_two_dashes = true;
            while let Some(word) = self.next_word() {
                self.program.argv.push(word);
            }
        } else {
            self.take_option(&OptionWord::split(&word))?;
        }
        Ok(())
    }

    /// torchrun and a list have one program, so a colon is an argument there, as in `cut -d : -f1`.
    fn is_colon_text(&self) -> bool {
        let names_source = |given: &Given| given.is_among(&[Opt::Each, Opt::Array]);
        let is_list = self.has_sources || self.program.given.iter().any(names_source);
        self.dialect == Some(Dialect::Torchrun) || (is_list && !self.program.argv.is_empty())
    }

    fn take_option(&mut self, word: &OptionWord) -> Result<(), String> {
        let shown = quote(&word.whole.to_string_lossy());
        let unsupported = |advice: &str| format!("the option {shown} is not supported; {advice}");
        let meaning = match self.meaning(word) {
            Some(Meaning::Refused(advice)) => return Err(unsupported(advice)),
            Some(meaning) => meaning,
            None => return Err(unsupported(&advice_for_unknown(word))),
        };

        let value = if meaning.takes_value() {
            self.value(word, meaning).ok_or_else(|| format!("{shown} needs a value"))?
        } else if let Some(value) = word.attached {
            return Err(refuse_value_of_flag(word, value));
        } else {
            OsString::new()
        };

        match meaning {
            Meaning::Appfile => return self.insert_appfile(value.as_ref()),
            // GNU parallel's `--header :` is the first line too.
            Meaning::Alias(Opt::Header) if self.peek() == Some(":".as_ref()) => {
                self.tokens.pop_front();
            }
            _ => {}
        }
        let translation = match Translation::of(meaning, &value, &word.spelling) {
            Ok(translation) => translation,
            Err(Rejection::BadValue(message)) => return Err(message),
            Err(Rejection::Unsupported(reason)) => return Err(format!("{shown}: {reason}")),
        };
        for setting in translation.settings {
            self.add(setting, &word.spelling, &value);
        }
        self.line.config.append(translation.config);
        Ok(())
    }

    /// Also notes an option that is borrowed from the tools for task lists.
    fn meaning(&mut self, word: &OptionWord) -> Option<Meaning> {
        let of_launcher = dialect::meaning(self.dialect, &word.name);
        if self.dialect.is_some() {
            return of_launcher;
        }
        let borrowed = if of_launcher.is_some() {
            let following = word.attached.or(self.peek()).unwrap_or_default();
            list_tools::meaning_of_shared_letter(&word.name, following)
        } else {
            list_tools::meaning(&word.name)
        };
        if borrowed.is_some() {
            self.line.borrowed.push(word.spelling.clone());
        }
        borrowed.or(of_launcher)
    }

    fn add(&mut self, setting: Setting, spelling: &str, value: &OsStr) {
        self.program.given.push(Given {
            setting,
            spelling: spelling.to_owned(),
            text: value.to_string_lossy().into(),
            program: self.line.programs.len(),
        });
    }

    /// Whether it is one of GNU parallel's, and not meant for a `parallel` that rlaunch runs.
    fn is_source_separator(&self, word: &OsStr) -> bool {
        self.dialect.is_none()
            && is_separator(word)
            && !self.program.argv.iter().any(|word| is_parallel(word))
    }

    /// The words up to the next separator are one source after `:::`, and each names one after `::::`.
    fn take_sources(&mut self, separator: &str) -> Result<(), String> {
        let mut words = Vec::new();
        while self.peek().is_some_and(|word| !self.is_source_separator(word)) {
            words.extend(self.next_word());
        }

        self.line.borrowed.push(separator.to_owned());
        match separator {
            ":::" => self.add(Setting::Words(ValueSource::Words(words)), separator, "".as_ref()),
            "::::" if words.is_empty() => return Err("`::::` needs a file".to_owned()),
            "::::" => {
                for file in words {
                    self.add(Opt::Each.declaration().parse(&file, separator)?, separator, &file);
                }
            }
            _ => {
                let advice = list_tools::LINKED_SOURCES;
                return Err(format!("GNU parallel's `{separator}` is not supported; {advice}"));
            }
        }
        Ok(())
    }

    /// The two words of a pair come as `FIRST=SECOND`.
    fn value(&mut self, word: &OptionWord, meaning: Meaning) -> Option<OsString> {
        let mut value = word.attached.map(OsString::from).or_else(|| self.next_word())?;
        if meaning.takes_pair() && !value.as_bytes().contains(&b'=') {
            value.push("=");
            value.push(self.next_word()?);
        }
        Some(value)
    }

    /// `None` at the end of the command line, or of an appfile's line.
    fn next_word(&mut self) -> Option<OsString> {
        match self.tokens.pop_front()? {
            Token::Word(word) => Some(word),
            end => {
                self.tokens.push_front(end);
                None
            }
        }
    }

    fn peek(&self) -> Option<&OsStr> {
        match self.tokens.front()? {
            Token::Word(word) => Some(word),
            Token::EndOfLine | Token::EndOfAppfile => None,
        }
    }

    fn end_program(&mut self) {
        self.line.programs.push(std::mem::take(&mut self.program));
    }

    fn finish(mut self) -> CommandLine {
        let follows_appfile = self.appfiles_read > 0 && self.program.argv.is_empty();
        match self.line.programs.first_mut() {
            // Options count the same after an appfile as before it.
            Some(first) if follows_appfile => first.given.append(&mut self.program.given),
            _ => self.end_program(),
        }
        self.line
    }

    fn refuse_stray_argument(&self) -> Result<(), String> {
        let Some(Token::Word(word)) = self.tokens.front() else { return Ok(()) };
        if self.line.programs.is_empty() || word == ":" || is_option(word) {
            return Ok(());
        }
        let word = quote(&word.to_string_lossy());
        Err(format!("{word} follows a file of programs; put it on one of that file's lines"))
    }

    /// The file's lines come next, as if they had colons between them.
    fn insert_appfile(&mut self, path: &Path) -> Result<(), String> {
        self.appfiles_read += 1;
        if self.appfiles_read > MAX_APPFILES {
            let path = path.display();
            return Err(format!("{path}: that is over the limit of {MAX_APPFILES} such files"));
        }

        let mut tokens = read_appfile(path)?;
        tokens.append(&mut self.tokens);
        self.tokens = tokens;
        Ok(())
    }
}

fn read_appfile(path: &Path) -> Result<VecDeque<Token>, String> {
    let text = read_text(path, MAX_APPFILE_BYTES).map_err(Failure::into_message)?;
    let mut tokens = VecDeque::new();
    for (number, line) in (1..).zip(text.lines()) {
        let explain = |problem| format!("{}:{number}: {problem}", path.display());
        let words = shlex::split(line).ok_or_else(|| explain("a quote is not closed"))?;
        if words.is_empty() {
            continue;
        }
        for word in words {
            check_decoded(&word).map_err(explain)?;
            tokens.push_back(Token::Word(word.into()));
        }
        tokens.push_back(Token::EndOfLine);
    }
    tokens.push_back(Token::EndOfAppfile);
    Ok(tokens)
}

/// Whether a separator comes before all that could make it some program's argument.
fn has_own_separator(words: &[OsString]) -> bool {
    let mut own = words.iter().take_while(|word| *word != "--" && !is_parallel(word));
    own.any(|word| is_separator(word))
}

fn is_separator(word: &OsStr) -> bool {
    SOURCE_SEPARATORS.iter().any(|separator| word == *separator)
}

fn is_parallel(word: &OsStr) -> bool {
    Path::new(word).ends_with("parallel")
}

fn is_option(word: &OsStr) -> bool {
    word.as_bytes().starts_with(b"-")
}

/// A word that begins with a dash, taken apart.
struct OptionWord<'a> {
    whole: &'a OsStr,
    /// The name with its dashes.
    spelling: String,
    name: String,
    /// The value, if it is in the same word.
    attached: Option<&'a OsStr>,
}

impl<'a> OptionWord<'a> {
    /// `--name=value`, `-name`, a letter with a number as in `-n4`, or such as `-I{}` and `-j+0`.
    fn split(whole: &'a OsStr) -> Self {
        let bytes = whole.as_bytes();
        let dashes = if bytes.starts_with(b"--") { 2 } else { 1 };
        let rest = &bytes[dashes..];

        let is_xargs = match rest {
            _ if dashes == 2 => false,
            [_, b'=', ..] => false,
            [b'I', _, ..] => true,
            [letter, next, ..] => {
                list_tools::LETTERS_WITH_VALUE.contains(letter) && !next.is_ascii_alphabetic()
            }
            _ => false,
        };
        let has_number = rest.len() > 1 && rest[1..].iter().all(u8::is_ascii_digit);
        let (name, attached) = match rest.iter().position(|&byte| byte == b'=') {
            Some(equals) if !is_xargs => (&rest[..equals], Some(&rest[equals + 1..])),
            _ if is_xargs || has_number => (&rest[..1], Some(&rest[1..])),
            _ => (rest, None),
        };
        Self {
            whole,
            spelling: String::from_utf8_lossy(&bytes[..dashes + name.len()]).into(),
            name: String::from_utf8_lossy(name).into(),
            attached: attached.map(OsStr::from_bytes),
        }
    }
}

fn refuse_value_of_flag(word: &OptionWord, value: &OsStr) -> String {
    match Opt::named(&word.name).and_then(|option| option.declaration().label()) {
        Some(flag) => with_usage(&format!(
            "unexpected value '{}' for '{flag}' found; no more were expected",
            value.display()
        )),
        None => format!("{} takes no value", quote(&word.whole.to_string_lossy())),
    }
}

fn advice_for_unknown(word: &OptionWord) -> String {
    let known = Opt::ALL.iter().flat_map(|option| option.declaration().bare_names());
    if let Some(likely) = likely(&word.name, known) {
        return format!("did you mean --{likely}?");
    }
    if is_cluster(word) {
        return "write each short option as a word of its own, as in -k -j 4".to_owned();
    }
    "`rlaunch --help` lists those that are".to_owned()
}

/// Whether it looks like `-kj4` or `-0rn1`.
fn is_cluster(word: &OptionWord) -> bool {
    let is_option = |letter: char| {
        let name = letter.to_string();
        dialect::meaning(None, &name).or_else(|| list_tools::meaning(&name)).is_some()
    };
    let mut letters = word.name.trim_end_matches(|c: char| !c.is_ascii_alphabetic()).chars();
    !word.spelling.starts_with("--") && word.name.len() > 1 && letters.all(is_option)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::settings::options::Setting::{self, *};
    use crate::settings::values::{McaParameter, Variable};

    fn words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(OsString::from).collect()
    }

    fn programs(line: &str) -> Result<Vec<ProgramWords>, String> {
        read(None, &words(line)).map(|line| line.programs)
    }

    fn settings(program: &ProgramWords) -> Vec<Setting> {
        program.given.iter().map(|given| given.setting.clone()).collect()
    }

    #[test]
    fn mpiruns_spellings_become_settings() {
        let line = "-np 4 -c2 -mca k -v -genv A=1 -env B 2 -l -H=a app -n 1 : --wd /x app2";
        let [first, second] = &programs(line).unwrap()[..] else { panic!("two programs") };
        let expected = [
            Np(4),
            Np(2),
            Mca(McaParameter::new("k", "-v")),
            Genv(Variable::new("A", "1")),
            Env(Variable::new("B", "2")),
            Label(true),
            Host("a".into()),
        ];
        assert_eq!(settings(first), expected);
        assert_eq!(first.argv, words("app -n 1"));
        assert_eq!(settings(second), [Wdir("/x".into())]);
        assert_eq!(second.argv, words("app2"));
    }

    #[test]
    fn a_colon_is_literal_after_two_dashes() {
        assert_eq!(programs("-- app : b").unwrap()[0].argv, words("app : b"));
    }

    #[test]
    fn short_options_never_cluster() {
        assert!(programs("-ln 2 app").unwrap_err().contains("`-ln` is not supported"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn arguments_reach_the_program_unchanged(arguments in prop::collection::vec("[-=a-z ]*", 0..6)) {
            let argv = [words("app"), arguments.into_iter().map(OsString::from).collect()].concat();
            let line = [words("-n 2"), argv.clone()].concat();
            prop_assert_eq!(&read(None, &line).unwrap().programs[0].argv, &argv);
        }
    }
}
