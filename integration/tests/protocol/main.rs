//! The layout of every message belongs to one protocol number: it must equal the file here that is
//! named after `PROTOCOL`.

mod tracer;

use std::collections::BTreeSet;

use rlaunch_core::head::Record;
use rlaunch_wire::bootstrap::Welcome;
use rlaunch_wire::{PROTOCOL, client, pmix, replica, tree};
use serde::Deserialize;

use self::tracer::Tracer;

fn layout() -> BTreeSet<String> {
    let mut tracer = Tracer::default();
    // Between heads and daemons.
    tracer.explore::<Welcome>();
    tracer.explore::<tree::Up>();
    tracer.explore::<tree::Down>();
    // Between a head and a front end.
    tracer.explore::<client::Opening>();
    tracer.explore::<client::Request>();
    tracer.explore::<client::Reply>();
    // Among heads. Raft's entries and its snapshot hold the ledger's records.
    tracer.explore::<replica::PeerMessage>();
    tracer.explore::<replica::Call>();
    tracer.explore::<replica::Recruited>();
    tracer.explore::<Record>();
    // Between a daemon and the processes that it starts.
    tracer.explore::<pmix::ToServer>();
    tracer.explore::<pmix::FromServer>();
    tracer.into_lines()
}

#[test]
fn a_change_to_any_message_comes_with_a_new_protocol_number() {
    let layout = layout();
    let name = format!("protocol-{PROTOCOL}.txt");
    let draft = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    let text = String::from_iter(layout.iter().map(|line| format!("{line}\n")));
    std::fs::write(&draft, text).unwrap();

    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/protocol");
    let Ok(recorded) = std::fs::read_to_string(format!("{folder}/{name}")) else {
        panic!("move {draft} to {folder}/");
    };
    let recorded = BTreeSet::from_iter(recorded.lines().map(String::from));
    let changed = Vec::from_iter(recorded.symmetric_difference(&layout));
    assert!(changed.is_empty(), "raise PROTOCOL, since these have changed: {changed:#?}");
}

#[test]
#[expect(dead_code, reason = "only the layouts of these types are looked at")]
fn the_tracer_finds_every_variant_of_nested_and_generic_enums() {
    #[derive(Deserialize)]
    enum Outer {
        Plain,
        Numbers(Vec<Inner<u8>>),
        Both { first: Option<Inner<bool>>, second: Inner<u8> },
    }
    #[derive(Deserialize)]
    enum Inner<T> {
        Empty,
        Full(T),
    }

    let mut tracer = Tracer::default();
    tracer.explore::<Outer>();
    let expected = [
        "Inner 00 Empty",
        "Inner 01 Full bool",
        "Inner 01 Full u8",
        "Outer 00 Plain",
        "Outer 01 Numbers list ( Inner )",
        "Outer 02 Both ( first: option Inner second: Inner )",
    ];
    assert_eq!(Vec::from_iter(tracer.into_lines()), expected);
}
