//! The last output that went to a terminal, which the user can still see.

use std::collections::VecDeque;

/// About two screenfuls.
const SCREEN_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Screen {
    shown: VecDeque<u8>,
}

impl Screen {
    pub fn add(&mut self, bytes: &[u8]) {
        let out_of_sight = bytes.len().saturating_sub(SCREEN_BYTES);
        self.shown.extend(&bytes[out_of_sight..]);
        let scrolled_away = self.shown.len().saturating_sub(SCREEN_BYTES);
        self.shown.drain(..scrolled_away);
    }

    /// Whether each of these lines is in view. Other ranks' lines may lie between them.
    pub fn has_all(&mut self, lines: &str) -> bool {
        let screen = String::from_utf8_lossy(self.shown.make_contiguous());
        lines.lines().all(|line| screen.contains(line))
    }
}
