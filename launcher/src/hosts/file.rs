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

/// What is wrong with a line.
#[derive(Debug)]
struct Mistake {
    /// Counted from 1.
    line: usize,
    problem: String,
}

/// `bare` is the slots of a host that is named once, with no count.
pub fn read(path: &Path, bare: Slots) -> Result<Listing, Failure> {
    let text = read_text(path, MAX_FILE_BYTES)?;
    let listing = parse(&text, bare).map_err(|Mistake { line, problem }| {
        Failure::usage(format!("{}:{line}: {problem}", path.display()))
    })?;
    if listing.hosts.is_empty() {
        return Err(Failure::usage(format!("{} lists no host", path.display())));
    }
    Ok(listing)
}

fn parse(text: &str, bare: Slots) -> Result<Listing, Mistake> {
    let mut roster = Roster::default();
    let mut comments = Comments::default();
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines) {
        // Files that were joined with `cat` have a byte order mark on more than the first line.
        let line = comments.strip(line.trim_start_matches('\u{feff}'), number);
        parse_line(&line, &mut roster).map_err(|problem| Mistake { line: number, problem })?;
    }

    if let Some(line) = comments.open_since {
        return Err(Mistake { line, problem: "`/*`: expected a */ to close this comment".into() });
    }
    Ok(roster.finish(bare))
}

/// Removes `#`, `//` and `/* */` comments, line by line.
#[derive(Default)]
struct Comments {
    /// The line of a `/*` that has not been closed yet.
    open_since: Option<usize>,
}

impl Comments {
    fn strip(&mut self, line: &str, number: usize) -> String {
        let mut kept = String::new();
        let mut rest = line;
        loop {
            if self.open_since.is_some() {
                let Some((_, after)) = rest.split_once("*/") else { return kept };
                self.open_since = None;
                rest = after;
            }

            let (code, comment) = rest.split_at(start_of_comment(rest));
            kept.push_str(code);
            kept.push(' ');

            let Some(inside) = comment.strip_prefix("/*") else { return kept };
            self.open_since = Some(number);
            rest = inside;
        }
    }
}

/// The text's length if it has no comment.
fn start_of_comment(text: &str) -> usize {
    for (offset, _) in text.match_indices(['#', '/']) {
        if ["#", "//", "/*"].iter().any(|mark| text[offset..].starts_with(mark)) {
            return offset;
        }
    }
    text.len()
}

fn parse_line(line: &str, roster: &mut Roster) -> Result<(), String> {
    check_decoded(line)?;
    let line = remove_spaces_round("=", line);
    let line = remove_spaces_round(",", &line);

    let mut words = line.split_whitespace();
    let Some(hosts) = words.next() else { return Ok(()) };
    let mut attributes = Attributes::default();
    for word in words {
        parse_attribute(word, &mut attributes)
            .map_err(|problem| format!("{}: {problem}", quote(word)))?;
    }
    roster.add_list(hosts, &attributes)
}

fn remove_spaces_round(mark: &str, line: &str) -> String {
    let pieces: Vec<_> = line.split(mark).map(str::trim).collect();
    pieces.join(mark)
}

fn parse_attribute<'a>(word: &'a str, attributes: &mut Attributes<'a>) -> Result<(), String> {
    let Some((key, value)) = word.split_once('=') else {
        return Err(format!(
            "{EXPECTED_KEYS}; put each host on its own line, or commas between them"
        ));
    };
    let key = key.to_ascii_lowercase();
    let key_words: Vec<_> = key.split(['-', '_']).collect();
    let is_count = |word| matches!(word, "slots" | "cpu" | "count");
    match key_words[..] {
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
            assert!(
                error.line == line && error.problem.starts_with(expected),
                "{text:?}: {error:?}"
            );
        }
    }

    #[test]
    fn no_part_of_a_line_that_each_of_its_hosts_would_copy_can_be_long() {
        let long = "u".repeat(100_000);
        let wide = "[1,0000000000000000001]".repeat(16);
        for text in [
            format!("{long}@n[1-99999]"),
            format!("n[1-99999] user={long}"),
            format!("n[1-99999]{long}"),
            format!("n{wide}"),
        ] {
            let error = parse(&text, Slots::One).unwrap_err().problem;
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
