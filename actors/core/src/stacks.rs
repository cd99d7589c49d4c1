//! Folds ranks that are in the same place, finds the odd ones, and puts that into words.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::Rank;
use rlaunch_wire::inspection::{Place, StackGroup, Stacks};

use crate::text::{fold, listed};

/// How long a host's tools may take, so that the whole answer is there within ten seconds.
pub const TOOL_TIME: Duration = Duration::from_secs(7);
/// Ranks in any further place are folded by their state alone.
const MAX_PLACES: usize = 64;
const GROUPS_NAMED: usize = 4;
const GROUPS_SHOWN: usize = 12;
const FRAMES_SHOWN: usize = 16;
/// Of a list of ranks or hosts.
const LIST_CHARS: usize = 120;

#[derive(Debug, Default)]
pub struct StackFolder {
    groups: BTreeMap<Place, StackGroup>,
    advice: BTreeSet<String>,
}

impl StackFolder {
    pub fn add(&mut self, group: StackGroup) {
        let StackGroup { mut place, ranks, hosts, silent } = group;
        if self.groups.len() >= MAX_PLACES && !self.groups.contains_key(&place) {
            place = Place { function: None, frames: Vec::new(), ..place };
        }
        let empty = |place: &Place| StackGroup { place: place.clone(), ..StackGroup::default() };
        let alike = self.groups.entry(place).or_insert_with_key(empty);
        alike.ranks.extend(ranks);
        alike.hosts.extend(hosts);
        alike.silent.extend(silent);
    }

    /// Takes in one host's answer.
    pub fn merge(&mut self, host: &str, Stacks { groups, advice }: Stacks) {
        for group in groups {
            self.add(StackGroup { hosts: [host.to_owned()].into(), ..group });
        }
        self.advice.extend(advice);
    }

    pub fn advise(&mut self, advice: String) {
        self.advice.insert(advice);
    }

    /// The smallest group comes first.
    pub fn finish(self) -> Stacks {
        let mut groups = Vec::from_iter(self.groups.into_values());
        groups.sort_by_key(|group| {
            (group.ranks.len(), group.place.is_waiting, group.ranks.first().copied())
        });
        Stacks { groups, advice: self.advice }
    }
}

/// The ranks that most likely hold the others up.
#[derive(Debug, PartialEq)]
pub struct OddRanks<'a> {
    pub ranks: BTreeSet<Rank>,
    /// `None` if they have yet to call `MPI_Init`, which others have.
    pub place: Option<&'a Place>,
}

/// `None` if none stands out. With `all_are_silent`, the groups' own word on that does not count.
pub fn odd_ranks<'a>(groups: &'a [StackGroup], all_are_silent: bool) -> Option<OddRanks<'a>> {
    let known = || groups.iter().filter(|group| group.place.has_joined.is_some());
    let silent = |group: &'a StackGroup| if all_are_silent { &group.ranks } else { &group.silent };
    // A lively rank is blamed only for want of any other, which takes every host's answer.
    let is_all_known = known().count() == groups.len();

    let (joined, absent): (Vec<_>, Vec<_>) =
        known().partition(|group| group.place.has_joined == Some(true));
    let do_all_wait =
        joined.iter().all(|group| group.place.is_waiting || *silent(group) == group.ranks);
    let mut ranks = BTreeSet::from_iter(absent.iter().flat_map(|group| silent(group)).copied());
    if ranks.is_empty() && do_all_wait && is_all_known {
        ranks.extend(absent.iter().flat_map(|group| &group.ranks));
    }
    if !joined.is_empty() && !ranks.is_empty() {
        return Some(OddRanks { ranks, place: None });
    }

    // To lack the frames that others have is not to be elsewhere.
    let has_frames = groups.iter().any(|group| !group.place.frames.is_empty());
    let is_untraced = |Place { state, frames, is_waiting, .. }: &Place| {
        let could_be_traced = ["running", "sleeping"].iter().any(|word| state.starts_with(word));
        has_frames && frames.is_empty() && could_be_traced && !is_waiting
    };
    let known = || known().filter(|group| !is_untraced(&group.place));
    let is_all_known = known().count() == groups.len();
    let candidates = |is_waiting: bool, must_be_silent: bool| {
        let groups = known().filter(|group| group.place.is_waiting == is_waiting);
        let picked = groups
            .map(|group| (if must_be_silent { silent(group) } else { &group.ranks }, &group.place));
        Vec::from_iter(picked.filter(|(ranks, _)| !ranks.is_empty()))
    };
    // If all the silent ranks wait, it is for one that does not, however lively that one is.
    let fallbacks =
        [candidates(false, false), candidates(true, true)].into_iter().filter(|_| is_all_known);
    let mut pool =
        [candidates(false, true)].into_iter().chain(fallbacks).find(|pool| !pool.is_empty())?;
    pool.sort_by_key(|(ranks, _)| ranks.len());
    let ((ranks, place), all) = (pool[0], known().map(|group| group.ranks.len()).sum::<usize>());
    let is_tied = pool.get(1).is_some_and(|(next, _)| next.len() == ranks.len());
    (!is_tied && (ranks.len() < all || all == 1))
        .then(|| OddRanks { ranks: ranks.clone(), place: Some(place) })
}

/// `in solve`, or `sleeping`.
pub fn describe_place(place: &Place) -> String {
    place.function.as_ref().map_or(place.state.clone(), |function| format!("in {function}"))
}

/// `ranks 0-2,5`, cut short if it is very long.
pub fn name_ranks(ranks: &BTreeSet<Rank>) -> String {
    abridge(listed("rank", ranks), ranks.len())
}

pub fn name_hosts<'a>(hosts: impl ExactSizeIterator<Item = &'a str>) -> String {
    let count = hosts.len();
    abridge(fold(hosts), count)
}

fn abridge(list: String, count: usize) -> String {
    match list.get(..LIST_CHARS).and_then(|start| start.rsplit_once(',')) {
        Some((start, _)) => format!("{start},... ({count} in all)"),
        None => list,
    }
}

/// `rank 2 on host1 in solve; ranks 0-1,3 in MPI_Barrier`.
pub fn summarize(groups: &[StackGroup]) -> String {
    let Some((largest, others)) = groups.split_last() else { return "no rank runs".into() };
    let named = others.iter().take(GROUPS_NAMED - 1);
    let mut clauses = Vec::from_iter(
        named.map(|group| format!("{} {}", name_group(group), describe_place(&group.place))),
    );
    clauses.extend((groups.len() > GROUPS_NAMED).then(|| "...".to_owned()));
    clauses.push(format!("{} {}", name_ranks(&largest.ranks), describe_place(&largest.place)));
    clauses.join("; ")
}

/// The summary, and then each group's frames.
pub fn render(Stacks { groups, advice }: &Stacks) -> String {
    let mut lines = vec![summarize(groups)];
    let has_any_joined = groups.iter().any(|group| group.place.has_joined == Some(true));
    let hidden = groups.len().saturating_sub(GROUPS_SHOWN);
    for (index, group) in groups.iter().enumerate() {
        let Place { state, frames, has_joined, .. } = &group.place;
        if index + 1 == groups.len() && hidden > 0 {
            lines.push(format!("and {hidden} more groups, which --json lists"));
        } else if index + 1 >= GROUPS_SHOWN && hidden > 0 {
            continue;
        }
        let is_absent = has_any_joined && *has_joined == Some(false);
        let absence = if is_absent { ", before MPI_Init" } else { "" };
        lines.push(format!("{}: {state}{absence}", name_group(group)));
        lines.extend(frames.iter().take(FRAMES_SHOWN).map(|frame| format!("    {frame}")));
        lines.extend((frames.len() > FRAMES_SHOWN).then(|| "    ...".to_owned()));
    }
    lines.extend(advice.iter().cloned());
    lines.join("\n")
}

fn name_group(group: &StackGroup) -> String {
    let hosts = name_hosts(group.hosts.iter().map(String::as_str));
    format!("{} on {hosts}", name_ranks(&group.ranks))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each rank: `b` waits in a barrier, `a` has not joined, `u` was not traced, and any
    /// other names a function. A capital has shown life.
    fn fold_ranks(ranks: &str) -> Stacks {
        let mut folder = StackFolder::default();
        for (rank, letter) in (0..).zip(ranks.chars()) {
            let name = letter.to_ascii_lowercase();
            let (function, has_joined) = (Some(name.to_string()), Some(name != 'a'));
            let place = Place { function, has_joined, is_waiting: name == 'b', ..Place::default() };
            let frames = Vec::from_iter((name != 'u').then(|| name.to_string()));
            let place = Place { frames, state: "running".into(), ..place };
            let silent = BTreeSet::from_iter((name == letter).then_some(rank));
            let group = StackGroup { place, ranks: [rank].into(), silent, ..StackGroup::default() };
            folder.merge(
                &format!("h{}", rank / 2),
                Stacks { groups: vec![group], ..Stacks::default() },
            );
        }
        folder.finish()
    }

    #[test]
    fn the_odd_ranks_are_those_that_others_wait_for_and_a_tie_blames_nobody() {
        for (ranks, odd) in [
            ("bbsb", Some(&[2][..])),
            ("bs", Some(&[1])),
            ("bsss", Some(&[1, 2, 3])),
            ("bbSb", Some(&[2])),
            ("SsSS", Some(&[1])),
            ("ssts", Some(&[2])),
            ("sbsa", Some(&[3])),
            ("sssA", Some(&[3])),
            ("SsAb", Some(&[1])),
            ("s", Some(&[0])),
            ("ssss", None),
            ("bbbb", None),
            ("bbst", None),
            ("bbbu", None),
            ("bbsu", Some(&[2])),
        ] {
            let found =
                odd_ranks(&fold_ranks(ranks).groups, false).map(|odd| Vec::from_iter(odd.ranks));
            assert_eq!(found.as_deref(), odd, "{ranks}");
        }
    }

    #[test]
    fn the_summary_begins_with_the_odd_rank() {
        let summary = summarize(&fold_ranks(&format!("bbs{}", "b".repeat(509))).groups);
        assert_eq!(summary, "rank 2 on h1 in s; ranks 0-1,3-511 in b");
    }

    #[test]
    fn a_report_is_short_and_loses_no_rank_however_scattered_they_are() {
        for seed in 0..20 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let last = rng.char('c'..'\u{500}');
            let stacks = fold_ranks(&String::from_iter((0..3000).map(|_| rng.char('a'..last))));
            assert_eq!(stacks.groups.iter().map(|group| group.ranks.len()).sum::<usize>(), 3000);
            assert!(
                stacks.groups.len() <= MAX_PLACES + 3 && render(&stacks).len() < 5000,
                "{seed}"
            );
        }
    }
}
