//! Which rank runs where. The rules are those of Open MPI's mpirun; docs/hostfiles.md has them.

mod arrangement;
mod rooms;
mod shortfall;

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use rlaunch_wire::Rank;
use rlaunch_wire::cpus::{Binding, Level, Shape};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::job::{JobRequest, MAX_RANKS, Run, Share, Stdin};
use rlaunch_wire::layout::{Demand, HostCount, Layout, Processor};
use rlaunch_wire::pmi;

use self::arrangement::{Arranger, total};
pub(crate) use self::rooms::Rooms;
pub(crate) use self::shortfall::Shortfall;
use crate::text::{count, nearest};

/// A host that may take ranks.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub host: &'a HostSpec,
    pub shape: Shape,
    pub used: Use,
    /// How many of the slots in use have just been given to the job that is being placed.
    placed: u32,
    /// How many count as other jobs', which ranks past the slots keep away from.
    pub(crate) rivals: u32,
}

/// What jobs hold of a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Use {
    pub slots: u32,
    /// Those that ranks are bound to.
    pub cores: u32,
    pub gpus: u32,
}

impl<'a> Offer<'a> {
    pub fn new(host: &'a HostSpec, shape: Shape, used: Use) -> Self {
        Self { host, shape, used, placed: 0, rivals: used.slots }
    }

    fn occupy(&mut self, ranks: u32) {
        self.used.slots += ranks;
        self.placed += ranks;
    }

    /// How many more ranks can have cores and GPUs to themselves, with whichever runs out first.
    fn hardware_limit(&self, layout: &Layout) -> (u32, &'static Scarcity) {
        let strict = layout.binding.filter(Binding::is_strict);
        let free_cores = self.shape.count(Level::Core).saturating_sub(self.used.cores);
        let limits = [
            (strict.map(|binding| binding.ranks_on(free_cores, self.shape)), &CORES),
            (layout.gpus.map(|gpus| gpus.ranks_on(self.shape, self.used.gpus)), &GPUS),
        ];
        let limits = limits
            .map(|(ranks, of)| (ranks.map_or(u32::MAX, |n| n.saturating_sub(self.placed)), of));
        limits[usize::from(limits[1].0 < limits[0].0)]
    }

    /// What `--ppn` or `ppr` comes to here.
    fn ranks_asked(&self, layout: &Layout) -> Option<u32> {
        let per_object = layout.binding.and_then(|binding| {
            Some(binding.ranks_per_object?.saturating_mul(self.shape.count(binding.map_by)))
        });
        let per_processor = layout.one_rank_per.map(|processor| match processor {
            Processor::Gpu => self.shape.gpus,
            Processor::GpuOrCpu if self.shape.gpus > 0 => self.shape.gpus,
            Processor::GpuOrCpu | Processor::Cpu => self.shape.count(Level::HwThread),
        });
        per_object.or(per_processor).or(layout.ranks_per_host)
    }

    /// `selected` is the number of slots that a program asked for here.
    fn slots(&self, layout: &Layout, selected: Option<u32>) -> (Slots, u32) {
        let kind = match self.host.slots {
            Slots::Declared(_) => self.host.slots,
            guess => selected.or(self.ranks_asked(layout)).map_or(guess, Slots::Declared),
        };
        let cores = self.shape.count(Level::Core);
        let fitting = layout.binding.map_or(cores, |binding| binding.ranks_on(cores, self.shape));
        let fitting =
            layout.gpus.map_or(fitting, |gpus| gpus.ranks_on(self.shape, 0).min(fitting)).max(1);
        (kind, kind.count(fitting).min(max_slots(self.host)))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlacementError {
    #[error("not enough {}: {} asked for, with room for {room}\n{}", .of.what, count(*.ranks, "rank"), .of.advice)]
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

/// What a job can run out of, and what to do then.
#[derive(Debug, PartialEq, Eq)]
pub struct Scarcity {
    what: &'static str,
    advice: &'static str,
}

const ADD_SLOTS: &str = "ask for fewer ranks, list more slots, or use --oversubscribe";
const SLOTS: Scarcity = Scarcity { what: "slots", advice: ADD_SLOTS };
const MAX_SLOTS: Scarcity =
    Scarcity { what: "slots", advice: "ask for fewer ranks, or raise max_slots in the hostfile" };
const CORES: Scarcity = Scarcity {
    what: "cores",
    advice: "ask for fewer ranks or CPUs, or let ranks share cores with --oversubscribe",
};
const GPUS: Scarcity = Scarcity {
    what: "GPUs",
    advice: "ask for fewer ranks or GPUs; a CUDA_VISIBLE_DEVICES that is set limits each host",
};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// For each rank, the index of its host among the offers.
    pub hosts: Vec<usize>,
    /// For each program, how many ranks it has.
    pub program_sizes: Vec<u32>,
}

pub fn place_job(job: &JobRequest, offers: &[Offer]) -> Result<Placement, PlacementError> {
    let placement = place(&job.layout, offers)?;
    let size = placement.hosts.len();
    match job.launch.stdin {
        Stdin::Rank(rank) if rank as usize >= size => Err(PlacementError::NoReader { rank, size }),
        _ => Ok(placement),
    }
}

pub(crate) fn place(layout: &Layout, offers: &[Offer]) -> Result<Placement, PlacementError> {
    let mut offers = offers.to_vec();
    // Where other jobs leave room for only some of a host's ranks, there is none.
    for offer in offers.iter_mut().filter(|offer| offer.used.slots > 0) {
        let (slots, used) = (slots(layout, offer), offer.used.slots);
        let room = slots.saturating_sub(used).min(offer.hardware_limit(layout).0);
        if offer.ranks_asked(layout).is_some_and(|asked| asked > room) {
            offer.used.slots = used.max(slots);
        }
    }
    let mut placement = Placement::default();
    let (spares, mut arranger) = (spares(layout, &offers)?, Arranger::new(layout));
    for demand in &layout.demands {
        let mut seats = seats(layout, demand, &offers)?;
        seats.retain(|seat| !spares.contains(&seat.offer));
        let ranks = match demand.ranks {
            Some(ranks) => ranks.into(),
            None => total(&seats, |seat| seat.asked.unwrap_or(seat.slots)),
        };
        let size = placement.hosts.len() as u64 + ranks;
        if ranks == 0 && layout.one_rank_per == Some(Processor::Gpu) {
            return Err(PlacementError::TooLittle { of: &GPUS, ranks: 1, room: 0 });
        } else if ranks == 0 {
            return Err(PlacementError::NoSlots);
        } else if size > MAX_RANKS.into() {
            return Err(PlacementError::TooManyRanks(size));
        }
        for seat in arranger.arrange(demand, &seats, ranks as u32)? {
            placement.hosts.push(seats[seat].offer);
            offers[seats[seat].offer].occupy(1);
        }
        placement.program_sizes.push(ranks as u32);
    }
    Ok(placement)
}

/// The last of the hosts that the job may use.
fn spares(layout: &Layout, offers: &[Offer]) -> Result<BTreeSet<usize>, PlacementError> {
    let (spares, mut usable) = (layout.spares, BTreeSet::new());
    if spares == 0 && layout.host_count.is_none() {
        return Ok(usable);
    }
    for demand in &layout.demands {
        usable.extend(seats(layout, demand, offers)?.iter().map(|seat| seat.offer));
    }
    let hosts = usable.len();
    let used = match (layout.host_count, hosts.saturating_sub(spares as usize)) {
        (Some(HostCount { min, .. }), hosts) if hosts < min as usize => {
            return Err(PlacementError::TooFewHosts { wanted: min, hosts });
        }
        (Some(HostCount { max, .. }), left) => left.min(max as usize),
        (None, 0) => return Err(PlacementError::OnlySpares { spares, hosts }),
        (None, left) => left,
    };
    Ok(usable.into_iter().skip(used).collect())
}

/// The slots that a host has in the eyes of a job.
pub fn slots(layout: &Layout, offer: &Offer) -> u32 {
    offer.slots(layout, None).1
}

fn max_slots(host: &HostSpec) -> u32 {
    host.max_slots.unwrap_or(u32::MAX)
}

/// What one program can have of one host.
#[derive(Debug)]
struct Seat<'a> {
    offer: usize,
    host: &'a HostSpec,
    shape: Shape,
    slots: u32,
    free: u32,
    /// The most ranks that it takes when the free slots of all hosts are not enough.
    limit: u32,
    /// What keeps the limit down, if that is not slots.
    lacks: Option<&'static Scarcity>,
    asked: Option<u32>,
    /// How far other jobs would put one more rank past its slots.
    overload: u32,
}

impl<'a> Seat<'a> {
    /// `selected` is the number of slots that the program asked for on this host.
    fn new(layout: &Layout, offers: &[Offer<'a>], offer: usize, selected: Option<u32>) -> Self {
        let Offer { host, shape, used: Use { slots: used, .. }, .. } = offers[offer];
        let (kind, on_host) = offers[offer].slots(layout, selected);
        let slots = on_host.min(selected.unwrap_or(u32::MAX));
        let free = on_host.saturating_sub(used).min(slots);
        let limit = match kind {
            _ if slots == 0 => 0,
            Slots::Declared(_) if !layout.oversubscribe => free,
            _ if layout.slots_are_limits && !layout.oversubscribe => free,
            _ => max_slots(host).saturating_sub(used),
        };
        let ((most, of), asked) =
            (offers[offer].hardware_limit(layout), offers[offer].ranks_asked(layout));
        let lacks = (most < limit).then_some(of);
        let overload = offers[offer].rivals.saturating_add(1).saturating_sub(on_host);
        let (free, limit) = (free.min(most), limit.min(most));
        Self { offer, host, shape, slots, free, limit, lacks, asked, overload }
    }
}

/// The offers that a program may use, each with the slots that it asked for there.
type Selection = BTreeMap<usize, Option<u32>>;

/// Also returns a name that the program asked for and no offer has.
fn select(demand: &Demand, offers: &[Offer]) -> (Selection, Option<String>) {
    let mut wanted: BTreeMap<_, _> =
        demand.hosts.iter().map(|(name, slots)| (name.to_ascii_lowercase(), *slots)).collect();
    let selection = offers.iter().enumerate().filter_map(|(index, offer)| match demand.hosts[..] {
        [] => Some((index, None)),
        _ => Some((index, wanted.remove(&offer.host.name.to_ascii_lowercase())?)),
    });
    (selection.collect(), wanted.into_keys().next())
}

fn seats<'a>(
    layout: &Layout,
    demand: &Demand,
    offers: &[Offer<'a>],
) -> Result<Vec<Seat<'a>>, PlacementError> {
    let (selection, unknown) = select(demand, offers);
    if let Some(name) = unknown {
        let nearest = nearest(&name, offers.iter().map(|offer| offer.host.name.as_str()));
        let nearest = nearest.ok_or(PlacementError::NoSlots)?.to_owned();
        return Err(PlacementError::UnknownHost { name, nearest });
    }
    let seats = selection.into_iter().map(|(offer, slots)| Seat::new(layout, offers, offer, slots));
    Ok(seats.filter(|seat| seat.slots > 0).collect())
}

impl Placement {
    /// Each host's share, by its index among the offers. Rank 0's host has host index 0.
    pub fn shares(&self) -> BTreeMap<usize, Share> {
        let sizes = (0..).zip(&self.program_sizes);
        let programs = sizes.flat_map(|(program, &size)| iter::repeat_n(program, size as usize));
        let mut shares = BTreeMap::new();
        for ((rank, &host), program) in (0 as Rank..).zip(&self.hosts).zip(programs) {
            let host_index = shares.len() as u32;
            let share = shares.entry(host).or_insert(Share {
                host_index,
                first_local_rank: 0,
                local_size: 0,
                runs: Vec::new(),
            });
            share.local_size += 1;
            match share.runs.last_mut() {
                Some(run) if run.program == program && run.ranks.end == rank => run.ranks.end += 1,
                _ => share.runs.push(Run { program, ranks: rank..rank + 1 }),
            }
        }
        shares
    }

    /// `PMI_process_mapping`: blocks of (first host, host count, ranks per host). If it would be
    /// too long, MPICH works the mapping out by itself.
    pub fn process_mapping(&self, shares: &BTreeMap<usize, Share>) -> Option<String> {
        let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
        for ranks in self.hosts.chunk_by(|a, b| a == b) {
            let host = shares[&ranks[0]].host_index;
            match blocks.last_mut() {
                Some((first, hosts, each)) if (*first + *hosts, *each) == (host, ranks.len()) => {
                    *hosts += 1;
                }
                _ => blocks.push((host, 1, ranks.len())),
            }
        }
        // MPICH repeats the pattern, so ranks that are dealt round need only their first round.
        if blocks.iter().all(|block| *block == blocks[0]) {
            blocks.truncate(1);
        }
        let mut mapping = "(vector".to_owned();
        for (first, hosts, each) in blocks {
            mapping += &format!(",({first},{hosts},{each})");
            if mapping.len() + 1 >= pmi::MAX_VALUE_BYTES {
                return None;
            }
        }
        Some(mapping + ")")
    }
}

#[cfg(test)]
mod tests;
