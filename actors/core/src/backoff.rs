//! How long to wait before trying again.

use std::time::Duration;

/// `initial` after the first failure, and twice as long after each further one, up to `max`.
pub fn steady_delay(initial: Duration, max: Duration, failures: u32) -> Duration {
    let doublings = failures.saturating_sub(1);
    initial.saturating_mul(2u32.saturating_pow(doublings)).min(max)
}

/// Up to a quarter less than [`steady_delay`] at random, so that those who failed together do not
/// come back together.
pub(crate) fn delay(
    initial: Duration,
    max: Duration,
    failures: u32,
    rng: &mut fastrand::Rng,
) -> Duration {
    let full = steady_delay(initial, max, failures);
    full - full / 1024 * rng.u32(..=256)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_maximum() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (failures, full_ms) in [(1, 20), (2, 40), (7, 1280), (8, 2000), (u32::MAX, 2000)] {
            let full = Duration::from_millis(full_ms);
            let delay = delay(Duration::from_millis(20), Duration::from_secs(2), failures, rng);
            assert!((full * 3 / 4..=full).contains(&delay), "{failures}: {delay:?}");
        }
    }
}
