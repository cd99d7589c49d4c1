//! Why a job does not fit, and what to do about it.

use rlaunch_wire::Rank;
use rlaunch_wire::job::MAX_RANKS;

use crate::text::count;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlacementError {
    #[error(
        "not enough {}: {} asked for, with room for {room}\n{}{}",
        .of.what, count(*.ranks, "rank"), .of.advice, hint_at_tasks(*.ranks, *.room)
    )]
    TooLittle { of: &'static Scarcity, ranks: u64, room: u64 },
    #[error(
        "{host} has room for {}, not the {ranks} asked for on each host\n{ADD_SLOTS}",
        count(*.room, "rank")
    )]
    HostTooSmall { host: String, ranks: u32, room: u32 },
    #[error("the hosts have no slots for this job")]
    NoSlots,
    #[error("--spares {spares} leaves no host for the ranks: there are only {hosts}")]
    OnlySpares { spares: u32, hosts: usize },
    #[error("--nnodes asks for {}, but only {hosts} can take ranks", count(*.wanted, "host"))]
    TooFewHosts { wanted: u32, hosts: usize },
    #[error("{0} ranks are over the limit of {MAX_RANKS} in one job")]
    TooManyRanks(u64),
    #[error("{name} is not among the hosts that can take ranks; the nearest name is {nearest}")]
    UnknownHost { name: String, nearest: String },
    #[error("--stdin {rank} names no rank: the job has {}, counted from 0", count(*.size, "rank"))]
    NoReader { rank: Rank, size: usize },
}

/// So many more ranks than slots are hardly meant to run at once.
fn hint_at_tasks(ranks: u64, room: u64) -> String {
    let hint = format!(
        "\nto run a program that often, as slots fall free, use --array 1-{ranks} or --tasks"
    );
    if ranks >= room.saturating_mul(4).max(100) { hint } else { String::new() }
}

/// What a job can run out of, and what to do then.
#[derive(Debug, PartialEq, Eq)]
pub struct Scarcity {
    what: &'static str,
    advice: &'static str,
}

const ADD_SLOTS: &str = "ask for fewer ranks, list more slots, or use --oversubscribe";
pub(super) const SLOTS: Scarcity = Scarcity { what: "slots", advice: ADD_SLOTS };
pub(super) const MAX_SLOTS: Scarcity =
    Scarcity { what: "slots", advice: "ask for fewer ranks, or raise max_slots in the hostfile" };
pub(super) const CORES: Scarcity = Scarcity {
    what: "cores",
    advice: "ask for fewer ranks or CPUs, or let ranks share cores with --oversubscribe",
};
pub(super) const GPUS: Scarcity = Scarcity {
    what: "GPUs",
    advice: "ask for fewer ranks or GPUs; a CUDA_VISIBLE_DEVICES that is set limits each host",
};
