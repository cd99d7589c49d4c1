//! What the head says about spawns.

use std::fmt::Display;

use rlaunch_wire::Rank;

use crate::text::count;

pub fn spawned(parent: Rank, ranks: u32) -> String {
    format!("rank {parent} spawned {}", count(ranks, "rank"))
}

pub fn spawn_refused(parent: Rank, why: impl Display) -> String {
    format!("rank {parent} could not spawn: {why}")
}
