//! How much a link over TCP or a pipe may have in flight.
//!
//! The buffers on the way may hold megabytes, as ssh's do, and a lease would wait behind all of them.
//! So a link keeps only as much in flight as its peer has lately taken in a moment.

use std::task::Waker;
use std::time::Duration;

use rlaunch_core::Time;

/// A receiver confirms at least this much at a time.
const RECEIPT_BYTES: u64 = 16 << 10;
/// Twice what may go without a receipt, so that a sender never waits for one that is not due.
const MIN_WINDOW_BYTES: u64 = 2 * RECEIPT_BYTES;
/// About the longest that a lease waits in buffers.
const HORIZON: Duration = Duration::from_millis(250);

/// Counts of the lanes' bytes, in both directions.
pub(super) struct Flow {
    sent: u64,
    /// How much of what was sent the peer has confirmed.
    confirmed: u64,
    last_period: Period,
    this_period: Period,
    period_began: Time,
    /// Since when the peer's next receipt has been due.
    awaited_since: Time,

    received: u64,
    /// How much of what was received this end has confirmed.
    receipted: u64,
    writer: Waker,
}

/// What the peer has confirmed in one [`HORIZON`], and how long that was waited for.
#[derive(Clone, Copy, Default)]
struct Period {
    confirmed: u64,
    waited: Duration,
}

impl Flow {
    pub fn new(now: Time) -> Self {
        Self {
            sent: 0,
            confirmed: 0,
            last_period: Period::default(),
            this_period: Period::default(),
            period_began: now,
            awaited_since: now,
            received: 0,
            receipted: 0,
            writer: Waker::noop().clone(),
        }
    }

    /// Has the writer woken when there is more room, or a receipt to send.
    pub fn wake_on_news(&mut self, writer: &Waker) {
        self.writer.clone_from(writer);
    }

    /// How many more bytes may be sent now.
    pub fn room(&mut self, now: Time) -> usize {
        self.roll_periods(now);
        let window = MIN_WINDOW_BYTES + self.last_period.confirmed.max(self.this_period.confirmed);
        window.saturating_sub(self.in_flight()) as usize
    }

    /// In bytes a second of waiting for the peer. It is infinite until there has been enough to tell by.
    pub fn rate(&self) -> f64 {
        let waited = self.last_period.waited + self.this_period.waited;
        if waited < HORIZON / 8 {
            return f64::INFINITY;
        }
        let confirmed = self.last_period.confirmed + self.this_period.confirmed;
        confirmed as f64 / waited.as_secs_f64()
    }

    pub fn count_departure(&mut self, now: Time, bytes: usize) {
        // The peer owes no receipt for less.
        if self.in_flight() < RECEIPT_BYTES {
            self.awaited_since = now;
        }
        self.sent += bytes as u64;
    }

    /// The peer says that it has `received` this much in all.
    pub fn take_receipt(&mut self, now: Time, received: u64) {
        self.roll_periods(now);
        let confirmed = received.clamp(self.confirmed, self.sent);
        self.this_period.confirmed += confirmed - self.confirmed;
        self.this_period.waited += now - self.awaited_since;
        self.confirmed = confirmed;
        self.awaited_since = now;
        self.writer.wake_by_ref();
    }

    pub fn count_arrival(&mut self, bytes: usize) {
        self.received += bytes as u64;
        if self.owes_receipt() {
            self.writer.wake_by_ref();
        }
    }

    /// The count to confirm, if a receipt is due. The caller must then send it.
    pub fn receipt_due(&mut self) -> Option<u64> {
        if !self.owes_receipt() {
            return None;
        }
        self.receipted = self.received;
        Some(self.received)
    }

    fn in_flight(&self) -> u64 {
        self.sent - self.confirmed
    }

    fn owes_receipt(&self) -> bool {
        self.received - self.receipted >= RECEIPT_BYTES
    }

    fn roll_periods(&mut self, now: Time) {
        let age = now - self.period_began;
        if age < HORIZON {
            return;
        }
        self.last_period = if age < HORIZON * 2 { self.this_period } else { Period::default() };
        self.this_period = Period::default();
        self.period_began = now;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Sends for ten seconds through an endless buffer. Returns the share of the path's rate that it got,
    /// and the longest that a lease would have waited.
    fn send(bytes_per_ms: u64, round_trip_ms: usize) -> (f64, Duration) {
        let mut sender = Flow::new(Time::default());
        let mut receiver = Flow::new(Time::default());
        let mut receipts = VecDeque::from(vec![None; round_trip_ms]);
        let mut buffered = 0;
        let mut most = 0;
        for now in (0..10_000).map(|ms| Time::default() + Duration::from_millis(ms)) {
            let room = sender.room(now);
            sender.count_departure(now, room);
            buffered += room as u64;
            most = most.max(buffered);
            receiver.count_arrival(buffered.min(bytes_per_ms) as usize);
            buffered = buffered.saturating_sub(bytes_per_ms);
            receipts.push_back(receiver.receipt_due());
            if let Some(count) = receipts.pop_front().flatten() {
                sender.take_receipt(now, count);
            }
        }
        (
            receiver.received as f64 / (bytes_per_ms * 10_000) as f64,
            Duration::from_millis(most / bytes_per_ms),
        )
    }

    #[test]
    fn the_window_fills_a_path_of_any_rate_and_keeps_its_buffers_short() {
        for (bytes_per_ms, round_trip_ms) in [(125, 1), (12_500, 1), (12_500, 100), (1_000_000, 1)]
        {
            let (share, wait) = send(bytes_per_ms, round_trip_ms);
            assert!(share > 0.9 && wait < HORIZON * 5 / 2, "{bytes_per_ms}: {share}, {wait:?}");
        }
    }
}
