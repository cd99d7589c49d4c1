//! What another launcher's options and variables come to in rlaunch's own settings.

use std::ffi::OsStr;

use toml::Value;

use crate::failure::quote;
use crate::settings::config::{Entry, Key};
use crate::settings::options::{Opt, Setting, describe_bad_value};
use crate::settings::values::{BadValue, ListItem};

/// Slurm puts this in every job's environment, for the srun of other launchers.
pub const EXTERNAL_LAUNCHER: &str = "--external-launcher";

/// Each row has its names, with spaces between them. A name may end in `*`.
pub type Table = &'static [(&'static str, Meaning)];

#[derive(Clone, Copy)]
pub enum Meaning {
    /// It is another name for one of rlaunch's options, and takes the same values.
    Alias(Opt),
    /// It takes no value. As a variable, it counts if its value is true.
    Flag(fn(&mut Translation)),
    Takes(fn(&str, &mut Translation)),
    /// It takes a value, and refuses some.
    Checks(fn(&str, &mut Translation) -> Result<(), Rejection>),
    /// It takes a name and a value.
    TakesPair(fn(&str, &str, &mut Translation)),
    /// It names a file with a program's options and command on each line.
    Appfile,
    /// It has nothing to do here, and takes no value.
    IdleFlag,
    /// It has nothing to do here, whatever its value.
    IdleValue,
    /// With what to do instead.
    Refused(&'static str),
}

impl Meaning {
    pub fn takes_value(self) -> bool {
        match self {
            Self::Alias(option) => option.declaration().value_name.is_some(),
            Self::Flag(_) | Self::IdleFlag | Self::Refused(_) => false,
            Self::Takes(_) | Self::Checks(_) | Self::TakesPair(_) => true,
            Self::Appfile | Self::IdleValue => true,
        }
    }

    pub fn takes_pair(self) -> bool {
        match self {
            Self::Alias(option) => option.declaration().takes_pair(),
            Self::TakesPair(_) => true,
            _ => false,
        }
    }
}

pub fn find(table: Table, name: &str) -> Option<Meaning> {
    let fits = |known: &str| match known.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == known,
    };
    for &(names, meaning) in table {
        if names.split_ascii_whitespace().any(fits) {
            return Some(meaning);
        }
    }
    None
}

#[derive(Debug)]
pub enum Rejection {
    /// The value is malformed. The message names the option.
    BadValue(String),
    /// rlaunch cannot do what the value asks for. The message says why, or what to do instead.
    Unsupported(String),
}

impl Rejection {
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self::Unsupported(reason.into())
    }
}

/// The configuration keys that other launchers' options or variables set.
#[derive(Debug, Default)]
pub struct DialectConfig {
    /// The entries of `set` beat these, wherever they stand. `-launcher ssh` thus gives way to
    /// `-launcher-exec /opt/ssh`.
    pub preferred: Vec<Entry>,
    pub set: Vec<Entry>,
}

impl DialectConfig {
    pub fn append(&mut self, later: Self) {
        self.preferred.extend(later.preferred);
        self.set.extend(later.set);
    }
}

/// What one option or variable comes to.
pub struct Translation<'a> {
    /// The option or variable, as the user wrote it.
    source: &'a str,
    pub settings: Vec<Setting>,
    pub config: DialectConfig,
}

impl<'a> Translation<'a> {
    /// A pair's `value` is `NAME=VALUE`.
    pub fn of(meaning: Meaning, value: &OsStr, source: &'a str) -> Result<Self, Rejection> {
        let mut out = Self { source, settings: Vec::new(), config: DialectConfig::default() };
        let text = || value.to_str().ok_or_else(|| Rejection::unsupported("expected UTF-8 text"));
        match meaning {
            Meaning::Alias(option) => out.read(option, value)?,
            Meaning::Flag(translate) => translate(&mut out),
            Meaning::Takes(translate) => translate(text()?, &mut out),
            Meaning::Checks(translate) => translate(text()?, &mut out)?,
            Meaning::TakesPair(translate) => {
                let (name, value) = text()?.split_once('=').unwrap_or_default();
                translate(name, value, &mut out);
            }
            Meaning::IdleFlag | Meaning::IdleValue => {}
            Meaning::Appfile => {
                return Err(Rejection::unsupported("name that file on the command line"));
            }
            Meaning::Refused(advice) => return Err(Rejection::unsupported(advice)),
        }
        Ok(out)
    }

    pub fn set(&mut self, setting: Setting) {
        self.settings.push(setting);
    }

    /// Gives the user's value to one of rlaunch's options.
    pub fn read(&mut self, option: Opt, value: impl AsRef<OsStr>) -> Result<(), Rejection> {
        let setting = option.declaration().parse(value.as_ref(), self.source);
        self.set(setting.map_err(Rejection::BadValue)?);
        Ok(())
    }

    /// Parses a value that none of rlaunch's options takes as it is.
    pub fn parse<T, E: Into<BadValue>>(
        &self,
        text: &str,
        parser: fn(&str) -> Result<T, E>,
    ) -> Result<T, Rejection> {
        parser(text).map_err(|problem| {
            Rejection::BadValue(describe_bad_value(problem.into(), text, self.source))
        })
    }

    pub fn configure(&mut self, key: Key, value: impl Into<Value>) {
        self.config.set.push(Entry::new(key, value, self.source));
    }

    /// As [`Self::configure`], but see [`DialectConfig::preferred`].
    pub fn prefer(&mut self, key: Key, value: impl Into<Value>) {
        self.config.preferred.push(Entry::new(key, value, self.source));
    }

    /// Sets a key as `--set` does, so that it beats rlaunch's own files and variables.
    pub fn set_key(&mut self, key: Key, value: impl Into<Value>) {
        self.set(Setting::Set(Entry::new(key, value, self.source)));
    }

    /// Puts an item first in one of the ranks' lists, such as `PATH`.
    pub fn prepend(&mut self, variable: &str, item: &str) {
        self.set(Setting::PrependGenv(ListItem::new(variable, item)));
    }
}

pub fn agent_arguments(value: &str, out: &mut Translation) -> Result<(), Rejection> {
    let Some(mut words) = shlex::split(value) else {
        return Err(Rejection::unsupported(format!("{}: a quote is not closed", quote(value))));
    };
    words.retain(|word| word != EXTERNAL_LAUNCHER);
    if !words.is_empty() {
        out.configure(Key::AgentArgs, words);
    }
    Ok(())
}

pub fn interfaces(list: &str, out: &mut Translation) {
    out.configure(Key::Interfaces, list.split(',').collect::<Vec<_>>());
}

pub fn search_path(directory: &str, out: &mut Translation) {
    out.prepend("PATH", directory);
}
