//! Cuts a list into lines, however it was saved. Bytes that are not UTF-8 stay as they are.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;

use super::source::{Origin, unreadable};
use crate::failure::{Failure, quote};

/// Linux takes no longer argument.
pub(super) const MAX_TASK_BYTES: usize = (128 << 10) - 1;
const UTF_8_MARK: &[u8] = "\u{feff}".as_bytes();
/// What the decoder puts in the place of bytes that are not UTF-16.
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();
/// The longest task, with room for a byte order mark, a line's ending, and one byte too many.
const MAX_READ_BYTES: u64 = MAX_TASK_BYTES as u64 + 6;
/// The C library writes to a pipe in blocks of this size, whatever lines they hold.
const WRITER_BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Commands,
    Values,
    /// Values that end in NUL. Every other byte is theirs.
    NulItems,
}

pub(super) struct Lines {
    source: Box<dyn BufRead + Send>,
    /// What messages call the list.
    name: String,
    content: Content,
    is_pipe: bool,
    is_utf_16: bool,
    /// The number of the line that was read last.
    number: u64,
    bytes_read: u64,
}

impl Lines {
    pub fn new(source: impl BufRead + Send + 'static, name: String, content: Content) -> Self {
        Self {
            source: Box::new(source),
            name,
            content,
            is_pipe: false,
            is_utf_16: false,
            number: 0,
            bytes_read: 0,
        }
    }

    pub fn of(origin: &Origin, content: Content) -> Result<Self, Failure> {
        let lines = Self::new(origin.reader()?, origin.name.clone(), content);
        Ok(Self { is_pipe: origin.is_pipe(), ..lines })
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn ends_in_nul(&self) -> bool {
        self.content == Content::NulItems
    }

    /// The byte that ends each line.
    pub fn terminator(&self) -> u8 {
        if self.ends_in_nul() { 0 } else { b'\n' }
    }

    /// The next line, without its ending. It waits for no more of a pipe than that line.
    pub fn read(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let mut raw = self.read_raw()?;
        if self.number == 0
            && !self.ends_in_nul()
            && let Some((encoding, _)) = Encoding::for_bom(&raw)
            && encoding != UTF_8
        {
            self.decode(raw, encoding);
            raw = self.read_raw()?;
        }
        if raw.is_empty() {
            return Ok(None);
        }
        self.number += 1;
        self.bytes_read += raw.len() as u64;

        let ended = raw.strip_suffix(&[self.terminator()]);
        let mut line = ended.unwrap_or(&raw);
        if !self.ends_in_nul() {
            // Lists that were joined with `cat` have a mark in the middle too.
            line = line.strip_prefix(UTF_8_MARK).unwrap_or(line);
            line = line.strip_suffix(b"\r").unwrap_or(line);
        }
        match self.problem_with(line, ended.is_some()) {
            Some(problem) => Err(self.refuse(self.number, problem)),
            None => Ok(Some(line.to_vec())),
        }
    }

    /// The next line that is not blank.
    pub fn read_value(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        while let Some(line) = self.read()? {
            if !self.is_blank(&line) {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    pub fn refuse(&self, line: u64, problem: impl Display) -> Failure {
        refuse(&self.name, line, problem)
    }

    fn is_blank(&self, line: &[u8]) -> bool {
        if self.ends_in_nul() { line.is_empty() } else { line.trim_ascii().is_empty() }
    }

    fn read_raw(&mut self) -> Result<Vec<u8>, Failure> {
        let mut line = Vec::new();
        let terminator = self.terminator();
        let read = (&mut self.source).take(MAX_READ_BYTES).read_until(terminator, &mut line);
        read.map_err(|error| unreadable(&self.name, &error))?;
        Ok(line)
    }

    /// Decodes the source from its start. `begun` is what has been taken from it.
    fn decode(&mut self, begun: Vec<u8>, encoding: &'static Encoding) {
        let rest = std::mem::replace(&mut self.source, Box::new(io::empty()));
        let whole = Cursor::new(begun).chain(rest);
        let decoder = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(whole);
        self.source = Box::new(BufReader::new(decoder));
        self.is_utf_16 = true;
    }

    fn problem_with(&self, line: &[u8], has_ending: bool) -> Option<String> {
        let is_all_of_list = !has_ending && self.number == 1;
        if self.is_utf_16 && memmem::find(line, REPLACEMENT).is_some() {
            Some("it is UTF-16, but damaged or cut off; save the list as UTF-8".into())
        } else if line.contains(&0) {
            let or_else = match self.content {
                Content::Values => ", or give -0 if its items end in NUL",
                _ => "",
            };
            Some(format!(
                "it has a NUL byte; save the list as UTF-8, with one task on each line{or_else}"
            ))
        } else if self.ends_in_nul() && is_all_of_list && line.contains(&b'\n') {
            Some("the list has lines, and no NUL; leave out -0, or end each item in NUL".into())
        } else if !self.ends_in_nul() && line.contains(&b'\r') {
            Some("it has a carriage return in the middle; end lines with LF or CRLF".into())
        } else if line.len() > MAX_TASK_BYTES {
            Some(format!("it is over the limit of {MAX_TASK_BYTES} bytes; put it in a script"))
        } else if !has_ending && !self.is_blank(line) && self.may_be_cut_off() {
            let ending = if self.ends_in_nul() { "a NUL" } else { "a newline" };
            Some(format!(
                "the list ends in the middle of this line, so {} was not run\n\
                 what wrote the list may have died; if the line is whole, end it with {ending}",
                quote(&String::from_utf8_lossy(line))
            ))
        } else {
            None
        }
    }

    /// Whether a last line that has no ending may be what a writer left when it died.
    ///
    /// Lists often come from `printf` or a `join`, with no last newline. So such a line is doubted only
    /// at the end of a writer's block.
    fn may_be_cut_off(&self) -> bool {
        self.is_pipe && self.bytes_read.is_multiple_of(WRITER_BLOCK_BYTES)
    }
}

/// `name` is what messages call the list.
pub(super) fn refuse(name: &str, line: u64, problem: impl Display) -> Failure {
    Failure::usage(format!("{name}:{line}: {problem}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn values(bytes: Vec<u8>) -> Vec<String> {
        let mut lines = Lines::new(Cursor::new(bytes), String::new(), Content::Values);
        let values = std::iter::from_fn(|| lines.read_value().unwrap());
        values.map(|line| String::from_utf8(line).unwrap()).collect()
    }

    /// What is read from a pipe, and then the refusal, if there is one.
    fn piped(text: &str, content: Content) -> (usize, Option<String>) {
        let lines = Lines::new(Cursor::new(text.to_owned()), "-".into(), content);
        let mut lines = Lines { is_pipe: true, ..lines };
        let mut count = 0;
        loop {
            match lines.read_value() {
                Ok(Some(_)) => count += 1,
                Ok(None) => return (count, None),
                Err(failure) => return (count, Some(failure.into_message())),
            }
        }
    }

    #[test]
    fn a_piped_line_needs_its_ending_only_where_a_writers_buffer_ends() {
        for (content, ending) in
            [(Content::Commands, "\n"), (Content::Values, "\n"), (Content::NulItems, "\0")]
        {
            let text = format!("abcd{ending}").repeat(2000);
            assert_eq!(piped(&text[..8191], content), (1639, None));
            let (count, refusal) = piped(&text[..8192], content);
            assert_eq!(count, 1638);
            assert!(refusal.unwrap().starts_with("-:1639: the list ends in the middle"));
        }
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
