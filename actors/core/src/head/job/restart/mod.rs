//! All about restarts: `rules` says whether a failure leads to one, `budget` whether it is still
//! allowed, `places` where it runs, and `schedule` when.

mod budget;
mod failure;
mod places;
pub mod rules;
mod schedule;
#[cfg(test)]
mod tests;

pub use self::failure::{FailureKind, RankFailure};
pub use self::schedule::{Restarted, Restarts, Wait};
