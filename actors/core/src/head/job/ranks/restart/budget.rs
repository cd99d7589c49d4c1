//! How many restarts a job or a rank may have, and how long each waits.

use std::collections::VecDeque;
use std::time::Duration;

use rlaunch_wire::policy::{Recovery, Tries};

use crate::head::ledger::Charge;
use crate::{Time, backoff};

/// By then a delay that doubles has reached any maximum, so an endless budget need count no more.
const CHARGES_THAT_MATTER: usize = 32;

/// What a restart costs now, after the `earlier` charges. `None` if the budget is spent.
pub(super) fn charge(now: Time, recovery: &Recovery, earlier: &VecDeque<Time>) -> Option<Charge> {
    let lapsed = earlier.partition_point(|&at| at + recovery.window <= now);
    let recent = earlier.len() - lapsed;
    let counted = match recovery.max_restarts.less(recent as u32) {
        Tries::Limited(0) => return None,
        Tries::Limited(_) => recent,
        Tries::Endless => recent.min(CHARGES_THAT_MATTER),
    };
    Some(Charge { at: now, earlier: counted })
}

/// It doubles with each charge that still counts.
pub(super) fn delay(recovery: &Recovery, charge: Charge) -> Duration {
    backoff::steady_delay(recovery.first_delay, recovery.max_delay, charge.earlier as u32 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_until_the_budget_is_spent_and_the_window_gives_it_back() {
        let secs = Duration::from_secs;
        let recovery = Recovery {
            max_restarts: Tries::Limited(3),
            window: secs(100),
            first_delay: secs(1),
            max_delay: secs(3),
            ..Recovery::default()
        };
        let mut charges = VecDeque::new();
        let delays = [0, 10, 20, 30, 100, 500].map(|at| {
            let now = Time::default() + secs(at);
            let charge = charge(now, &recovery, &charges)?;
            charges.push_back(now);
            Some(delay(&recovery, charge).as_secs())
        });
        assert_eq!(delays, [Some(1), Some(2), Some(3), None, Some(3), Some(1)]);
    }
}
