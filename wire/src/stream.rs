//! The units that streams are made of.
//!
//! A stream is a sequence of items that arrive exactly once and in order, whatever becomes of the
//! links between its two ends. [`crate::tree::StreamId`] lists the streams that there are.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A link's three queues. Each keeps its own order, and is sent before the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// What keeps links and leases alive. Its receiver also acts on it before other work.
    Lease,
    /// Small messages that somebody waits for.
    Control,
    /// A job's data, and the fragments of large messages.
    Bulk,
}

/// What a stream's sender says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Segment<T> {
    Item { number: u64, item: T },
    Probe(Probe),
}

impl<T> Segment<T> {
    pub fn item_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Item { item, .. } => Some(item),
            Self::Probe(_) => None,
        }
    }
}

/// Asks the receiver how many items have come. It travels behind them, so the answer tells items
/// that are lost from items that are slow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    /// The items that the sender still has, up to the first that may be slower than this probe. All
    /// before them were consumed.
    pub kept: Range<u64>,
    /// How often the sender has gone back to send items again.
    pub resends: u32,
    /// In a stream of [`Parcel`]s: those that it asks about took the bulk lane, so this must too.
    pub follows_bulk: bool,
}

/// What a stream's receiver says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// Items that the receiver has.
    pub received: u64,
    /// Items that their final reader has taken. The sender keeps the rest.
    pub consumed: u64,
    /// A probe overtook some items, so they were lost rather than held up. With that probe's
    /// [`Probe::resends`], since on a slow link many probes report one loss.
    pub missing: Option<u32>,
}

impl Ack {
    /// For a stream that its receiver is done with: the sender may forget all of it.
    pub const ALL: Self = Self { received: u64::MAX, consumed: u64::MAX, missing: None };
}

/// A run of one message's bytes. A message that is too large to travel whole is cut into these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment {
    /// Tells one sender's messages apart, so that fragments of two are never joined.
    pub message: u64,
    /// Where `bytes` begin in the message.
    pub offset: u64,
    pub is_last: bool,
    pub bytes: Bytes,
}

impl Fragment {
    /// The most bytes in one fragment, and in a message that travels whole in the control lane, not
    /// counting its envelope. It is as much as QUIC sends in one burst.
    pub const MAX_BYTES: usize = 64 << 10;
}

/// A message of a stream in which some may be large, or carry a job's data.
pub trait StreamMessage: Clone + Serialize + DeserializeOwned {
    /// How much of a job's data it carries, if it is a message of that kind. Its source bounds its
    /// size, so it is never cut up. It takes the bulk lane even if it is small.
    fn data_bytes(&self) -> Option<usize> {
        None
    }

    /// As [`crate::frame::Message::bulk`].
    fn data_mut(&mut self) -> Option<&mut Bytes> {
        None
    }
}

/// An item of a stream of [`StreamMessage`]s. Each takes the lane that suits it, and the receiver
/// puts them back in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Parcel<M> {
    Whole(M),
    Fragment(Fragment),
}

impl<M: StreamMessage> Parcel<M> {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Whole(message) if message.data_bytes().is_none() => Lane::Control,
            Self::Whole(_) | Self::Fragment(_) => Lane::Bulk,
        }
    }
}

impl<M: StreamMessage> Segment<Parcel<M>> {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Item { item, .. } => item.lane(),
            Self::Probe(probe) if probe.follows_bulk => Lane::Bulk,
            Self::Probe(_) => Lane::Control,
        }
    }

    /// As [`crate::frame::Message::bulk`].
    pub fn bulk(&mut self) -> Option<&mut Bytes> {
        match self.item_mut()? {
            Parcel::Whole(message) => message.data_mut(),
            Parcel::Fragment(fragment) => Some(&mut fragment.bytes),
        }
    }
}
