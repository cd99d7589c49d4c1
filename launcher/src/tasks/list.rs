//! Where tasks come from, and what each line or number makes of the command.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rlaunch_actors::os::describe;
use rlaunch_wire::tasks::Task;

use crate::cli::tasks::ArrayRange;
use crate::failure::Failure;

/// Linux takes no longer argument.
const MAX_LINE_BYTES: usize = (128 << 10) - 1;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) type Tasks = Box<dyn Iterator<Item = Result<Task, Failure>> + Send>;

#[derive(Clone)]
pub(super) enum List {
    /// Each line is for `sh -c`.
    Commands(PathBuf),
    /// With the program and its arguments.
    Values(PathBuf, Vec<OsString>),
    Numbers(ArrayRange, Vec<OsString>),
}

impl List {
    /// A pipe cannot.
    pub fn can_be_read_twice(&self) -> bool {
        match self {
            Self::Commands(path) | Self::Values(path, _) => path != "-" && path.is_file(),
            Self::Numbers(..) => true,
        }
    }

    pub fn tasks(&self) -> Result<Tasks, Failure> {
        let values: Box<dyn Iterator<Item = _> + Send> = match self {
            Self::Commands(path) => {
                let is_comment = |line: &Vec<u8>| line.trim_ascii_start().starts_with(b"#");
                Box::new(
                    lines(open(path)?, path.clone())
                        .filter(move |line| !line.as_ref().is_ok_and(is_comment)),
                )
            }
            Self::Values(path, _) => Box::new(lines(open(path)?, path.clone())),
            Self::Numbers(numbers, _) => {
                Box::new(numbers.each().map(|it| Ok(it.to_string().into())))
            }
        };
        let list = self.clone();
        Ok(Box::new((1u64..).zip(values).map(move |(number, value)| {
            let too_many =
                |_| Failure::usage(format!("that is over the limit of {} tasks", u32::MAX));
            Ok(Task {
                number: number.try_into().map_err(too_many)?,
                arguments: list.arguments(value?),
            })
        })))
    }

    /// As the log has it, and as a shell would take it.
    pub fn command(&self, task: &Task) -> String {
        let bytes = match self {
            Self::Commands(_) => task.arguments[1].as_bytes().to_vec(),
            Self::Values(_, argv) | Self::Numbers(_, argv) => {
                let words = argv[..1].iter().chain(&task.arguments).map(|word| word.as_bytes());
                shlex::bytes::try_join(words).expect("no line or argument has a NUL")
            }
        };
        String::from_utf8(bytes).unwrap_or_else(|error| error.as_bytes().escape_ascii().to_string())
    }

    fn arguments(&self, value: Vec<u8>) -> Vec<OsString> {
        let (Self::Values(_, argv) | Self::Numbers(_, argv)) = self else {
            return vec!["-c".into(), OsString::from_vec(value)];
        };
        let mut arguments = Vec::from_iter(argv[1..].iter().map(|word| fill(word, &value)));
        if !argv[1..].iter().any(|word| memchr::memmem::find(word.as_bytes(), b"{}").is_some()) {
            arguments.push(OsString::from_vec(value));
        }
        arguments
    }
}

fn fill(word: &OsStr, value: &[u8]) -> OsString {
    let (word, mut filled, mut start) = (word.as_bytes(), Vec::new(), 0);
    for at in memchr::memmem::find_iter(word, b"{}") {
        filled.extend([&word[start..at], value].concat());
        start = at + 2;
    }
    OsString::from_vec([&filled, &word[start..]].concat())
}

fn open(path: &Path) -> Result<Box<dyn Read + Send>, Failure> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(|error| unreadable(path, &error))?))
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::usage(format!("cannot read {}: {}", path.display(), describe(error)))
}

/// Those that are not blank, without their endings.
fn lines(source: impl Read, path: PathBuf) -> impl Iterator<Item = Result<Vec<u8>, Failure>> {
    let mut source = BufReader::new(source);
    let all = (1u64..).map_while(move |number| {
        let mut line = Vec::new();
        match (&mut source).take(MAX_LINE_BYTES as u64 + 6).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(_) => {}
            Err(error) => return Some(Err(unreadable(&path, &error))),
        }
        // Lists that were joined with `cat` have a mark in the middle too.
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let problem = match line {
            _ if line.contains(&0) => {
                "it has a NUL byte; save the list as UTF-8, with one task on each line".into()
            }
            _ if line.contains(&b'\r') => {
                "it has a carriage return in the middle; end lines with LF or CRLF".into()
            }
            _ if line.len() > MAX_LINE_BYTES => {
                format!("it is over the limit of {MAX_LINE_BYTES} bytes; put it in a script")
            }
            _ => return Some(Ok(line.to_vec())),
        };
        Some(Err(Failure::usage(format!("{}:{number}: {problem}", path.display()))))
    });
    all.filter(|line| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lines_are_the_same_however_the_list_was_saved(
            all in prop::collection::vec("[ \t]*[a-zé{}#][a-z \t]*", 0..6),
            mark in "\u{feff}?",
            ending in "\r?\n([ \t]*\r?\n)?",
            has_last_ending: bool,
        ) {
            let text = mark + &all.join(&ending) + if has_last_ending { &ending } else { "" };
            let read = lines(text.as_bytes(), PathBuf::new()).map(|line| String::from_utf8(line.unwrap()).unwrap());
            prop_assert_eq!(Vec::from_iter(read), all);
        }

        #[test]
        fn a_shell_would_take_the_logged_command_for_the_same_words(value in "[ -~é]+") {
            let list = List::Values(PathBuf::new(), ["app", "a{}b{}", "{"].map(OsString::from).into());
            let task = Task { number: 1, arguments: list.arguments(value.clone().into()) };
            let expected = ["app".into(), format!("a{value}b{value}"), "{".into()];
            prop_assert_eq!(shlex::split(&list.command(&task)).unwrap(), expected);
        }
    }
}
