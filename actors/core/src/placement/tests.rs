use rlaunch_wire::cpus::{Level, Shape};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::layout::{Demand, MapBy};

use super::*;

fn hosts(slots: &[Slots]) -> Vec<HostSpec> {
    ('a'..).zip(slots).map(|(name, &slots)| HostSpec::new(name, slots)).collect()
}

fn layout(map_by: MapBy, ranks: &[u32]) -> Layout {
    let demands = ranks.iter().map(|&n| Demand { ranks: Some(n), ..Demand::default() }).collect();
    Layout { demands, map_by, ..Layout::default() }
}

fn place_idle(layout: &Layout, hosts: &[HostSpec]) -> Result<Placement, PlacementError> {
    place(
        layout,
        &Vec::from_iter(hosts.iter().map(|host| Offer::new(host, Shape::plain(2), Use::default()))),
    )
}

/// The host of each rank, as a string of host names.
fn spell(layout: &Layout, hosts: &[HostSpec]) -> String {
    place_idle(layout, hosts).unwrap().hosts.iter().map(|&at| hosts[at].name.as_str()).collect()
}

#[test]
fn ranks_go_where_open_mpi_4_1_puts_them() {
    let hosts = hosts(&[2, 4, 1].map(Slots::Declared));
    for (map_by, ranks, expected) in [
        (MapBy::Slot, &[3][..], "aab"),
        (MapBy::Slot, &[9], "aaabbbbbc"),
        (MapBy::Slot, &[16], "aaaaabbbbbbbcccc"),
        (MapBy::Slot, &[7, 3], "aabbbbcabc"),
        (MapBy::Slot, &[3, 6], "aabbbbbcc"),
        (MapBy::Node, &[7], "abcabbb"),
        (MapBy::Node, &[8], "abcabcab"),
        (MapBy::Node, &[2, 3], "ababc"),
    ] {
        let layout = Layout { oversubscribe: true, ..layout(map_by, ranks) };
        assert_eq!(spell(&layout, &hosts), expected, "{map_by:?} {ranks:?}");
    }
}

#[test]
fn what_a_small_host_cannot_take_goes_to_the_first_that_can() {
    let hosts = hosts(&[3, 1, 3, 2].map(Slots::Declared));
    assert_eq!(spell(&layout(MapBy::Node, &[7]), &hosts), "abcdaca");
}

#[test]
fn only_declared_slots_are_a_limit() {
    let six = layout(MapBy::Slot, &[6]);
    assert_eq!(spell(&six, &hosts(&[Slots::One, Slots::One])), "ababab");
    assert_eq!(spell(&six, &hosts(&[Slots::Declared(1), Slots::PerCore])), "abbbbb");
    assert!(matches!(
        place_idle(&six, &hosts(&[2, 3].map(Slots::Declared))),
        Err(PlacementError::TooLittle { ranks: 6, room: 5, .. })
    ));
}

#[test]
fn ranks_per_host_must_fit_each_host_that_is_needed() {
    let hosts = hosts(&[Slots::Declared(4), Slots::One, Slots::Declared(1)]);
    let two_each = |ranks| Layout { ranks_per_host: Some(2), ..layout(MapBy::Slot, &[ranks]) };
    assert_eq!(spell(&two_each(5), &hosts), "aabbc");
    let too_small = PlacementError::HostTooSmall { host: "c".into(), ranks: 2, room: 1 };
    assert_eq!(place_idle(&two_each(6), &hosts), Err(too_small));
}

#[test]
fn the_process_mapping_is_compact_or_left_out() {
    let mapping = |layout: Layout, slots: Vec<u32>| {
        let hosts = Vec::from_iter(slots.iter().map(|&n| HostSpec::new("h", Slots::Declared(n))));
        let placement = place_idle(&layout, &hosts).unwrap();
        placement.process_mapping(&placement.shares())
    };
    let uneven = mapping(layout(MapBy::Slot, &[5]), vec![2, 2, 2]);
    assert_eq!(uneven.unwrap(), "(vector,(0,2,2),(2,1,1))");
    assert_eq!(mapping(layout(MapBy::Node, &[6]), vec![3, 3]).unwrap(), "(vector,(0,2,1))");
    assert_eq!(mapping(layout(MapBy::Slot, &[1500]), [1, 2].repeat(500)), None);
}

#[test]
fn every_rank_gets_one_place_within_the_limits() {
    for seed in 0..5000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let kinds = (0..rng.usize(1..6))
            .map(|_| [Slots::One, Slots::PerCore, Slots::Declared(rng.u32(..5))][rng.usize(..3)]);
        let mut hosts = hosts(&kinds.collect::<Vec<_>>());
        for host in &mut hosts {
            host.max_slots = rng.bool().then(|| rng.u32(4..8));
        }
        let sizes = Vec::from_iter((0..rng.usize(1..3)).map(|_| rng.u32(1..12)));
        let layout = Layout {
            oversubscribe: rng.bool(),
            ranks_per_host: rng.bool().then(|| rng.u32(1..4)),
            ..layout([MapBy::Slot, MapBy::Node][rng.usize(..2)], &sizes)
        };
        let Ok(placement) = place_idle(&layout, &hosts) else { continue };
        let mut ranks = Vec::new();
        for (at, share) in placement.shares() {
            let limit = match hosts[at].slots {
                Slots::Declared(slots) if !layout.oversubscribe => slots,
                _ => hosts[at].slot_limit(),
            };
            assert!(share.size() <= limit, "seed {seed}");
            ranks.extend(share.ranks().map(|(rank, _)| rank));
        }
        ranks.sort_unstable();
        assert!(ranks.into_iter().eq(0..sizes.iter().sum()), "seed {seed}");
    }
}

#[test]
fn bound_ranks_go_only_where_there_are_free_cores() {
    use rlaunch_wire::cpus::Binding;
    let hosts = hosts(&[Slots::PerCore; 2]);
    let two_sockets = Shape { objects: [16, 8, 2, 2, 2], ..Shape::plain(8) };
    let spell = |binding, ranks, cores| {
        let demands = vec![Demand { ranks, ..Demand::default() }];
        let layout = Layout { demands, binding: Some(binding), ..Layout::default() };
        let uses = [Use { slots: u32::from(cores > 0), cores, ..Use::default() }, Use::default()];
        let offers = [0, 1].map(|at| Offer::new(&hosts[at], two_sockets, uses[at]));
        place(&layout, &offers)
            .map(|p| String::from_iter(p.hosts.iter().map(|&at| &*hosts[at].name)))
    };
    let quads = Binding { cpus_per_rank: 4, ..Binding::BY_CORE };
    assert_eq!(spell(quads, None, 0).unwrap(), "aabb");
    assert_eq!(spell(quads, Some(2), 6).unwrap(), "bb");
    assert_eq!(
        spell(quads, Some(5), 0),
        Err(PlacementError::TooLittle { of: Resource::Cores, ranks: 5, room: 4 })
    );
    assert_eq!(spell(Binding { may_overload: true, ..quads }, Some(5), 0).unwrap(), "aabba");
    assert_eq!(spell(Binding { map_by: Level::HwThread, ..quads }, None, 0).unwrap(), "aaaabbbb");
    let per_socket = Binding { map_by: Level::Socket, ranks_per_object: Some(1), ..quads };
    assert_eq!(spell(per_socket, None, 0).unwrap(), "aabb");
}
