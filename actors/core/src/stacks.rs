//! Folds ranks that are in the same place, finds the odd ones, and puts that into words.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::Rank;
use rlaunch_wire::inspection::{Place, StackGroup, Stacks};
use rlaunch_wire::tasks::TaskNumber;

use crate::text::{fold, listed};

/// How long a host's tools may take, so that the whole answer is there within ten seconds.
pub const TOOL_TIME: Duration = Duration::from_secs(7);
/// Ranks in any further place are folded by their state alone.
const MAX_PLACES: usize = 64;
/// How many groups a summary names, and how many a report shows with their frames.
const GROUPS_NAMED: usize = 4;
const GROUPS_SHOWN: usize = 12;
const FRAMES_SHOWN: usize = 16;
/// Of the tasks that are in one place, this many are shown with their commands.
const COMMANDS_SHOWN: usize = 3;
/// A list of ranks or hosts is cut short at this length.
const LIST_CHARS: usize = 120;

/// Gathers stacks, and keeps one group for all the ranks that are in the same place.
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
    pub fn merge(&mut self, host: &str, stacks: Stacks) {
        for group in stacks.groups {
            self.add(StackGroup { hosts: [host.to_owned()].into(), ..group });
        }
        self.advice.extend(stacks.advice);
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
pub fn odd_ranks(groups: &[StackGroup], all_are_silent: bool) -> Option<OddRanks<'_>> {
    let mut known = Vec::new();
    for group in groups {
        // A host that gave no answer leaves this open.
        if group.place.has_joined.is_some() {
            let silent = if all_are_silent { &group.ranks } else { &group.silent };
            known.push(Suspects { place: &group.place, ranks: &group.ranks, silent });
        }
    }
    if let Some(ranks) = ranks_before_init(&known, known.len() == groups.len()) {
        return Some(OddRanks { ranks, place: None });
    }

    // To lack the frames that others have is not to be elsewhere.
    if groups.iter().any(|group| !group.place.frames.is_empty()) {
        known.retain(|group| !was_not_traced(group.place));
    }
    smallest_group(&known, known.len() == groups.len())
}

/// The ranks in one place.
struct Suspects<'a> {
    place: &'a Place,
    ranks: &'a BTreeSet<Rank>,
    /// Those of the ranks that have shown no sign of life.
    silent: &'a BTreeSet<Rank>,
}

/// The ranks that keep others waiting in `MPI_Init`. A lively rank is blamed only for want of any
/// other, which takes an answer from every host.
fn ranks_before_init(groups: &[Suspects], is_all_known: bool) -> Option<BTreeSet<Rank>> {
    let (joined, absent): (Vec<_>, Vec<_>) =
        groups.iter().partition(|group| group.place.has_joined == Some(true));
    if joined.is_empty() {
        return None;
    }

    let mut ranks = BTreeSet::from_iter(absent.iter().flat_map(|group| group.silent).copied());
    let do_others_wait =
        joined.iter().all(|group| group.place.is_waiting || group.silent == group.ranks);
    if ranks.is_empty() && do_others_wait && is_all_known {
        ranks.extend(absent.iter().flat_map(|group| group.ranks));
    }
    (!ranks.is_empty()).then_some(ranks)
}

/// Whether the place has no frames, though its state would have allowed a tool to take them.
fn was_not_traced(place: &Place) -> bool {
    let could_be_traced = place.state.starts_with("running") || place.state.starts_with("sleeping");
    could_be_traced && place.frames.is_empty() && !place.is_waiting
}

/// The one smallest group among the likeliest kind of ranks, unless it is all of them.
fn smallest_group<'a>(groups: &[Suspects<'a>], is_all_known: bool) -> Option<OddRanks<'a>> {
    let (waiting, busy): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.place.is_waiting);
    let silent_ranks = |groups: &[&Suspects<'a>]| {
        let groups = groups.iter().filter(|group| !group.silent.is_empty());
        Vec::from_iter(groups.map(|group| (group.silent, group.place)))
    };

    let mut candidates = silent_ranks(&busy);
    if candidates.is_empty() && is_all_known {
        // If all the silent ranks wait, it is for one that does not, however lively that one is.
        let busy = busy.iter().filter(|group| !group.ranks.is_empty());
        candidates = busy.map(|group| (group.ranks, group.place)).collect();
        if candidates.is_empty() {
            candidates = silent_ranks(&waiting);
        }
    }

    candidates.sort_by_key(|(ranks, _)| ranks.len());
    let &(ranks, place) = candidates.first()?;
    let is_tied = candidates.get(1).is_some_and(|(next, _)| next.len() == ranks.len());
    let all_ranks: usize = groups.iter().map(|group| group.ranks.len()).sum();
    let stands_out = ranks.len() < all_ranks || all_ranks == 1;
    (stands_out && !is_tied).then(|| OddRanks { ranks: ranks.clone(), place: Some(place) })
}

/// `in solve`, or `sleeping`.
pub fn describe_place(place: &Place) -> String {
    match &place.function {
        Some(function) => format!("in {function}"),
        None => place.state.clone(),
    }
}

/// `ranks 0-2,5`, cut short if it is very long.
pub fn name_ranks(ranks: &BTreeSet<Rank>) -> String {
    abridge(listed("rank", ranks), ranks.len())
}

/// `host[1-3]`, cut short if it is very long.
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
    let mut clauses = Vec::new();
    for group in others.iter().take(GROUPS_NAMED - 1) {
        clauses.push(format!("{} {}", name_group(group), describe_place(&group.place)));
    }
    if groups.len() > GROUPS_NAMED {
        clauses.push("...".to_owned());
    }
    clauses.push(format!("{} {}", name_ranks(&largest.ranks), describe_place(&largest.place)));
    clauses.join("; ")
}

/// The summary, and then the frames of the smallest groups and of the largest.
pub fn render(stacks: &Stacks) -> String {
    let Stacks { groups, advice } = stacks;
    let has_any_joined = groups.iter().any(|group| group.place.has_joined == Some(true));
    let mut lines = vec![summarize(groups)];
    if let Some((largest, others)) = groups.split_last() {
        for group in others.iter().take(GROUPS_SHOWN - 1) {
            lines.push(render_group(group, has_any_joined));
        }
        if groups.len() > GROUPS_SHOWN {
            let hidden = groups.len() - GROUPS_SHOWN;
            lines.push(format!("and {hidden} more groups, which --json lists"));
        }
        lines.push(render_group(largest, has_any_joined));
    }
    lines.extend(advice.iter().cloned());
    lines.join("\n")
}

/// For a list's tasks, which wait for no other, so that none is the odd one.
pub fn render_tasks(stacks: &Stacks, commands: &BTreeMap<TaskNumber, String>) -> String {
    let mut groups = Vec::from_iter(&stacks.groups);
    groups.sort_by_key(|group| group.ranks.first());

    let mut lines = Vec::new();
    for StackGroup { place, ranks: tasks, hosts, .. } in groups {
        let names = abridge(listed("task", tasks), tasks.len());
        let hosts = name_hosts(hosts.iter().map(String::as_str));
        let mut text = format!("{names} on {hosts}: {}", place.state);
        for task in tasks.iter().take(COMMANDS_SHOWN) {
            if let Some(command) = commands.get(task) {
                text += &format!("\n  task {task}: {command}");
            }
        }
        lines.push(text + &render_frames(&place.frames));
    }
    if lines.is_empty() {
        lines.push("no task runs".into());
    }
    lines.extend(stacks.advice.iter().cloned());
    lines.join("\n")
}

fn render_group(group: &StackGroup, has_any_joined: bool) -> String {
    let Place { state, frames, has_joined, .. } = &group.place;
    let mut text = format!("{}: {state}", name_group(group));
    if has_any_joined && *has_joined == Some(false) {
        text += ", before MPI_Init";
    }
    text + &render_frames(frames)
}

/// Each begins a line.
fn render_frames(frames: &[String]) -> String {
    let mut text = String::new();
    for frame in frames.iter().take(FRAMES_SHOWN) {
        text += &format!("\n    {frame}");
    }
    if frames.len() > FRAMES_SHOWN {
        text += "\n    ...";
    }
    text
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
            let function = Some(name.to_string());
            let has_joined = Some(name != 'a');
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
