//! Which of a host's CPUs each rank gets: those that are free, by Open MPI's rules (`places`), or
//! those of a fixed pattern, by Hydra's and Intel MPI's (`pinning`).

mod hardware;
mod pinning;
mod places;
#[cfg(test)]
mod tests;

pub use self::hardware::{CpuLocation, Cpus, Hardware};
pub use self::pinning::{MissingCpus, pin};
pub use self::places::{Place, assign};
