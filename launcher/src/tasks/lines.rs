//! Cuts a list into lines, however it was saved. Bytes that are not UTF-8 stay as they are.

use std::fmt::Display;
use std::io::{self, BufRead, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use rlaunch_os::describe;

use crate::failure::Failure;

/// Linux takes no longer argument.
pub(super) const MAX_TASK_BYTES: usize = (128 << 10) - 1;
const UTF_8_MARK: &[u8] = "\u{feff}".as_bytes();
/// The longest task, with room for a byte order mark, a line's ending, and one byte too many.
const MAX_READ_BYTES: u64 = MAX_TASK_BYTES as u64 + 6;

pub(super) struct Lines {
    source: Box<dyn BufRead + Send>,
    /// What messages call the list.
    name: String,
    /// The number of the line that was read last.
    number: u64,
}

impl Lines {
    pub fn new(source: impl BufRead + Send + 'static, name: String) -> Self {
        Self { source: Box::new(source), name, number: 0 }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// The next line, without its ending. It waits for no more of a pipe than that line.
    pub fn read(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let mut line = self.read_raw()?;
        if self.number == 0
            && let Some((encoding, _)) = Encoding::for_bom(&line)
            && encoding != UTF_8
        {
            self.decode(line, encoding)?;
            line = self.read_raw()?;
        }
        if line.is_empty() {
            return Ok(None);
        }
        self.number += 1;

        // Lists that were joined with `cat` have a mark in the middle too.
        let line = line.strip_prefix(UTF_8_MARK).unwrap_or(&line);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        match problem_with(line) {
            Some(problem) => Err(self.refuse(self.number, problem)),
            None => Ok(Some(line.to_vec())),
        }
    }

    /// The next line that is not blank.
    pub fn read_value(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        while let Some(line) = self.read()? {
            if !line.trim_ascii().is_empty() {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    pub fn refuse(&self, line: u64, problem: impl Display) -> Failure {
        Failure::usage(format!("{}:{line}: {problem}", self.name))
    }

    fn read_raw(&mut self) -> Result<Vec<u8>, Failure> {
        let mut line = Vec::new();
        let read = (&mut self.source).take(MAX_READ_BYTES).read_until(b'\n', &mut line);
        read.map_err(|error| unreadable(&self.name, &error))?;
        Ok(line)
    }

    /// Puts the whole list as UTF-8 in the place of the source, of which `bytes` have been read.
    fn decode(&mut self, mut bytes: Vec<u8>, encoding: &'static Encoding) -> Result<(), Failure> {
        self.source.read_to_end(&mut bytes).map_err(|error| unreadable(&self.name, &error))?;
        let (text, _, has_errors) = encoding.decode(&bytes);
        if has_errors {
            return Err(Failure::usage(format!(
                "{}: it begins as UTF-16 does, but is damaged or cut off; save the list as UTF-8",
                self.name
            )));
        }
        self.source = Box::new(Cursor::new(text.into_owned()));
        Ok(())
    }
}

fn problem_with(line: &[u8]) -> Option<String> {
    if line.contains(&0) {
        Some("it has a NUL byte; save the list as UTF-8, with one task on each line".into())
    } else if line.contains(&b'\r') {
        Some("it has a carriage return in the middle; end lines with LF or CRLF".into())
    } else if line.len() > MAX_TASK_BYTES {
        Some(format!("it is over the limit of {MAX_TASK_BYTES} bytes; put it in a script"))
    } else {
        None
    }
}

pub(super) fn unreadable(name: &str, error: &io::Error) -> Failure {
    Failure::usage(format!("cannot read {name}: {}", describe(error)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn values(bytes: Vec<u8>) -> Vec<String> {
        let mut lines = Lines::new(Cursor::new(bytes), String::new());
        let values = std::iter::from_fn(|| lines.read_value().unwrap());
        values.map(|line| String::from_utf8(line).unwrap()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lines_are_the_same_however_the_list_was_saved(
            all in prop::collection::vec("[ \t]*[a-zéĊ{}#][a-z \t]*", 0..6),
            mark in "\u{feff}?",
            ending in "\r?\n([ \t]*\r?\n)?",
            has_last_ending: bool,
        ) {
            let text = all.join(&ending) + if has_last_ending { &ending } else { "" };
            prop_assert_eq!(&values(format!("{mark}{text}").into()), &all);
            for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
                let wide = format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect();
                prop_assert_eq!(&values(wide), &all);
            }
        }
    }
}
