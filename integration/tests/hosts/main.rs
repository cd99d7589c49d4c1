//! Tests on hosts made of network namespaces, with real sshd and real MPI.
//!
//! They need root and the packages that `.ci/run` installs, so they run only when asked:
//! `cargo test --workspace --test hosts -- --ignored`.

mod debuggers;
mod faults;
mod head;
mod mpi;
mod network;
mod pmix;
mod restarts;
mod soak;
