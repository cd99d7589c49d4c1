//! The keys that hold a list of tables: `[[device]]`, `[[credentials]]` and `[[health]]`.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_core::text::nearest;
use rlaunch_wire::needs::{CredentialSource, Device, HealthCheck, Scope};
use toml::Value;

use super::values::{self, Parsed, words};
use crate::failure::quote;

const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(30);
/// The first query of a GPU driver that is not loaded can take half of this.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(60);

struct Table<'a> {
    /// By their keys in lower case.
    values: BTreeMap<String, &'a Value>,
}

impl<'a> Table<'a> {
    fn new(value: &'a Value, known_keys: &[&str]) -> Result<Self, String> {
        let table = value.as_table().ok_or("expected a table")?;
        let values: BTreeMap<_, _> =
            table.iter().map(|(key, value)| (key.to_lowercase(), value)).collect();

        if let Some(key) = values.keys().find(|key| !known_keys.contains(&key.as_str())) {
            let nearest = nearest(key, known_keys.iter().copied()).unwrap_or_default();
            return Err(format!("unknown key {}; the nearest is {nearest}", quote(key)));
        }
        Ok(Self { values })
    }

    fn get<T>(&self, key: &str, parse: fn(&Value) -> Parsed<T>) -> Result<Option<T>, String> {
        let Some(value) = self.values.get(key) else { return Ok(None) };
        parse(value).map(Some).map_err(|expected| format!("for its {key}, {expected}"))
    }

    fn require<T>(&self, key: &str, parse: fn(&Value) -> Parsed<T>) -> Result<T, String> {
        self.get(key, parse)?.ok_or(format!("it has no {key}"))
    }
}

fn each<T>(
    value: &Value,
    known: &[&str],
    read: fn(&Table) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let tables =
        value.as_array().ok_or("expected tables, each under a line with double brackets")?;
    tables.iter().map(|table| read(&Table::new(table, known)?)).collect()
}

pub(super) fn devices(value: &Value) -> Result<Vec<Device>, String> {
    each(value, &["path", "wait"], |table| {
        let wait = table.get("wait", values::delay)?.unwrap_or_default();
        Ok(Device { path: table.require("path", pattern)?, wait })
    })
}

pub(super) fn credentials(value: &Value) -> Result<Vec<CredentialSource>, String> {
    each(value, &["command", "env", "release", "scope", "separator", "timeout"], |table| {
        Ok(CredentialSource {
            command: table.require("command", command)?,
            release: table.get("release", words)?.unwrap_or_default(),
            scope: table.get("scope", scope)?.unwrap_or(Scope::Daemon),
            timeout: table.get("timeout", values::timeout)?.unwrap_or(CREDENTIALS_TIMEOUT),
            separator: table.get("separator", separator)?.unwrap_or(":".into()),
            fields: table.require("env", fields)?,
        })
    })
}

pub(super) fn health(value: &Value) -> Result<Vec<HealthCheck>, String> {
    each(value, &["command", "timeout"], |table| {
        let timeout = table.get("timeout", values::timeout)?.unwrap_or(HEALTH_TIMEOUT);
        Ok(HealthCheck { command: table.require("command", command)?, timeout })
    })
}

fn pattern(value: &Value) -> Parsed<String> {
    // `**` could have each look at the device walk a whole file system.
    let is_sound = |path: &&str| {
        path.starts_with('/') && !path.contains("**") && glob::Pattern::new(path).is_ok()
    };
    let path = value.as_str().filter(is_sound).map(String::from);
    path.ok_or("expected an absolute path, in which *, ? and [0-9] may stand")
}

fn command(value: &Value) -> Parsed<Vec<String>> {
    let command = words(value)?;
    if command.is_empty() {
        return Err("expected at least a program");
    }
    Ok(command)
}

fn scope(value: &Value) -> Parsed<Scope> {
    let scope = value.as_str().and_then(|word| Scope::named(&word.to_lowercase()));
    scope.ok_or(r#"expected "daemon" or "job""#)
}

fn separator(value: &Value) -> Parsed<String> {
    let separator = value.as_str().filter(|text| !text.is_empty() && !text.contains('\0'));
    separator.map(String::from).ok_or(r#"expected a string such as ":" or ",""#)
}

/// Each variable's name, with the field of the command's output that it gets.
fn fields(value: &Value) -> Parsed<Vec<(String, String)>> {
    let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '\0']);
    let fields: BTreeMap<String, String> = value.clone().try_into().unwrap_or_default();
    if fields.is_empty() || !fields.keys().all(is_name) {
        return Err(r#"expected variables with their fields, as in { PMI_GNI_PTAG = "ptag" }"#);
    }
    Ok(fields.into_iter().collect())
}
