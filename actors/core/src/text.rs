//! The wording that rlaunch's messages share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::JobId;

/// Enough for the end of a Python traceback.
const TAIL_LINES: usize = 10;
pub(crate) const TAIL_BYTES: usize = 2048;

/// Text as rlaunch prints it. Each paragraph is a message of its own, whose further lines hang
/// under its first.
pub fn format_message(text: &str) -> String {
    const PREFIX: &str = "rlaunch: ";
    let hanging = format!("\n{}", " ".repeat(PREFIX.len()));
    let messages = text.trim_end().split("\n\n");
    messages.map(|message| format!("{PREFIX}{}\n", message.replace('\n', &hanging))).collect()
}

/// The head says it of a job's ranks, and a front end of its list.
pub fn unmatched_patterns(patterns: &[String]) -> String {
    format!(
        "no host has a file for --fetch {}\n\
         a pattern is relative to the directory where the program starts",
        patterns.join(", or for --fetch ")
    )
}

/// A `u64` holds any number of this many digits.
const MAX_FOLDED_DIGITS: usize = 19;

/// `host[2-5,9],login` for a list of names.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut by_pattern = BTreeMap::<Pattern, Vec<&str>>::new();
    for name in names {
        let (pattern, number) = Pattern::split(name);
        by_pattern.entry(pattern).or_default().push(number);
    }

    let mut groups = Vec::new();
    for (Pattern { prefix, suffix }, mut numbers) in by_pattern {
        numbers.sort_by_key(|&number| (number.len(), number));
        numbers.dedup();
        let suffix = suffix.unwrap_or_default();
        groups.push(match numbers[..] {
            [number] => format!("{prefix}{number}{suffix}"),
            _ => format!("{prefix}[{}]{suffix}", ranges(&numbers)),
        });
    }
    groups.join(",")
}

/// What stands round the last number in a host's name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pattern<'a> {
    prefix: &'a str,
    /// `None` for a name that does not fold, which is all prefix.
    suffix: Option<&'a str>,
}

impl<'a> Pattern<'a> {
    /// The name's pattern, and its number.
    fn split(name: &'a str) -> (Self, &'a str) {
        let is_digit = |letter: char| letter.is_ascii_digit();
        let end = name.rfind(is_digit).map_or(0, |last| last + 1);
        let prefix = name[..end].trim_end_matches(is_digit);
        let number = &name[prefix.len()..end];

        // A host list has no ranges in IPv6 addresses.
        if number.is_empty() || number.len() > MAX_FOLDED_DIGITS || name.contains(':') {
            return (Self { prefix: name, suffix: None }, "");
        }
        (Self { prefix, suffix: Some(&name[end..]) }, number)
    }
}

/// `0-3,8`.
pub fn ranges_of(numbers: &BTreeSet<u32>) -> String {
    let numbers = Vec::from_iter(numbers.iter().map(u32::to_string));
    ranges(&Vec::from_iter(numbers.iter().map(String::as_str)))
}

/// `rank 3`, or `ranks 0-2,5`.
pub fn listed(noun: &str, numbers: &BTreeSet<u32>) -> String {
    let plural = if numbers.len() == 1 { "" } else { "s" };
    format!("{noun}{plural} {}", ranges_of(numbers))
}

/// The numbers are text, so that they keep their leading zeros.
fn ranges(numbers: &[&str]) -> String {
    let runs = numbers.chunk_by(|previous, next| is_successor(previous, next));
    let ranges = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_owned(),
    });
    Vec::from_iter(ranges).join(",")
}

fn is_successor(previous: &str, next: &str) -> bool {
    let Ok(number) = previous.parse::<u128>() else { return false };
    format!("{:0width$}", number + 1, width = previous.len()) == next
}

/// One `hosts: message` for each distinct message, in the order in which they first come. That each
/// names its own host is no difference.
pub fn fold_messages<'a>(messages: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    struct Alike<'a> {
        hosts: Vec<&'a str>,
        /// The message itself while all are identical, and else its masked form.
        text: String,
    }

    let mut groups = Vec::<Alike>::new();
    let mut group_of_masked = BTreeMap::new();
    for (host, message) in messages {
        let masked = mask_host(message, host);
        let index = *group_of_masked.entry(masked.clone()).or_insert(groups.len());
        match groups.get_mut(index) {
            Some(group) => {
                group.hosts.push(host);
                if group.text != message {
                    group.text = masked;
                }
            }
            None => groups.push(Alike { hosts: vec![host], text: message.to_owned() }),
        }
    }
    groups.into_iter().map(|group| format!("{}: {}", fold(group.hosts), group.text)).collect()
}

/// Puts `HOST` in the place of each word that is the host's name.
fn mask_host(message: &str, host: &str) -> String {
    let words = message.split(' ').map(|word| match word.strip_prefix(host) {
        Some("") => "HOST",
        Some(":") => "HOST:",
        _ => word,
    });
    Vec::from_iter(words).join(" ")
}

/// The known word that a mistyped one most resembles.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known.into_iter().min_by_key(|word| strsim::damerau_levenshtein(&typed, &word.to_lowercase()))
}

/// The [`nearest`] word, if it is close enough to be a slip of the finger.
pub fn likely<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    nearest(typed, known).filter(|word| strsim::damerau_levenshtein(typed, word) * 3 < word.len())
}

/// `1 rank`, `2 ranks`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// `job 1`, `jobs 1, 2`.
pub fn name_jobs(jobs: impl IntoIterator<Item = JobId>) -> String {
    let jobs = Vec::from_iter(jobs.into_iter().map(|job| job.to_string()));
    let noun = if jobs.len() == 1 { "job" } else { "jobs" };
    format!("{noun} {}", jobs.join(", "))
}

/// The end of a program's output, as a terminal would show it: of a line that was redrawn, only its
/// last form.
pub fn last_lines(output: &[u8]) -> String {
    let tail = &output[output.len().saturating_sub(TAIL_BYTES)..];
    let text = String::from_utf8_lossy(tail);
    let mut lines = Vec::new();
    for line in text.lines() {
        if let Some(last_form) = line.rsplit('\r').find(|form| !form.trim().is_empty()) {
            lines.push(last_form);
        }
    }
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}

/// `512 B`, `1.5 MB`.
pub fn size(bytes: u64) -> String {
    let units = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    match units.into_iter().find(|&(_, each)| bytes as f64 >= each) {
        Some((unit, each)) => format!("{:.1} {unit}", bytes as f64 / each),
        None => format!("{bytes} B"),
    }
}

/// As `--mem-per-task` takes it, in powers of 1024: `500M`, `1.5G`. It rounds down.
pub fn memory_size(bytes: u64) -> String {
    let units = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];
    let Some((unit, shift)) = units.into_iter().find(|&(_, shift)| bytes >> shift > 0) else {
        return count(bytes, "byte");
    };
    let tenths = (u128::from(bytes) * 10) >> shift;
    format!("{}{unit}", tenths as f64 / 10.0)
}

/// A duration as a user would have written it: `0.5s`, `60s`, `2m`, `1h`.
pub fn span(duration: Duration) -> String {
    const MINUTE: u128 = 60_000;
    const HOUR: u128 = 60 * MINUTE;
    let millis = duration.as_millis();
    if millis >= HOUR && millis.is_multiple_of(HOUR) {
        format!("{}h", millis / HOUR)
    } else if millis > MINUTE && millis.is_multiple_of(MINUTE) {
        format!("{}m", millis / MINUTE)
    } else {
        format!("{}s", millis as f64 / 1000.0)
    }
}

/// A duration that was measured: `0.4s`, `3m05s`, `26h10m`.
pub fn rough_span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let minutes = seconds / 60;
    let hours = minutes / 60;
    if hours > 0 {
        format!("{hours}h{:02}m", minutes % 60)
    } else if minutes > 0 {
        format!("{minutes}m{:02}s", seconds % 60)
    } else {
        let tenths = duration.as_millis() as u64 / 100;
        span(Duration::from_millis(tenths * 100))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folds_runs_and_keeps_padding() {
        assert_eq!(fold(["host3", "host2", "host10", "host9", "login"]), "host[2-3,9-10],login");
        assert_eq!(fold(["n09", "n10", "n1", "n"]), "n,n[1,09-10]");
        assert_eq!(fold(["r1.east", "r2.east", "r1.west"]), "r[1-2].east,r1.west");
        assert_eq!(fold(["80::0", "80::2"]), "80::0,80::2");
    }

    #[test]
    fn the_same_failure_on_many_hosts_is_one_message() {
        let messages = [("n1", "n1 is down"), ("n3", "n3: full"), ("n2", "n2 is down")];
        assert_eq!(fold_messages(messages), ["n[1-2]: HOST is down", "n3: n3: full"]);
    }
}
