//! A configuration that remembers where each value came from.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::json;

use super::keys::{Config, Entry, Key};
use crate::failure::Failure;

const DEFAULT: &str = "default";

/// Of the entries that are added for a key, the last wins.
pub struct Layers {
    config: Config,
    /// The last entry for each key, by the key's name.
    entries: BTreeMap<&'static str, Entry>,
}

impl Layers {
    pub fn of_defaults() -> Result<Self, Failure> {
        let mut layers = Self { config: Config::blank(), entries: BTreeMap::new() };
        for &key in Key::ALL {
            layers.add(Entry::new(key, key.default_value(), DEFAULT))?;
        }
        Ok(layers)
    }

    pub fn add(&mut self, entry: Entry) -> Result<(), Failure> {
        let Entry { key, value, source } = &entry;
        key.store(value, &mut self.config)
            .map_err(|expected| Failure::usage(key.refusal(source, value, &expected)))?;
        self.entries.insert(key.name(), entry);
        Ok(())
    }

    pub fn add_all<'a>(
        &mut self,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Result<(), Failure> {
        for entry in entries {
            self.add(entry.clone())?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Config, Failure> {
        self.check()?;
        let has_default_grace = self.entry(Key::KillGrace).source == DEFAULT;
        Ok(Config { has_default_grace, ..self.config })
    }

    /// Checks what no single value shows.
    pub fn check(&self) -> Result<(), Failure> {
        let policy = &self.config.policy;
        if policy.lease < policy.link_timeout.saturating_mul(3) {
            let lease = self.describe(Key::Lease);
            let timeout = self.describe(Key::LinkTimeout);
            return Err(Failure::usage(format!("{lease} must be at least 3 times {timeout}")));
        }
        if policy.max_delay < policy.initial_delay {
            let longest = self.describe(Key::ReconnectMaxDelay);
            let first = self.describe(Key::ReconnectInitialDelay);
            return Err(Failure::usage(format!("{longest} must be at least {first}")));
        }
        Ok(())
    }

    /// Writes a configuration file, with each value's source as a comment.
    pub fn write_toml(&self, out: &mut impl Write) -> io::Result<()> {
        for &key in Key::ALL {
            let Entry { value, source, .. } = self.entry(key);
            let assignment = format!("{} = {value}", key.name());
            writeln!(out, "{assignment:40} # {source}")?;
        }
        Ok(())
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let mut object = serde_json::Map::new();
        for (&name, Entry { value, source, .. }) in &self.entries {
            object.insert(name.to_owned(), json!({ "value": value, "source": source }));
        }
        writeln!(out, "{}", serde_json::Value::Object(object))
    }

    fn entry(&self, key: Key) -> &Entry {
        &self.entries[key.name()]
    }

    fn describe(&self, key: Key) -> String {
        let Entry { value, source, .. } = self.entry(key);
        format!("{} = {value} ({source})", key.name())
    }
}
