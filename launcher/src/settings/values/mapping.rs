//! The values of `--map-by`, `--rank-by` and `--ppn`, in all launchers' words.

use std::path::PathBuf;

use rlaunch_wire::cpus::{Level, Objects};
use rlaunch_wire::layout::Processor;

use super::cpu_lists::{self, Numbers};
use super::plain::{device_count, rank_count};

pub(super) const LEVELS: &str = "hwthread, core, l3cache, numa or socket";

/// The caches below the third level are taken for the core that has them.
const LEVEL_NAMES: &[(&str, Level)] = &[
    ("core l1cache l2cache l1dcache l2dcache l1ucache l2ucache", Level::Core),
    ("socket package skt", Level::Socket),
    ("numanode", Level::Numa),
    ("hwthread thread", Level::HwThread),
    ("l3cache l3dcache l3ucache", Level::L3Cache),
];

/// What `--map-by` says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapping {
    /// `None` if it has only modifiers.
    pub policy: Option<MapPolicy>,
    /// It says more than its policy, with a colon.
    pub has_modifiers: bool,
    pub ranks_per_object: Option<u32>,
    pub cpus_per_rank: Option<u32>,
    pub oversubscribe: Option<bool>,
    pub spans: bool,
    pub nolocal: bool,
    pub counts_threads: bool,
    pub cpu_list: Option<Numbers>,
    /// Each rank gets one of the listed CPUs, and not all of them.
    pub is_ordered: bool,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MapPolicy {
    Slot,
    Node,
    /// One rank for each line of the hostfile.
    Seq,
    Rankfile,
    Object(Level),
    /// Hydra's `core:2`.
    Step(Objects),
}

/// What `--rank-by` says. With no level, it is that of `--map-by`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ranking {
    Slot,
    Node,
    Deal(Level),
    Fill(Option<Level>),
    Span(Option<Level>),
}

/// What `--ppn` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PerHost {
    Ranks(u32),
    OnePer(Processor),
}

impl PerHost {
    pub fn ranks(self) -> Option<u32> {
        match self {
            Self::Ranks(ranks) => Some(ranks),
            Self::OnePer(_) => None,
        }
    }

    pub fn processor(self) -> Option<Processor> {
        match self {
            Self::OnePer(processor) => Some(processor),
            Self::Ranks(_) => None,
        }
    }
}

impl Mapping {
    pub fn by(policy: MapPolicy) -> Self {
        Self { policy: Some(policy), ..Self::default() }
    }

    /// mpirun's `ppr:N:OBJECT`.
    pub fn ranks_per(level: Level, ranks: u32) -> Self {
        let by_object = Self::by(MapPolicy::Object(level));
        Self { ranks_per_object: Some(ranks), has_modifiers: true, ..by_object }
    }

    /// The level of the objects that ranks are mapped by, if they are.
    pub fn object(&self) -> Option<Level> {
        match self.policy {
            Some(MapPolicy::Object(level)) => Some(level),
            _ => None,
        }
    }

    fn modify(&mut self, modifier: &str) -> Result<(), String> {
        let (key, value) = modifier.split_once('=').unwrap_or((modifier, ""));
        match &*key.to_ascii_lowercase() {
            "pe" => self.cpus_per_rank = Some(device_count(value)?),
            "pe-list" => self.cpu_list = Some(cpu_lists::numbers(value)?),
            "file" => self.file = Some(value.into()),
            "ordered" => self.is_ordered = true,
            "nolocal" => self.nolocal = true,
            "span" => self.spans = true,
            "inherit" | "noinherit" => {}
            key if abbreviates(key, "hwtcpus") => self.counts_threads = true,
            key if abbreviates(key, "corecpus") => self.counts_threads = false,
            key if abbreviates(key, "oversubscribe") => self.oversubscribe = Some(true),
            key if abbreviates(key, "nooversubscribe") => self.oversubscribe = Some(false),
            _ => {
                return Err("the modifiers are :PE=N, :span, :oversubscribe, :nooversubscribe, \
                            :nolocal, :hwtcpus, :pe-list=LIST, :ordered and :file=FILE"
                    .into());
            }
        }
        Ok(())
    }
}

/// mpirun takes the start of any keyword, and the first that fits.
pub(super) fn abbreviates(word: &str, keyword: &str) -> bool {
    !word.is_empty() && keyword.starts_with(word)
}

pub(super) fn level(word: &str) -> Option<Level> {
    for &(names, level) in LEVEL_NAMES {
        if names.split(' ').any(|name| abbreviates(word, name)) {
            return Some(level);
        }
    }
    None
}

pub fn mapping(text: &str) -> Result<Mapping, String> {
    let parts = split_parts(text);
    let mapping = match &parts[..] {
        [first, rest @ ..] if first.eq_ignore_ascii_case("ppr") => ppr_of_parts(rest)?,
        [first, ..] if may_hold_commas(first) => from_parts("", None, &parts)?,
        [policy, modifiers @ ..] => from_parts(policy, None, modifiers)?,
        [] => Mapping::default(),
    };
    Ok(Mapping { has_modifiers: text.contains(':'), ..mapping })
}

/// mpirun's `N:OBJECT`, which is what follows `ppr:` in a mapping.
pub fn ppr(text: &str) -> Result<Mapping, String> {
    Ok(Mapping { has_modifiers: true, ..ppr_of_parts(&split_parts(text))? })
}

/// Commas part modifiers as colons do, except in the two whose values may hold them.
fn split_parts(text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in text.split(':') {
        if may_hold_commas(part) {
            parts.push(part);
        } else {
            parts.extend(part.split(','));
        }
    }
    parts
}

fn may_hold_commas(part: &str) -> bool {
    let part = part.to_ascii_lowercase();
    part.starts_with("pe-list=") || part.starts_with("file=")
}

fn ppr_of_parts(parts: &[&str]) -> Result<Mapping, String> {
    match parts {
        [count, object, modifiers @ ..] if !object.is_empty() => {
            from_parts(object, Some(rank_count(count)?), modifiers)
        }
        _ => Err(expected_policy()),
    }
}

fn from_parts(
    policy: &str,
    ranks_per_object: Option<u32>,
    mut modifiers: &[&str],
) -> Result<Mapping, String> {
    let is_ppr = ranks_per_object.is_some();
    let policy = match &*policy.to_ascii_lowercase() {
        "" => None,
        word if abbreviates(word, "node") && is_ppr => Some(MapPolicy::Slot),
        word if abbreviates(word, "node") => Some(MapPolicy::Node),
        word if abbreviates(word, "slot") && !is_ppr => Some(MapPolicy::Slot),
        "seq" if !is_ppr => Some(MapPolicy::Seq),
        "rankfile" if !is_ppr => Some(MapPolicy::Rankfile),
        "machine" | "board" => Some(MapPolicy::Step(Objects { level: None, count: 1 })),
        word => {
            let level = level(word).ok_or_else(expected_policy)?;
            if let [first, rest @ ..] = modifiers
                && let Ok(count) = device_count(first)
            {
                modifiers = rest;
                Some(MapPolicy::Step(Objects { level: Some(level), count }))
            } else {
                Some(MapPolicy::Object(level))
            }
        }
    };

    let mut mapping = Mapping { policy, ranks_per_object, ..Mapping::default() };
    for modifier in modifiers {
        mapping.modify(modifier)?;
    }
    Ok(mapping)
}

fn expected_policy() -> String {
    format!("expected slot, node, seq, {LEVELS}, or ppr:N: before one")
}

pub fn ranking(text: &str) -> Result<Ranking, String> {
    let text = text.to_ascii_lowercase();
    let (word, modifier) = text.split_once(':').unwrap_or((&text, ""));
    match (word, level(word), modifier) {
        ("slot", ..) => Ok(Ranking::Slot),
        ("node" | "board", ..) => Ok(Ranking::Node),
        ("fill", ..) => Ok(Ranking::Fill(None)),
        ("span", ..) => Ok(Ranking::Span(None)),
        (_, Some(level), "") => Ok(Ranking::Deal(level)),
        (_, Some(level), "fill") => Ok(Ranking::Fill(Some(level))),
        (_, Some(level), "span") => Ok(Ranking::Span(Some(level))),
        _ => Err(format!("expected slot, node, fill, span, or {LEVELS} and then :fill or :span")),
    }
}

pub fn per_host(text: &str) -> Result<PerHost, String> {
    match &*text.to_ascii_lowercase() {
        "cpu" => Ok(PerHost::OnePer(Processor::Cpu)),
        "gpu" => Ok(PerHost::OnePer(Processor::Gpu)),
        "auto" => Ok(PerHost::OnePer(Processor::GpuOrCpu)),
        count => rank_count(count)
            .map(PerHost::Ranks)
            .map_err(|expected| format!("{expected}, or gpu, cpu or auto")),
    }
}
