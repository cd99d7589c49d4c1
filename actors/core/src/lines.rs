//! Holds back a rank's unfinished line, so that lines from different ranks do not mix.

use std::time::Duration;

use bytes::Bytes;

/// A longer line is passed on in pieces.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// An unfinished line is shown after this much silence, which is too short to notice at a prompt.
const QUIET: Duration = Duration::from_millis(50);
/// The same for output that was cut by a full buffer, whose writer has not paused on purpose.
const QUIET_AFTER_FULL_BUFFER: Duration = Duration::from_secs(1);
/// A line that is redrawn, as a progress bar is, is shown this often.
const REDRAW_PERIOD: Duration = Duration::from_millis(100);
/// The buffers of stdio, Python and pipes are all multiples of this.
const BUFFER_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub struct LineBuffer {
    held: Vec<u8>,
    /// How much of `held` is known to be an unfinished line. The rest has just been appended.
    unfinished: usize,
    cut_by_full_buffer: bool,
    /// For how long a carriage return has been held.
    redraw_age: Option<Duration>,
}

impl LineBuffer {
    /// Output is read straight onto this, and is not copied afterwards.
    pub fn space(&mut self) -> &mut Vec<u8> {
        &mut self.held
    }

    /// Returns what can be shown, now that [`Self::space`] has more. The rank has `waited` this long
    /// since its last output.
    pub fn take_lines(&mut self, waited: Duration) -> Option<Bytes> {
        let new = &self.held[self.unfinished..];
        self.cut_by_full_buffer = new.len().is_multiple_of(BUFFER_BYTES);
        let last_newline = new.iter().rposition(|&byte| byte == b'\n');
        let is_redrawn = new[last_newline.unwrap_or(0)..].contains(&b'\r');

        let mut lines = None;
        if let Some(newline) = last_newline {
            let rest = self.held.split_off(self.unfinished + newline + 1);
            lines = self.flush();
            self.held = rest;
        }
        self.unfinished = self.held.len();
        if let Some(age) = &mut self.redraw_age {
            *age += waited;
        } else if is_redrawn {
            self.redraw_age = Some(Duration::ZERO);
        }
        if lines.is_some() {
            return lines;
        }

        // A progress bar may never go quiet, and never end its line.
        let is_redraw_due = self.redraw_age >= Some(REDRAW_PERIOD) && !self.cut_by_full_buffer;
        if is_redraw_due || self.unfinished > MAX_LINE_BYTES { self.flush() } else { None }
    }

    /// How much silence from the rank calls for a [`Self::flush`].
    pub fn patience(&self) -> Option<Duration> {
        let quiet = if self.cut_by_full_buffer { QUIET_AFTER_FULL_BUFFER } else { QUIET };
        (self.unfinished > 0).then_some(quiet)
    }

    /// Takes all that is held, if there is any.
    pub fn flush(&mut self) -> Option<Bytes> {
        self.unfinished = 0;
        self.redraw_age = None;
        let all = std::mem::take(&mut self.held);
        (!all.is_empty()).then(|| all.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl LineBuffer {
        fn push(&mut self, output: &[u8], waited: Duration) -> Option<Bytes> {
            self.space().extend(output);
            self.take_lines(waited)
        }
    }

    #[test]
    fn lines_stay_whole_and_no_byte_is_lost_however_the_output_is_cut() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let text: Vec<u8> = (0..2000).map(|_| b"ab\r\0\n"[rng.usize(..5)]).collect();
            let mut buffer = LineBuffer::default();
            let mut shown = Vec::new();
            for piece in text.chunks(rng.usize(1..50)) {
                if let Some(lines) = buffer.push(piece, Duration::ZERO) {
                    assert!(lines.ends_with(b"\n"), "seed {seed}");
                    shown.extend(lines);
                }
            }
            shown.extend(buffer.flush().unwrap_or_default());
            assert_eq!(shown, text, "seed {seed}");
        }
    }

    #[test]
    fn a_line_is_held_up_to_the_limit_and_no_further() {
        let mut buffer = LineBuffer::default();
        assert_eq!(buffer.push(&vec![b'x'; MAX_LINE_BYTES], Duration::ZERO), None);
        assert_eq!(buffer.push(b"x", Duration::ZERO).unwrap().len(), MAX_LINE_BYTES + 1);
    }

    #[test]
    fn a_progress_bar_that_never_pauses_is_shown() {
        let mut buffer = LineBuffer::default();
        let shown_at = (0..20).find(|_| buffer.push(b"\r50%", Duration::from_millis(10)).is_some());
        assert_eq!(shown_at, Some(10));
    }

    #[test]
    fn a_prompt_is_shown_sooner_than_the_end_of_a_full_buffer() {
        let mut buffer = LineBuffer::default();
        buffer.push(b"name? ", Duration::ZERO);
        assert_eq!(buffer.patience(), Some(QUIET));
        buffer.push(&[b'x'; 8192], Duration::ZERO);
        assert_eq!(buffer.patience(), Some(QUIET_AFTER_FULL_BUFFER));
    }
}
