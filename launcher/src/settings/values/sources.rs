//! Where the values of a task list come from.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::array::{ArrayNumbers, array_numbers};
use super::plain::{BadValue, path};

#[derive(Clone, Debug, PartialEq)]
pub enum ValueSource {
    /// `--each`. The path `-` is standard input.
    File(PathBuf),
    /// `--array`.
    Numbers(ArrayNumbers),
    /// Values that stand on the command line, after `:::`.
    Words(Vec<OsString>),
}

pub fn file_source(value: &OsStr) -> Result<ValueSource, BadValue> {
    path(value).map(ValueSource::File)
}

pub fn number_source(text: &str) -> Result<ValueSource, BadValue> {
    Ok(ValueSource::Numbers(array_numbers(text)?))
}

pub fn word_source(value: &OsStr) -> Result<ValueSource, BadValue> {
    Ok(ValueSource::Words(vec![value.to_owned()]))
}
