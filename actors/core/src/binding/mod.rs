//! Which of a host's CPUs each rank gets.

mod hardware;
mod pinning;
mod places;
#[cfg(test)]
mod tests;

pub use self::hardware::{Cpus, Hardware};
pub use self::pinning::pin;
pub use self::places::{Place, assign};
