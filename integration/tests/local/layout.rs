//! What each crate and each file may not know.

mod imports;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use rlaunch_integration::{Launch, Sandbox};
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
        ("rlaunch-actors", &["bincode", "rlaunch", "rlaunch-integration"][..]),
        ("rlaunch", &["actix", "bincode", "quinn", "rlaunch-integration", "tokio"]),
    ] {
        let dependencies = dependencies_of(package);
        assert!(forbidden.iter().all(|name| !dependencies.contains(*name)), "{dependencies:?}");
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut circular = Vec::new();
    for package in packages() {
        for target in package["targets"].as_array().unwrap() {
            let mut imports = imports::of_crate(Path::new(target["src_path"].as_str().unwrap()));
            // The simulator is one `World`, whose methods are spread over its folder.
            imports
                .retain(|file, _| !file.to_string_lossy().contains("integration/src/simulator/"));
            circular.extend(imports::in_circles(&imports));
        }
    }
    assert!(circular.is_empty(), "these imports form circles:\n{}", circular.join("\n"));
}

#[test]
fn a_circle_is_found_through_re_exports_and_macros_and_not_through_declarations() {
    let sandbox = Sandbox::default();
    let circular_imports = |b: &str| {
        sandbox.write(
            "lib.rs",
            "mod a; mod b; pub use a::*; pub use self::b::{B as Bee}; struct Top;",
        );
        sandbox.write("a.rs", "use super::{Bee, Top}; pub struct A;");
        sandbox.write("b/mod.rs", format!("pub struct B; {b}"));
        imports::in_circles(&imports::of_crate(&sandbox.path("lib.rs"))).len()
    };
    assert_eq!(circular_imports("use crate::Top; mod tests { use super::*; } // crate::A"), 0);
    assert_eq!(circular_imports("use crate::A;"), 2);
    assert_eq!(circular_imports("fn f() { dbg!(super::a::A); }"), 2);
}
