//! How many restarts a job or a rank may have, and how long each waits.

use std::collections::VecDeque;

use rlaunch_wire::policy::{Recovery, Tries};

use crate::{Time, backoff};

/// By then a delay that doubles has reached any maximum, so an endless budget need count no more.
const CHARGES_THAT_MATTER: usize = 32;

/// When to restart, and how many of the `earlier` charges still count. `None` if the budget is spent.
pub(super) fn charge(
    now: Time,
    recovery: &Recovery,
    earlier: &VecDeque<Time>,
) -> Option<(Time, usize)> {
    let recent = earlier.len() - earlier.partition_point(|&at| at + recovery.window <= now);
    let kept = match recovery.max_restarts.less(recent as u32) {
        Tries::Limited(0) => return None,
        Tries::Limited(_) => recent,
        Tries::Endless => recent.min(CHARGES_THAT_MATTER),
    };
    let delay = backoff::steady_delay(recovery.first_delay, recovery.max_delay, kept as u32 + 1);
    Some((now + delay, kept))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
            let (due, _) = charge(now, &recovery, &charges)?;
            charges.push_back(now);
            Some((due - now).as_secs())
        });
        assert_eq!(delays, [Some(1), Some(2), Some(3), None, Some(3), Some(1)]);
    }
}
