//! All about restarts: `rules` says whether a failure leads to one, `budget` whether it is still
//! allowed, `places` where it runs, and `schedule` when. `sick_hosts` says which hosts to leave, and
//! `elastic` how many to take.

mod budget;
pub mod elastic;
mod failure;
mod places;
pub mod rules;
mod schedule;
pub mod sick_hosts;
#[cfg(test)]
mod tests;

pub use self::failure::{FailureKind, RankFailure};
pub use self::places::{can_leave, hosts_at_hand, rooms};
pub use self::schedule::{Restarted, Restarts, Wait};
