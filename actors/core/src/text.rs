//! The wording that rlaunch's messages share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::JobId;

/// Enough for the end of a Python traceback.
const TAIL_LINES: usize = 10;
pub(crate) const TAIL_BYTES: usize = 2048;

/// `host[2-5,9],login` for a list of names.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut by_pattern = BTreeMap::<_, Vec<&str>>::new();
    for name in names {
        let end = name.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1);
        let start = name[..end].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let (number, suffix) = (&name[start..end], &name[end..]);
        // A host list has no ranges in IPv6 addresses, and none of more digits than a u64 holds.
        let folds = (1..20).contains(&number.len()) && !name.contains(':');
        let (pattern, number) = match folds {
            true => ((&name[..start], Some(suffix)), number),
            false => ((name, None), ""),
        };
        by_pattern.entry(pattern).or_default().push(number);
    }
    let groups = by_pattern.into_iter().map(|((prefix, suffix), mut numbers)| {
        numbers.sort_by_key(|&number| (number.len(), number));
        numbers.dedup();
        let suffix = suffix.unwrap_or_default();
        match numbers[..] {
            [number] => format!("{prefix}{number}{suffix}"),
            _ => format!("{prefix}[{}]{suffix}", ranges(&numbers)),
        }
    });
    groups.collect::<Vec<_>>().join(",")
}

/// `0-3,8`.
pub fn ranges_of(numbers: &BTreeSet<u32>) -> String {
    let numbers = Vec::from_iter(numbers.iter().map(u32::to_string));
    ranges(&Vec::from_iter(numbers.iter().map(String::as_str)))
}

/// `rank 3`, or `ranks 0-2,5`.
pub fn listed(noun: &str, numbers: &BTreeSet<u32>) -> String {
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, ranges_of(numbers))
}

fn ranges(numbers: &[&str]) -> String {
    let follows = |previous: &&str, next: &&str| {
        let width = previous.len();
        previous.parse::<u64>().is_ok_and(|n| format!("{:0width$}", u128::from(n) + 1) == **next)
    };
    let ranges = numbers.chunk_by(follows).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.concat(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

/// One `hosts: message` for each distinct message. That each names its own host is no difference.
pub fn fold_messages<'a>(messages: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let mut alike = BTreeMap::new();
    for (index, (host, message)) in messages.into_iter().enumerate() {
        let words = message.split(' ').map(|word| match word.strip_prefix(host) {
            Some(rest @ ("" | ":")) => format!("HOST{rest}"),
            _ => word.to_owned(),
        });
        let (_, group) =
            alike.entry(Vec::from_iter(words).join(" ")).or_insert((index, Vec::new()));
        group.push((host, message));
    }
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|&(_, (first, _))| first);
    let folded = alike.into_iter().map(|(masked, (_, group))| {
        let identical = group.iter().all(|&(_, message)| message == group[0].1);
        let message = if identical { group[0].1 } else { &masked };
        format!("{}: {message}", fold(group.iter().map(|&(host, _)| host)))
    });
    folded.collect()
}

/// The known word that a mistyped one most resembles.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known.into_iter().min_by_key(|word| strsim::damerau_levenshtein(&typed, &word.to_lowercase()))
}

/// The same, if it is close enough to be a slip of the finger.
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
    format!("{} {}", if jobs.len() == 1 { "job" } else { "jobs" }, jobs.join(", "))
}

/// As a terminal would show them: of a line that was redrawn, only its last form.
pub fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(&output[output.len().saturating_sub(TAIL_BYTES)..]);
    let lines =
        text.lines().filter_map(|line| line.rsplit('\r').find(|form| !form.trim().is_empty()));
    let lines = Vec::from_iter(lines);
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

/// As a user would have written it.
pub fn span(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ 1.. if millis % 3_600_000 == 0 => format!("{}h", millis / 3_600_000),
        millis @ 120_000.. if millis % 60_000 == 0 => format!("{}m", millis / 60_000),
        millis => format!("{}s", millis as f64 / 1000.0),
    }
}

/// For a time that was measured: `0.4s`, `3m05s`, `26h10m`.
pub fn rough_span(duration: Duration) -> String {
    match duration.as_secs() {
        ..60 => span(Duration::from_millis(duration.as_millis() as u64 / 100 * 100)),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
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
