//! Command lines that were written for GNU parallel or xargs. Each does what it would do there, or
//! gets a message that says what to write.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rlaunch_core::text::count;

use super::replacements::{braces_in, first_in, unnumbered_in};
use super::shell_command::with_values_as_arguments;
use crate::failure::{Failure, quote};
use crate::settings::given::Given;
use crate::settings::options::{Opt, Setting};
use crate::settings::values::ValueSource;
use crate::settings::words::CommandLine;

const HOW_TO_LIST: &str = "add --each - to run the program once for each line of standard input, \
    or --tasks FILE to run each line as a shell command";

/// rlaunch's options that mean something else to those tools, as they spell them.
const CLASHES: &[(&str, &str)] = &[
    (
        "-n",
        "to GNU parallel and xargs it counts a command's arguments, and here each task gets one; \
         leave it out, or write --np N for at most N tasks at once",
    ),
    (
        "-N",
        "to GNU parallel it counts a command's arguments, and here each task gets one; \
         leave it out, or write -j N for N tasks at once on each host",
    ),
    ("-m", "each task gets one value; leave it out, or write --module for a Python module"),
    ("-l", "each task gets one line; leave it out, or write --label to number the output"),
    ("-v", "--dry-run shows the commands, and --verbose says what happens to the hosts"),
    ("--env", "tasks get your whole environment; leave it out, or write -x NAME=VALUE"),
    (
        "--timeout",
        "write --task-timeout to limit each task; with --each, --timeout limits the whole list",
    ),
];

/// rlaunch's other options that GNU parallel or xargs would take too.
const SHARED: [&str; 4] = ["-q", "--verbose", "--dry-run", "--wd"];

/// These take `{}` themselves.
const WORDS_BEFORE_OWN_BRACES: [&str; 5] = ["xargs", "parallel", "rlaunch", "-exec", "-execdir"];

struct Line<'a> {
    words: &'a CommandLine,
    given: &'a [Given],
    /// The first program and its arguments.
    argv: &'a [OsString],
}

/// Returns warnings. `given` is all of the line's settings.
pub fn check(words: &CommandLine, given: &[Given]) -> Result<Vec<String>, Failure> {
    let line = Line { words, given, argv: &words.programs[0].argv };
    if !line.has(&[Opt::Tasks, Opt::Each, Opt::Array, Opt::Words]) {
        return line.check_without_list();
    }

    let mut problems = Vec::from_iter(line.job_count_in_ensemble());
    let mut warnings = Vec::new();
    if let Some(source) = line.borrowed(&[Opt::Each, Opt::Words]) {
        problems.extend(line.clashes(&source.spelling));
        problems.extend(line.shell_syntax());
        problems.extend(line.braces_beside_replace_string());
        problems.extend(line.file_that_xargs_would_pack());
        warnings.extend(line.count_of_tries());
    } else {
        if let Some(count) = line.borrowed(&[Opt::Ppn]) {
            problems.extend(line.clash("-n", &count.spelling));
        }
        warnings.extend(line.one_at_a_time());
    }
    if problems.is_empty() { Ok(warnings) } else { Err(Failure::usage(problems.join("\n\n"))) }
}

impl Line<'_> {
    fn has(&self, options: &[Opt]) -> bool {
        self.given.iter().any(|given| given.is_among(options))
    }

    fn spelled(&self, spelling: &str) -> Option<&Given> {
        self.given.iter().find(|given| given.spelling == spelling)
    }

    /// One of these options, if the line has it in those tools' spelling.
    fn borrowed(&self, options: &[Opt]) -> Option<&Given> {
        let is_borrowed = |given: &Given| self.words.borrowed.contains(&given.spelling);
        self.given.iter().find(|given| given.is_among(options) && is_borrowed(given))
    }

    /// Those tools would read their list from standard input, which a job gives to its first rank.
    fn check_without_list(&self) -> Result<Vec<String>, Failure> {
        if let Some(option) = self.words.borrowed.first() {
            let mut problems =
                vec![format!("{option} cannot be used without a task list: {HOW_TO_LIST}")];
            problems.extend(self.clashes(option));
            problems.extend(self.count_of_tries());
            return Err(Failure::usage(problems.join("\n\n")));
        }
        // xargs's two options in one word read as torchrun's `-r 0`.
        if self.spelled("-r").is_some_and(|given| given.text == "0") && !self.has(&[Opt::Torch]) {
            return Err(Failure::usage("for xargs's -r0, write --each - -0"));
        }

        let Some(string) = self.replacement_string_for_ranks() else { return Ok(Vec::new()) };
        let problem = format!(
            "{} is not replaced without a task list: {HOW_TO_LIST}\n\
             if it is meant as text, put -- before the program",
            quote(&string)
        );
        // That is far more likely a count of ranks than of arguments.
        if self.given.iter().any(|given| matches!(given.setting, Setting::Np(2..))) {
            return Ok(vec![problem]);
        }
        Err(Failure::usage(problem))
    }

    /// As in `ls | rlaunch gzip {}`, where nothing but the braces speaks of a list.
    fn replacement_string_for_ranks(&self) -> Option<String> {
        let [program] = &self.words.programs[..] else { return None };
        let is_shared = |given: &Given| {
            let spelling = given.spelling.as_str();
            SHARED.contains(&spelling) || CLASHES.iter().any(|(name, _)| *name == spelling)
        };
        if program.follows_two_dashes || !self.given.iter().all(is_shared) {
            return None;
        }

        let has_own_braces = |word: &OsString| {
            WORDS_BEFORE_OWN_BRACES.iter().any(|name| Path::new(word).ends_with(name))
        };
        let mut words = self.argv.iter().take_while(|word| !has_own_braces(word));
        let string = words
            .find_map(|word| unnumbered_in(&word.to_string_lossy()).next().map(str::to_owned))?;
        input_could_be_a_list().then_some(string)
    }

    fn job_count_in_ensemble(&self) -> Option<String> {
        let option = &self.borrowed(&[Opt::Ppn])?.spelling;
        self.has(&[Opt::RanksPerTask]).then(|| {
            format!(
                "{option} cannot be used with --ranks-per-task: a task may span hosts; \
                 --host and --ppn limit the slots"
            )
        })
    }

    /// `sign` is the option or separator that shows whose line this is.
    fn clashes(&self, sign: &str) -> Vec<String> {
        CLASHES.iter().filter_map(|(spelling, _)| self.clash(spelling, sign)).collect()
    }

    fn clash(&self, spelling: &str, sign: &str) -> Option<String> {
        self.spelled(spelling)?;
        let (_, advice) = CLASHES.iter().find(|(name, _)| *name == spelling)?;
        Some(format!("{spelling} cannot be used with {sign}: {advice}"))
    }

    /// GNU parallel joins the command's words and gives them to a shell, unless it has `-q`.
    fn shell_syntax(&self) -> Option<String> {
        let is_quoted =
            self.spelled("-q").is_some() || self.words.borrowed.iter().any(|it| it == "--quote");
        if is_quoted {
            return None;
        }
        // A script after `-c` makes sense only as the one word that it is here.
        let words = self.argv.iter().enumerate();
        let mut words = words.filter(|&(index, _)| index == 0 || self.argv[index - 1] != "-c");
        let (_, word) = words.find(|(_, word)| shell_would_change(&word.to_string_lossy()))?;
        Some(format!(
            "GNU parallel would have a shell read {}, and rlaunch runs no shell\n\
             for a shell command write {}\n\
             to pass the word as it is, add --quote",
            quote(&word.to_string_lossy()),
            with_values_as_arguments(&self.command())
        ))
    }

    /// GNU parallel's `-I` renames only `{}`, and leaves the other strings in force.
    fn braces_beside_replace_string(&self) -> Option<String> {
        let replace = self.replace_string()?;
        let command = self.command();
        let string = unnumbered_in(&command).find(|&it| it != "{}" && it != replace)?;
        Some(format!(
            "with -I, {} would stay text; write {{}} for the value and leave -I out, \
             or give the list with --each if it is meant as text",
            quote(string)
        ))
    }

    /// `xargs -a list tar cf all.tar` runs one command, and GNU parallel one for each line.
    fn file_that_xargs_would_pack(&self) -> Option<String> {
        let file = self.borrowed(&[Opt::Each]).filter(|given| given.spelling.starts_with('-'))?;
        let command = self.command();
        let has_place = match self.replace_string() {
            Some(string) => command.contains(string),
            None => first_in(&command, self.has(&[Opt::Header])).is_some(),
        };
        let is_parallels = self.words.borrowed.iter().any(|it| it.starts_with(":::"));
        if has_place || is_parallels || self.argv.is_empty() {
            return None;
        }
        Some(format!(
            "{} needs a replacement string such as {{}}, without which xargs and GNU parallel differ; \
             write --each {} to run the program once for each line, with that line last",
            file.spelling, file.text
        ))
    }

    fn count_of_tries(&self) -> Option<String> {
        let Setting::Retries(retries) = self.spelled("--retries")?.setting else { return None };
        Some(format!(
            "--retries {retries} runs a task up to {}; GNU parallel's number includes the first try",
            count(u64::from(retries) + 1, "time")
        ))
    }

    /// Someone has added `--each -` to a line of xargs's.
    fn one_at_a_time(&self) -> Option<String> {
        let input = Setting::Each(ValueSource::File("-".into()));
        let reads_input = self.given.iter().any(|given| given.setting == input);
        let is_serial = self.spelled("-n")?.setting == Setting::Np(1);
        (reads_input && is_serial).then(|| {
            "-n 1 runs one task at a time, and each gets one line without it; \
             write --np 1 if you mean that"
                .to_owned()
        })
    }

    fn replace_string(&self) -> Option<&str> {
        let replace = self.given.iter().rfind(|given| given.is_among(&[Opt::Replace]))?;
        Some(&replace.text)
    }

    fn command(&self) -> String {
        self.argv.join(" ".as_ref()).to_string_lossy().into_owned()
    }
}

fn shell_would_change(word: &str) -> bool {
    let is_special = |c: char| c.is_ascii_whitespace() || "|&;<>()$`\\\"'*?[".contains(c);
    let has_alternatives = braces_in(word).any(|braces| braces.contains(','));
    word.is_empty() || word.contains(is_special) || word.starts_with(['~', '#']) || has_alternatives
}

/// A terminal and `/dev/null` are no list.
pub(super) fn input_could_be_a_list() -> bool {
    let input = std::fs::metadata("/dev/stdin");
    input.is_ok_and(|input| input.is_file() || input.file_type().is_fifo())
}
