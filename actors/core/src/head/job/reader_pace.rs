//! Tells whether a part's output waits for its reader, or only for the network.
//!
//! Unwritten output alone does not tell. With several heads each item waits for a round trip between
//! them before it is passed on, so while output trickles in, even a prompt reader always has some.

use std::collections::VecDeque;
use std::time::Duration;

use rlaunch_wire::output::OutputItem;

use crate::Time;

/// A reader that has left an item unwritten for this long has stalled. It is well above the round
/// trips between heads that an item may wait.
const STALL: Duration = Duration::from_secs(2);

/// From this much pressure on, the reader is the bottleneck. One burst that waits for a round trip
/// between heads builds up less.
const BOTTLENECK_PRESSURE: Duration = Duration::from_secs(1);

/// So a reader that was the bottleneck counts as one for at most 3 s after it has caught up.
const MAX_PRESSURE: Duration = Duration::from_secs(4);

/// Follows the items of one part that its reader has been given and has not written.
#[derive(Debug)]
pub(super) struct ReaderPace {
    window_bytes: usize,
    unwritten: VecDeque<Unwritten>,
    unwritten_bytes: usize,
    /// Grows with time while the reader has half of the window or more, and shrinks otherwise. It
    /// builds up only if the window spends more time with the reader than on the network.
    pressure: Duration,
    /// When `pressure` was last brought up to date.
    updated: Time,
}

#[derive(Debug)]
struct Unwritten {
    number: u64,
    bytes: usize,
    since: Time,
}

impl ReaderPace {
    pub fn new(window_bytes: usize) -> Self {
        Self {
            window_bytes,
            unwritten: VecDeque::new(),
            unwritten_bytes: 0,
            pressure: Duration::ZERO,
            updated: Time::default(),
        }
    }

    pub fn note_passed_on(&mut self, now: Time, number: u64, item: &OutputItem) {
        self.update_pressure(now);
        // As the daemon counts it against the window.
        let bytes = item.payload_bytes() + size_of::<OutputItem>();
        self.unwritten.push_back(Unwritten { number, bytes, since: now });
        self.unwritten_bytes += bytes;
    }

    /// The reader is done with the first `count` items.
    pub fn note_written(&mut self, now: Time, count: u64) {
        self.update_pressure(now);
        while let Some(item) = self.unwritten.pop_front_if(|item| item.number < count) {
            self.unwritten_bytes -= item.bytes;
        }
    }

    /// For a new reader, which is given the unwritten items again.
    pub fn note_rewind(&mut self, now: Time) {
        self.note_written(now, u64::MAX);
    }

    /// Whether the reader has stalled, or takes the output more slowly than the host can send it.
    pub fn is_slow(&self, now: Time) -> bool {
        let has_stalled = self.unwritten.front().is_some_and(|oldest| now - oldest.since >= STALL);
        has_stalled || self.pressure_at(now) >= BOTTLENECK_PRESSURE
    }

    fn pressure_at(&self, now: Time) -> Duration {
        let elapsed = now - self.updated;
        if self.unwritten_bytes >= self.window_bytes / 2 {
            (self.pressure + elapsed).min(MAX_PRESSURE)
        } else {
            self.pressure.saturating_sub(elapsed)
        }
    }

    fn update_pressure(&mut self, now: Time) {
        self.pressure = self.pressure_at(now);
        self.updated = now;
    }
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::output::{Chunk, Stream};

    use super::*;

    const WINDOW_BYTES: usize = 100_000;

    fn millis(millis: u64) -> Time {
        Time::from_micros(millis * 1000)
    }

    fn item(bytes: usize) -> OutputItem {
        OutputItem::Printed(Chunk { rank: 0, stream: Stream::Stdout, bytes: vec![0; bytes].into() })
    }

    /// Whether the reader counts as slow just before it writes the last of 100 items.
    fn is_slow_with(item_bytes: usize, reader_millis: u64, network_millis: u64) -> bool {
        let mut pace = ReaderPace::new(WINDOW_BYTES);
        let mut is_slow = false;
        for number in 0..100 {
            let arrival = number * (reader_millis + network_millis);
            pace.note_passed_on(millis(arrival), number, &item(item_bytes));
            let written = millis(arrival + reader_millis);
            is_slow = pace.is_slow(written);
            pace.note_written(written, number + 1);
        }
        is_slow
    }

    #[test]
    fn a_reader_that_always_has_a_little_to_write_is_not_slow() {
        assert!(!is_slow_with(1000, 500, 0));
    }

    #[test]
    fn whole_windows_wait_for_the_reader_or_for_the_network_whichever_takes_longer() {
        assert!(is_slow_with(WINDOW_BYTES, 50, 1));
        assert!(is_slow_with(WINDOW_BYTES, 900, 600));
        assert!(!is_slow_with(WINDOW_BYTES, 400, 2000));
    }

    #[test]
    fn a_reader_that_stalls_is_slow_however_little_it_has() {
        assert!(is_slow_with(1, 2000, 0));
    }
}
