//! Messages as length-prefixed bytes. This is the only file that knows bincode.

use std::io::{self, Read, Write};

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::enc::write::SizeWriter;
use bytes::buf::Chain;
use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Room for the largest message, a list of the greatest allowed number of hosts.
pub const MAX_FRAME_BYTES: usize = 64 << 20;
const HEADER_BYTES: usize = size_of::<u32>();
/// Set in a header, it says that the body is in LZ4's block format, after its length.
const COMPRESSED: u32 = 1 << 31;
/// To copy less than this costs less than to keep it apart.
const MIN_BULK_BYTES: usize = 4 << 10;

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

/// What a link or a client's socket carries.
pub trait Message: Serialize + DeserializeOwned {
    /// Its bulk data. That may follow the rest of it in its frame, where no hop decodes or copies it.
    fn bulk(&mut self) -> Option<&mut Bytes> {
        None
    }
}

/// The header with the encoded message, and then its bulk data.
pub type Frame = Chain<Bytes, Bytes>;

/// The frame of a message, with its bulk data uncopied.
pub fn of(mut message: impl Message) -> Frame {
    let bulk = match message.bulk() {
        Some(bulk) if bulk.len() >= MIN_BULK_BYTES => std::mem::take(bulk),
        _ => Bytes::new(),
    };
    Bytes::from(encode_before(&message, bulk.len())).chain(bulk)
}

/// The frame in one piece.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    encode_before(message, 0)
}

/// The start of a frame that this many bytes of bulk data will follow.
fn encode_before(message: &impl Serialize, bulk_bytes: usize) -> Vec<u8> {
    let mut frame = vec![0; HEADER_BYTES];
    let length = bincode::serde::encode_into_std_write(message, &mut frame, FORMAT)
        .expect("messages are plain data, and a Vec takes any write");
    // Whatever does not fit the header is over the limit too, and the reader says so.
    let length = u32::try_from(length + bulk_bytes).unwrap_or(u32::MAX);
    frame[..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    frame
}

/// A value's bare encoding, for what is cut into fragments or journalled. It is no frame, and has no limit.
pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .expect("messages are plain data")
}

/// The inverse of [`to_bytes`]. With no limit on lengths, it is only for bytes that this DVM has made.
pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let decoded = bincode::serde::borrow_decode_from_slice(bytes, bincode::config::standard());
    let (value, used) = decoded.map_err(FrameError::from)?;
    if used < bytes.len() {
        return Err(FrameError::Trailing.into());
    }
    Ok(value)
}

/// The same frame in fewer bytes, which [`take`] reads as well. `None` if it would save little.
pub fn compress(frame: &Frame) -> Option<Frame> {
    let mut plain = Vec::with_capacity(frame.remaining());
    plain.extend_from_slice(&frame.first_ref()[HEADER_BYTES..]);
    plain.extend_from_slice(frame.last_ref());
    let body = lz4_flex::block::compress_prepend_size(&plain);

    let saves_an_eighth = body.len() < plain.len() / 8 * 7;
    if !saves_an_eighth {
        return None;
    }
    let header = u32::try_from(body.len()).ok()? | COMPRESSED;
    Some(Bytes::from_owner(header.to_le_bytes()).chain(body.into()))
}

/// The length of a message's frame, without making it.
pub fn size(message: &impl Serialize) -> usize {
    let mut counter = SizeWriter::default();
    bincode::serde::encode_into_writer(message, &mut counter, FORMAT)
        .expect("messages are plain data, and counting cannot fail");
    HEADER_BYTES + counter.bytes_written
}

/// Takes the first message out of `buffer`, if all of it has arrived. If not, it makes room for the rest.
pub fn take<T: Message>(buffer: &mut BytesMut) -> io::Result<Option<T>> {
    let Some((header, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let header = u32::from_le_bytes(*header);
    let is_compressed = header & COMPRESSED != 0;
    let length = checked_length(header & !COMPRESSED)?;
    if rest.len() < length {
        buffer.reserve(length - rest.len());
        return Ok(None);
    }

    buffer.advance(HEADER_BYTES);
    let mut body = buffer.split_to(length).freeze();
    if is_compressed {
        body = decompress(&body)?;
    }
    Ok(Some(decode_message(body)?))
}

/// Reads one frame that was made by [`encode`], and not a byte more.
pub fn read<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let body = read_body(reader)?;
    let (message, used) = decode(&body)?;
    if used < body.len() {
        return Err(FrameError::Trailing.into());
    }
    Ok(message)
}

/// As [`read`], for a frame that may have been made by [`of`].
pub fn read_message<T: Message>(reader: &mut impl Read) -> io::Result<T> {
    Ok(decode_message(read_body(reader)?.into())?)
}

fn read_body(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER_BYTES];
    reader.read_exact(&mut header)?;
    let length = checked_length(u32::from_le_bytes(header))?;
    // Unlike `read_exact`, this needs no cleared buffer.
    let mut body = Vec::with_capacity(length);
    if reader.take(length as u64).read_to_end(&mut body)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(body)
}

pub fn write(writer: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    writer.write_all(&encode(message))
}

fn checked_length(length: u32) -> Result<usize, FrameError> {
    let length = length as usize;
    if length > MAX_FRAME_BYTES {
        return Err(FrameError::TooLarge(length));
    }
    Ok(length)
}

fn decompress(body: &[u8]) -> Result<Bytes, FrameError> {
    let (length, block) = body.split_first_chunk().ok_or(FrameError::Damaged)?;
    let length = checked_length(u32::from_le_bytes(*length))?;
    let plain = lz4_flex::block::decompress(block, length);
    plain.map(Bytes::from).map_err(|_| FrameError::Damaged)
}

fn decode_message<T: Message>(body: Bytes) -> Result<T, FrameError> {
    let (mut message, used) = decode::<T>(&body)?;
    if used < body.len() {
        // The rest is bulk data, for which the message must have an empty place.
        match message.bulk() {
            Some(bulk) if bulk.is_empty() => *bulk = body.slice(used..),
            _ => return Err(FrameError::Trailing),
        }
    }
    Ok(message)
}

/// Also returns how many bytes it took.
fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<(T, usize), FrameError> {
    Ok(bincode::serde::borrow_decode_from_slice(body, FORMAT)?)
}
