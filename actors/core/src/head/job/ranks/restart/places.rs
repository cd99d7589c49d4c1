//! Where ranks start again: on their own host if it is up, and otherwise wherever there is room.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::job::Share;
use rlaunch_wire::{JobId, Position, Rank};

use super::elastic;
use crate::head::context::Context;
use crate::head::job::work::RoomWait;
use crate::head::ledger::{Job, Start};
use crate::head::scheduler::{Offers, Usage};
use crate::placement::{Placement, Use};

/// Ranks that have found no room.
pub(super) struct Stranded {
    pub ranks: u32,
    pub wait: RoomWait,
}

impl Stranded {
    fn new(ranks: u32, would_fit_alone: bool) -> Self {
        let wait = if would_fit_alone { RoomWait::ForOtherJobs } else { RoomWait::ForHosts };
        Self { ranks, wait }
    }
}

/// What has become of single ranks that had to leave their hosts.
pub(super) struct Moves {
    pub placed: Vec<(Position, Share)>,
    pub stranded: Option<Stranded>,
}

/// For all the job's ranks.
pub(super) fn place_job(cx: &Context, usage: &Usage, id: JobId) -> Result<Start, Stranded> {
    let job = &cx.ledger.jobs[id];
    let hosts = Offers::new(cx, |host| usage.by_others(id, host));
    let idle_hosts = || Offers::new(cx, |_| Use::default());
    if job.request.layout.is_elastic() {
        return elastic::place(cx, id, hosts).ok_or_else(|| {
            let size = job.start.as_ref().map_or(0, |start| start.size);
            Stranded::new(size, elastic::place(cx, id, idle_hosts()).is_some())
        });
    }
    match place_again(job, &hosts) {
        Ok(placement) => Ok(hosts.start(cx, id, &placement)),
        Err(ranks) => Err(Stranded::new(ranks, place_again(job, &idle_hosts()).is_ok())),
    }
}

/// How many hosts the job would have if it restarted now.
pub(super) fn hosts_at_hand(cx: &Context, usage: &Usage, id: JobId) -> usize {
    place_job(cx, usage, id).map_or(0, |start| start.homes.len())
}

/// Whether this many of the job's ranks could leave the host, and each have a slot.
pub(super) fn can_leave(
    cx: &Context,
    usage: &Usage,
    id: JobId,
    host: Position,
    ranks: usize,
) -> bool {
    let job = &cx.ledger.jobs[id];
    let is_other = |other| other != host && cx.is_up(other);
    if job.request.layout.is_elastic() {
        let others = Offers::of(cx, is_other, |other| usage.by_others(id, other));
        return elastic::place(cx, id, others).is_some();
    }
    let others = Offers::of(cx, is_other, |other| usage.by_all(other));
    let rooms = others.rooms_for(job, |other| usage.by_job(id, other).slots);
    let mut programs = 0..job.request.launch.programs.len();
    programs.all(|program| rooms.free_slots(program) >= ranks as u64)
}

/// The ranks of one program that have lost the same host. They stay together if they can.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    host_index: u32,
    program: usize,
}

/// Fails with the number of ranks that there is no room for.
fn place_again(job: &Job, hosts: &Offers) -> Result<Placement, u32> {
    let mut rooms = hosts.rooms_for(job, |_| 0);
    let offer_at = BTreeMap::from_iter(hosts.positions.iter().copied().zip(0..));
    let size: u32 = job.homes().iter().map(|(_, share)| share.size()).sum();
    let program_sizes = vec![0; job.request.launch.programs.len()];
    let mut placement = Placement { hosts: vec![0; size as usize], program_sizes };

    let mut homeless = BTreeMap::<Group, Vec<Rank>>::new();
    for (position, share) in job.homes() {
        let home = offer_at.get(position).filter(|&&offer| rooms.keep(offer, share.size()));
        for (rank, program) in share.ranks() {
            placement.program_sizes[program] += 1;
            if let Some(&offer) = home {
                placement.hosts[rank as usize] = offer;
            } else {
                let group = Group { host_index: share.host_index, program };
                homeless.entry(group).or_default().push(rank);
            }
        }
    }

    let mut stranded = 0;
    for (group, mut ranks) in homeless {
        while !ranks.is_empty()
            && let Some((offer, taken)) = rooms.take(group.program, ranks.len() as u32)
        {
            for rank in ranks.drain(..taken as usize) {
                placement.hosts[rank as usize] = offer;
            }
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
) -> Moves {
    let job = &cx.ledger.jobs[id];
    let share_of = |rank| &job.restarts.reruns[&rank].share;
    let program_of = |rank| share_of(rank).runs[0].program as usize;
    let own_slots = |host| usage.by_job(id, host).slots;

    let hosts = Offers::new(cx, |host| usage.by_all(host));
    let mut rooms = hosts.rooms_for(job, own_slots);
    let mut neighbours = neighbours(job);
    let mut full_programs = BTreeSet::new();
    let mut placed = Vec::new();
    for rank in std::mem::take(ranks) {
        let program = program_of(rank);
        if !full_programs.contains(&program)
            && let Some((offer, _)) = rooms.take(program, 1)
        {
            let host = hosts.positions[offer];
            let share = share_of(rank);
            let here = neighbours.entry(host).or_insert_with(|| Neighbours::none_yet(share));
            placed.push((host, here.admit(share)));
        } else {
            full_programs.insert(program);
            ranks.insert(rank);
        }
    }

    let stranded = ranks.first().map(|&first| {
        let alone = Offers::new(cx, |host| usage.by_job(id, host));
        let would_fit_alone = alone.rooms_for(job, own_slots).take(program_of(first), 1).is_some();
        Stranded::new(ranks.len() as u32, would_fit_alone)
    });
    Moves { placed, stranded }
}

/// A job's ranks on one host.
struct Neighbours {
    host_index: u32,
    local_size: u32,
    local_ranks: BTreeSet<u32>,
}

fn neighbours(job: &Job) -> BTreeMap<Position, Neighbours> {
    let running = job.own_parts().map(|(id, part)| (id.position, &part.share));
    let waiting = job.restarts.reruns.values().map(|rerun| (rerun.last.position, &rerun.share));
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

    /// The share that one rank has here. A rank often picks its GPU by its local rank, so it keeps
    /// that unless another has it.
    fn admit(&mut self, share: &Share) -> Share {
        let own = share.first_local_rank;
        let is_free = |local_rank: &u32| !self.local_ranks.contains(local_rank);
        let local_rank = if own < self.local_size && is_free(&own) {
            own
        } else {
            (0..).find(is_free).unwrap_or_default()
        };
        self.local_ranks.insert(local_rank);
        self.local_size = self.local_size.max(local_rank + 1);
        Share {
            host_index: self.host_index,
            first_local_rank: local_rank,
            local_size: self.local_size,
            runs: share.runs.clone(),
        }
    }
}
