//! The values of the options that stand for a configuration key. An error names both.

use std::time::Duration;

use rlaunch_wire::policy::{OnFailure, Tries};
use toml::Value;

use super::plain::BadValue;
use crate::failure::quote;
use crate::settings::config::values::{self, Parsed, from_text};
use crate::settings::config::{Entry, Key};

pub fn on_failure(text: &str) -> Result<OnFailure, BadValue> {
    value_of(Key::OnFailure, "--on-failure", &text.into(), values::failure_policy)
}

pub fn max_restarts(text: &str) -> Result<Tries, BadValue> {
    value_of(Key::MaxRestarts, "--max-restarts", &from_text(text), values::tries)
}

pub fn grace(text: &str) -> Result<Duration, BadValue> {
    value_of(Key::KillGrace, "--grace", &from_text(text), values::duration)
}

/// `None` stands for "auto".
pub fn linger(text: &str) -> Result<Option<Duration>, BadValue> {
    value_of(Key::Linger, "--linger", &from_text(text), values::auto_or_duration)
}

fn value_of<T>(
    key: Key,
    option: &str,
    value: &Value,
    parse: fn(&Value) -> Parsed<T>,
) -> Result<T, BadValue> {
    parse(value).map_err(|expected| BadValue::Worded(key.refusal(option, value, expected)))
}

/// The `KEY=VALUE` of `--set`.
pub fn config_entry(text: &str) -> Result<Entry, BadValue> {
    let Some((name, value)) = text.split_once('=') else {
        return Err(BadValue::Worded(format!("--set {}: expected KEY=VALUE", quote(text))));
    };
    Entry::named(name.trim(), from_text(value.trim()), "--set").map_err(BadValue::Worded)
}
