//! The values of Intel MPI's `I_MPI_PIN*` variables.

use rlaunch_wire::cpus::{DomainOrder, DomainSize, Level, Objects, Pinning};

use super::cpu_lists;
use super::plain::device_count;

/// The part of a host that one rank gets.
#[derive(Clone, Debug, PartialEq)]
pub enum Domain {
    Sized(DomainSize),
    /// As many threads as OpenMP is to have.
    OpenMp,
    Masks(Pinning),
}

fn size_of(level: Option<Level>, count: u32) -> DomainSize {
    DomainSize::Fixed(Objects { level, count })
}

pub fn domain(text: &str) -> Result<Domain, String> {
    if text.starts_with('[') {
        let masks = cpu_lists::of_masks(text)?;
        return Ok(Domain::Masks(Pinning::ByLocalRank(masks)));
    }

    let text = text.to_ascii_lowercase();
    let size = match text.strip_suffix(":compact").unwrap_or(&text) {
        "omp" => return Ok(Domain::OpenMp),
        "auto" => DomainSize::EvenShare,
        "core" | "cache1" | "cache2" => size_of(Some(Level::Core), 1),
        "cache" | "cache3" => size_of(Some(Level::L3Cache), 1),
        "numa" => size_of(Some(Level::Numa), 1),
        "socket" | "sock" => size_of(Some(Level::Socket), 1),
        "node" => size_of(None, 1),
        count => {
            let threads = device_count(count).map_err(|_| {
                "expected auto, omp, a number, core, cache, numa, socket or node\n\
                 for any layout but :compact, list the masks, as in [55,aa]"
            })?;
            size_of(Some(Level::HwThread), threads)
        }
    };
    Ok(Domain::Sized(size))
}

pub fn domain_order(text: &str) -> Result<DomainOrder, &'static str> {
    match &*text.to_ascii_lowercase() {
        "bunch" => Ok(DomainOrder::Bunch),
        "compact" => Ok(DomainOrder::Compact),
        "scatter" => Ok(DomainOrder::Scatter),
        "range" => Ok(DomainOrder::Kernel),
        _ => Err("expected bunch, compact, scatter or range"),
    }
}

/// A list of CPUs, or a set such as `allcores:map=scatter`.
pub fn processors(text: &str) -> Result<Pinning, String> {
    let text = text.to_ascii_lowercase();
    let (set, modifier) = text.split_once(':').unwrap_or((&text, "map=bunch"));
    let level = match set {
        "all" => Level::HwThread,
        "allcores" | "" => Level::Core,
        "allsocks" | "allsockets" => Level::Socket,
        _ => return Ok(Pinning::ByLocalRank(cpu_lists::numbers(&text)?.apart(None))),
    };
    let order = modifier
        .strip_prefix("map=")
        .ok_or("of the modifiers only map= is taken; list the CPUs")?;
    Ok(Pinning::Domains { size: size_of(Some(level), 1), order: domain_order(order)? })
}

/// One core for each rank, in the order that `text` names.
pub fn cores_in_order(text: &str) -> Result<Pinning, &'static str> {
    Ok(Pinning::Domains { size: size_of(Some(Level::Core), 1), order: domain_order(text)? })
}
