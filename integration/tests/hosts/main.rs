//! Tests on hosts made of network namespaces, with real sshd and real MPI.
//!
//! They need root and the packages that `.ci/run` installs, so they run only when asked:
//! `cargo test --workspace --test hosts -- --ignored`.

mod agents;
mod binding;
mod copy;
mod debuggers;
mod doctor;
mod exec;
mod fabric;
mod faults;
mod fence;
mod front_end;
mod guides;
mod head;
mod heads;
mod lanes;
mod lifetime;
mod linger;
mod list_results;
mod list_tools;
mod list_values;
mod lists;
mod mpi;
mod mpi_support;
mod network;
mod packets;
mod peers;
mod pmix;
mod preload;
mod refusals;
mod restarts;
mod shortages;
mod slow;
mod slurm;
mod soak;
mod stacks;
mod stopping;
mod tasks;
mod torch;
mod torch_labels;
mod transports;
mod via;
