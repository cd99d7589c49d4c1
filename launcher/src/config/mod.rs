//! Configuration: layers of settings, of which the later wins.

pub mod values;

mod keys;
mod tables;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rlaunch_core::text::nearest;
use serde::Deserialize;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml::{Spanned, Value};

pub use self::keys::Config;
use self::keys::KEYS;
use crate::cli::commands::ShowConfigOptions;
use crate::cli::options::ConfigOptions;
use crate::failure::{Failure, quote};
use crate::text_file::{check_decoded, read_text};

const SYSTEM_FILE: &str = "/etc/rlaunch/config.toml";
const VARIABLE_PREFIX: &str = "RLAUNCH_CONFIG_";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A configuration that remembers where each value came from.
pub struct Layers {
    config: Config,
    sources: BTreeMap<&'static str, (Value, String)>,
}

/// A key that another launcher's option or variable has set.
#[derive(Debug)]
pub struct Setting {
    pub key: &'static str,
    pub value: Value,
    pub source: String,
    /// The others of its layer beat it.
    pub is_weak: bool,
}

impl Layers {
    /// `inherited` come right after the defaults.
    pub fn load(options: &ConfigOptions, inherited: &[Setting]) -> Result<Self, Failure> {
        let mut layers = Self { config: Config::blank(), sources: BTreeMap::new() };
        for key in KEYS {
            layers.set(key.name, values::from_text(key.default), "default")?;
        }
        layers.set_all(inherited)?;
        for path in [Some(SYSTEM_FILE.into()), user_file()].into_iter().flatten() {
            // A home directory that cannot be entered, as under sudo, holds no file for us.
            if path.exists() {
                layers.read_file(&path)?;
            }
        }
        options.config.iter().try_for_each(|path| layers.read_file(path))?;
        layers.read_environment()?;
        for setting in &options.set {
            let (key, value) = setting.split_once('=').ok_or_else(|| {
                Failure::usage(format!("--set {}: expected KEY=VALUE", quote(setting)))
            })?;
            layers.set(key.trim(), values::from_text(value.trim()), "--set")?;
        }
        if let Some(agent) = &options.launch_agent {
            layers.set("launch.agent", agent.as_str().into(), "--launch-agent")?;
        }
        if let Some(heads) = &options.heads {
            layers.set("head.replicas", values::from_text(heads), "--heads")?;
        }
        Ok(layers)
    }

    pub fn set(&mut self, name: &str, value: Value, source: &str) -> Result<(), Failure> {
        let Some(key) = KEYS.iter().find(|key| key.name.eq_ignore_ascii_case(name)) else {
            let nearest = nearest(name, KEYS.iter().map(|key| key.name)).unwrap_or_default();
            let name = quote(name);
            return Err(Failure::usage(format!(
                "{source}: unknown key {name}; the nearest is {nearest}"
            )));
        };
        (key.apply)(&mut self.config, &value).map_err(|expected| {
            let value = quote(&value.to_string());
            Failure::usage(format!("{source}: {} cannot be {value}: {expected}", key.name))
        })?;
        self.sources.insert(key.name, (value, source.to_owned()));
        Ok(())
    }

    pub fn set_all(&mut self, settings: &[Setting]) -> Result<(), Failure> {
        let (weak, strong): (Vec<_>, Vec<_>) = settings.iter().partition(|setting| setting.is_weak);
        let mut settings = weak.into_iter().chain(strong);
        settings
            .try_for_each(|setting| self.set(setting.key, setting.value.clone(), &setting.source))
    }

    fn read_file(&mut self, path: &Path) -> Result<(), Failure> {
        let text = read_text(path, MAX_FILE_BYTES)?;
        let place = |offset| format!("{}:{}", path.display(), text[..offset].split('\n').count());
        let quote_line = |offset: usize| {
            let line = text.split('\n').nth(text[..offset].matches('\n').count());
            format!("{}: {}", place(offset), quote(line.unwrap_or_default().trim()))
        };
        let explain = |error: toml::de::Error| {
            let offset = text.floor_char_boundary(error.span().unwrap_or_default().start);
            Failure::usage(format!("{}: {}", quote_line(offset), error.message()))
        };
        let mut set = |name: &str, value: &Spanned<DeValue>| {
            let source = place(value.span().start);
            let value =
                Value::deserialize(ValueDeserializer::from(value.clone())).map_err(explain)?;
            check_decoded(&value.to_string())
                .map_err(|problem| Failure::usage(format!("{source}: {problem}")))?;
            self.set(name, value, &source)
        };
        for (name, value) in DeTable::parse(&text).map_err(explain)?.get_ref() {
            let (name, offset) = (name.get_ref(), name.span().start);
            let is_key = KEYS.iter().any(|key| key.name.eq_ignore_ascii_case(name));
            match value.get_ref() {
                DeValue::Table(section) if !is_key => section
                    .iter()
                    .try_for_each(|(key, value)| set(&format!("{name}.{key}"), value))?,
                DeValue::Array(tables)
                    if is_key || tables.iter().any(|t| t.get_ref().is_table()) =>
                {
                    // Each alone first, so that a mistake is given its own table's line.
                    for table in tables {
                        let alone = DeValue::Array([table.clone()].into_iter().collect());
                        set(name, &Spanned::new(table.span(), alone))?;
                    }
                    set(name, value)?;
                }
                _ if is_key => set(name, value)?,
                _ => {
                    return Err(Failure::usage(format!(
                        "{}: expected a [section] line above it",
                        quote_line(offset)
                    )));
                }
            }
        }
        Ok(())
    }

    fn read_environment(&mut self) -> Result<(), Failure> {
        for (variable, value) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            if let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) {
                let name = name.replacen('_', ".", 1).to_ascii_lowercase();
                self.set(&name, values::from_text(&value.to_string_lossy()), &variable)?;
            }
        }
        Ok(())
    }

    /// Checks what no single value shows.
    pub fn finish(&self) -> Result<Config, Failure> {
        let policy = &self.config.policy;
        let conflict = |low, relation, high| {
            let show = |key| format!("{key} = {} ({})", self.sources[key].0, self.sources[key].1);
            Err(Failure::usage(format!("{} must be at least {relation}{}", show(high), show(low))))
        };
        if policy.lease < policy.link_timeout.saturating_mul(3) {
            conflict("link.timeout", "3 times ", "reconnect.lease")
        } else if policy.max_delay < policy.initial_delay {
            conflict("reconnect.initial_delay", "", "reconnect.max_delay")
        } else {
            let has_default_grace = self.sources["job.kill_grace"].1 == "default";
            Ok(Config { has_default_grace, ..self.config.clone() })
        }
    }
}

fn user_file() -> Option<PathBuf> {
    // A relative one would have the working directory searched.
    let absolute =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let directory = absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")));
    Some(directory?.join("rlaunch/config.toml"))
}

/// `rlaunch config`. Its plain output is itself a configuration file.
pub fn show(options: &ShowConfigOptions, inherited: &[Setting]) -> Result<(), Failure> {
    let layers = Layers::load(&options.config, inherited)?;
    layers.finish()?;
    let mut out = io::stdout().lock();
    if options.format.json {
        let entries = layers.sources.iter().map(|(&key, (value, source))| {
            (key, serde_json::json!({ "value": value, "source": source }))
        });
        return Ok(writeln!(out, "{}", serde_json::Value::from_iter(entries))?);
    }
    for key in KEYS {
        let (value, source) = &layers.sources[key.name];
        writeln!(out, "{:40} # {source}", format!("{} = {value}", key.name))?;
    }
    Ok(())
}
