//! Cuts a message's bytes into fragments, and joins them again.

use bytes::{Bytes, BytesMut};
use rlaunch_wire::stream::Fragment;

/// Cuts up the messages of one sender.
#[derive(Debug, Default)]
pub struct Splitter {
    messages_split: u64,
}

impl Splitter {
    /// Returns at least one fragment. The fragments share the message's memory.
    pub fn split(&mut self, mut rest: Bytes) -> Vec<Fragment> {
        let message = self.messages_split;
        self.messages_split += 1;

        let mut fragments = Vec::new();
        let mut offset = 0;
        loop {
            let length = rest.len().min(Fragment::MAX_BYTES);
            let bytes = rest.split_to(length);
            let is_last = rest.is_empty();
            fragments.push(Fragment { message, offset, is_last, bytes });
            if is_last {
                return fragments;
            }
            offset += length as u64;
        }
    }
}

/// Joins the messages of one sender, whose fragments come in order but may be lost or repeated.
///
/// A message comes out whole or not at all. One that is still incomplete when the next begins is
/// dropped, so nothing needs resetting when a link or a leader is replaced.
#[derive(Clone, Debug, Default)]
pub struct Joiner {
    /// The message that `partial` is the start of.
    message: u64,
    partial: BytesMut,
}

impl Joiner {
    /// Returns the message that this fragment completes. A message of one fragment is not copied.
    pub fn join(&mut self, fragment: Fragment) -> Option<Bytes> {
        if fragment.offset == 0 {
            self.message = fragment.message;
            self.partial = BytesMut::new();
            if fragment.is_last {
                return Some(fragment.bytes);
            }
        }

        let is_next =
            fragment.message == self.message && fragment.offset == self.partial.len() as u64;
        if !is_next {
            return None;
        }
        self.partial.extend_from_slice(&fragment.bytes);
        fragment.is_last.then(|| std::mem::take(&mut self.partial).freeze())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its length is at or next to a multiple of the fragment size, where mistakes would show.
    fn random_message(rng: &mut fastrand::Rng) -> Bytes {
        let length = (rng.usize(..4) * Fragment::MAX_BYTES + rng.usize(..3)).saturating_sub(1);
        let pattern = rng.u64(..).to_le_bytes();
        let mut bytes = pattern[..7].repeat(length / 7 + 1);
        bytes.truncate(length);
        bytes.into()
    }

    #[test]
    fn a_message_comes_out_whole_exactly_if_none_of_its_fragments_is_lost() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut splitter = Splitter::default();
            let mut joiner = Joiner::default();
            for _ in 0..20 {
                let message = random_message(&mut rng);
                let mut is_intact = true;
                let mut joined = Vec::new();
                for fragment in splitter.split(message.clone()) {
                    assert!(fragment.bytes.len() <= Fragment::MAX_BYTES, "seed {seed}");
                    if rng.u8(..4) == 0 {
                        is_intact = false;
                        continue;
                    }
                    if !fragment.is_last && rng.bool() {
                        joined.extend(joiner.join(fragment.clone()));
                    }
                    joined.extend(joiner.join(fragment));
                }
                let expected = if is_intact { vec![message] } else { Vec::new() };
                assert!(joined == expected, "seed {seed}");
                assert!(!is_intact || joiner.partial.is_empty(), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_message_of_one_fragment_is_never_copied() {
        let message = Bytes::from(vec![7; Fragment::MAX_BYTES]);
        let fragment = Splitter::default().split(message.clone()).remove(0);
        let joined = Joiner::default().join(fragment).unwrap();
        assert_eq!(joined.as_ptr_range(), message.as_ptr_range());
    }
}
