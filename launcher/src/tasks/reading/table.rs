//! One source of values, as rows that all have the same columns.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use rlaunch_core::text::count;

use super::Row;
use super::columns::Columns;
use super::lines::{Content, Lines, refuse};
use super::source::{Items, Origin};
use crate::failure::{Failure, quote};

/// What the options say of all sources but `--array`.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub separator: Option<u8>,
    pub has_header: bool,
    pub ends_in_nul: bool,
}

impl Format {
    /// Whether it takes a source's first row to know its columns.
    pub fn has_columns(self) -> bool {
        self.separator.is_some() || self.has_header
    }
}

#[derive(Clone)]
pub(super) struct NumberedRow {
    /// Where it begins.
    pub line: u64,
    pub values: Row,
}

/// What is known of a source before its tasks are made.
#[derive(Clone)]
pub(super) struct Heading {
    /// What messages call the source.
    pub name: String,
    /// Under `--header` it has the columns' names. It is `None` if the source is empty, or if
    /// nothing depends on it that would be worth the wait for a pipe.
    pub first_row: Option<NumberedRow>,
}

impl Heading {
    pub fn width(&self) -> usize {
        self.first_row.as_ref().map_or(1, |row| row.values.len())
    }

    /// Makes the row as wide as the first, if only empty columns at its end are in the way.
    fn fit(&self, mut row: NumberedRow, format: Format) -> Result<NumberedRow, Failure> {
        let Some(first) = &self.first_row else { return Ok(row) };
        drop_empty_columns(&mut row.values, self.width());
        let problem = if row.values.len() != self.width() {
            format!(
                "it has {}, and line {} has {}; all rows need the same\n\
                 put quotes round a value that has the separator in it, and remove titles and notes",
                count(row.values.len(), "column"),
                first.line,
                self.width()
            )
        } else if format.has_header && self.width() > 1 && row.values == first.values {
            format!("it repeats the header of line {}; remove it", first.line)
        } else {
            return Ok(row);
        };
        Err(refuse(&self.name, row.line, problem))
    }

    /// Its first row and where that is, for a message.
    pub fn describe(&self) -> Option<String> {
        let row = self.first_row.as_ref()?;
        let values = row.values.iter().take(20).map(|value| quote(&String::from_utf8_lossy(value)));
        let more = if row.values.len() > 20 { ", ..." } else { "" };
        Some(format!("{}:{} has {}{more}", self.name, row.line, Vec::from_iter(values).join(", ")))
    }
}

pub(super) struct Table {
    pub heading: Heading,
    /// Without the header.
    pub rows: Items<NumberedRow>,
}

impl Table {
    pub fn read(origin: &Origin, format: Format) -> Result<Self, Failure> {
        let content = if format.ends_in_nul { Content::NulItems } else { Content::Values };
        let mut lines = Lines::of(origin, content)?;
        let rows: Items<NumberedRow> = match format.separator {
            Some(separator) => {
                let mut columns = Columns::new(lines, separator)?;
                Box::new(std::iter::from_fn(move || columns.read().transpose()))
            }
            None => Box::new(std::iter::from_fn(move || whole_line(&mut lines).transpose())),
        };

        let name = origin.name.clone();
        if origin.is_pipe() && !format.has_columns() {
            return Ok(Self { heading: Heading { name, first_row: None }, rows });
        }
        Self::of_rows(name, rows, format)
    }

    /// A shell has taken the quotes off these values already, and an empty one is meant.
    pub fn of_words(words: &[OsString], format: Format) -> Result<Self, Failure> {
        let mut rows = Vec::new();
        for (line, word) in (1..).zip(words) {
            let values = match format.separator {
                Some(separator) => {
                    let values = word.as_bytes().split(|&byte| byte == separator);
                    values.map(|value| Bytes::copy_from_slice(value.trim_ascii())).collect()
                }
                None => vec![Bytes::copy_from_slice(word.as_bytes())],
            };
            rows.push(Ok(NumberedRow { line, values }));
        }
        Self::of_rows("`:::` values".into(), Box::new(rows.into_iter()), format)
    }

    /// A title or a total is a row like any other, but it seldom has all the values that a task
    /// needs. `is_used` has an entry for each column. Only the first such row is named.
    pub fn warn_of_empty_values(&mut self, is_used: Vec<bool>) {
        let name = self.heading.name.clone();
        let mut has_warned = false;
        let rows = std::mem::replace(&mut self.rows, Box::new(std::iter::empty()));
        self.rows = Box::new(rows.inspect(move |row| {
            if let Ok(NumberedRow { line, values }) = row
                && !has_warned
                && let Some(index) =
                    (0..values.len()).find(|&at| is_used[at] && values[at].is_empty())
            {
                has_warned = true;
                log::warn!(
                    "{name}:{line}: column {} is empty, and the row is run all the same; \
                     remove it if it is a title, a total or a note",
                    index + 1
                );
            }
        }));
    }

    fn of_rows(
        name: String,
        mut rows: Items<NumberedRow>,
        format: Format,
    ) -> Result<Self, Failure> {
        let mut first_row = rows.next().transpose()?;
        if let Some(first) = &mut first_row {
            if format.has_header {
                // A spreadsheet exports every column that was ever touched.
                drop_empty_columns(&mut first.values, 1);
            } else {
                rows = Box::new(std::iter::once(Ok(first.clone())).chain(rows));
            }
        }
        let heading = Heading { name, first_row };
        let first = heading.clone();
        Ok(Self { heading, rows: Box::new(rows.map(move |row| first.fit(row?, format))) })
    }
}

fn whole_line(lines: &mut Lines) -> Result<Option<NumberedRow>, Failure> {
    let line = lines.read_value()?;
    Ok(line.map(|line| NumberedRow { line: lines.number(), values: vec![line.into()] }))
}

/// From the end, while more than `width` are left.
fn drop_empty_columns(values: &mut Row, width: usize) {
    while values.len() > width && values.last().is_some_and(Bytes::is_empty) {
        values.pop();
    }
}
