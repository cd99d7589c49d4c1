//! GNU parallel's replacement strings, such as `{}`, `{2/.}` and `{name}`, in one argument.

use memchr::{memchr, memmem, memrchr};
use rlaunch_core::text::{count, likely};

use super::columns::{option_for, usual_separator_in};
use super::table::{Format, Heading};
use crate::failure::{Failure, quote};

/// What GNU parallel replaces too, under `--plus`.
const UNSUPPORTED: [&str; 9] = ["..", "...", "/..", "/...", "+/", "+.", "+..", "+...", "##"];
/// How a replacement string may end.
const PARTS: [(&str, Part); 5] = [
    ("", Part::Whole),
    ("/.", Part::BasenameNoExtension),
    ("//", Part::Dirname),
    ("/", Part::Basename),
    (".", Part::NoExtension),
];
const IF_TEXT: &str = "if it is meant as text, give -I STRING, and only STRING is replaced";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Piece {
    Text(Vec<u8>),
    /// All of a task's values. Each after the first begins a new argument.
    Values(Part),
    /// The columns of all sources are counted together, from 0.
    Value {
        column: usize,
        part: Part,
    },
    TaskNumber,
    JobSlot,
}

impl Piece {
    pub fn varies(&self) -> bool {
        !matches!(self, Self::Text(_))
    }
}

/// Which part of a value is meant, if the value is taken for a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Whole,
    NoExtension,
    Basename,
    Dirname,
    BasenameNoExtension,
}

impl Part {
    pub fn of(self, value: &[u8]) -> &[u8] {
        match self {
            Self::Whole => value,
            Self::NoExtension => without_extension(value),
            Self::Basename => basename(value),
            Self::Dirname => dirname(value),
            Self::BasenameNoExtension => without_extension(basename(value)),
        }
    }
}

/// For `-I`: `string` stands for the values, and all braces are text.
pub(super) fn split_at_string(mut rest: &[u8], string: &[u8]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some(at) = memmem::find(rest, string) {
        pieces.extend([Piece::Text(rest[..at].into()), Piece::Values(Part::Whole)]);
        rest = &rest[at + string.len()..];
    }
    pieces.push(Piece::Text(rest.into()));
    pieces
}

/// The sources and columns that replacement strings can name.
pub(super) struct Scope<'a> {
    headings: &'a [Heading],
    format: Format,
    /// One for each column. It is empty where no header names the column.
    names: Vec<&'a [u8]>,
}

impl<'a> Scope<'a> {
    pub fn new(headings: &'a [Heading], format: Format) -> Self {
        let mut names: Vec<&[u8]> = Vec::new();
        for heading in headings {
            match &heading.first_row {
                Some(row) if format.has_header => {
                    names.extend(row.values.iter().map(|name| name.trim_ascii()));
                }
                _ => names.resize(names.len() + heading.width(), b""),
            }
        }
        Self { headings, format, names }
    }

    /// How many values each task has.
    pub fn width(&self) -> usize {
        self.names.len()
    }

    pub fn split_at_braces(&self, word: &[u8]) -> Result<Vec<Piece>, Failure> {
        let mut pieces = Vec::new();
        let mut text_start = 0;
        for open in memchr::memchr_iter(b'{', word) {
            // Such as `${1}` and `${#}` are a shell's.
            if open < text_start || word[..open].ends_with(b"$") {
                continue;
            }
            let rest = &word[open + 1..];
            let Some(length) = memchr(b'}', rest) else { break };
            let end = open + length + "{}".len();
            let piece = self.piece_for(&rest[..length]).map_err(|problem| {
                let string = quote(&String::from_utf8_lossy(&word[open..end]));
                Failure::usage(format!("{string} {problem}"))
            })?;
            if let Some(piece) = piece {
                pieces.extend([Piece::Text(word[text_start..open].into()), piece]);
                text_start = end;
            } else if is_perl(rest) {
                return Err(Failure::usage(format!("`{{= =}}` {}", unsupported())));
            }
        }
        pieces.push(Piece::Text(word[text_start..].into()));
        Ok(pieces)
    }

    /// What stands between two braces. `None` if it is text.
    fn piece_for(&self, inner: &[u8]) -> Result<Option<Piece>, String> {
        match inner {
            b"#" => return Ok(Some(Piece::TaskNumber)),
            b"%" => return Ok(Some(Piece::JobSlot)),
            _ => {}
        }
        // A column's name may itself end as a part does, as `No.` does.
        let readings = Vec::from_iter(PARTS.iter().filter_map(|&(ending, part)| {
            inner.strip_suffix(ending.as_bytes()).map(|subject| (subject, part))
        }));
        if let Some(&(_, part)) = readings.iter().find(|(subject, _)| subject.is_empty()) {
            return Ok(Some(Piece::Values(part)));
        }
        for &(subject, part) in &readings {
            if let Some(column) = self.column_for(subject)? {
                return Ok(Some(Piece::Value { column, part }));
            }
        }

        let rest = without_position(inner);
        let is_unsupported = UNSUPPORTED.iter().any(|known| known.as_bytes() == rest);
        if is_unsupported || matches!(rest, b"#" | b"%") {
            return Err(unsupported());
        }
        // The shortest subject is the one without its part.
        let subjects = readings.iter().map(|&(subject, _)| subject);
        self.check_is_text(subjects.min_by_key(|subject| subject.len()).unwrap_or(inner))?;
        Ok(None)
    }

    fn column_for(&self, subject: &[u8]) -> Result<Option<usize>, String> {
        let mut columns = Vec::from_iter((0..self.width()).filter(|&at| self.names[at] == subject));
        if without_position(subject).is_empty() {
            match self.column_at(subject) {
                Some(column) if !columns.contains(&column) => columns.push(column),
                None if columns.is_empty() => return Err(self.no_such_position()),
                _ => {}
            }
        }
        match columns[..] {
            [] => Ok(None),
            [column] => Ok(Some(column)),
            [one, other, ..] => Err(format!(
                "could be column {} or column {}; give them different names, or use numbers\n{}",
                one + 1,
                other + 1,
                self.first_rows()
            )),
        }
    }

    /// Positions count from 1, or back from -1.
    fn column_at(&self, position: &[u8]) -> Option<usize> {
        let position: isize = str::from_utf8(position).ok()?.parse().ok()?;
        let column = match position {
            ..0 => self.width().checked_add_signed(position)?,
            _ => position.unsigned_abs().checked_sub(1)?,
        };
        (column < self.width()).then_some(column)
    }

    fn no_such_position(&self) -> String {
        let values = count(self.width(), "value");
        format!(
            "names no source or column, since each task has {values}\n{}{IF_TEXT}",
            self.hints()
        )
    }

    /// Refuses what was meant as a column's name, since each task would get it as it stands.
    fn check_is_text(&self, subject: &[u8]) -> Result<(), String> {
        if !self.format.has_header {
            let heading = self.headings.iter().find(|heading| has_cell(heading, subject));
            return match heading.and_then(Heading::describe) {
                Some(row) if looks_like_name(subject) => Err(format!(
                    "names no column; if the first row has the columns' names, give --header\n\
                     {row}\n{}{IF_TEXT}",
                    self.separator_hint()
                )),
                _ => Ok(()),
            };
        }

        if subject.starts_with(b" ") {
            return Ok(());
        }
        let typed = String::from_utf8_lossy(subject).to_lowercase();
        let names = Vec::from_iter(self.names.iter().map(|name| String::from_utf8_lossy(name)));
        let in_other_case = names.iter().find(|name| name.to_lowercase() == typed);
        let meant = match in_other_case {
            Some(name) => Some(&**name),
            None => likely(&typed, names.iter().map(|name| &**name)),
        };
        let question = match meant {
            Some(name) => format!("; did you mean {}?", quote(&format!("{{{name}}}"))),
            None if looks_like_name(subject) => String::new(),
            None => return Ok(()),
        };
        Err(format!(
            "names no column{question}\n{}\
             if it is meant as text, put a space after its opening brace, or give -I STRING",
            self.hints()
        ))
    }

    /// Lines that show what the sources have, and why they may have too few columns.
    fn hints(&self) -> String {
        match self.first_rows() {
            rows if rows.is_empty() => rows,
            rows => format!("{rows}\n{}", self.separator_hint()),
        }
    }

    fn first_rows(&self) -> String {
        Vec::from_iter(self.headings.iter().filter_map(Heading::describe)).join("\n")
    }

    /// A line of advice, or nothing.
    fn separator_hint(&self) -> String {
        let rows = self.headings.iter().filter_map(|heading| heading.first_row.as_ref());
        let found = rows.filter_map(|row| usual_separator_in(&row.values[0])).next();
        match found {
            Some(separator) if self.format.separator != Some(separator) => {
                format!("to split that into columns, give {}\n", option_for(separator))
            }
            _ => String::new(),
        }
    }
}

/// Whether the first row has several cells, with or without `--colsep`, and one is this.
fn has_cell(heading: &Heading, text: &[u8]) -> bool {
    let Some(row) = &heading.first_row else { return false };
    let [line] = &row.values[..] else { return row.values.iter().any(|value| value == text) };
    let Some(separator) = usual_separator_in(line) else { return false };
    line.split(|&byte| byte == separator).any(|cell| cell.trim_ascii() == text)
}

/// Unlike what is usually in the braces of awk, jq or a shell.
fn looks_like_name(text: &[u8]) -> bool {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || !byte.is_ascii() || *byte == b'_';
    let may_follow = |byte: &u8| is_letter(byte) || byte.is_ascii_digit() || b" -.".contains(byte);
    text.first().is_some_and(is_letter) && text.iter().all(may_follow)
}

/// Whether what follows an opening brace is GNU parallel's `{= code =}`.
fn is_perl(rest: &[u8]) -> bool {
    let code = without_position(rest).strip_prefix(b"=");
    code.is_some_and(|code| memmem::find(code, b"=}").is_some())
}

/// Strips the number of a source or column, which may be negative.
fn without_position(name: &[u8]) -> &[u8] {
    let unsigned = name.strip_prefix(b"-").unwrap_or(name);
    match unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        0 => name,
        digits => &unsigned[digits..],
    }
}

fn unsupported() -> String {
    format!(
        "is not supported; of GNU parallel's strings, rlaunch replaces {{}} {{.}} {{/}} {{//}} {{/.}} \
         {{#}} {{%}} and such as {{2}} or {{2/.}}\n{IF_TEXT}"
    )
}

fn basename(path: &[u8]) -> &[u8] {
    memrchr(b'/', path).map_or(path, |slash| &path[slash + 1..])
}

fn without_extension(path: &[u8]) -> &[u8] {
    let name = basename(path);
    let extension_bytes = memrchr(b'.', name).map_or(0, |dot| name.len() - dot);
    &path[..path.len() - extension_bytes]
}

/// As the `dirname` command has it.
fn dirname(path: &[u8]) -> &[u8] {
    let named = without_last_slashes(path);
    let parent = without_last_slashes(&named[..named.len() - basename(named).len()]);
    if !parent.is_empty() {
        parent
    } else if path.starts_with(b"/") {
        b"/"
    } else {
        b"."
    }
}

fn without_last_slashes(mut path: &[u8]) -> &[u8] {
    while let Some(shorter) = path.strip_suffix(b"/") {
        path = shorter;
    }
    path
}
