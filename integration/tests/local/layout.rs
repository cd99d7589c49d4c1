//! What each crate may not know.

use std::collections::BTreeSet;
use std::process::Command;

use rlaunch_integration::Launch;
use serde_json::Value;

fn packages() -> Vec<Value> {
    let mut cargo = Command::new(env!("CARGO"));
    let metadata = cargo.args(["metadata", "--no-deps", "--format-version=1"]).run().json();
    metadata["packages"].as_array().unwrap().clone()
}

fn dependencies_of(package: &str) -> BTreeSet<String> {
    let package = packages().into_iter().find(|p| p["name"] == package).unwrap();
    let all = package["dependencies"].as_array().unwrap().iter();
    all.filter(|d| d["kind"].is_null()).map(|d| d["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_core_and_the_wire_know_no_runtime() {
    // Each of these is plain data or arithmetic, and brings in nothing that is not.
    let wire = [
        "base64",
        "bincode",
        "bytes",
        "ciborium",
        "crc32fast",
        "ipnet",
        "lz4_flex",
        "memchr",
        "serde",
        "thiserror",
    ];
    assert_eq!(Vec::from_iter(dependencies_of("rlaunch-wire")), wire);
    // raft draws its election timeouts by itself, and the core replaces each before it counts.
    let core = [
        "bytes",
        "fastrand",
        "protobuf",
        "raft",
        "rlaunch-wire",
        "serde",
        "slog",
        "strsim",
        "thiserror",
    ];
    assert_eq!(Vec::from_iter(dependencies_of("rlaunch-core")), core);
}

#[test]
fn imports_go_one_way() {
    for (package, forbidden) in [
        (
            "rlaunch-os",
            &["actix", "quinn", "rlaunch", "rlaunch-actors", "rlaunch-integration", "tokio"][..],
        ),
        ("rlaunch-actors", &["bincode", "rlaunch", "rlaunch-integration"]),
        ("rlaunch", &["actix", "bincode", "quinn", "rlaunch-integration", "tokio"]),
    ] {
        let dependencies = dependencies_of(package);
        assert!(forbidden.iter().all(|name| !dependencies.contains(*name)), "{dependencies:?}");
    }
}
