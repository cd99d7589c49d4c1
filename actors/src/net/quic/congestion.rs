//! CUBIC, except that it does not slow down for the stray losses of a long path.
//!
//! A loss counts as congestion if the round trip shows a queue, or if losses are many.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

/// Past this share, packets are being dropped by a buffer too shallow to show in the round trip.
const MAX_STRAY_SHARE: f64 = 0.04;
/// The share is that among about this many of the latest bytes.
const MEMORY_BYTES: f64 = 256e3;

pub(super) struct TolerantCubicConfig {
    pub cubic: Arc<CubicConfig>,
}

impl ControllerFactory for TolerantCubicConfig {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(TolerantCubic { cubic: self.cubic.clone().build(now, mtu), path: Path::default() })
    }
}

struct TolerantCubic {
    cubic: Box<dyn Controller>,
    path: Path,
}

#[derive(Clone, Copy, Default)]
struct Path {
    /// The round trip is half as long again as its least.
    has_queue: bool,
    loss_share: f64,
}

impl Path {
    fn count_arrived(&mut self, bytes: u64) {
        self.loss_share -= self.loss_share * weight(bytes);
    }

    fn count_lost(&mut self, bytes: u64) {
        self.loss_share += (1.0 - self.loss_share) * weight(bytes);
    }

    fn is_congested(self) -> bool {
        self.has_queue || self.loss_share > MAX_STRAY_SHARE
    }
}

/// How much these bytes count in the moving average.
fn weight(bytes: u64) -> f64 {
    (bytes as f64 / MEMORY_BYTES).min(1.0)
}

impl Controller for TolerantCubic {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.path.has_queue = rtt.get() > rtt.min() * 3 / 2;
        self.path.count_arrived(bytes);
        self.cubic.on_ack(now, sent, bytes, idle, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_lasting: bool, lost: u64) {
        self.path.count_lost(lost);
        // With nothing lost, it is a router's own word, by ECN.
        if is_lasting || lost == 0 || self.path.is_congested() {
            self.cubic.on_congestion_event(now, sent, is_lasting, lost);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.cubic.window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), path: self.path })
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_loss_in_a_hundred_is_no_congestion_and_one_in_ten_is() {
        let congested_losses = |period: u32| {
            let mut path = Path::default();
            let packets = (1..=10_000).filter(|number| {
                if number % period != 0 {
                    path.count_arrived(1472);
                    return false;
                }
                path.count_lost(1472);
                path.is_congested()
            });
            packets.count()
        };
        assert_eq!(congested_losses(100), 0);
        assert!(congested_losses(10) > 990);
    }

    #[test]
    fn a_mark_or_a_burst_of_losses_shrinks_the_window_and_one_lost_packet_does_not() {
        let now = Instant::now();
        let shrinks = |lost| {
            let mut controller =
                Arc::new(TolerantCubicConfig { cubic: Arc::default() }).build(now, 1472);
            controller.on_congestion_event(now, now, false, lost);
            controller.window() < controller.initial_window()
        };
        assert_eq!([0, 20 * 1472, 1472].map(shrinks), [true, true, false]);
    }
}
