//! Reads configuration from files and from `RLAUNCH_CONFIG_*` variables.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml::{Spanned, Value};

use super::keys::{Entry, Key};
use super::layers::Layers;
use super::values::from_text;
use crate::failure::{Failure, quote};
use crate::text_file::{check_decoded, read_text};

const SYSTEM_FILE: &str = "/etc/rlaunch/config.toml";
const VARIABLE_PREFIX: &str = "RLAUNCH_CONFIG_";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The system's file and then the user's, where they exist.
pub fn standard_files() -> Vec<PathBuf> {
    let mut files = vec![PathBuf::from(SYSTEM_FILE)];
    if let Some(directory) = user_directory() {
        files.push(directory.join("rlaunch/config.toml"));
    }
    // A home directory that cannot be entered, as under sudo, counts as having no file.
    files.retain(|path| path.exists());
    files
}

fn user_directory() -> Option<PathBuf> {
    // A relative path would have the working directory searched.
    let absolute =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")))
}

pub fn add_variables(layers: &mut Layers) -> Result<(), Failure> {
    for (variable, value) in std::env::vars_os() {
        let variable = variable.to_string_lossy();
        let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };

        let name = name.replacen('_', ".", 1).to_ascii_lowercase();
        let value = from_text(&value.to_string_lossy());
        layers.add(Entry::named(&name, value, &variable).map_err(Failure::usage)?)?;
    }
    Ok(())
}

pub fn add_file(layers: &mut Layers, path: &Path) -> Result<(), Failure> {
    let text = read_text(path, MAX_FILE_BYTES)?;
    let file = File { path, text: &text };
    let document = DeTable::parse(&text).map_err(|error| file.explain(&error))?;

    for (name, value) in document.get_ref() {
        let offset = name.span().start;
        let name = name.get_ref();
        let is_key = Key::named(name).is_some();
        match value.get_ref() {
            DeValue::Table(section) if !is_key => {
                for (key, value) in section {
                    layers.add(file.entry(&format!("{name}.{key}"), value)?)?;
                }
            }
            DeValue::Array(items) if is_key || items.iter().any(|it| it.get_ref().is_table()) => {
                // Each table alone first, so that a mistake is given its own table's line.
                for table in items {
                    let alone = DeValue::Array([table.clone()].into_iter().collect());
                    layers.add(file.entry(name, &Spanned::new(table.span(), alone))?)?;
                }
                layers.add(file.entry(name, value)?)?;
            }
            _ if is_key => layers.add(file.entry(name, value)?)?,
            _ => return Err(file.refuse_line(offset, "expected a [section] line above it")),
        }
    }
    Ok(())
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
}

impl File<'_> {
    fn entry(&self, name: &str, value: &Spanned<DeValue>) -> Result<Entry, Failure> {
        let source = self.place(value.span().start);
        let deserializer = ValueDeserializer::from(value.clone());
        let value = Value::deserialize(deserializer).map_err(|error| self.explain(&error))?;
        check_decoded(&value.to_string())
            .map_err(|problem| Failure::usage(format!("{source}: {problem}")))?;
        Entry::named(name, value, &source).map_err(Failure::usage)
    }

    fn lines_before(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count()
    }

    /// `PATH:LINE`.
    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), self.lines_before(offset) + 1)
    }

    fn refuse_line(&self, offset: usize, problem: &str) -> Failure {
        let line = self.text.split('\n').nth(self.lines_before(offset)).unwrap_or_default();
        Failure::usage(format!("{}: {}: {problem}", self.place(offset), quote(line.trim())))
    }

    fn explain(&self, error: &toml::de::Error) -> Failure {
        let offset = error.span().unwrap_or_default().start;
        self.refuse_line(self.text.floor_char_boundary(offset), error.message())
    }
}
