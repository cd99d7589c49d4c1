//! The standard input that a front end has read. It is the only copy: the head asks for a chunk
//! again when a link has lost it, and for all of them when a rank restarts.

use std::collections::VecDeque;

use bytes::Bytes;
use rlaunch_wire::client::StdinChunk;

/// Up to this much input is kept for a restart.
pub const MAX_REPLAY_BYTES: usize = 32 << 20;

/// The chunks that the head may still ask for.
#[derive(Debug, Default)]
pub struct ReplayBuffer {
    /// The input comes from a terminal, where a restarted rank reads what is typed next.
    is_typed: bool,
    chunks: VecDeque<Bytes>,
    /// The number of the first chunk that is kept.
    first: u64,
    bytes_read: usize,
}

/// Where a chunk is that the head has asked for.
#[derive(Debug, PartialEq)]
pub enum Lookup {
    Kept(StdinChunk),
    /// It is the next to be read.
    Unread,
    /// It was consumed, and the input is too long to keep.
    Dropped,
}

impl ReplayBuffer {
    pub fn new(is_typed: bool) -> Self {
        Self { is_typed, ..Self::default() }
    }

    pub fn look_up(&self, number: u64) -> Lookup {
        let number = if self.is_typed { number.max(self.first) } else { number };
        let Some(index) = number.checked_sub(self.first) else { return Lookup::Dropped };
        match self.chunks.get(index as usize) {
            Some(bytes) => Lookup::Kept(self.chunk(number, bytes.clone())),
            // A new head may not know where the end is.
            None if self.chunks.back().is_some_and(Bytes::is_empty) => Lookup::Kept(self.last()),
            None => Lookup::Unread,
        }
    }

    /// Takes what has just been read, which is empty at the end of the input.
    pub fn push(&mut self, bytes: Bytes) -> StdinChunk {
        self.bytes_read = self.bytes_read.saturating_add(bytes.len());
        self.chunks.push_back(bytes);
        self.last()
    }

    /// The ranks that run are done with this many chunks. The end is kept for any later rank.
    pub fn consume(&mut self, count: u64) {
        let is_kept_for_restart = !self.is_typed && self.bytes_read <= MAX_REPLAY_BYTES;
        if is_kept_for_restart {
            return;
        }
        while self.first < count && self.chunks.front().is_some_and(|bytes| !bytes.is_empty()) {
            self.chunks.pop_front();
            self.first += 1;
        }
    }

    fn last(&self) -> StdinChunk {
        let index = self.chunks.len() - 1;
        self.chunk(self.first + index as u64, self.chunks[index].clone())
    }

    fn chunk(&self, number: u64, bytes: Bytes) -> StdinChunk {
        StdinChunk { number, bytes, typed_from: self.is_typed.then_some(self.first) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_is_kept_up_to_the_limit_and_past_it_only_until_it_is_consumed() {
        let mut buffer = ReplayBuffer::new(false);
        let first = buffer.push(vec![0; MAX_REPLAY_BYTES].into());
        buffer.consume(1);
        assert!(buffer.look_up(0) == Lookup::Kept(first));
        let second = buffer.push("x".into());
        buffer.consume(1);
        let expected = [Lookup::Dropped, Lookup::Kept(second), Lookup::Unread];
        assert_eq!([0, 1, 2].map(|number| buffer.look_up(number)), expected);
    }

    #[test]
    fn a_terminal_goes_on_and_its_end_stays() {
        let mut buffer = ReplayBuffer::new(true);
        buffer.push("line".into());
        buffer.consume(1);
        assert_eq!(buffer.look_up(0), Lookup::Unread);
        let end = buffer.push(Bytes::new());
        buffer.consume(2);
        assert_eq!([0, 2].map(|n| buffer.look_up(n)), [end.clone(), end].map(Lookup::Kept));
    }
}
