//! The hosts that a batch system has given the caller: Slurm, PBS, LSF or Grid Engine.

use rlaunch_wire::host::{HostSpec, MAX_HOSTS, Slots};

use super::file::{MAX_FILE_BYTES, read};
use super::pattern::slot_count;
use super::roster::{Attributes, Listing, Roster};
use crate::failure::{Failure, quote};
use crate::text_file::read_text;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub(super) fn hosts() -> Result<Option<Listing>, Failure> {
    if let Some(hosts) = of_slurm()? {
        Ok(Some(hosts.into()))
    } else if let Some(path) = variable("PBS_NODEFILE") {
        // It names a host once for each rank.
        read(path.as_ref(), Slots::Declared(1)).map(Some)
    } else if let Some(pairs) = variable("LSB_MCPU_HOSTS") {
        let words = Vec::from_iter(pairs.split_whitespace());
        counted(words.chunks(2).map(|pair| ("LSB_MCPU_HOSTS".to_owned(), pair.to_vec()))).map(Some)
    } else if let Some(path) = variable("PE_HOSTFILE") {
        // A host has a line for each of its queues, whose name follows the count.
        let text = read_text(path.as_ref(), MAX_FILE_BYTES)?;
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let hosts = counted(lines.map(|(number, line)| {
            (format!("{path}:{number}"), line.split_whitespace().collect())
        }))?;
        Some(hosts)
            .filter(|listing| !listing.hosts.is_empty())
            .map(Some)
            .ok_or(Failure::usage(format!("{path} lists no host")))
    } else {
        Ok(None)
    }
}

/// Each entry is where it stands, and words that begin with a host and its slots.
fn counted<'a>(entries: impl Iterator<Item = (String, Vec<&'a str>)>) -> Result<Listing, Failure> {
    let mut roster = Roster::default();
    for (place, words) in entries {
        let slots = slot_count(words.get(1).unwrap_or(&""))
            .map_err(|expected| format!("{}: {expected}", quote(&words.join(" "))));
        let added = slots.and_then(|slots| {
            roster.add_list(words[0], &Attributes { slots: Some(slots), ..Default::default() })
        });
        added.map_err(|problem| Failure::usage(format!("{place}: {problem}")))?;
    }
    Ok(roster.finish(Slots::One))
}

pub(super) fn of_slurm() -> Result<Option<Vec<HostSpec>>, Failure> {
    let Some(list) = variable("SLURM_JOB_ID").and(variable("SLURM_JOB_NODELIST")) else {
        return Ok(None);
    };
    let mut roster = Roster::default();
    let added = roster.add_list(&list, &Attributes::default());
    added.map_err(|problem| Failure::usage(format!("SLURM_JOB_NODELIST: {problem}")))?;
    let mut hosts = roster.finish(Slots::PerCore).hosts;
    let mut problem = None;
    // In a shell that srun has started, the first counts only that step's hosts.
    for name in ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"] {
        let Some(text) = variable(name) else { continue };
        if let Some(counts) = slurm_counts(&text).filter(|counts| counts.len() == hosts.len()) {
            hosts
                .iter_mut()
                .zip(counts)
                .for_each(|(host, slots)| host.slots = Slots::Declared(slots));
            return Ok(Some(hosts));
        }
        problem = Some(format!(
            "{name} cannot be {}: expected a count for each of {}, as in 2(x3),1",
            quote(&text),
            quote(&list)
        ));
    }
    problem.map_or(Ok(Some(hosts)), |problem| Err(Failure::usage(problem)))
}

/// `2(x3),1` is 2, 2, 2, 1.
fn slurm_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for item in text.trim().split(',') {
        let (count, times) =
            item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        let times =
            times.parse().ok().filter(|&times: &usize| times <= MAX_HOSTS - counts.len())?;
        counts.extend(std::iter::repeat_n(slot_count(count).ok()?, times));
    }
    Some(counts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::slurm_counts;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn counts_come_back_from_slurms_folding(counts in prop::collection::vec(1..4u32, 1..40)) {
            let folded = counts.chunk_by(|a, b| a == b).map(|run| match run {
                [one] => one.to_string(),
                _ => format!("{}(x{})", run[0], run.len()),
            });
            prop_assert_eq!(slurm_counts(&Vec::from_iter(folded).join(",")), Some(counts));
        }

        #[test]
        fn no_text_gives_more_counts_than_a_dvm_has_hosts(text in "([0-9]{1,3}(\\(x[0-9]{1,21}\\))?,){0,4}1") {
            prop_assert!(slurm_counts(&text).is_none_or(|counts| counts.len() <= super::MAX_HOSTS));
        }
    }
}
