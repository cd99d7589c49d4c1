//! The one pass over a job's command line. It finds each PROGRAM, and turns each option into
//! settings as it comes.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rlaunch_core::text::likely;

use super::dialect::{self, DialectConfig, Meaning, Rejection, Translation};
use super::given::Given;
use super::options::Opt;
use super::usage::with_usage;
use super::values::Dialect;
use crate::failure::{Failure, quote};
use crate::text_file::{check_decoded, read_text};

/// Room for 100,000 programs.
const MAX_APPFILE_BYTES: u64 = 16 << 20;
/// More can only be a file that names itself.
const MAX_APPFILES: usize = 16;

#[derive(Debug, Default)]
pub struct CommandLine {
    /// There is at least one, though it may have no words.
    pub programs: Vec<ProgramWords>,
    /// What other launchers' options configure.
    pub config: DialectConfig,
}

#[derive(Debug, Default)]
pub struct ProgramWords {
    /// The options before this program, also those that hold for the whole job.
    pub given: Vec<Given>,
    pub argv: Vec<OsString>,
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
    line: CommandLine,
    /// The program that is being read.
    program: ProgramWords,
}

pub fn read(dialect: Option<Dialect>, words: &[OsString]) -> Result<CommandLine, String> {
    let mut reader = Reader {
        dialect,
        tokens: words.iter().cloned().map(Token::Word).collect(),
        appfiles_read: 0,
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
        if word == ":" && self.dialect != Some(Dialect::Torchrun) {
            // An appfile's last line has already ended its program.
            if has_program || self.appfiles_read == 0 {
                self.end_program();
            }
        } else if has_program || !is_option(&word) {
            if self.dialect.is_none() {
                refuse_parallels_separator(&word, &self.program.argv)?;
            }
            self.program.argv.push(word);
        } else if word == "--" {
            while let Some(word) = self.next_word() {
                self.program.argv.push(word);
            }
        } else {
            self.take_option(&OptionWord::split(&word))?;
        }
        Ok(())
    }

    fn take_option(&mut self, word: &OptionWord) -> Result<(), String> {
        let shown = quote(&word.whole.to_string_lossy());
        let unsupported = |advice: &str| format!("the option {shown} is not supported; {advice}");
        let meaning = match dialect::meaning(self.dialect, &word.name) {
            Some(Meaning::Refused(advice)) => return Err(unsupported(advice)),
            Some(meaning) => meaning,
            None => return Err(unsupported(&advice_for_unknown(&word.name))),
        };

        let value = if meaning.takes_value() {
            self.value(word, meaning).ok_or_else(|| format!("{shown} needs a value"))?
        } else if let Some(value) = word.attached {
            return Err(refuse_value_of_flag(word, value));
        } else {
            OsString::new()
        };

        if let Meaning::Appfile = meaning {
            return self.insert_appfile(value.as_ref());
        }
        let translation = match Translation::of(meaning, &value, &word.spelling) {
            Ok(translation) => translation,
            Err(Rejection::BadValue(message)) => return Err(message),
            Err(Rejection::Unsupported(reason)) => return Err(format!("{shown}: {reason}")),
        };
        for setting in translation.settings {
            self.program.given.push(Given {
                setting,
                spelling: word.spelling.clone(),
                text: value.to_string_lossy().into(),
                program: self.line.programs.len(),
            });
        }
        self.line.config.append(translation.config);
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
    /// `--name=value`, `-name`, a letter with a number as in `-n4`, or xargs's `-I{}`.
    fn split(whole: &'a OsStr) -> Self {
        let bytes = whole.as_bytes();
        let dashes = if bytes.starts_with(b"--") { 2 } else { 1 };
        let rest = &bytes[dashes..];

        let is_xargs = dashes == 1 && matches!(rest, [b'I', next, ..] if *next != b'=');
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

fn advice_for_unknown(name: &str) -> String {
    let known = Opt::ALL.iter().flat_map(|option| option.declaration().bare_names());
    match likely(name, known) {
        Some(likely) => format!("did you mean --{likely}?"),
        None => "`rlaunch --help` lists those that are".to_owned(),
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
