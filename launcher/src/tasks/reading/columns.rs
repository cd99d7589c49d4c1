//! `--colsep`: splits the lines of a list into columns, as spreadsheets write them.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use csv::{ByteRecord, Terminator};

use super::Row;
use super::lines::{Lines, MAX_TASK_BYTES};
use super::table::NumberedRow;
use crate::failure::{Failure, quote};

/// What spreadsheets and databases put between columns.
const USUAL_SEPARATORS: &[u8] = b"\t;,|";

/// The byte that the value of `--colsep` stands for.
pub(super) fn separator(option: &OsStr) -> Result<u8, Failure> {
    match option.as_bytes() {
        b"\\t" => Ok(b'\t'),
        // GNU parallel takes a pattern, so its users write `\|`.
        &[b'\\', byte] if byte.is_ascii_punctuation() && byte != b'"' => Ok(byte),
        &[byte] if byte.is_ascii() && !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(Failure::usage(format!(
            "--colsep {}: expected one ASCII character other than a quote, or \\t for a tab\n\
             it is no pattern; where runs of spaces part the columns, pipe the list through \
             `tr -s ' '`",
            quote(&option.to_string_lossy())
        ))),
    }
}

/// The first of the usual separators that the text has.
pub(super) fn usual_separator_in(text: &[u8]) -> Option<u8> {
    USUAL_SEPARATORS.iter().copied().find(|separator| text.contains(separator))
}

/// The option that splits at this byte, as it is typed.
pub(super) fn option_for(separator: u8) -> String {
    format!("--colsep '{}'", separator.escape_ascii())
}

pub(super) struct Columns {
    reader: csv::Reader<LineFeed>,
    record: ByteRecord,
    separator: u8,
    /// Items that end in NUL are taken as they are, so a quote in one is text.
    has_quotes: bool,
    is_first_row: bool,
}

impl Columns {
    /// It reads the first line, in which Excel may name the file's own separator.
    pub fn new(mut lines: Lines, mut separator: u8) -> Result<Self, Failure> {
        let mut unread = lines.read_value()?;
        if let Some(&[b's', b'e', b'p', b'=', named]) = unread.as_deref() {
            separator = named;
            unread = None;
        }

        let has_quotes = !lines.ends_in_nul();
        let terminator = Terminator::Any(lines.terminator());
        let feed = LineFeed { lines, unread, row: Vec::new(), given: 0, line: 0, failure: None };
        let reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .terminator(terminator)
            .quoting(has_quotes)
            .has_headers(false)
            .flexible(true)
            .from_reader(feed);
        Ok(Self { reader, record: ByteRecord::new(), separator, has_quotes, is_first_row: true })
    }

    /// The next row that has any value.
    pub fn read(&mut self) -> Result<Option<NumberedRow>, Failure> {
        loop {
            self.reader.get_mut().begin_row();
            let read = self.reader.read_byte_record(&mut self.record);
            if let Some(failure) = self.reader.get_mut().failure.take() {
                return Err(failure);
            }
            if !read.map_err(Failure::internal)? {
                return Ok(None);
            }

            let feed = self.reader.get_ref();
            let values = self.values(&feed.row);
            let values = values.map_err(|problem| feed.lines.refuse(feed.line, problem))?;
            if values.iter().any(|value| !value.is_empty()) {
                self.is_first_row = false;
                return Ok(Some(NumberedRow { line: feed.line, values }));
            }
        }
    }

    /// The fields of the record, which was read from `text`.
    ///
    /// The csv crate takes any text for some record, so a stray quote would silently join rows.
    /// Each field is therefore checked against the way it was written.
    fn values(&self, mut text: &[u8]) -> Result<Row, String> {
        if self.is_first_row
            && let Some(other) = self.other_separator(text)
        {
            return Err(format!(
                "{} does not look split by {}; give {}\n\
                 if it is split as it should be, put its first value in double quotes",
                quote(&String::from_utf8_lossy(text.trim_ascii_end())),
                option_for(self.separator),
                option_for(other)
            ));
        }

        let mut values = Vec::new();
        for (column, field) in (1..).zip(&self.record) {
            let value = if self.has_quotes && text.starts_with(b"\"") {
                text = self.after_quoted(text, column)?;
                field
            } else {
                text = text.get(field.len() + 1..).unwrap_or_default();
                // As in GNU parallel.
                let trimmed = field.trim_ascii();
                if self.has_quotes && trimmed.starts_with(b"\"") {
                    return Err(format!("column {column} has a space before its quote; remove it"));
                }
                trimmed
            };
            values.push(Bytes::copy_from_slice(value));
        }
        Ok(values)
    }

    /// What follows the quoted field with which `text` begins, and its separator.
    fn after_quoted<'a>(&self, text: &'a [u8], column: usize) -> Result<&'a [u8], String> {
        let field = &self.record[column - 1];
        let mut written = vec![b'"'];
        for &byte in field {
            if byte == b'"' {
                written.push(byte);
            }
            written.push(byte);
        }
        written.push(b'"');
        if let Some([_separator, rest @ ..]) = text.strip_prefix(&written[..]) {
            return Ok(rest);
        }

        let after_quotes = text.windows(3).find_map(|bytes| match *bytes {
            [before, b'"', next] if before != b'"' && next != self.separator => {
                usual_separator_in(&[next])
            }
            _ => None,
        });
        let advice = match after_quotes {
            Some(other) => format!("if that parts the columns, give {}", option_for(other)),
            None => "put the whole value in quotes, and write each quote inside it twice".into(),
        };
        Err(format!("column {column} goes on after its closing quote\n{advice}"))
    }

    /// The separator that a first row seems to have in the place of the given one.
    fn other_separator(&self, text: &[u8]) -> Option<u8> {
        if !self.has_quotes || text.starts_with(b"\"") {
            return None;
        }
        if self.record.len() == 1 {
            return usual_separator_in(text);
        }

        // Where numbers are written as 1,5, spreadsheets part columns with a semicolon.
        let is_decimal = |at: usize| {
            text[..at].last().is_some_and(u8::is_ascii_digit) && text[at + 1].is_ascii_digit()
        };
        let has_only_decimal_commas =
            self.separator == b',' && memchr::memchr_iter(b',', text).all(is_decimal);
        usual_separator_in(text).filter(|&other| other != b',' && has_only_decimal_commas)
    }
}

/// Gives the csv reader one line at a time, so that it never waits for more of a pipe than a row.
struct LineFeed {
    lines: Lines,
    /// The line that `lines` gave last, if no row has it yet.
    unread: Option<Vec<u8>>,
    /// The lines of the current row so far, each with its terminator.
    row: Vec<u8>,
    /// How many bytes of `row` the csv reader has had.
    given: usize,
    /// The number of the row's first line.
    line: u64,
    /// Why the feed has ended early.
    failure: Option<Failure>,
}

impl LineFeed {
    fn begin_row(&mut self) {
        self.row.clear();
        self.given = 0;
    }

    fn add_line(&mut self) -> Result<(), Failure> {
        let line = if self.row.is_empty() {
            let first = match self.unread.take() {
                Some(line) => Some(line),
                None => self.lines.read_value()?,
            };
            let Some(first) = first else { return Ok(()) };
            self.line = self.lines.number();
            first
        } else {
            // A row goes on past its line only inside quotes.
            match self.lines.read()? {
                Some(line) if self.row.len() + line.len() <= MAX_TASK_BYTES => line,
                Some(_) => {
                    return Err(self.refuse_open_quote(&format!("within {MAX_TASK_BYTES} bytes")));
                }
                None => return Err(self.refuse_open_quote("before the list ends")),
            }
        };
        self.row.extend(line);
        self.row.push(self.lines.terminator());
        Ok(())
    }

    fn refuse_open_quote(&self, when: &str) -> Failure {
        let problem = format!("this row has a quote that is not closed {when}; close or remove it");
        self.lines.refuse(self.line, problem)
    }
}

impl Read for LineFeed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given == self.row.len() {
            self.failure = self.add_line().err();
        }
        let length = (&self.row[self.given..]).read(buffer)?;
        self.given += length;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::lines::Content;
    use super::*;

    fn rows(text: &str, separator: u8) -> Result<Vec<Row>, String> {
        let lines = Lines::new(Cursor::new(text.to_owned()), "l".into(), Content::Values);
        let mut columns = Columns::new(lines, separator).map_err(Failure::into_message)?;
        let rows = std::iter::from_fn(|| columns.read().transpose());
        rows.map(|row| row.map(|row| row.values).map_err(Failure::into_message)).collect()
    }

    #[test]
    fn a_quote_that_is_never_closed_is_refused_without_reading_all() {
        let text = format!("a,b\n\"c,d\n{}\0", "e,f\n".repeat(50_000));
        assert!(rows(&text, b',').unwrap_err().starts_with("l:2: this row has a quote"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

        #[test]
        fn quoted_values_come_back_as_they_were(
            table in vec(vec("[ a\n\t,;\"é]{0,4}", 1..4), 0..5),
            separator in "[,;\t| ]",
            ending in "\r?\n(\r?\n)?",
            has_separator_line: bool,
        ) {
            let mut text = String::new();
            if has_separator_line {
                text += &format!("sep={separator}{ending}");
            }
            for row in &table {
                let quoted = row.iter().map(|value| format!("\"{}\"", value.replace('"', "\"\"")));
                text += &(Vec::from_iter(quoted).join(&separator) + &ending);
            }
            let given = if has_separator_line { b':' } else { separator.as_bytes()[0] };
            let mut expected = table.clone();
            expected.retain(|row| !row.concat().is_empty());
            prop_assert_eq!(rows(&text, given).unwrap(), expected);
        }

        #[test]
        fn any_text_is_read_or_refused_with_its_line(text in "[ 1\n\r\t,;\"\u{feff}]{0,16}") {
            if let Err(refusal) = rows(&text, b',') {
                prop_assert!(refusal.starts_with("l:"));
            }
        }
    }
}
