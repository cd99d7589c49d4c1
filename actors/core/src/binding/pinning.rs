//! Turns a fixed pattern into the CPUs of a host's ranks.

use std::collections::BTreeMap;

use rlaunch_wire::Rank;
use rlaunch_wire::cpus::{CpuList, CpuRange, DomainOrder, DomainSize, Level, Objects, Pinning};
use rlaunch_wire::job::Share;

use super::hardware::{Cpus, Hardware};

/// The CPUs of those of the share's ranks that are bound, or what the host lacks.
pub fn pin(hardware: &Hardware, pinning: &Pinning, share: &Share) -> Result<Vec<Cpus>, String> {
    let ranks = share.ranks().map(|(rank, _)| rank);
    let local_ranks = (share.first_local_rank..).take(share.size() as usize);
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
            let objects = [step, width].map(|objects| hardware.split(objects.level));
            let counts = [step, width].map(|objects| objects.count as usize);
            Ok(local_ranks.map(|rank| stride(&objects, counts, rank as usize)).collect())
        }
        Pinning::Domains(size, order) => {
            let domains = domains(hardware, size, order, share.local_size as usize);
            Ok(local_ranks.map(|rank| domains[rank as usize % domains.len()].clone()).collect())
        }
    }
}

fn resolve(hardware: &Hardware, list: &CpuList) -> Result<Cpus, String> {
    let mut cpus = Cpus::new();
    for range in list {
        let found = select(hardware, range);
        if found.is_empty() {
            let noun = range.level.map_or("CPU".to_owned(), |level| level.to_string());
            let socket = range.sockets.as_ref().map(|all| format!(" of socket {}", all.start()));
            return Err(format!(
                "cannot bind a rank to {noun} {}{}: the job has only {}\nlist others, or bind to none",
                range.numbers.start(),
                socket.unwrap_or_default(),
                hardware.describe(&hardware.cpus().collect())
            ));
        }
        cpus.extend(found);
    }
    Ok(cpus)
}

fn select(hardware: &Hardware, CpuRange { level, sockets, numbers }: &CpuRange) -> Vec<u32> {
    if level.is_none() {
        return hardware.cpus().filter(|cpu| numbers.contains(cpu)).collect();
    }
    let (objects, mut found) = (hardware.split(*level), Vec::new());
    for (number, group) in (0..).zip(hardware.split(sockets.as_ref().map(|_| Level::Socket))) {
        if sockets.as_ref().is_none_or(|sockets| sockets.contains(&number)) {
            let inside = (0..).zip(objects.iter().filter(|cpus| group.contains(&cpus[0])));
            found.extend(inside.filter(|(n, _)| numbers.contains(n)).flat_map(|(_, cpus)| cpus));
        }
    }
    found
}

/// Both arrays have the step's first, and then the width's.
fn stride([steps, widths]: &[Vec<Vec<u32>>; 2], [step, width]: [usize; 2], rank: usize) -> Cpus {
    let period = (1..).find(|n| n * step % steps.len() == 0).unwrap_or(1);
    let own = steps.iter().cycle().skip(rank * step % steps.len()).take(step.min(steps.len()));
    let own = Vec::from_iter(own.flatten().copied());
    let threads = widths[0].len() * width;
    let is_narrower = threads < own.len();
    let first = own[if is_narrower { rank / period * threads % own.len() } else { 0 }];
    let objects = widths
        .iter()
        .filter(|cpus| !is_narrower || cpus.iter().any(|cpu| own.contains(cpu)))
        .cycle();
    let from_first = objects.take(2 * widths.len()).skip_while(|cpus| !cpus.contains(&first));
    from_first.take(width.min(widths.len())).flatten().copied().chain([first]).collect()
}

/// In the order in which ranks take them.
fn domains(hardware: &Hardware, size: DomainSize, order: DomainOrder, ranks: usize) -> Vec<Cpus> {
    let mut domains = match size {
        DomainSize::EvenShare => divide(hardware, &hardware.in_order(), Level::ALL, ranks),
        DomainSize::Fixed(Objects { level, count }) => {
            let objects = hardware.split(level);
            objects.chunks_exact(objects.len().min(count as usize)).map(<[_]>::concat).collect()
        }
    };
    match order {
        DomainOrder::Compact => {}
        DomainOrder::Kernel => domains.sort_unstable(),
        DomainOrder::Scatter => {
            Level::ALL[1..].iter().for_each(|&level| interleave(hardware, level, &mut domains))
        }
        DomainOrder::Bunch if domains.len() <= ranks => {}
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
    let Some((&level, smaller)) = levels.split_last().filter(|_| ranks > 1) else {
        return vec![cpus.to_vec(); ranks];
    };
    let (mut domains, mut passed) = (Vec::<Vec<u32>>::new(), 0);
    for object in cpus.chunk_by(|&a, &b| hardware.object(level, a) == hardware.object(level, b)) {
        passed += object.len();
        match ((passed * ranks).div_ceil(cpus.len()) - domains.len(), domains.last_mut()) {
            (0, Some(last)) => last.extend(object),
            (own, _) => domains.extend(divide(hardware, object, smaller, own)),
        }
    }
    domains
}

/// Takes one domain from each object in turn.
fn interleave(hardware: &Hardware, level: Level, domains: &mut [Vec<u32>]) {
    let mut rounds = BTreeMap::new();
    domains.sort_by_cached_key(|domain| {
        let round = rounds.entry(hardware.object(level, domain[0])).or_insert(0);
        *round += 1;
        *round
    });
}
