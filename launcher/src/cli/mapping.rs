//! The values of `--map-by` and `--bind-to`.

use rlaunch_wire::cpus::Level;
use rlaunch_wire::job::{MAX_RANKS, MapBy};

const LEVELS: &str = "hwthread, core, l3cache, numa or socket";

/// What `--map-by` says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping {
    pub by: MapBy,
    /// `None` means the host as a whole.
    pub object: Option<Level>,
    pub ranks_per_object: Option<u32>,
    pub cpus_per_rank: Option<u32>,
    pub oversubscribe: bool,
}

/// What `--bind-to` says.
#[derive(Clone, Copy, Debug)]
pub struct BindTo {
    pub level: Option<Level>,
    pub may_overload: bool,
}

fn level(word: &str) -> Option<Level> {
    Level::named(if word == "package" { "socket" } else { word })
}

pub(super) fn mapping(text: &str) -> Result<Mapping, String> {
    let text = text.to_ascii_lowercase();
    let (parts, mut mapping) = (Vec::from_iter(text.split([':', ','])), Mapping::default());
    let (policy, modifiers) = match &parts[..] {
        ["ppr", count, object, modifiers @ ..] if !["", "slot"].contains(object) => {
            mapping.ranks_per_object = Some(rank_count(count)?);
            (*object, modifiers)
        }
        all => (all[0], &all[1..]),
    };
    match (policy, level(policy)) {
        ("node", _) if mapping.ranks_per_object.is_none() => mapping.by = MapBy::Node,
        ("" | "slot" | "node", _) => {}
        (_, None) => return Err(format!("expected slot, node, {LEVELS}, or ppr:N: before one")),
        (_, object) => mapping.object = object,
    }
    for &modifier in modifiers {
        match (modifier, modifier.strip_prefix("pe=")) {
            ("oversubscribe" | "nooversubscribe", _) => {
                mapping.oversubscribe = modifier == "oversubscribe"
            }
            (_, Some(count)) => mapping.cpus_per_rank = Some(device_count(count)?),
            _ => {
                return Err(
                    "the only modifiers that are supported are :oversubscribe and :PE=N".into()
                );
            }
        }
    }
    Ok(mapping)
}

pub(super) fn bind_to(text: &str) -> Result<BindTo, String> {
    let text = text.to_ascii_lowercase();
    let (word, modifier) = text.split_once(':').unwrap_or((&text, ""));
    match (level(word), modifier) {
        (None, _) if word != "none" => Err(format!("expected none, {LEVELS}")),
        (level, "" | "overload-allowed") => {
            Ok(BindTo { level, may_overload: !modifier.is_empty() })
        }
        _ => Err("the only modifier that is supported is :overload-allowed".into()),
    }
}

pub(super) fn rank_count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or(format!("expected a number from 1 to the limit of {MAX_RANKS} ranks"))
}

/// Of CPUs or GPUs.
pub(super) fn device_count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=1024).contains(count));
    count.ok_or("expected a number from 1 to the limit of 1024".into())
}
