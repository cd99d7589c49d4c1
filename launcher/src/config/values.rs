//! The kinds of value that configuration keys take. An error says what was expected.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use rlaunch_wire::job::Setup;
use rlaunch_wire::policy::{Interface, NEVER, OnFailure, Tries};
use rlaunch_wire::transport::Transport;
use toml::Value;

pub type Parsed<T> = Result<T, &'static str>;

/// What is not TOML is a string, so that a shell user needs no second pair of quotes.
pub fn from_text(text: &str) -> Value {
    text.parse().unwrap_or_else(|_| text.into())
}

fn text(value: &Value) -> Parsed<&str> {
    value.as_str().ok_or("expected a string")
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
    Ok(Some(text(value)?).filter(|path| !path.is_empty()).map(PathBuf::from))
}

pub(super) fn auto_or_path(value: &Value) -> Parsed<Option<PathBuf>> {
    match text(value)? {
        _ if is_word(value, "auto") => Ok(None),
        path if path.is_empty() || path.starts_with('-') => Err(r#"expected "auto" or a path"#),
        path => Ok(Some(path.into())),
    }
}

pub(super) fn auto_or_duration(value: &Value) -> Parsed<Option<Duration>> {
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
    match &*text(value)?.to_ascii_lowercase() {
        "auto" => return Ok(AgentChoice::Auto),
        "local" => return Ok(AgentChoice::Local),
        "slurm" => return Ok(AgentChoice::Slurm),
        "ssh" => return Ok(AgentChoice::Command(vec!["ssh".into()])),
        _ => {}
    }
    let command = text(value)?;
    // A path may hold spaces.
    let words = if std::path::Path::new(command).is_file() {
        Some(vec![command.into()])
    } else {
        shlex::split(command)
    };
    words
        .filter(|words| !words.is_empty())
        .map(AgentChoice::Command)
        .ok_or("expected ssh, slurm, local or a command")
}

pub fn failure_policy(value: &Value) -> Parsed<OnFailure> {
    let policy =
        value.as_str().and_then(|word| OnFailure::named(&word.to_lowercase().replace('_', "-")));
    policy.ok_or("expected abort, continue, restart-rank or restart-job")
}

pub(super) fn setup(value: &Value) -> Parsed<Setup> {
    match value.as_bool() {
        Some(true) => Ok(Setup::Always),
        Some(false) => Ok(Setup::Never),
        None => {
            is_word(value, "auto").then_some(Setup::Auto).ok_or(r#"expected true, false or "auto""#)
        }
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
    let never = (is_word(value, "never") || value.as_integer() == Some(-1)).then_some(0);
    count(value).or(never).ok_or(r#"expected a whole number, or "never""#)
}

pub(super) fn all_or_positive(value: &Value) -> Parsed<Option<u32>> {
    match is_word(value, "all") {
        true => Ok(None),
        false => {
            positive(value).map(Some).map_err(|_| r#"expected "all" or a whole number from 1"#)
        }
    }
}

pub fn tries(value: &Value) -> Parsed<Tries> {
    match value.as_integer() {
        Some(-1) => Ok(Tries::Endless),
        _ => count(value).map(Tries::Limited).ok_or("expected a whole number, or -1 for no end"),
    }
}

pub(super) fn positive_tries(value: &Value) -> Parsed<Tries> {
    let tries = tries(value).ok().filter(|tries| !tries.is_spent());
    tries.ok_or("expected a whole number from 1, or -1 for no end")
}

/// A longer time is "never", so that no sum or product of durations overflows.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(super) fn duration(value: &Value) -> Parsed<Duration> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let parsed = match text.parse::<f64>() {
        _ if is_word(value, "never") => Some(NEVER),
        Ok(seconds) if seconds > LONGEST.as_secs_f64() => Some(NEVER),
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime an M is a month, where users mean a minute.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    let parsed =
        parsed.ok_or(r#"expected a duration such as "500ms", "30s" or "2h", or "never""#)?;
    Ok(if parsed > LONGEST { NEVER } else { parsed })
}

pub fn duration_from_text(text: &str) -> Parsed<Duration> {
    duration(&text.into())
}

pub(super) fn delay(value: &Value) -> Parsed<Duration> {
    let delay = duration(value).ok().filter(|_| !is_word(value, "never"));
    let delay = delay.map(|delay| delay.min(LONGEST));
    delay.ok_or(r#"expected a duration such as "0s", "500ms" or "30s""#)
}

pub(super) fn timeout(value: &Value) -> Parsed<Duration> {
    let timeout = Some(duration(value)?).filter(|timeout| !timeout.is_zero());
    timeout.ok_or(r#"expected more than zero, or "never""#)
}

/// Also takes Hydra's -1 for "never".
pub fn timeout_from_text(text: &str) -> Parsed<Duration> {
    if text == "-1" { Ok(NEVER) } else { timeout(&text.into()) }
}

/// Pings go four times as often, and any faster they would keep a core busy.
pub(super) fn link_timeout(value: &Value) -> Parsed<Duration> {
    let timeout = Some(duration(value)?).filter(|&timeout| timeout >= Duration::from_millis(20));
    timeout.ok_or(r#"expected at least "20ms""#)
}

pub(super) fn interfaces(value: &Value) -> Parsed<Vec<Interface>> {
    let interface = |text: String| match (text.parse(), text.parse::<std::net::IpAddr>()) {
        (Ok(subnet), _) => Ok(Interface::Subnet(subnet)),
        (_, Ok(address)) => Ok(Interface::Subnet(address.into())),
        _ if text.is_empty() || text.contains('/') => {
            Err(r#"expected names and subnets, such as ["ib0", "10.1.0.0/16"]"#)
        }
        _ => Ok(Interface::Name(text)),
    };
    texts(value)?.into_iter().map(interface).collect()
}

pub(super) fn transports(value: &Value) -> Parsed<Vec<Transport>> {
    const EXPECTED: &str = r#"expected some of "quic", "tcp" and "agent", each once, best first"#;
    let mut transports = Vec::new();
    for word in texts(value)? {
        let transport = Transport::named(&word.to_lowercase());
        let is_new = |it: &_| Transport::BETWEEN_HOSTS.contains(it) && !transports.contains(it);
        transports.push(transport.filter(is_new).ok_or(EXPECTED)?);
    }
    Some(transports).filter(|transports| !transports.is_empty()).ok_or(EXPECTED)
}

pub(super) fn advertised(value: &Value) -> Parsed<Vec<(String, Option<u16>)>> {
    let entry = |text: String| {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !name.contains(':') || name.ends_with(']') => {
                (name, Some(port.parse().ok().filter(|&port| port > 0)?))
            }
            _ => (&*text, None),
        };
        (!name.is_empty()).then(|| (name.trim_matches(['[', ']']).to_owned(), port))
    };
    let entries = texts(value)?.into_iter().map(entry).collect::<Option<_>>();
    entries.ok_or(r#"expected names or addresses, such as ["login1", "203.0.113.7:40000"]"#)
}

pub(super) fn ports(value: &Value) -> Parsed<Option<RangeInclusive<u16>>> {
    if is_word(value, "any") {
        return Ok(None);
    }
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Some(first..=last)),
        _ => Err(r#"expected "any" or a range of ports, such as "40000-40100""#),
    }
}
