//! The values of `--map-by`, `--rank-by`, `--bind-to` and their kin, in all launchers' words.

use std::path::PathBuf;

use rlaunch_wire::cpus::{DomainOrder, DomainSize, Level, Objects, Pinning};
use rlaunch_wire::job::MAX_RANKS;
use rlaunch_wire::layout::{HostCount, Processor};

use super::cpu_lists::{self, Numbers};

const LEVELS: &str = "hwthread, core, l3cache, numa or socket";

/// What `--map-by` says.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    /// `None` if it has only modifiers.
    pub policy: Option<MapPolicy>,
    pub ranks_per_object: Option<u32>,
    pub cpus_per_rank: Option<u32>,
    pub oversubscribe: Option<bool>,
    pub spans: bool,
    pub nolocal: bool,
    pub counts_threads: bool,
    pub cpu_list: Option<Numbers>,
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

impl Mapping {
    pub fn object(&self) -> Option<Level> {
        if let Some(MapPolicy::Object(level)) = self.policy { Some(level) } else { None }
    }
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

/// What `--bind-to` says.
#[derive(Clone, Debug, Default)]
pub struct BindTo {
    pub target: BindTarget,
    pub may_overload: bool,
    pub is_optional: bool,
    pub is_reported: bool,
    pub is_ordered: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum BindTarget {
    #[default]
    Nothing,
    Object(Level),
    /// Hydra's `core:2`.
    Width(Objects),
    /// That of `--cpu-list`.
    CpuList,
    Pinned(Pinning),
}

/// What `--ppn` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PerHost {
    Ranks(u32),
    OnePer(Processor),
}

/// mpirun takes the start of any keyword, and the first that fits.
fn abbreviates(word: &str, keyword: &str) -> bool {
    !word.is_empty() && keyword.starts_with(word)
}

/// The caches below the third level are taken for the core that has them.
pub fn level(word: &str) -> Option<Level> {
    let names = [
        ("core l1cache l2cache l1dcache l2dcache l1ucache l2ucache", Level::Core),
        ("socket package skt", Level::Socket),
        ("numanode", Level::Numa),
        ("hwthread thread", Level::HwThread),
        ("l3cache l3dcache l3ucache", Level::L3Cache),
    ];
    let mut known = names.into_iter();
    known.find(|(names, _)| names.split(' ').any(|name| abbreviates(word, name))).map(|(_, l)| l)
}

pub fn mapping(text: &str) -> Result<Mapping, String> {
    // Commas part modifiers too, except in the two whose values may hold them.
    let is_whole =
        |part: &str| ["pe-list=", "file="].iter().any(|key| lower(part).starts_with(key));
    let parts = text.split(':').flat_map(|part| part.split(move |c| c == ',' && !is_whole(part)));
    let (parts, mut mapping) = (Vec::from_iter(parts), Mapping::default());
    let (policy, mut modifiers) = match &parts[..] {
        [ppr, count, object, modifiers @ ..] if lower(ppr) == "ppr" && !object.is_empty() => {
            mapping.ranks_per_object = Some(rank_count(count)?);
            (lower(object), modifiers)
        }
        all if is_whole(all[0]) => (String::new(), all),
        all => (lower(all[0]), &all[1..]),
    };
    let is_ppr = mapping.ranks_per_object.is_some();
    mapping.policy = match (&*policy, level(&policy)) {
        ("", _) => None,
        (word, _) if abbreviates(word, "node") => {
            Some(if is_ppr { MapPolicy::Slot } else { MapPolicy::Node })
        }
        (word, _) if abbreviates(word, "slot") && !is_ppr => Some(MapPolicy::Slot),
        ("seq", _) if !is_ppr => Some(MapPolicy::Seq),
        ("rankfile", _) if !is_ppr => Some(MapPolicy::Rankfile),
        ("machine" | "board", _) => Some(MapPolicy::Step(Objects { level: None, count: 1 })),
        (_, level @ Some(_))
            if let Some(Ok(count)) = modifiers.first().map(|n| device_count(n)) =>
        {
            modifiers = &modifiers[1..];
            Some(MapPolicy::Step(Objects { level, count }))
        }
        (_, Some(level)) => Some(MapPolicy::Object(level)),
        (_, None) => {
            return Err(format!("expected slot, node, seq, {LEVELS}, or ppr:N: before one"));
        }
    };
    modifiers.iter().try_for_each(|modifier| modify(&mut mapping, modifier))?;
    Ok(mapping)
}

fn modify(mapping: &mut Mapping, modifier: &str) -> Result<(), String> {
    let (key, value) = modifier.split_once('=').unwrap_or((modifier, ""));
    match &*lower(key) {
        "pe" => mapping.cpus_per_rank = Some(device_count(value)?),
        "pe-list" => mapping.cpu_list = Some(cpu_lists::numbers(value)?),
        "file" => mapping.file = Some(value.into()),
        "ordered" => mapping.is_ordered = true,
        "nolocal" => mapping.nolocal = true,
        "span" => mapping.spans = true,
        key if abbreviates(key, "hwtcpus") => mapping.counts_threads = true,
        key if abbreviates(key, "corecpus") => mapping.counts_threads = false,
        "inherit" | "noinherit" => {}
        key if abbreviates(key, "oversubscribe") => mapping.oversubscribe = Some(true),
        key if abbreviates(key, "nooversubscribe") => mapping.oversubscribe = Some(false),
        _ => {
            return Err("the modifiers are :PE=N, :span, :oversubscribe, :nooversubscribe, \
                        :nolocal, :hwtcpus, :pe-list=LIST, :ordered and :file=FILE"
                .into());
        }
    }
    Ok(())
}

pub(super) fn ranking(text: &str) -> Result<Ranking, String> {
    let text = lower(text);
    let (word, modifier) = text.split_once(':').unwrap_or((&text, ""));
    match (word, level(word), modifier) {
        ("slot", ..) => Ok(Ranking::Slot),
        ("node" | "board", ..) => Ok(Ranking::Node),
        ("fill", ..) => Ok(Ranking::Fill(None)),
        ("span", ..) => Ok(Ranking::Span(None)),
        (_, Some(level), "") => Ok(Ranking::Deal(level)),
        (_, level @ Some(_), "fill") => Ok(Ranking::Fill(level)),
        (_, level @ Some(_), "span") => Ok(Ranking::Span(level)),
        _ => Err(format!("expected slot, node, fill, span, or {LEVELS} and then :fill or :span")),
    }
}

pub(super) fn bind_to(text: &str) -> Result<BindTo, String> {
    let text = lower(text);
    let (word, modifiers) = text.split_once(':').unwrap_or((&text, ""));
    let pinned = |pinning| Ok(BindTo { target: BindTarget::Pinned(pinning), ..BindTo::default() });
    let one_thread = DomainSize::Fixed(Objects { level: Some(Level::HwThread), count: 1 });
    let target = match (word, level(word)) {
        ("user", _) => return pinned(Pinning::FirstLocalRanks(cpu_lists::of_hydra(modifiers)?)),
        ("rr", _) => return pinned(Pinning::Domains(one_thread, DomainOrder::Kernel)),
        ("none" | "machine" | "board", _) => BindTarget::Nothing,
        ("cpu-list" | "cpulist", _) => BindTarget::CpuList,
        (_, Some(level)) => BindTarget::Object(level),
        _ => return Err(format!("expected none, {LEVELS}, cpu-list, rr or user:LIST")),
    };
    let mut bind_to = BindTo { target, ..BindTo::default() };
    for modifier in modifiers.split([':', ',']).filter(|modifier| !modifier.is_empty()) {
        match (modifier, &bind_to.target) {
            ("if-supported" | "no-overload", _) => {}
            ("report", _) => bind_to.is_reported = true,
            ("ordered", _) => bind_to.is_ordered = true,
            _ if abbreviates(modifier, "overload-allowed") => bind_to.may_overload = true,
            (_, &BindTarget::Object(level)) if let Ok(count) = device_count(modifier) => {
                bind_to.target = BindTarget::Width(Objects { level: Some(level), count });
            }
            _ => return Err("the modifiers are :N, :overload-allowed, :ordered and :report".into()),
        }
    }
    Ok(bind_to)
}

pub(super) fn per_host(text: &str) -> Result<PerHost, String> {
    match &*lower(text) {
        "cpu" => Ok(PerHost::OnePer(Processor::Cpu)),
        "gpu" => Ok(PerHost::OnePer(Processor::Gpu)),
        "auto" => Ok(PerHost::OnePer(Processor::GpuOrCpu)),
        _ => rank_count(text).map(PerHost::Ranks).map_err(|count| count + ", or gpu, cpu or auto"),
    }
}

pub(super) fn host_count(text: &str) -> Result<HostCount, &'static str> {
    let (min, max) = text.split_once(':').unwrap_or((text, text));
    match (rank_count(min), rank_count(max)) {
        (Ok(min), Ok(max)) if min <= max => Ok(HostCount { min, max }),
        _ => Err("expected a number of hosts from 1, or MIN:MAX with the smaller first"),
    }
}

pub fn rank_count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or(format!("expected a number from 1 to the limit of {MAX_RANKS} ranks"))
}

/// Of CPUs or GPUs.
pub fn device_count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=1024).contains(count));
    count.ok_or("expected a number from 1 to the limit of 1024".into())
}

fn lower(text: &str) -> String {
    text.to_ascii_lowercase()
}
