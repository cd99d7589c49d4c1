//! Messages as length-prefixed bytes. This is the only file that knows bincode.

use std::io::{self, Read, Write};

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::enc::write::SizeWriter;
use bytes::{Buf, Bytes, BytesMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

/// Room for the largest message, a list of the greatest allowed number of hosts.
pub const MAX_FRAME_BYTES: usize = 64 << 20;
const HEADER_BYTES: usize = size_of::<u32>();
/// Set in a header, it says that the body is a whole frame in LZ4's block format, after its length.
const COMPRESSED: u32 = 1 << 31;

// Without a limit, a length inside a small frame could still ask for any amount of memory.
const FORMAT: Configuration<LittleEndian, Varint, Limit<MAX_FRAME_BYTES>> =
    bincode::config::standard().with_limit();

#[derive(Debug, thiserror::Error)]
enum FrameError {
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    #[error("a frame is not a valid message: {0}")]
    Malformed(#[from] bincode::error::DecodeError),
    #[error("a frame has bytes after its message")]
    Trailing,
    #[error("a compressed frame is damaged")]
    Damaged,
}

impl From<FrameError> for io::Error {
    fn from(error: FrameError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = vec![0; HEADER_BYTES];
    let length = bincode::serde::encode_into_std_write(message, &mut frame, FORMAT)
        .expect("messages are plain data, and a Vec takes any write");
    // Whatever does not fit the header is over the limit too, and the reader says so.
    let length = u32::try_from(length).unwrap_or(u32::MAX);
    frame[..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    frame
}

/// The same frame in fewer bytes, which [`take`] reads as well. `None` if it would save little.
pub fn compress(frame: &[u8]) -> Option<Vec<u8>> {
    let body = lz4_flex::block::compress_prepend_size(frame);
    let header = (u32::try_from(body.len()).ok()? | COMPRESSED).to_le_bytes();
    (body.len() < frame.len() / 8 * 7).then(|| [&header[..], &body].concat())
}

/// The length of a message's frame, without making it.
pub fn size(message: &impl Serialize) -> usize {
    let mut counter = SizeWriter::default();
    bincode::serde::encode_into_writer(message, &mut counter, FORMAT)
        .expect("messages are plain data, and counting cannot fail");
    HEADER_BYTES + counter.bytes_written
}

/// Takes the first message out of `buffer`, if all of it has arrived.
pub fn take<T: DeserializeOwned>(buffer: &mut BytesMut) -> io::Result<Option<T>> {
    let Some((header, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let header = u32::from_le_bytes(*header);
    let length = body_length((header & !COMPRESSED).to_le_bytes())?;
    let Some(body) = rest.get(..length) else { return Ok(None) };
    let message = if header & COMPRESSED == 0 { decode(body)? } else { decompress(body)? };
    buffer.advance(HEADER_BYTES + length);
    Ok(Some(message))
}

/// Reads one message and not a byte more.
pub fn read<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut header = [0; HEADER_BYTES];
    reader.read_exact(&mut header)?;
    let length = body_length(header)?;
    // Unlike `read_exact`, this needs no cleared buffer.
    let mut body = Vec::with_capacity(length);
    if reader.take(length as u64).read_to_end(&mut body)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(decode(&body)?)
}

pub fn write(writer: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    writer.write_all(&encode(message))
}

/// For bulk data, which would otherwise be copied into a buffer that is cleared first.
pub(crate) fn copy_once<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
    <&[u8]>::deserialize(input).map(Bytes::copy_from_slice)
}

fn body_length(header: [u8; HEADER_BYTES]) -> Result<usize, FrameError> {
    match u32::from_le_bytes(header) as usize {
        length @ ..=MAX_FRAME_BYTES => Ok(length),
        length => Err(FrameError::TooLarge(length)),
    }
}

fn decompress<T: DeserializeOwned>(body: &[u8]) -> Result<T, FrameError> {
    let (length, block) = body.split_first_chunk().ok_or(FrameError::Damaged)?;
    let frame = lz4_flex::block::decompress(block, body_length(*length)?).ok();
    decode(frame.as_ref().and_then(|frame| frame.get(HEADER_BYTES..)).ok_or(FrameError::Damaged)?)
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, FrameError> {
    match bincode::serde::borrow_decode_from_slice(body, FORMAT)? {
        (message, used) if used == body.len() => Ok(message),
        _ => Err(FrameError::Trailing),
    }
}
