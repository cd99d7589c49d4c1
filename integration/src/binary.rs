//! Finds the `rlaunch` to test. Cargo does not build one package's binary for another's tests.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// `$RLAUNCH_TEST_BINARY`, or else one built from this checkout, as optimised as the caller is.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("RLAUNCH_TEST_BINARY").map_or_else(build, PathBuf::from));
    &BINARY
}

fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    cargo.args(["build", "--quiet", "--message-format=json"]);
    // The features that `cargo test --workspace` chose, so that nothing is compiled twice.
    let debug = ["--workspace", "--bins", "--tests"];
    cargo.args(if cfg!(debug_assertions) { debug } else { ["--release", "--package", "rlaunch"] });
    // ring would take these for a change and rebuild.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|p| name.to_string_lossy().starts_with(p)) {
            cargo.env_remove(name);
        }
    }
    let messages = cargo.output().expect("cargo runs").stdout;
    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<serde_json::Value>();
    let mut artifacts = messages.flatten().filter(|message| message["profile"]["test"] == false);
    let binary = artifacts.find(|artifact| artifact["target"]["name"] == "rlaunch");
    binary.expect("rlaunch builds")["executable"].as_str().expect("it is a binary").into()
}
