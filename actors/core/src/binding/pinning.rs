//! Turns a fixed pattern into the CPUs of a host's ranks.

use std::collections::BTreeMap;

use rlaunch_wire::Rank;
use rlaunch_wire::cpus::{CpuList, CpuRange, DomainOrder, DomainSize, Level, Objects, Pinning};
use rlaunch_wire::job::Share;

use super::hardware::{CpuLocation, Cpus, Hardware};

/// A pattern names CPUs of which the job has none on this host.
#[derive(Debug)]
pub struct MissingCpus {
    pub wanted: CpuRange,
    pub available: CpuLocation,
}

/// The CPUs of those of the share's ranks that are bound.
pub fn pin(
    hardware: &Hardware,
    pinning: &Pinning,
    share: &Share,
) -> Result<Vec<Cpus>, MissingCpus> {
    let ranks = share.ranks().map(|(rank, _)| rank);
    let local_ranks = share.first_local_rank..share.first_local_rank + share.size();
    let in_turn =
        |lists: &[CpuList], turn: Rank| resolve(hardware, &lists[turn as usize % lists.len()]);
    match *pinning {
        Pinning::ByRank(ref lists) => ranks.map(|rank| in_turn(lists, rank)).collect(),
        Pinning::ByLocalRank(ref lists) => local_ranks.map(|rank| in_turn(lists, rank)).collect(),
        Pinning::FirstLocalRanks(ref lists) => {
            let listed = local_ranks.map_while(|rank| lists.get(rank as usize));
            listed.map(|list| resolve(hardware, list)).collect()
        }
        Pinning::Strided { step, width } => {
            let stride = Stride::new(hardware, step, width);
            Ok(local_ranks.map(|rank| stride.cpus_of(rank as usize)).collect())
        }
        Pinning::Domains { size, order } => {
            let domains = domains(hardware, size, order, share.local_size as usize);
            Ok(local_ranks.map(|rank| domains[rank as usize % domains.len()].clone()).collect())
        }
    }
}

fn resolve(hardware: &Hardware, list: &CpuList) -> Result<Cpus, MissingCpus> {
    let mut cpus = Cpus::new();
    for range in list {
        let found = select(hardware, range);
        if found.is_empty() {
            let available = hardware.locate(&hardware.cpus().collect());
            return Err(MissingCpus { wanted: range.clone(), available });
        }
        cpus.extend(found);
    }
    Ok(cpus)
}

fn select(hardware: &Hardware, range: &CpuRange) -> Vec<u32> {
    let CpuRange { level, sockets, numbers } = range;
    if level.is_none() {
        return hardware.cpus().filter(|cpu| numbers.contains(cpu)).collect();
    }

    // Objects are numbered within each socket if the range names sockets, and else within the host.
    let groups = hardware.split(sockets.is_some().then_some(Level::Socket));
    let objects = hardware.split(*level);
    let mut found = Vec::new();
    for (socket, group) in (0..).zip(groups) {
        if sockets.as_ref().is_some_and(|sockets| !sockets.contains(&socket)) {
            continue;
        }
        let inside = objects.iter().filter(|object| group.contains(&object[0]));
        for (number, object) in (0..).zip(inside) {
            if numbers.contains(&number) {
                found.extend(object);
            }
        }
    }
    found
}

/// Each rank begins `step` objects after the last, and is bound to `width` objects, which may be of
/// another level.
struct Stride {
    step: usize,
    /// The CPUs of each object of the step's level.
    step_objects: Vec<Vec<u32>>,
    width: usize,
    /// The CPUs of each object of the width's level.
    width_objects: Vec<Vec<u32>>,
}

impl Stride {
    fn new(hardware: &Hardware, step: Objects, width: Objects) -> Self {
        Self {
            step: step.count as usize,
            step_objects: hardware.split(step.level),
            width: width.count as usize,
            width_objects: hardware.split(width.level),
        }
    }

    fn cpus_of(&self, local_rank: usize) -> Cpus {
        let stepped_on = self.stepped_on(local_rank);
        let width_in_cpus = self.width_objects[0].len() * self.width;

        // Ranks that are narrower than the step stay inside it, and move on within it at each lap.
        let mut objects = Vec::from_iter(&self.width_objects);
        let mut first_cpu = stepped_on[0];
        if width_in_cpus < stepped_on.len() {
            objects.retain(|object| object.iter().any(|cpu| stepped_on.contains(cpu)));
            let lap = local_rank / self.ranks_per_lap();
            first_cpu = stepped_on[lap * width_in_cpus % stepped_on.len()];
        }

        let first_object = objects.iter().position(|object| object.contains(&first_cpu));
        let from_first = objects.iter().cycle().skip(first_object.unwrap_or_default());
        let mut cpus = Cpus::from([first_cpu]);
        for &object in from_first.take(self.width.min(objects.len())) {
            cpus.extend(object);
        }
        cpus
    }

    /// The CPUs from where this rank begins to where the next does.
    fn stepped_on(&self, local_rank: usize) -> Vec<u32> {
        let count = self.step_objects.len();
        let from_first = self.step_objects.iter().cycle().skip(local_rank * self.step % count);
        from_first.take(self.step.min(count)).flatten().copied().collect()
    }

    /// After this many ranks, one begins at the first object again.
    fn ranks_per_lap(&self) -> usize {
        let count = self.step_objects.len();
        (1..count).find(|ranks| (ranks * self.step).is_multiple_of(count)).unwrap_or(count)
    }
}

/// Intel MPI's domains, in the order in which ranks take them.
fn domains(hardware: &Hardware, size: DomainSize, order: DomainOrder, ranks: usize) -> Vec<Cpus> {
    let mut domains = match size {
        DomainSize::EvenShare => divide(hardware, &hardware.in_order(), Level::ALL, ranks),
        DomainSize::Fixed(Objects { level, count }) => {
            let objects = hardware.split(level);
            let objects_each = objects.len().min(count as usize);
            objects.chunks_exact(objects_each).map(|objects| objects.concat()).collect()
        }
    };
    match order {
        DomainOrder::Compact => {}
        DomainOrder::Kernel => domains.sort_unstable(),
        DomainOrder::Scatter => {
            for &level in &Level::ALL[1..] {
                interleave(hardware, level, &mut domains);
            }
        }
        DomainOrder::Bunch if domains.len() <= ranks => {}
        // The ranks get the domains that scattering would give them, but in compact order.
        DomainOrder::Bunch => {
            let mut spread = domains.clone();
            interleave(hardware, Level::Numa, &mut spread);
            interleave(hardware, Level::Socket, &mut spread);
            domains.retain(|domain| spread[..ranks].contains(domain));
        }
    }
    domains.into_iter().map(Cpus::from_iter).collect()
}

/// Shares the ranks out among the largest objects by their size, and so on downwards. An object that
/// gets none goes to the last rank before it.
fn divide(hardware: &Hardware, cpus: &[u32], levels: &[Level], ranks: usize) -> Vec<Vec<u32>> {
    let (level, lower_levels) = match levels.split_last() {
        Some((&level, lower_levels)) if ranks > 1 => (level, lower_levels),
        _ => return vec![cpus.to_vec(); ranks],
    };

    let mut domains = Vec::<Vec<u32>>::new();
    let mut cpus_so_far = 0;
    for object in cpus.chunk_by(|&a, &b| hardware.object(level, a) == hardware.object(level, b)) {
        cpus_so_far += object.len();
        let ranks_so_far = (cpus_so_far * ranks).div_ceil(cpus.len());
        let ranks_here = ranks_so_far - domains.len();
        match domains.last_mut() {
            Some(last) if ranks_here == 0 => last.extend(object),
            _ => domains.extend(divide(hardware, object, lower_levels, ranks_here)),
        }
    }
    domains
}

/// Reorders the domains so as to take one from each object in turn.
fn interleave(hardware: &Hardware, level: Level, domains: &mut [Vec<u32>]) {
    let mut seen_in_object = BTreeMap::new();
    // The key is made once for each domain, in their present order.
    domains.sort_by_cached_key(|domain| {
        let seen = seen_in_object.entry(hardware.object(level, domain[0])).or_insert(0);
        *seen += 1;
        *seen
    });
}
