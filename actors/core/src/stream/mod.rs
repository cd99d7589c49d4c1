//! Streams: items arrive exactly once and in order, over links that may lose what is on them.
//!
//! | Layer | What it adds |
//! |---|---|
//! | [`Outbox`], [`Inbox`] | Numbers, acknowledgements and resends. Every stream is made of these. |
//! | [`Splitter`], [`Joiner`] | The one way to cut up a large message and join it again. |
//! | [`MessageSender`], [`MessageReceiver`] | Messages of any size, each in the lane that suits it. |
//! | [`Multicast`] | One source's items for many inboxes that keep in step. |
//!
//! None of them knows a link. They return the segments and acknowledgements to send, and their owner
//! names the stream. [`rlaunch_wire::tree::StreamId`] lists the streams of the tree.

mod fragments;
mod messages;
mod multicast;
mod sequence;

pub use self::fragments::{Joiner, Splitter};
pub(crate) use self::messages::{MessageReceiver, MessageSender};
pub(crate) use self::multicast::Multicast;
pub(crate) use self::sequence::{Arrival, Inbox, Outbox};

/// How many fragments of one stream may be on their way. A megabyte keeps a fast link busy.
pub(crate) const WINDOW_FRAGMENTS: u64 = 16;
