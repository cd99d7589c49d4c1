//! Holds a stream of a task's output until the task has finished.
//!
//! All spools share one temporary file, since more tasks may run than there are descriptors.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// A spool goes to the file whenever it has this much in memory.
const MEMORY_BYTES: usize = 32 << 10;
/// A spool takes this much of the file at a time. What it leaves unwritten takes no room on the disk.
const BLOCK_BYTES: u64 = 1 << 20;

/// A clone keeps the bytes so far, whatever becomes of the original.
#[derive(Clone, Default)]
pub(super) struct Spool {
    /// All but the last are full.
    blocks: Vec<Arc<Block>>,
    stored_bytes: u64,
    /// What comes after the blocks.
    recent: Vec<u8>,
}

/// The temporary file exists only while a spool has a block of it.
#[derive(Default)]
pub(super) struct SpoolSpace {
    store: Weak<Store>,
    /// How many blocks the file has.
    blocks: u64,
}

struct Store {
    file: File,
    free_offsets: Mutex<Vec<u64>>,
}

struct Block {
    store: Arc<Store>,
    offset: u64,
}

pub(super) struct SpoolReader {
    spool: Spool,
    position: u64,
}

impl Spool {
    pub fn len(&self) -> u64 {
        self.stored_bytes + self.recent.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn append(&mut self, bytes: &[u8], space: &mut SpoolSpace) -> io::Result<()> {
        if self.recent.len() + bytes.len() < MEMORY_BYTES {
            self.recent.extend_from_slice(bytes);
            return Ok(());
        }
        let recent = std::mem::take(&mut self.recent);
        self.store(&recent, space)?;
        self.store(bytes, space)
    }

    pub fn into_reader(self) -> SpoolReader {
        SpoolReader { spool: self, position: 0 }
    }

    /// Reads only the last `bytes`.
    pub fn into_tail(self, bytes: u64) -> SpoolReader {
        SpoolReader { position: self.len().saturating_sub(bytes), spool: self }
    }

    fn store(&mut self, mut bytes: &[u8], space: &mut SpoolSpace) -> io::Result<()> {
        while !bytes.is_empty() {
            let index = (self.stored_bytes / BLOCK_BYTES) as usize;
            if index == self.blocks.len() {
                self.blocks.push(Arc::new(space.take_block()?));
            }
            let block = &self.blocks[index];
            let used = self.stored_bytes % BLOCK_BYTES;
            let (fitting, rest) = bytes.split_at(bytes.len().min((BLOCK_BYTES - used) as usize));
            block.store.file.write_all_at(fitting, block.offset + used)?;
            self.stored_bytes += fitting.len() as u64;
            bytes = rest;
        }
        Ok(())
    }
}

impl SpoolSpace {
    fn take_block(&mut self) -> io::Result<Block> {
        let store = match self.store.upgrade() {
            Some(store) => store,
            None => {
                let file = tempfile::tempfile()?;
                let store = Arc::new(Store { file, free_offsets: Mutex::default() });
                *self = Self { store: Arc::downgrade(&store), blocks: 0 };
                store
            }
        };
        let free = store.free_offsets.lock().unwrap_or_else(PoisonError::into_inner).pop();
        if let Some(offset) = free {
            return Ok(Block { store, offset });
        }
        let offset = self.blocks * BLOCK_BYTES;
        self.blocks += 1;
        Ok(Block { store, offset })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.store.free_offsets.lock().unwrap_or_else(PoisonError::into_inner).push(self.offset);
    }
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Spool { blocks, stored_bytes, recent } = &self.spool;
        let length = if self.position < *stored_bytes {
            let block = &blocks[(self.position / BLOCK_BYTES) as usize];
            let passed = self.position % BLOCK_BYTES;
            let left = (BLOCK_BYTES - passed).min(stored_bytes - self.position);
            let length = buffer.len().min(left as usize);
            block.store.file.read_exact_at(&mut buffer[..length], block.offset + passed)?;
            length
        } else {
            let mut rest = &recent[(self.position - stored_bytes) as usize..];
            rest.read(buffer)?
        };
        self.position += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

        #[test]
        fn spools_that_share_the_file_give_back_their_own_bytes(
            steps in vec((0..3usize, prop_oneof![0..20_000usize, 0..900_000usize], 0..5), 0..20),
        ) {
            let mut space = SpoolSpace::default();
            let mut spools: [(Spool, Vec<u8>); 3] = Default::default();
            let mut clones = Vec::new();
            for (byte, (which, length, fate)) in (1..).zip(steps) {
                let (spool, expected) = &mut spools[which];
                let bytes = vec![byte; length];
                spool.append(&bytes, &mut space).unwrap();
                expected.extend_from_slice(&bytes);
                match fate {
                    0 => spools[which] = Default::default(),
                    1 => clones.push(spools[which].clone()),
                    _ => {}
                }
            }
            for (spool, expected) in spools.into_iter().chain(clones) {
                let mut found = Vec::new();
                spool.into_reader().read_to_end(&mut found).unwrap();
                prop_assert!(found == expected);
            }
        }
    }
}
