//! Text, paths, names and counts, and why a value can be refused.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use clap::ValueEnum;
use rlaunch_wire::job::MAX_RANKS;
use rlaunch_wire::layout::{HostCount, UniverseSize};

/// Of CPUs or GPUs for one rank. Linux can be built for no more CPUs than this.
const MAX_DEVICES: u32 = 8192;
const MAX_JOB_NAME_BYTES: usize = 128;
/// The name is part of a Unix socket's path, which has room for 107 bytes.
const MAX_DVM_NAME_BYTES: usize = 64;

#[derive(Debug)]
pub enum BadValue {
    /// With the reason, or with what was expected.
    Invalid(String),
    /// With the list of the values that are possible.
    NotAmong(&'static str),
    Empty,
    NotUtf8,
    /// With a whole message, which names the option.
    Worded(String),
}

impl From<String> for BadValue {
    fn from(reason: String) -> Self {
        Self::Invalid(reason)
    }
}

impl From<&str> for BadValue {
    fn from(reason: &str) -> Self {
        Self::Invalid(reason.to_owned())
    }
}

/// The launcher whose command line rlaunch reads.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Dialect {
    Openmpi,
    Openmpi4,
    Hydra,
    Intel,
    Torchrun,
}

impl Dialect {
    /// As `--as` takes it.
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

pub fn dialect(text: &str) -> Result<Dialect, BadValue> {
    Dialect::from_str(text, false)
        .map_err(|_| BadValue::NotAmong("openmpi, openmpi4, hydra, intel, torchrun"))
}

/// Makes a parser of text into one of any bytes.
pub fn text<T, E: Into<BadValue>>(
    parse: impl Fn(&str) -> Result<T, E>,
) -> impl Fn(&OsStr) -> Result<T, BadValue> {
    move |value| {
        let text = value.to_str().ok_or(BadValue::NotUtf8)?;
        parse(text).map_err(Into::into)
    }
}

pub fn string(value: &OsStr) -> Result<String, BadValue> {
    value.to_str().map(str::to_owned).ok_or(BadValue::NotUtf8)
}

pub fn bytes(value: &OsStr) -> Result<OsString, BadValue> {
    Ok(value.to_owned())
}

pub fn path(value: &OsStr) -> Result<PathBuf, BadValue> {
    if value.is_empty() {
        return Err(BadValue::Empty);
    }
    Ok(value.into())
}

/// With commas between them.
pub fn paths(value: &OsStr) -> Result<Vec<PathBuf>, BadValue> {
    let items = value.as_bytes().split(|&byte| byte == b',');
    items.map(|item| path(OsStr::from_bytes(item))).collect()
}

/// As other launchers read a variable: all is true that is not a word for false.
pub fn is_true(text: &str) -> bool {
    let falsehoods = ["", "0", "f", "false", "n", "no", "off", "disable", "disabled"];
    !falsehoods.iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

pub fn boolean(text: &str) -> Result<bool, BadValue> {
    Ok(is_true(text))
}

/// mpirun's "mpi" is another word for ULFM.
pub fn is_ulfm(text: &str) -> Result<bool, BadValue> {
    match &*text.to_ascii_lowercase() {
        "ulfm" | "mpi" => Ok(true),
        "no" => Ok(false),
        _ => Err(BadValue::NotAmong("ulfm, mpi, no")),
    }
}

pub fn number(text: &str) -> Result<u32, String> {
    number_up_to(u32::MAX, text)
}

pub fn port(text: &str) -> Result<u16, String> {
    number_up_to(u16::MAX, text)
}

fn number_up_to<T: TryFrom<i64> + Into<i64>>(max: T, text: &str) -> Result<T, String> {
    let number = text.parse::<i64>().map_err(|error| error.to_string())?;
    T::try_from(number).map_err(|_| format!("{number} is not in 0..={}", max.into()))
}

pub fn rank_count(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(count @ 1..=MAX_RANKS) => Ok(count),
        _ => Err(format!("expected a number from 1 to the limit of {MAX_RANKS} ranks")),
    }
}

pub fn task_count(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(count @ 1..) => Ok(count),
        _ => Err(format!("expected a number of tasks from 1 to {}", u32::MAX)),
    }
}

/// A number of CPUs or GPUs.
pub fn device_count(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(count @ 1..=MAX_DEVICES) => Ok(count),
        _ => Err(format!("expected a number from 1 to the limit of {MAX_DEVICES}")),
    }
}

pub fn host_count(text: &str) -> Result<HostCount, &'static str> {
    let (min, max) = text.split_once(':').unwrap_or((text, text));
    match (rank_count(min), rank_count(max)) {
        (Ok(min), Ok(max)) if min <= max => Ok(HostCount { min, max }),
        _ => Err("expected a number of hosts from 1, or MIN:MAX with the smaller first"),
    }
}

pub fn universe_size(text: &str) -> Result<UniverseSize, String> {
    match &*text.to_ascii_lowercase() {
        "system" => Ok(UniverseSize::Slots),
        "infinite" => Ok(UniverseSize::Fixed(0)),
        count => rank_count(count).map(UniverseSize::Fixed),
    }
}

pub fn job_name(text: &str) -> Result<String, &'static str> {
    // `rlaunch ctl` takes a number for a job's id.
    let is_number = text.chars().all(|c| c.is_ascii_digit());
    if is_number || text.len() > MAX_JOB_NAME_BYTES || text.contains(char::is_control) {
        return Err("expected a line of up to 128 bytes that is not just a number");
    }
    Ok(text.to_owned())
}

pub fn dvm_name(text: &str) -> Result<String, &'static str> {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !starts_well || !is_plain || text.len() > MAX_DVM_NAME_BYTES {
        return Err(
            "expected up to 64 letters, digits, dots, dashes and underscores, a letter or digit first",
        );
    }
    Ok(text.to_owned())
}

/// A glob within the directory where the ranks start. That directory itself stands for `*`.
pub fn fetch_pattern(text: &str) -> Result<String, &'static str> {
    let mut path = PathBuf::new();
    for component in Path::new(text).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            _ => return Err("expected a path within the directory where the ranks start"),
        }
    }

    let path = path.to_string_lossy();
    let pattern = if path.is_empty() { "*" } else { &path };
    glob::Pattern::new(pattern).map_err(|error| error.msg)?;
    Ok(pattern.to_owned())
}
