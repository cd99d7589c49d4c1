use rlaunch_wire::cpus::Shape;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::layout::Demand;

use super::*;
use crate::placement::Use;

/// Eight cores, two GPUs and 64 bytes.
const SHAPE: Shape = Shape { objects: [8, 8, 1, 1, 1], gpus: 2, memory_bytes: 64 };

fn layout(at_once: Option<u32>, per_host: Option<u32>) -> Layout {
    let demands = vec![Demand { ranks: at_once, ..Demand::default() }];
    Layout { demands, ranks_per_host: per_host, ..Layout::default() }
}

fn hosts(slots: &[Slots]) -> Vec<HostSpec> {
    slots
        .iter()
        .zip(1..)
        .map(|(&slots, number)| HostSpec::new(format!("h{number}"), slots))
        .collect()
}

/// Takes what is granted, and returns whether anything was.
fn grow(layout: &Layout, offers: &[Offer], wanted: &[Resources], held: &mut [Holding]) -> bool {
    let grants = TaskHosts::new(layout, offers, &[]).grants(wanted, |offer| held[offer]);
    for &Grant { offer, resources, at_once } in &grants {
        held[offer] = Holding { resources, at_once, ..held[offer] };
    }
    !grants.is_empty()
}

/// The slots that a list of tasks with these numbers of CPUs gets of each idle host.
fn slots_granted(layout: &Layout, slots: &[Slots], cpus: &[u32]) -> Vec<u32> {
    let hosts = hosts(slots);
    let offers = Vec::from_iter(hosts.iter().map(|host| Offer::new(host, SHAPE, Use::default())));
    let wanted = Vec::from_iter(cpus.iter().copied().map(Resources::slots));
    let mut held = vec![Holding::default(); hosts.len()];
    grow(layout, &offers, &wanted, &mut held);
    held.iter().map(|holding| holding.resources.slots).collect()
}

#[test]
fn a_list_gets_the_slots_that_its_tasks_can_fill() {
    use Slots::*;
    let free = layout(None, None);
    assert_eq!(slots_granted(&free, &[Declared(12), PerCore, One], &[1]), [12, 8, 1]);
    assert_eq!(slots_granted(&free, &[Declared(12), Declared(4), One], &[5]), [10, 0, 5]);
    assert_eq!(slots_granted(&free, &[Declared(12), Declared(4)], &[1, 5]), [12, 4]);
    assert_eq!(slots_granted(&free, &[Declared(32), PerCore], &[16]), [32, 0]);
}

#[test]
fn n_and_ppn_count_tasks_and_go_past_only_slots_that_are_a_guess() {
    use Slots::*;
    let both = [Declared(8), PerCore];
    assert_eq!(slots_granted(&layout(Some(3), None), &both, &[2]), [4, 2]);
    assert_eq!(slots_granted(&layout(Some(100), None), &both, &[1]), [8, 92]);
    assert_eq!(slots_granted(&layout(Some(100), None), &[Declared(8)], &[1]), [8]);
    assert_eq!(slots_granted(&layout(None, Some(5)), &both, &[2]), [8, 10]);
    assert_eq!(slots_granted(&layout(Some(1), None), &[Declared(2), One], &[1, 4]), [0, 4]);
}

#[test]
fn tasks_that_wait_get_their_room_beside_those_that_are_finishing() {
    let hosts = hosts(&[Slots::Declared(8), Slots::Declared(8)]);
    let offers = Vec::from_iter(hosts.iter().map(|host| Offer::new(host, SHAPE, Use::default())));
    let size = |slots, memory_bytes| Resources { slots, gpus: 0, memory_bytes };
    let granted = |at_once, finishing| {
        let first = Holding { resources: finishing, finishing, ..Holding::default() };
        let mut held = [first, Holding::default()];
        grow(&layout(at_once, None), &offers, &[size(1, 1)], &mut held);
        held.map(|holding| holding.resources)
    };
    assert_eq!(granted(None, size(2, 32)), [size(8, 38), size(8, 8)]);
    assert_eq!(granted(Some(3), size(8, 0)), [size(8, 0), size(3, 3)]);
}

#[test]
fn a_task_that_no_host_could_take_is_refused_for_what_it_lacks() {
    let hosts = hosts(&[Slots::Declared(16), Slots::PerCore]);
    let small = Shape { gpus: 0, ..SHAPE };
    let offers = [
        Offer::new(&hosts[0], small, Use::default()),
        Offer::new(&hosts[1], SHAPE, Use::default()),
    ];
    let check = |slots, gpus, memory_bytes| {
        let mut layout = layout(None, None);
        layout.tasks.largest =
            vec![SizedTask { task: 7, size: Resources { slots, gpus, memory_bytes } }];
        check_tasks(&layout, &offers).map_err(|error| error.to_string())
    };
    assert_eq!(check(16, 0, 64), Ok(()));
    assert_eq!(check(8, 2, 64), Ok(()));
    for (refusal, expected) in [
        (check(17, 0, 0), "task 7 needs 17 CPUs, but no host has more than 16 slots"),
        (check(1, 3, 0), "task 7 needs 1 CPU and 3 GPUs, but no host has more than 2 GPUs"),
        (
            check(1, 0, 3 << 29),
            "task 7 needs 1 CPU and 1.5G of memory, but no host has more than 64 bytes",
        ),
        (check(9, 1, 0), "task 7 needs 9 CPUs and 1 GPU, but no one host has all of that"),
    ] {
        assert_eq!(refusal.unwrap_err().lines().next(), Some(expected));
    }
}

#[test]
fn grants_overfill_nothing_come_to_rest_and_are_all_of_use() {
    for seed in 0..5000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut kind =
            || [Slots::Declared(rng.u32(..12)), Slots::PerCore, Slots::One][rng.usize(..3)];
        let hosts = hosts(&[kind(), kind(), kind()]);
        let mut offers = Vec::new();
        for host in &hosts {
            let used = Use {
                slots: rng.u32(..6),
                gpus: rng.u32(..3),
                memory_bytes: rng.u64(..40),
                cores: 0,
            };
            offers.push(Offer::new(host, SHAPE, if rng.bool() { used } else { Use::default() }));
        }
        let mut size = || Resources {
            slots: rng.u32(1..10),
            gpus: rng.u32(..2),
            memory_bytes: rng.u64(..3) * 16,
        };
        let mut wanted = vec![size(), size(), size()];
        wanted.truncate(rng.usize(1..4));
        let at_once = rng.bool().then(|| rng.u32(1..20));
        let layout = layout(at_once, rng.bool().then(|| rng.u32(1..4)));

        let mut held = [Holding::default(); 3];
        let rounds = (0..10).take_while(|_| grow(&layout, &offers, &wanted, &mut held)).count();
        assert!(rounds < 10, "seed {seed}: the list gets more and more");

        for (Holding { resources, at_once: per_host, .. }, offer) in held.into_iter().zip(&offers) {
            let kept = resources.useful_to(&wanted, at_once.unwrap_or(u32::MAX).min(per_host));
            assert_eq!(kept, resources, "seed {seed}: the front end would give some back");
            assert!(resources.gpus + offer.used.gpus <= SHAPE.gpus, "seed {seed}");
            assert!(
                resources.memory_bytes + offer.used.memory_bytes <= SHAPE.memory_bytes,
                "seed {seed}"
            );
            if let Slots::Declared(slots) = offer.host.slots {
                assert!(resources.slots <= slots.saturating_sub(offer.used.slots), "seed {seed}");
            }
        }
        for &size in &wanted {
            let hosts = TaskHosts::new(&layout, &offers, &[]);
            let is_idle = |host: &&TaskHost| host.offer.used == Use::default();
            let has_idle_host =
                hosts.hosts.iter().filter(is_idle).any(|host| size.fits_in(host.largest_task()));
            let has_room = held.iter().any(|holding| size.fits_in(holding.resources));
            assert!(has_room || !has_idle_host, "seed {seed}: {size:?} waits beside an idle host");
        }
    }
}
