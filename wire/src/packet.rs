//! A link's bytes on an agent's pipes, as marked lines.
//!
//! They share those pipes with notices and with whatever the remote shell prints, and a daemon may die
//! in the middle of one. The next newline ends any such damage, and the checksum shows it.

use bytes::{Buf, Bytes};

pub const MAX_PAYLOAD_BYTES: usize = 64 << 10;
/// The longest line, in which every byte had to be escaped.
pub const MAX_LINE_BYTES: usize = 2 * (MAX_PAYLOAD_BYTES + FRAMING_BYTES);
/// Ample room for the marker, the header, the checksum and the newlines.
const FRAMING_BYTES: usize = 32;

/// No UTF-8 text begins so.
const MARKER: &[u8] = b"\xffrl";
/// Every byte is masked, so that the two which need an escape are two that UTF-8 never has.
const MASK: u8 = 0xfe ^ b'\n';
const ESCAPE: u8 = 0xff ^ MASK;
/// Sets an escaped byte apart from both of those.
const ESCAPED: u8 = 0x40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// Tells apart the links that one pair of pipes carries in turn.
    pub link: u32,
    /// Counts up from 0 in each direction, so that a lost packet shows.
    pub number: u32,
    pub payload: Bytes,
}

impl Packet {
    /// Appends the packet's line. A leading newline ends any line that is unfinished.
    pub fn encode(&self, line: &mut Vec<u8>) {
        let header = [self.link, self.number].map(u32::to_le_bytes);
        let mut checksum = crc32fast::Hasher::new();
        line.reserve(self.payload.len() + FRAMING_BYTES);
        line.push(b'\n');
        line.extend(MARKER);
        for part in [header.as_flattened(), &self.payload] {
            checksum.update(part);
            escape(part, line);
        }
        escape(&checksum.finalize().to_le_bytes(), line);
        line.push(b'\n');
    }

    /// Whether the line is, or was, a packet. Any other is text.
    pub fn is_marked(line: &[u8]) -> bool {
        line.starts_with(MARKER)
    }

    /// `None` unless the line is a whole packet.
    pub fn decode(line: &[u8]) -> Option<Self> {
        let plain = unescape(line.strip_prefix(MARKER)?)?;
        let (body, checksum) = plain.split_last_chunk()?;
        if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let length = body.len();
        let mut payload = Bytes::from(plain).slice(..length);
        let link = payload.try_get_u32_le().ok()?;
        let number = payload.try_get_u32_le().ok()?;
        Some(Self { link, number, payload })
    }
}

fn masked(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().map(|byte| byte ^ MASK)
}

fn escape(mut bytes: &[u8], line: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr2(b'\n' ^ MASK, ESCAPE ^ MASK, bytes) {
        line.extend(masked(&bytes[..at]));
        line.extend([ESCAPE, bytes[at] ^ MASK ^ ESCAPED]);
        bytes = &bytes[at + 1..];
    }
    line.extend(masked(bytes));
}

fn unescape(mut line: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(line.len());
    while let Some(at) = memchr::memchr(ESCAPE, line) {
        bytes.extend(masked(&line[..at]));
        bytes.push(line.get(at + 1)? ^ MASK ^ ESCAPED);
        line = &line[at + 2..];
    }
    bytes.extend(masked(line));
    Some(bytes)
}
