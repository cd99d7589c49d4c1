//! The kinds of value that configuration keys take. An error says what was expected.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rlaunch_wire::job::Setup;
use rlaunch_wire::policy::{Interface, NEVER, OnFailure, Tries};
use rlaunch_wire::transport::Transport;
use toml::Value;

/// A longer time is "never", so that no sum or product of durations overflows.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// Pings go four times as often, and any faster they would keep a core busy.
const SHORTEST_LINK_TIMEOUT: Duration = Duration::from_millis(20);

pub type Parsed<T> = Result<T, &'static str>;

/// What is not TOML is a string, so that a shell user needs no second pair of quotes.
pub fn from_text(text: &str) -> Value {
    text.parse().unwrap_or_else(|_| text.into())
}

fn text(value: &Value) -> Parsed<&str> {
    value.as_str().ok_or("expected a string")
}

/// A string without its quotes, and any other value as TOML writes it.
fn as_written(value: &Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => value.to_string(),
    }
}

fn is_word(value: &Value, word: &str) -> bool {
    value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(word))
}

pub(super) fn texts(value: &Value) -> Parsed<Vec<String>> {
    value.clone().try_into().map_err(|_| r#"expected a list of strings, such as ["a", "b"]"#)
}

pub(super) fn words(value: &Value) -> Parsed<Vec<String>> {
    texts(value).map_err(|_| r#"expected a program and its arguments, as in ["prog", "-a"]"#)
}

pub(super) fn optional_path(value: &Value) -> Parsed<Option<PathBuf>> {
    match text(value)? {
        "" => Ok(None),
        path => Ok(Some(path.into())),
    }
}

pub(super) fn auto_or_path(value: &Value) -> Parsed<Option<PathBuf>> {
    if is_word(value, "auto") {
        return Ok(None);
    }
    let path = text(value)?;
    if path.is_empty() || path.starts_with('-') {
        return Err(r#"expected "auto" or a path"#);
    }
    Ok(Some(path.into()))
}

pub fn auto_or_duration(value: &Value) -> Parsed<Option<Duration>> {
    if is_word(value, "auto") {
        return Ok(None);
    }
    duration(value).map(Some)
}

pub(super) fn remote_directory(value: &Value) -> Parsed<PathBuf> {
    let path = value.as_str().filter(|path| path.starts_with('/') || path.starts_with("~/"));
    path.map(PathBuf::from).ok_or("expected a path that begins with / or ~/")
}

#[derive(Clone, Debug)]
pub enum AgentChoice {
    Auto,
    Local,
    Slurm,
    /// Split into words.
    Command(Vec<String>),
}

pub(super) fn agent(value: &Value) -> Parsed<AgentChoice> {
    let command = text(value)?;
    match &*command.to_ascii_lowercase() {
        "auto" => Ok(AgentChoice::Auto),
        "local" => Ok(AgentChoice::Local),
        "slurm" => Ok(AgentChoice::Slurm),
        "ssh" => Ok(AgentChoice::Command(vec!["ssh".into()])),
        // A path may hold spaces.
        _ if Path::new(command).is_file() => Ok(AgentChoice::Command(vec![command.into()])),
        _ => match shlex::split(command) {
            Some(words) if !words.is_empty() => Ok(AgentChoice::Command(words)),
            _ => Err("expected ssh, slurm, local or a command"),
        },
    }
}

pub fn failure_policy(value: &Value) -> Parsed<OnFailure> {
    let word = value.as_str().unwrap_or_default().to_lowercase().replace('_', "-");
    OnFailure::named(&word).ok_or("expected abort, continue, restart-rank or restart-job")
}

pub(super) fn setup(value: &Value) -> Parsed<Setup> {
    match value {
        Value::Boolean(true) => Ok(Setup::Always),
        Value::Boolean(false) => Ok(Setup::Never),
        _ if is_word(value, "auto") => Ok(Setup::Auto),
        _ => Err(r#"expected true, false or "auto""#),
    }
}

fn count(value: &Value) -> Option<u32> {
    value.as_integer()?.try_into().ok()
}

pub(super) fn positive(value: &Value) -> Parsed<u32> {
    count(value).filter(|&count| count > 0).ok_or("expected a whole number from 1")
}

pub(super) fn replicas(value: &Value) -> Parsed<u32> {
    count(value).filter(|count| [1, 3, 5].contains(count)).ok_or("expected 1, 3 or 5")
}

/// 0 for never, which may also be written as it is for other counts and for times.
pub(super) fn count_or_never(value: &Value) -> Parsed<u32> {
    if is_word(value, "never") || value.as_integer() == Some(-1) {
        return Ok(0);
    }
    count(value).ok_or(r#"expected a whole number, or "never""#)
}

pub(super) fn all_or_positive(value: &Value) -> Parsed<Option<u32>> {
    if is_word(value, "all") {
        return Ok(None);
    }
    positive(value).map(Some).map_err(|_| r#"expected "all" or a whole number from 1"#)
}

pub fn tries(value: &Value) -> Parsed<Tries> {
    match value.as_integer() {
        Some(-1) => Ok(Tries::Endless),
        _ => count(value).map(Tries::Limited).ok_or("expected a whole number, or -1 for no end"),
    }
}

pub(super) fn positive_tries(value: &Value) -> Parsed<Tries> {
    match tries(value) {
        Ok(tries) if !tries.is_spent() => Ok(tries),
        _ => Err("expected a whole number from 1, or -1 for no end"),
    }
}

pub fn duration(value: &Value) -> Parsed<Duration> {
    duration_from_text(&as_written(value))
}

/// A bare number is seconds.
pub fn duration_from_text(text: &str) -> Parsed<Duration> {
    if text.eq_ignore_ascii_case("never") {
        return Ok(NEVER);
    }
    let parsed = match text.parse::<f64>() {
        Ok(seconds) if seconds > LONGEST.as_secs_f64() => Some(NEVER),
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime an M is a month, where users mean a minute.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    match parsed {
        Some(duration) if duration > LONGEST => Ok(NEVER),
        Some(duration) => Ok(duration),
        None => Err(r#"expected a duration such as "500ms", "30s" or "2h", or "never""#),
    }
}

/// A duration that comes to an end.
pub(super) fn delay(value: &Value) -> Parsed<Duration> {
    match duration(value) {
        Ok(delay) if !is_word(value, "never") => Ok(delay.min(LONGEST)),
        _ => Err(r#"expected a duration such as "0s", "500ms" or "30s""#),
    }
}

pub(super) fn timeout(value: &Value) -> Parsed<Duration> {
    let timeout = duration(value)?;
    if timeout.is_zero() {
        return Err(r#"expected more than zero, or "never""#);
    }
    Ok(timeout)
}

/// Also takes Hydra's -1 for "never".
pub fn timeout_from_text(text: &str) -> Parsed<Duration> {
    if text == "-1" { Ok(NEVER) } else { timeout(&text.into()) }
}

pub(super) fn link_timeout(value: &Value) -> Parsed<Duration> {
    let timeout = duration(value)?;
    if timeout < SHORTEST_LINK_TIMEOUT {
        return Err(r#"expected at least "20ms""#);
    }
    Ok(timeout)
}

pub(super) fn interfaces(value: &Value) -> Parsed<Vec<Interface>> {
    texts(value)?.into_iter().map(interface).collect()
}

fn interface(text: String) -> Parsed<Interface> {
    if let Ok(subnet) = text.parse() {
        Ok(Interface::Subnet(subnet))
    } else if let Ok(address) = text.parse::<IpAddr>() {
        Ok(Interface::Subnet(address.into()))
    } else if text.is_empty() || text.contains('/') {
        Err(r#"expected names and subnets, such as ["ib0", "10.1.0.0/16"]"#)
    } else {
        Ok(Interface::Name(text))
    }
}

pub(super) fn transports(value: &Value) -> Parsed<Vec<Transport>> {
    const EXPECTED: &str = r#"expected some of "quic", "tcp" and "agent", each once, best first"#;
    let mut transports = Vec::new();
    for word in texts(value)? {
        let transport = Transport::named(&word.to_lowercase()).ok_or(EXPECTED)?;
        if !Transport::BETWEEN_HOSTS.contains(&transport) || transports.contains(&transport) {
            return Err(EXPECTED);
        }
        transports.push(transport);
    }
    if transports.is_empty() {
        return Err(EXPECTED);
    }
    Ok(transports)
}

pub(super) fn advertised(value: &Value) -> Parsed<Vec<(String, Option<u16>)>> {
    let entries: Option<Vec<_>> = texts(value)?.iter().map(|text| name_and_port(text)).collect();
    entries.ok_or(r#"expected names or addresses, such as ["login1", "203.0.113.7:40000"]"#)
}

fn name_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let (name, port) = match text.rsplit_once(':') {
        // The colons of an IPv6 address start no port, unless the address is in brackets.
        Some((name, port)) if !name.contains(':') || name.ends_with(']') => {
            (name, Some(port.parse().ok()?))
        }
        _ => (text, None),
    };
    if name.is_empty() || port == Some(0) {
        return None;
    }
    Some((name.trim_matches(['[', ']']).to_owned(), port))
}

pub(super) fn ports(value: &Value) -> Parsed<Option<RangeInclusive<u16>>> {
    if is_word(value, "any") {
        return Ok(None);
    }
    let text = as_written(value);
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(Some(first..=last)),
        _ => Err(r#"expected "any" or a range of ports, such as "40000-40100""#),
    }
}
