//! How much a link over TCP or a pipe may have in flight.
//!
//! The buffers on the way may hold megabytes, as ssh's do, and a lease would wait behind all of them.
//! So a link keeps only as much in flight as its peer has lately taken in a moment.

use std::task::Waker;
use std::time::Duration;

use rlaunch_core::Time;

/// A receiver confirms at least this much at a time.
const RECEIPT_BYTES: u64 = 16 << 10;
/// More than goes without a receipt.
const MIN_WINDOW_BYTES: u64 = 2 * RECEIPT_BYTES;
/// About the longest that a lease waits in buffers.
const HORIZON: Duration = Duration::from_millis(250);

/// Counts of the lanes' bytes, in both directions.
pub(super) struct Flow {
    sent: u64,
    confirmed: u64,
    /// The period before this one, and this one so far.
    recent: [Period; 2],
    period_began: Time,
    /// Since when the next receipt has been due.
    awaited_since: Time,
    received: u64,
    receipted: u64,
    writer: Waker,
}

#[derive(Clone, Copy, Default)]
struct Period {
    confirmed: u64,
    waited: Duration,
}

impl Flow {
    pub fn new(now: Time) -> Self {
        let (sent, confirmed, recent, received, receipted) = Default::default();
        let (period_began, awaited_since, writer) = (now, now, Waker::noop().clone());
        Self { sent, confirmed, recent, period_began, awaited_since, received, receipted, writer }
    }

    /// That is, when there is more room, or a receipt to send.
    pub fn wake_on_news(&mut self, writer: &Waker) {
        self.writer.clone_from(writer);
    }

    pub fn room(&mut self, now: Time) -> usize {
        self.age(now);
        let window = MIN_WINDOW_BYTES + self.recent[0].confirmed.max(self.recent[1].confirmed);
        window.saturating_sub(self.sent - self.confirmed) as usize
    }

    /// In bytes a second of waiting for the peer. It is infinite until there has been enough to tell by.
    pub fn rate(&self) -> f64 {
        match self.recent[0].waited + self.recent[1].waited {
            waited if waited < HORIZON / 8 => f64::INFINITY,
            waited => {
                (self.recent[0].confirmed + self.recent[1].confirmed) as f64 / waited.as_secs_f64()
            }
        }
    }

    pub fn count_departure(&mut self, now: Time, bytes: usize) {
        if self.sent - self.confirmed < RECEIPT_BYTES {
            self.awaited_since = now;
        }
        self.sent += bytes as u64;
    }

    pub fn take_receipt(&mut self, now: Time, received: u64) {
        self.age(now);
        let confirmed = received.clamp(self.confirmed, self.sent);
        self.recent[1].confirmed += confirmed - std::mem::replace(&mut self.confirmed, confirmed);
        self.recent[1].waited += now - std::mem::replace(&mut self.awaited_since, now);
        self.writer.wake_by_ref();
    }

    pub fn count_arrival(&mut self, bytes: usize) {
        self.received += bytes as u64;
        if self.received - self.receipted >= RECEIPT_BYTES {
            self.writer.wake_by_ref();
        }
    }

    pub fn receipt_due(&mut self) -> Option<u64> {
        (self.received - self.receipted >= RECEIPT_BYTES).then(|| {
            self.receipted = self.received;
            self.received
        })
    }

    fn age(&mut self, now: Time) {
        let age = now - self.period_began;
        if age >= HORIZON {
            let last = if age < HORIZON * 2 { self.recent[1] } else { Period::default() };
            (self.recent, self.period_began) = ([last, Period::default()], now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Sends for ten seconds through an endless buffer. Returns the share of the path's rate that it got,
    /// and the longest that a lease would have waited.
    fn send(bytes_per_ms: u64, round_trip_ms: usize) -> (f64, Duration) {
        let (mut sender, mut receiver) = (Flow::new(Time::default()), Flow::new(Time::default()));
        let (mut receipts, mut buffered, mut most) =
            (VecDeque::from(vec![None; round_trip_ms]), 0, 0);
        for now in (0..10_000).map(|ms| Time::default() + Duration::from_millis(ms)) {
            let room = sender.room(now);
            sender.count_departure(now, room);
            buffered += room as u64;
            most = most.max(buffered);
            receiver.count_arrival(buffered.min(bytes_per_ms) as usize);
            buffered = buffered.saturating_sub(bytes_per_ms);
            receipts.push_back(receiver.receipt_due());
            receipts.pop_front().flatten().inspect(|&count| sender.take_receipt(now, count));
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
