//! What options say about the ranks' variables.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::plain::BadValue;

/// `NAME=VALUE`, `NAME` or `PREFIX*`.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: OsString,
    /// With `None`, the caller's variables that match the name are forwarded.
    pub value: Option<OsString>,
}

impl Variable {
    pub fn new(name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        Self { name: name.into(), value: Some(value.into()) }
    }

    pub fn parse(word: &OsStr) -> Self {
        let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = halves.next().unwrap_or_default().to_owned();
        let value = halves.next().map(OsStr::to_owned);
        Self { name, value }
    }

    /// The name and the value, if there is a value and both are UTF-8.
    pub fn as_text(&self) -> Option<(&str, &str)> {
        Some((self.name.to_str()?, self.value.as_ref()?.to_str()?))
    }
}

pub fn variable(word: &OsStr) -> Result<Variable, BadValue> {
    Ok(Variable::parse(word))
}

/// One more item for a variable that holds a list, such as `PATH`.
#[derive(Clone, Debug, PartialEq)]
pub struct ListItem {
    pub name: String,
    pub separator: String,
    pub item: OsString,
}

impl ListItem {
    /// For a list with colons between its items.
    pub fn new(name: &str, item: impl Into<OsString>) -> Self {
        Self { name: name.to_owned(), separator: ":".to_owned(), item: item.into() }
    }
}

/// mpirun's `NAME=ITEM`, or `NAME[;]=ITEM` for another separator than a colon.
pub fn list_item(word: &OsStr) -> Result<ListItem, BadValue> {
    let Variable { name, value } = Variable::parse(word);
    let name = name.to_string_lossy();
    let item = value.unwrap_or_default();
    Ok(match name.trim_end_matches(']').split_once('[') {
        Some((name, separator)) => {
            ListItem { separator: separator.to_owned(), ..ListItem::new(name, item) }
        }
        None => ListItem::new(&name, item),
    })
}

/// One of Open MPI's parameters.
#[derive(Clone, Debug, PartialEq)]
pub struct McaParameter {
    pub key: String,
    pub value: String,
}

impl McaParameter {
    pub fn new(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), value: value.to_owned() }
    }
}

pub fn mca_parameter(text: &str) -> Result<McaParameter, &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY VALUE")?;
    Ok(McaParameter::new(key, value))
}
