//! What another launcher's options and settings come to in rlaunch's own words.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use toml::Value;

use crate::config::Setting;
use crate::failure::quote;

/// Each entry has its names, with spaces between them. A name may end in `*`.
pub type Table = &'static [(&'static str, Meaning)];

/// Words are rlaunch's long options, with spaces between them.
#[derive(Clone, Copy)]
pub enum Meaning {
    /// It takes no value. As a setting, it counts if its value is true.
    Flag(&'static str),
    /// Its value takes the place of `{}`.
    Takes(&'static str),
    Computed(fn(&str, &mut Translation)),
    /// The same, but some values are refused.
    Checked(fn(&str, &mut Translation) -> Result<(), String>),
    /// It takes two words, which the function gets as `FIRST=SECOND`.
    Pair(fn(&str, &mut Translation)),
    /// It names a file with a program's options and command on each line.
    Appfile,
    /// With what to do instead.
    Refused(&'static str),
}

/// For what has nothing to do here.
pub const IDLE_FLAG: Meaning = Meaning::Flag("");
pub const IDLE_VALUE: Meaning = Meaning::Takes("");

/// Slurm puts this in every job's environment, for the srun of other launchers.
pub const EXTERNAL_LAUNCHER: &str = "--external-launcher";

pub fn find(table: Table, name: &str) -> Option<Meaning> {
    let fits = |known: &str| known.strip_suffix('*').map_or(known == name, |s| name.starts_with(s));
    table
        .iter()
        .find(|(names, _)| names.split_ascii_whitespace().any(fits))
        .map(|&(_, meaning)| meaning)
}

#[derive(Default)]
pub struct Translation {
    pub words: Vec<OsString>,
    /// Their sources are filled in afterwards.
    pub config: Vec<Setting>,
}

impl Translation {
    pub fn of(meaning: Meaning, value: &OsStr) -> Result<Self, String> {
        let (mut translation, text) =
            (Self::default(), value.to_str().ok_or("expected UTF-8 text"));
        match meaning {
            Meaning::Flag(words) | Meaning::Takes(words) => translation.add(words, value),
            Meaning::Computed(translate) | Meaning::Pair(translate) => {
                translate(text?, &mut translation)
            }
            Meaning::Checked(translate) => translate(text?, &mut translation)?,
            Meaning::Appfile => return Err("name that file on the command line".into()),
            Meaning::Refused(advice) => return Err(advice.into()),
        }
        Ok(translation)
    }

    pub fn add(&mut self, words: &str, value: impl AsRef<OsStr>) {
        for word in words.split_whitespace() {
            let pieces = Vec::from_iter(word.split("{}").map(str::as_bytes));
            self.words.push(OsStr::from_bytes(&pieces.join(value.as_ref().as_bytes())).into());
        }
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.config.push(Setting {
            key,
            value: value.into(),
            source: String::new(),
            is_weak: false,
        });
    }

    /// Any other setting of the key beats this one, wherever that stands.
    pub fn prefer(&mut self, key: &'static str, value: impl Into<Value>) {
        self.config.push(Setting {
            key,
            value: value.into(),
            source: String::new(),
            is_weak: true,
        });
    }

    /// Puts a directory first in a search path of the ranks'.
    pub fn prepend_path(&mut self, name: &str, directory: &str) {
        self.add("--prepend-genv={}", format!("{name}={directory}"));
    }
}

pub fn is_true(value: &str) -> bool {
    let falsehoods = ["", "0", "f", "false", "n", "no", "off", "disable", "disabled"];
    !falsehoods.contains(&&*value.trim().to_ascii_lowercase())
}

/// The values that only a pattern's `%` could spoil.
pub fn literal(text: &str) -> String {
    text.replace('%', "%%")
}

pub fn agent_arguments(value: &str, out: &mut Translation) -> Result<(), String> {
    let mut words =
        shlex::split(value).ok_or(format!("{}: a quote is not closed", quote(value)))?;
    words.retain(|word| word != EXTERNAL_LAUNCHER);
    if !words.is_empty() {
        out.set("launch.agent_args", words);
    }
    Ok(())
}

pub fn interfaces(value: &str, out: &mut Translation) {
    out.set("network.interfaces", Vec::from_iter(value.split(',')));
}

pub fn search_path(value: &str, out: &mut Translation) {
    out.prepend_path("PATH", value);
}
