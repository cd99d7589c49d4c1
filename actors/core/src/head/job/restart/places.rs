//! Where ranks start again: on their own host if it is up, and otherwise wherever there is room.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::job::Share;
use rlaunch_wire::{JobId, Position, Rank};

use super::elastic;
use crate::head::context::Context;
use crate::head::ledger::{Job, Start};
use crate::head::scheduler::{Offers, Usage};
use crate::placement::{Placement, Rooms, Use};

/// Ranks that found no room.
pub(super) struct Stranded {
    pub ranks: u32,
    /// There would be room if other jobs made way.
    pub is_crowded_out: bool,
}

/// A job's ranks on one host.
struct Neighbours {
    host_index: u32,
    local_size: u32,
    local_ranks: BTreeSet<u32>,
}

/// For all the job's ranks.
pub(super) fn place_job(cx: &Context, usage: &Usage, id: JobId) -> Result<Start, Stranded> {
    let (job, hosts) = (&cx.ledger.jobs[id], Offers::new(cx, |host| usage.by_others(id, host)));
    if job.request.layout.is_elastic() {
        return elastic::place(cx, id, hosts).ok_or_else(|| Stranded {
            ranks: job.start.as_ref().map_or(0, |start| start.size),
            is_crowded_out: elastic::place(cx, id, Offers::new(cx, |_| Use::default())).is_some(),
        });
    }
    match place_again(job, &hosts) {
        Ok(placement) => Ok(hosts.start(cx, id, &placement)),
        Err(ranks) => {
            let is_crowded_out = place_again(job, &Offers::new(cx, |_| Use::default())).is_ok();
            Err(Stranded { ranks, is_crowded_out })
        }
    }
}

/// How many hosts the job would have if it restarted now.
pub fn hosts_at_hand(cx: &Context, usage: &Usage, id: JobId) -> usize {
    place_job(cx, usage, id).map_or(0, |start| start.homes.len())
}

/// Whether this many of the job's ranks could leave the host, and each have a slot.
pub fn can_leave(cx: &Context, usage: &Usage, id: JobId, host: Position, ranks: usize) -> bool {
    let (job, is_other) = (&cx.ledger.jobs[id], |other| other != host && cx.is_up(other));
    if job.request.layout.is_elastic() {
        let others = Offers::of(cx, is_other, |other| usage.by_others(id, other));
        return elastic::place(cx, id, others).is_some();
    }
    let others = Offers::of(cx, is_other, |other| usage.by_all(other));
    let rooms = rooms(job, &others, |other| usage.by_job(id, other).slots);
    (0..job.request.launch.programs.len()).all(|program| rooms.free_slots(program) >= ranks as u64)
}

/// Fails with the number of ranks that there is no room for.
fn place_again(job: &Job, hosts: &Offers) -> Result<Placement, u32> {
    let homes = job.start.as_ref().map_or(&[][..], |start| &start.homes);
    let mut rooms = rooms(job, hosts, |_| 0);
    let offer_at = BTreeMap::from_iter(hosts.positions.iter().copied().zip(0..));
    let size: u32 = homes.iter().map(|(_, share)| share.size()).sum();
    let program_sizes = vec![0; job.request.launch.programs.len()];
    let mut placement = Placement { hosts: vec![0; size as usize], program_sizes };
    let mut homeless = BTreeMap::<_, Vec<Rank>>::new();
    for (position, share) in homes {
        let home = offer_at.get(position).filter(|&&offer| rooms.keep(offer, share.size()));
        for (rank, program) in share.ranks() {
            placement.program_sizes[program] += 1;
            match home {
                Some(&offer) => placement.hosts[rank as usize] = offer,
                None => homeless.entry((share.host_index, program)).or_default().push(rank),
            }
        }
    }
    let mut stranded = 0;
    for ((_, program), mut ranks) in homeless {
        while !ranks.is_empty()
            && let Some((offer, taken)) = rooms.take(program, ranks.len() as u32)
        {
            ranks.drain(..taken as usize).for_each(|rank| placement.hosts[rank as usize] = offer);
        }
        stranded += ranks.len() as u32;
    }
    if stranded == 0 { Ok(placement) } else { Err(stranded) }
}

/// For single ranks whose own host cannot have them. Those that get a place leave `ranks`.
pub(super) fn move_ranks(
    cx: &Context,
    usage: &Usage,
    id: JobId,
    ranks: &mut BTreeSet<Rank>,
) -> (Vec<(Position, Share)>, Option<Stranded>) {
    let (job, hosts) = (&cx.ledger.jobs[id], Offers::new(cx, |host| usage.by_all(host)));
    let own_slots = |host| usage.by_job(id, host).slots;
    let program_of = |rank| job.reruns[&rank].share.runs[0].program as usize;
    let (mut free, mut neighbours) = (rooms(job, &hosts, own_slots), neighbours(job));
    let (mut placed, mut full) = (Vec::new(), BTreeSet::new());
    ranks.retain(|&rank| {
        let program = Some(program_of(rank)).filter(|program| !full.contains(program));
        let Some((offer, _)) = program.and_then(|program| free.take(program, 1)) else {
            full.extend(program);
            return true;
        };
        let host = hosts.positions[offer];
        placed.push((host, move_in(&job.reruns[&rank].share, host, &mut neighbours)));
        false
    });
    let stranded = ranks.first().map(|&first| {
        let alone = Offers::new(cx, |host| usage.by_job(id, host));
        let is_crowded_out = rooms(job, &alone, own_slots).take(program_of(first), 1).is_some();
        Stranded { ranks: ranks.len() as u32, is_crowded_out }
    });
    (placed, stranded)
}

pub fn rooms<'a>(
    job: &'a Job,
    hosts: &Offers<'a>,
    own_slots: impl Fn(Position) -> u32,
) -> Rooms<'a> {
    let Offers { positions, offers } = hosts;
    let latecomers =
        Vec::from_iter((0..positions.len()).filter(|&at| positions[at].0 >= job.hosts_end));
    let own = positions.iter().copied().map(own_slots).collect();
    Rooms::new(&job.request.layout, offers.clone(), own, &latecomers)
}

fn neighbours(job: &Job) -> BTreeMap<Position, Neighbours> {
    let own = job.parts.iter().filter(|(id, _)| job.added_world(id.attempt).is_none());
    let running = own.map(|(id, part)| (id.position, &part.share));
    let waiting = job.reruns.values().map(|rerun| (rerun.last.position, &rerun.share));
    let mut all = BTreeMap::new();
    for (position, share) in running.chain(waiting) {
        let here = all.entry(position).or_insert_with(|| Neighbours::none_yet(share));
        here.local_size = here.local_size.max(share.local_size);
        here.local_ranks.extend(share.first_local_rank..share.first_local_rank + share.size());
    }
    all
}

impl Neighbours {
    fn none_yet(share: &Share) -> Self {
        Self {
            host_index: share.host_index,
            local_size: share.local_size,
            local_ranks: BTreeSet::new(),
        }
    }
}

/// A rank often picks its GPU by its local rank, so it keeps that unless another has it there.
fn move_in(share: &Share, position: Position, all: &mut BTreeMap<Position, Neighbours>) -> Share {
    let here = all.entry(position).or_insert_with(|| Neighbours::none_yet(share));
    let mut choices =
        [share.first_local_rank].into_iter().filter(|&own| own < here.local_size).chain(0..);
    let first_local_rank =
        choices.find(|&local| here.local_ranks.insert(local)).unwrap_or_default();
    here.local_size = here.local_size.max(first_local_rank + 1);
    let Neighbours { host_index, local_size, .. } = *here;
    Share { host_index, first_local_rank, local_size, runs: share.runs.clone() }
}
