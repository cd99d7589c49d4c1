//! Open MPI's rankfiles, with lines such as `rank 0=n1 slot=1:0-2`.

use std::collections::BTreeMap;
use std::path::Path;

use rlaunch_wire::Rank;
use rlaunch_wire::cpus::{CpuList, Level};
use rlaunch_wire::host::HostSpec;

use super::file::MAX_FILE_BYTES;
use super::pattern;
use crate::cli::cpu_lists;
use crate::failure::{Failure, quote};
use crate::text_file::read_text;

/// Each rank's host and CPUs. `+n2` names the third of the `listed` hosts.
pub fn read(
    path: &Path,
    listed: &[HostSpec],
    cpu: Level,
) -> Result<Vec<(String, CpuList)>, Failure> {
    parse(&read_text(path, MAX_FILE_BYTES)?, listed, cpu)
        .map_err(|problem| Failure::usage(format!("{}{problem}", path.display())))
}

/// An error is worded to follow the file's name.
fn parse(text: &str, listed: &[HostSpec], cpu: Level) -> Result<Vec<(String, CpuList)>, String> {
    let mut ranks = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.is_empty() {
            continue;
        }
        let (rank, place) =
            parse_line(line, listed, cpu).map_err(|why| format!(":{number}: {why}"))?;
        if ranks.insert(rank, place).is_some() {
            return Err(format!(":{number}: rank {rank} is listed twice"));
        }
    }
    match (0..ranks.len().max(1) as Rank).find(|rank| !ranks.contains_key(rank)) {
        Some(missing) => Err(format!(" has no line for rank {missing}")),
        None => Ok(ranks.into_values().collect()),
    }
}

fn parse_line(
    line: &str,
    listed: &[HostSpec],
    cpu: Level,
) -> Result<(Rank, (String, CpuList)), String> {
    let expected = || format!("{}: expected `rank N=HOST slot=CORES`", quote(line));
    let words = Vec::from_iter(line.split(['=', ' ', '\t']).filter(|word| !word.is_empty()));
    let [keyword, rank, host, slot, ref cores @ ..] = words[..] else { return Err(expected()) };
    let is_slot = ["slot", "slots"].contains(&&*slot.to_ascii_lowercase());
    let rank = rank.parse().ok().filter(|_| keyword.eq_ignore_ascii_case("rank") && is_slot);
    let host = match host.strip_prefix("+n").map(str::parse::<usize>) {
        Some(Ok(index)) => listed
            .get(index)
            .map(|host| host.name.clone())
            .ok_or(format!("{host}: only {} hosts are listed", listed.len()))?,
        _ => match <[String; 1]>::try_from(pattern::parse(host)?.names) {
            Ok([name]) => name,
            Err(_) => return Err(expected()),
        },
    };
    Ok((rank.ok_or_else(expected)?, (host, cpu_lists::of_rankfile(&cores.concat(), cpu)?)))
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
