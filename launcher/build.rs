fn main() {
    // rlaunch knows its own build by this hash, which not every linker adds unasked.
    println!("cargo::rustc-link-arg-bins=-Wl,--build-id=sha1");
    println!("cargo::rerun-if-changed=build.rs");
}
