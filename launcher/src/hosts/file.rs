//! Hostfiles: Open MPI's, Hydra's, DeepSpeed's and PBS's, and Slurm's host lists.

use std::path::Path;

use rlaunch_wire::host::Slots;

use super::pattern::{check_user, slot_count};
use super::roster::{Attributes, Listing, Roster, agree};
use crate::failure::{Failure, quote};
use crate::text_file::{check_decoded, read_text};

/// Room for a PBS file, with its line for each slot, at the limit on ranks.
pub(super) const MAX_FILE_BYTES: u64 = 256 << 20;
const EXPECTED_KEYS: &str = "expected slots=N, max_slots=N, port=N or user=NAME";

pub fn read(path: &Path, bare: Slots) -> Result<Listing, Failure> {
    let listing = parse(&read_text(path, MAX_FILE_BYTES)?, bare).map_err(|(line, problem)| {
        Failure::usage(format!("{}:{line}: {problem}", path.display()))
    })?;
    match listing.hosts.is_empty() {
        true => Err(Failure::usage(format!("{} lists no host", path.display()))),
        false => Ok(listing),
    }
}

/// An error comes with its line's number.
pub(super) fn parse(text: &str, bare: Slots) -> Result<Listing, (usize, String)> {
    let (mut roster, mut comment_opened) = (Roster::default(), None);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines) {
        // Files that were joined with `cat` have a byte order mark on more than the first line.
        let line = strip_comments(line.trim_start_matches('\u{feff}'), number, &mut comment_opened);
        parse_line(&line, &mut roster).map_err(|problem| (number, problem))?;
    }
    match comment_opened {
        Some(number) => Err((number, "`/*`: expected a */ to close this comment".into())),
        None => Ok(roster.finish(bare)),
    }
}

fn strip_comments(mut rest: &str, number: usize, opened: &mut Option<usize>) -> String {
    let mut kept = String::new();
    loop {
        if opened.is_some() {
            let Some((_, after)) = rest.split_once("*/") else { return kept };
            (rest, *opened) = (after, None);
        }
        let mut starts = rest.match_indices(['#', '/']).map(|(at, _)| at);
        let start = starts.find(|&at| ["#", "//", "/*"].iter().any(|s| rest[at..].starts_with(s)));
        let (code, comment) = rest.split_at(start.unwrap_or(rest.len()));
        kept.extend([code, " "]);
        let Some(inside) = comment.strip_prefix("/*") else { return kept };
        (rest, *opened) = (inside, Some(number));
    }
}

fn parse_line(line: &str, roster: &mut Roster) -> Result<(), String> {
    check_decoded(line)?;
    let tightened = ["=", ","].iter().fold(line.to_owned(), |line, mark| {
        Vec::from_iter(line.split(mark).map(str::trim)).join(mark)
    });
    let mut words = tightened.split_whitespace();
    let Some(hosts) = words.next() else { return Ok(()) };
    let mut attributes = Attributes::default();
    for word in words {
        parse_attribute(word, &mut attributes)
            .map_err(|problem| format!("{}: {problem}", quote(word)))?;
    }
    roster.add_list(hosts, &attributes)
}

fn parse_attribute<'a>(word: &'a str, attributes: &mut Attributes<'a>) -> Result<(), String> {
    let Some((key, value)) = word.split_once('=') else {
        return Err(format!(
            "{EXPECTED_KEYS}; put each host on its own line, or commas between them"
        ));
    };
    let key = key.to_ascii_lowercase();
    let is_count = |word| matches!(word, "slots" | "cpu" | "count");
    match Vec::from_iter(key.split(['-', '_']))[..] {
        [count] if is_count(count) => {
            attributes.slots =
                agree("number of slots", attributes.slots, Some(slot_count(value)?))?;
        }
        ["max", count] | [count, "max"] if is_count(count) => {
            attributes.max_slots =
                agree("max_slots", attributes.max_slots, Some(slot_count(value)?))?;
        }
        ["user" | "username"] | ["user", "name"] => {
            attributes.user = agree("user", attributes.user, Some(check_user(value)?))?;
        }
        ["port"] => {
            let port = value.parse().ok().filter(|&port| port > 0);
            let port = port.ok_or("expected a port from 1 to 65535")?;
            attributes.port = agree("port", attributes.port, Some(port))?;
        }
        ["binding"] => return Err("give --bind-to for all hosts, or use --rankfile".into()),
        _ => return Err(EXPECTED_KEYS.into()),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each host as `name:slots`, where 0 stands for one per core.
    fn hosts(text: &str) -> String {
        let hosts = parse(text, Slots::PerCore).unwrap().hosts.into_iter();
        Vec::from_iter(hosts.map(|host| format!("{}:{}", host.name, host.slots.count(0)))).join(" ")
    }

    #[test]
    fn reads_each_launchers_files() {
        for (text, expected) in [
            ("a cpu=2\nb count=3 slots-max=4\nc max_cpu=5", "a:2 b:3 c:5"),
            ("a:2\nb", "a:2 b:0"),
            ("a\nA\nb\na:2", "a:4 b:0"),
            ("r[1-2]n[08-09], x slots=1", "r1n08:1 r1n09:1 r2n08:1 r2n09:1 x:1"),
            ("^n2\nn[1-3]", "n1:0 n3:0"),
            ("/* a\nb */ c // d\ne /* # */ slots=2 # /*\nf", "c:0 e:2 f:0"),
            ("[::1]\nfe80::1%ib0 slots=2\n10.0.0.1:3", "::1:0 fe80::1%ib0:2 10.0.0.1:3"),
            ("a\rb\r", "a:0 b:0"),
        ] {
            assert_eq!(hosts(text), expected, "{text:?}");
        }
    }

    #[test]
    fn an_error_gives_the_line_the_text_and_what_was_expected() {
        for (text, line, expected) in [
            ("a\nb slot=2", 2, "`slot=2`: expected slots=N"),
            ("a 4", 1, "`4`: expected slots=N"),
            ("a slots=-1", 1, "`slots=-1`: expected a number of slots"),
            ("a:2 slots=3", 1, "`a:2`: its number of slots is given as both 2 and 3"),
            ("a slots=3 max_slots=2", 1, "`a`: its slots are more than"),
            ("u@a\nv@a", 2, "`v@a`: its user is given as both u and v"),
            ("-oProxyCommand=x@a", 1, "`-oProxyCommand=x@a`: expected a user name"),
            ("n[3-1]", 1, "`n[3-1]`: expected numbers and rising ranges"),
            ("n[1-400]m[1-400]", 1, "`n[1-400]m[1-400]`: that is over the limit"),
            ("a\n/* b\nc", 2, "`/*`: expected a */"),
        ] {
            let error = parse(text, Slots::One).unwrap_err();
            assert!(error.0 == line && error.1.starts_with(expected), "{text:?}: {error:?}");
        }
    }

    #[test]
    fn no_part_of_a_line_that_each_of_its_hosts_would_copy_can_be_long() {
        let (long, wide) = ("u".repeat(100_000), "[1,0000000000000000001]".repeat(16));
        for text in [
            format!("{long}@n[1-99999]"),
            format!("n[1-99999] user={long}"),
            format!("n[1-99999]{long}"),
            format!("n{wide}"),
        ] {
            let (_, error) = parse(&text, Slots::One).unwrap_err();
            assert!(error.contains("has at most 25") && error.len() < 200, "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_text_yields_a_name_that_a_shell_or_ssh_would_interpret(
            text in r"([-a1:@^,=;$' \[\]\n/*#%é]|slots|user|\[1-3\]|::1){0,10}"
        ) {
            for host in parse(&text, Slots::One).unwrap_or_default().hosts {
                for word in [Some(host.name), host.user].into_iter().flatten() {
                    prop_assert!(!word.is_empty() && !word.starts_with('-'));
                    prop_assert!(word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:%@".contains(c)));
                }
            }
        }

        #[test]
        fn a_folded_list_reads_back_as_the_same_hosts(
            names in prop::collection::btree_set(r"[ab](0|1{18})?[0-9]{0,2}(\.x)?|fe80::[0-9]", 1..40)
        ) {
            let folded = rlaunch_core::text::fold(names.iter().map(String::as_str));
            let read = parse(&folded, Slots::One).unwrap().hosts.into_iter().map(|host| host.name);
            prop_assert_eq!(std::collections::BTreeSet::from_iter(read), names);
        }
    }
}
