//! The last output that went to a terminal, which the user can still see.

use std::collections::VecDeque;

/// About two screenfuls.
const SCREEN_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Screen(VecDeque<u8>);

impl Screen {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.extend(&bytes[bytes.len().saturating_sub(SCREEN_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(SCREEN_BYTES));
    }

    /// Other ranks' lines may lie between these.
    pub fn has_all(&mut self, lines: &str) -> bool {
        let screen = String::from_utf8_lossy(self.0.make_contiguous());
        lines.lines().all(|line| screen.contains(line))
    }
}
