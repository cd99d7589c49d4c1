//! Finds the last lines of some output. It reads backwards, since the output may be huge.

const BLOCK_BYTES: u64 = 64 << 10;

/// Where the last `lines` of `length` bytes begin. `read` takes an offset and a length.
pub(super) fn start_of_tail<Block: AsRef<[u8]>, E>(
    length: u64,
    lines: usize,
    mut read: impl FnMut(u64, usize) -> Result<Block, E>,
) -> Result<u64, E> {
    // The last byte ends a line, or is within one.
    let mut end = length.saturating_sub(1);
    let mut wanted = lines;
    while end > 0 && wanted > 0 {
        let start = end.saturating_sub(BLOCK_BYTES);
        let block = read(start, (end - start) as usize)?;
        for newline in memchr::memrchr_iter(b'\n', block.as_ref()) {
            wanted -= 1;
            if wanted == 0 {
                return Ok(start + newline as u64 + 1);
            }
        }
        end = start;
    }
    Ok(if lines == 0 { length } else { 0 })
}
