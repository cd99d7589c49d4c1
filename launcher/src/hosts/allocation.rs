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

/// `None` outside an allocation.
pub(super) fn hosts() -> Result<Option<Listing>, Failure> {
    let listing = if let Some(hosts) = of_slurm()? {
        hosts.into()
    } else if let Some(path) = variable("PBS_NODEFILE") {
        // The file names a host once for each rank.
        read(path.as_ref(), Slots::Declared(1))?
    } else if let Some(pairs) = variable("LSB_MCPU_HOSTS") {
        of_lsf(&pairs)?
    } else if let Some(path) = variable("PE_HOSTFILE") {
        of_grid_engine(&path)?
    } else {
        return Ok(None);
    };
    Ok(Some(listing))
}

/// `pairs` is as in `n1 4 n2 4`.
fn of_lsf(pairs: &str) -> Result<Listing, Failure> {
    let words: Vec<_> = pairs.split_whitespace().collect();
    let mut roster = Roster::default();
    for pair in words.chunks(2) {
        add_counted(&mut roster, pair)
            .map_err(|problem| Failure::usage(format!("LSB_MCPU_HOSTS: {problem}")))?;
    }
    Ok(roster.finish(Slots::One))
}

/// In the file, a host has a line for each of its queues, whose name follows the count.
fn of_grid_engine(path: &str) -> Result<Listing, Failure> {
    let text = read_text(path.as_ref(), MAX_FILE_BYTES)?;
    let mut roster = Roster::default();
    for (number, line) in (1..).zip(text.lines()) {
        let words: Vec<_> = line.split_whitespace().collect();
        if !words.is_empty() {
            add_counted(&mut roster, &words)
                .map_err(|problem| Failure::usage(format!("{path}:{number}: {problem}")))?;
        }
    }

    let listing = roster.finish(Slots::One);
    if listing.hosts.is_empty() {
        return Err(Failure::usage(format!("{path} lists no host")));
    }
    Ok(listing)
}

/// `words` begin with a host and its slots.
fn add_counted(roster: &mut Roster, words: &[&str]) -> Result<(), String> {
    let count = words.get(1).copied().unwrap_or_default();
    let slots =
        slot_count(count).map_err(|expected| format!("{}: {expected}", quote(&words.join(" "))))?;
    roster.add_list(words[0], &Attributes { slots: Some(slots), ..Attributes::default() })
}

pub(super) fn of_slurm() -> Result<Option<Vec<HostSpec>>, Failure> {
    let (Some(_), Some(list)) = (variable("SLURM_JOB_ID"), variable("SLURM_JOB_NODELIST")) else {
        return Ok(None);
    };
    let mut roster = Roster::default();
    roster
        .add_list(&list, &Attributes::default())
        .map_err(|problem| Failure::usage(format!("SLURM_JOB_NODELIST: {problem}")))?;
    let mut hosts = roster.finish(Slots::PerCore).hosts;

    if let Some(counts) = slurm_slots(&list, hosts.len())? {
        for (host, slots) in hosts.iter_mut().zip(counts) {
            host.slots = Slots::Declared(slots);
        }
    }
    Ok(Some(hosts))
}

/// The slots of each host of the `list`, if a variable gives them.
fn slurm_slots(list: &str, host_count: usize) -> Result<Option<Vec<u32>>, Failure> {
    let mut problem = None;
    // In a shell that srun has started, the first counts only that step's hosts.
    for name in ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"] {
        let Some(text) = variable(name) else { continue };
        if let Some(counts) = slurm_counts(&text)
            && counts.len() == host_count
        {
            return Ok(Some(counts));
        }
        problem = Some(format!(
            "{name} cannot be {}: expected a count for each of {}, as in 2(x3),1",
            quote(&text),
            quote(list)
        ));
    }
    match problem {
        Some(problem) => Err(Failure::usage(problem)),
        None => Ok(None),
    }
}

/// `2(x3),1` is 2, 2, 2, 1.
fn slurm_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for item in text.trim().split(',') {
        let repeated = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (count, times) = repeated.unwrap_or((item, "1"));
        let count = slot_count(count).ok()?;
        let times: usize = times.parse().ok()?;
        if times > MAX_HOSTS - counts.len() {
            return None;
        }
        counts.extend(std::iter::repeat_n(count, times));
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
