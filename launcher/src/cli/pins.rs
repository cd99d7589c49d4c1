//! Intel MPI's pinning. These options are hidden, since users set them as `I_MPI_PIN*` variables.

use clap::Args;
use clap::builder::BoolishValueParser;
use rlaunch_wire::cpus::{DomainOrder, DomainSize, Level, Objects, Pinning};

use super::cpu_lists;
use super::mapping::device_count;

#[derive(Debug, Default, PartialEq, Args)]
pub struct PinOptions {
    #[arg(long, hide = true, value_parser = BoolishValueParser::new())]
    pin: Option<bool>,
    #[arg(long, hide = true, value_parser = domain)]
    pin_domain: Option<PinDomain>,
    #[arg(long, hide = true, value_parser = order)]
    pin_order: Option<DomainOrder>,
    #[arg(long, hide = true, value_parser = processors)]
    pin_processors: Option<Pinning>,
}

#[derive(Clone, Debug, PartialEq)]
enum PinDomain {
    Sized(DomainSize),
    /// As many threads as OpenMP is to have.
    OpenMp,
    Masks(Pinning),
}

impl PinOptions {
    /// Intel's mpiexec pins unless it is told not to. `omp_threads` is the ranks' `OMP_NUM_THREADS`.
    pub fn pinning(&self, omp_threads: Option<u32>) -> Option<Pinning> {
        let size = match (&self.pin_domain, &self.pin_processors) {
            _ if self.pin == Some(false) => return None,
            (Some(PinDomain::Masks(listed)), _) | (None, Some(listed)) => {
                return Some(listed.clone());
            }
            (Some(PinDomain::Sized(size)), _) => *size,
            (Some(PinDomain::OpenMp), _) => omp_threads.map_or(DomainSize::EvenShare, threads),
            (None, None) => DomainSize::EvenShare,
        };
        Some(Pinning::Domains(size, self.pin_order.unwrap_or(DomainOrder::Bunch)))
    }
}

fn objects(level: Option<Level>, count: u32) -> DomainSize {
    DomainSize::Fixed(Objects { level, count })
}

fn threads(count: u32) -> DomainSize {
    objects(Some(Level::HwThread), count)
}

fn domain(text: &str) -> Result<PinDomain, String> {
    if text.starts_with('[') {
        return Ok(PinDomain::Masks(Pinning::ByLocalRank(cpu_lists::of_masks(text)?)));
    }
    let text = text.to_ascii_lowercase();
    Ok(PinDomain::Sized(match text.strip_suffix(":compact").unwrap_or(&text) {
        "omp" => return Ok(PinDomain::OpenMp),
        "auto" => DomainSize::EvenShare,
        "core" | "cache1" | "cache2" => objects(Some(Level::Core), 1),
        "cache" | "cache3" => objects(Some(Level::L3Cache), 1),
        "numa" => objects(Some(Level::Numa), 1),
        "socket" | "sock" => objects(Some(Level::Socket), 1),
        "node" => objects(None, 1),
        count => threads(device_count(count).map_err(|_| {
            "expected auto, omp, a number, core, cache, numa, socket or node\n\
             for any layout but :compact, list the masks, as in [55,aa]"
        })?),
    }))
}

fn order(text: &str) -> Result<DomainOrder, &'static str> {
    match &*text.to_ascii_lowercase() {
        "bunch" => Ok(DomainOrder::Bunch),
        "compact" => Ok(DomainOrder::Compact),
        "scatter" => Ok(DomainOrder::Scatter),
        "range" => Ok(DomainOrder::Kernel),
        _ => Err("expected bunch, compact, scatter or range"),
    }
}

fn processors(text: &str) -> Result<Pinning, String> {
    let text = text.to_ascii_lowercase();
    let (set, map) = text.split_once(':').unwrap_or((&text, "map=bunch"));
    let level = match set {
        "all" => Level::HwThread,
        "allcores" | "" => Level::Core,
        "allsocks" | "allsockets" => Level::Socket,
        _ => return Ok(Pinning::ByLocalRank(cpu_lists::numbers(&text)?.apart(None))),
    };
    let map =
        map.strip_prefix("map=").ok_or("of the modifiers only map= is taken; list the CPUs")?;
    Ok(Pinning::Domains(objects(Some(level), 1), order(map)?))
}
