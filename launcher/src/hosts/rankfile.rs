//! Open MPI's rankfiles, with lines such as `rank 0=n1 slot=1:0-2`.

use std::collections::BTreeMap;
use std::path::Path;

use rlaunch_wire::Rank;
use rlaunch_wire::cpus::{CpuList, Level};
use rlaunch_wire::host::HostSpec;

use super::file::MAX_FILE_BYTES;
use super::pattern;
use crate::failure::{Failure, quote};
use crate::settings::values::cpu_lists;
use crate::text_file::read_text;

/// Where one rank runs.
#[derive(Debug, PartialEq)]
pub struct Place {
    pub host: String,
    pub cpus: CpuList,
}

/// Each rank's place, by rank. `+n2` names the third of the `listed` hosts.
pub fn read(path: &Path, listed: &[HostSpec], cpu: Level) -> Result<Vec<Place>, Failure> {
    parse(&read_text(path, MAX_FILE_BYTES)?, listed, cpu)
        .map_err(|problem| Failure::usage(format!("{}{problem}", path.display())))
}

/// An error is worded to follow the file's name.
fn parse(text: &str, listed: &[HostSpec], cpu: Level) -> Result<Vec<Place>, String> {
    let mut places = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.is_empty() {
            continue;
        }
        let (rank, place) =
            parse_line(line, listed, cpu).map_err(|why| format!(":{number}: {why}"))?;
        if places.insert(rank, place).is_some() {
            return Err(format!(":{number}: rank {rank} is listed twice"));
        }
    }

    // Even an empty file must have rank 0.
    let size = places.len().max(1) as Rank;
    match (0..size).find(|rank| !places.contains_key(rank)) {
        Some(missing) => Err(format!(" has no line for rank {missing}")),
        None => Ok(places.into_values().collect()),
    }
}

fn parse_line(line: &str, listed: &[HostSpec], cpu: Level) -> Result<(Rank, Place), String> {
    let expected = || format!("{}: expected `rank N=HOST slot=CORES`", quote(line));
    let words: Vec<_> = line.split(['=', ' ', '\t']).filter(|word| !word.is_empty()).collect();
    let [rank_keyword, rank, host, slot_keyword, cores @ ..] = &words[..] else {
        return Err(expected());
    };

    let host = host_name(host, listed)?.ok_or_else(expected)?;
    let has_keywords = rank_keyword.eq_ignore_ascii_case("rank")
        && ["slot", "slots"].iter().any(|keyword| slot_keyword.eq_ignore_ascii_case(keyword));
    if !has_keywords {
        return Err(expected());
    }
    let rank = rank.parse().map_err(|_| expected())?;
    let cpus = cpu_lists::of_rankfile(&cores.concat(), cpu)?;
    Ok((rank, Place { host, cpus }))
}

/// `None` if the word stands for several hosts.
fn host_name(word: &str, listed: &[HostSpec]) -> Result<Option<String>, String> {
    if let Some(index) = word.strip_prefix("+n")
        && let Ok(index) = index.parse::<usize>()
    {
        return match listed.get(index) {
            Some(host) => Ok(Some(host.name.clone())),
            None => Err(format!("{word}: only {} hosts are listed", listed.len())),
        };
    }

    let mut names = pattern::parse(word)?.names;
    Ok(if names.len() == 1 { names.pop() } else { None })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_error_gives_the_line_and_what_was_expected() {
        for (text, expected) in [
            ("rank 0=a", ":1: `rank 0=a`: expected `rank N=HOST"),
            ("rank 0=a slot=0\nrank 0=b slot=1", ":2: rank 0 is listed twice"),
            ("rank 0=a slot=0\nrank 2=b slot=1", " has no line for rank 1"),
            ("rank 0=+n1 slot=0", ":1: +n1: only 0 hosts"),
            ("rank 0=a slot=3-1", ":1: `3-1`: expected a number"),
            ("rank 0=-oProxyCommand slot=0", ":1: `-oProxyCommand`"),
            ("# none", " has no line for rank 0"),
        ] {
            let error = parse(text, &[], Level::Core).unwrap_err();
            assert!(error.starts_with(expected), "{text:?}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_way_that_a_file_was_saved_makes_no_difference(
            gap in "[ \t]{1,2}", equals in " ?= ?", end in " ?(#x)?\r?\n\n?"
        ) {
            let saved = format!("RANK{gap}1{equals}b{gap}slot{equals}0:1,{gap}2{end}rank 0=a slot=*");
            let clean = "rank 0=a slot=*\nrank 1=b slot=0:1,2";
            prop_assert_eq!(parse(&saved, &[], Level::Core), Ok(parse(clean, &[], Level::Core).unwrap()));
        }
    }
}
