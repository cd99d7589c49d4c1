//! The first two machines are those of util-linux's recordings `x86_64-epyc_7451` and `x86_64-64cpu`.

use rlaunch_wire::cpus::{Binding, Level};

use super::*;
use crate::text::ranges_of;

fn machine(allowed: impl IntoIterator<Item = u32>, object: fn(Level, u32) -> u32) -> Hardware {
    let alike = |level, cpu| (0..128).filter(|&c| object(level, c) == object(level, cpu)).collect();
    Hardware::discover(&allowed.into_iter().collect(), alike)
}

/// Two sockets of 24 cores, with 8 NUMA nodes. CPU n + 48 is the second thread of CPU n.
fn epyc_7451(allowed: impl IntoIterator<Item = u32>) -> Hardware {
    machine(allowed, |level, cpu| match level {
        Level::HwThread => cpu,
        Level::Core => cpu % 48,
        Level::L3Cache => cpu % 48 / 3,
        Level::Numa => cpu % 48 / 6,
        Level::Socket => cpu % 48 / 24,
    })
}

/// Four sockets of 8 cores, numbered round the sockets. A NUMA node has every other socket.
fn xeon_x7550() -> Hardware {
    machine(0..64, |level, cpu| match level {
        Level::HwThread => cpu,
        Level::Core => cpu % 32,
        Level::L3Cache | Level::Socket => cpu % 4,
        Level::Numa => cpu % 2,
    })
}

fn by(map_by: Level, bind_to: Level) -> Binding {
    Binding { map_by, bind_to: Some(bind_to), ..Binding::BY_CORE }
}

fn spell(hardware: &Hardware, binding: Binding, ranks: u32, taken: &[u32]) -> String {
    let places = assign(hardware, &binding, 0..ranks, &taken.iter().copied().collect());
    Vec::from_iter(places.iter().map(|place| ranges_of(&place.bound))).join(" ")
}

#[test]
fn ranks_are_dealt_round_the_objects_and_bound_as_asked() {
    use Level::*;
    let epyc = epyc_7451(0..96);
    assert_eq!(epyc.shape(0).objects, [96, 48, 16, 8, 2]);
    for (binding, expected) in [
        (by(Core, Core), "0,48 1,49 2,50"),
        (by(HwThread, HwThread), "0 48 1"),
        (by(Core, HwThread), "0 1 2"),
        (by(Socket, Core), "0,48 24,72 1,49"),
        (by(Socket, Socket), "0-23,48-71 24-47,72-95 0-23,48-71"),
        (by(Numa, Numa), "0-5,48-53 6-11,54-59 12-17,60-65"),
        (by(Numa, L3Cache), "0-2,48-50 6-8,54-56 12-14,60-62"),
        (Binding { ranks_per_object: Some(2), ..by(Socket, Core) }, "0,48 1,49 24,72"),
        (Binding { cpus_per_rank: 4, ..by(Core, Core) }, "0-3,48-51 4-7,52-55 8-11,56-59"),
        (Binding { cpus_per_rank: 2, ..by(Socket, Core) }, "0-1,48-49 24-25,72-73 2-3,50-51"),
    ] {
        assert_eq!(spell(&epyc, binding, 3, &[]), expected, "{binding:?}");
    }
}

#[test]
fn neighbours_are_found_however_the_cpus_are_numbered() {
    let xeon = xeon_x7550();
    let pairs = Binding { cpus_per_rank: 2, ..by(Level::Core, Level::Core) };
    assert_eq!(spell(&xeon, pairs, 2, &[]), "0,4,32,36 8,12,40,44");
    assert_eq!(spell(&xeon, by(Level::Socket, Level::Core), 5, &[]), "0,32 1,33 2,34 3,35 4,36");
    assert_eq!(spell(&xeon, by(Level::Numa, Level::Core), 4, &[]), "0,32 1,33 4,36 5,37");
    assert_eq!(xeon.describe(&[1, 5, 33].into()), "socket 1, cores 8-9 (CPUs 1,5,33)");
}

#[test]
fn holes_are_left_out_and_a_small_socket_fills_up() {
    let epyc = epyc_7451([2, 3, 7, 30, 50, 78]);
    assert_eq!(epyc.shape(0).objects, [6, 4, 4, 3, 2]);
    assert_eq!(spell(&epyc, by(Level::Socket, Level::Core), 4, &[]), "2,50 30,78 3 7");
    assert_eq!(spell(&epyc, by(Level::Socket, Level::Socket), 2, &[]), "2-3,7,50 30,78");
}

#[test]
fn other_jobs_cores_are_avoided_and_then_shared() {
    let epyc = epyc_7451([0, 1, 2, 48, 49, 50]);
    assert_eq!(spell(&epyc, by(Level::HwThread, Level::HwThread), 5, &[0]), "1 49 2 50 48");
    assert_eq!(spell(&epyc, by(Level::Core, Level::Socket), 1, &[0, 48]), "1-2,49-50");
    let places = assign(&epyc, &by(Level::Core, Level::Core), 0..3, &[48].into());
    assert_eq!(Vec::from_iter(places.iter().map(|place| place.is_shared)), [false, false, true]);
}

#[test]
fn what_the_head_counts_on_fits_without_sharing() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let epyc = epyc_7451([0].into_iter().chain((1..96).filter(|_| rng.u8(..4) > 0)));
        let shape = epyc.shape(0);
        let mut taken = Cpus::new();
        let mut free = shape.count(Level::Core);
        for _ in 0..4 {
            let map_by = Level::ALL[rng.usize(1..5)];
            let bind_to = Level::ALL[rng.usize(1..5)];
            let binding = Binding { cpus_per_rank: rng.u32(1..8), ..by(map_by, bind_to) };
            let ranks = rng.u32(..=binding.ranks_on(free, shape));
            let others = taken.clone();
            for Place { held, bound, is_shared, .. } in assign(&epyc, &binding, 0..ranks, &others) {
                assert!(!is_shared && bound.is_disjoint(&others), "seed {seed}");
                assert!(bound.is_superset(&held) && held.iter().all(|&cpu| taken.insert(cpu)));
            }
            free -= binding.cores_held_by(ranks, shape);
        }
    }
}

#[test]
fn a_rank_that_starts_again_alone_returns_to_its_socket() {
    let one_each = Binding { ranks_per_object: Some(1), ..by(Level::Socket, Level::Core) };
    assert_eq!(
        assign(&epyc_7451(0..96), &one_each, 1..2, &[0, 48].into())[0].bound,
        [24, 72].into()
    );
}
