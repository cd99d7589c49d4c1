//! The streams between the head and a daemon: their names, their items and their lanes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::report::Report;
use crate::client::{JobControl, Reply, Request};
use crate::frame::Message;
use crate::output::OutputItem;
use crate::stream::{Fragment, Lane, Parcel, Probe, Segment, StreamMessage};
use crate::{AttemptId, JobId};

/// One of the streams between the head and one incarnation of a daemon. They all end with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamId {
    /// Down: what the head wants of the daemon.
    Orders,
    /// Down: the fragments of the [`super::Order::Large`] with this number.
    LargeOrder(u64),
    /// Down: a part's standard input.
    Stdin(AttemptId),
    /// Down: the pieces of a job's preloaded files.
    Preload(JobId),
    /// Down: the head's answers to a front end on the daemon's host.
    Replies(CallId),
    /// Up: what the daemon tells the head.
    Reports,
    /// Up: what a part sends to its job's output client.
    Output(AttemptId),
    /// Up: pieces of preloaded files that the daemon has read for other hosts.
    PreloadedPieces,
    /// Up: what a front end on the daemon's host says.
    Requests(CallId),
}

/// A segment of a stream that goes down. Each variant belongs to the [`StreamId`] of its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Downward {
    /// The orders themselves travel as [`super::Down::Order`].
    Orders(Probe),
    LargeOrder {
        number: u64,
        segment: Segment<Fragment>,
    },
    Stdin {
        attempt: AttemptId,
        segment: Segment<Bytes>,
    },
    Preload {
        job: JobId,
        segment: Segment<Bytes>,
    },
    Replies {
        call: CallId,
        segment: Segment<Parcel<Box<Reply>>>,
    },
}

/// A segment of a stream that goes up. Each variant belongs to the [`StreamId`] of its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Upward {
    Reports(Segment<Parcel<Report>>),
    Output { attempt: AttemptId, segment: Segment<OutputItem> },
    PreloadedPieces(Segment<Parcel<PreloadedPiece>>),
    Requests { call: CallId, segment: Segment<Parcel<CallerMessage>> },
}

impl Downward {
    pub(super) fn lane(&self) -> Lane {
        match self {
            Self::Orders(_) => Lane::Control,
            Self::LargeOrder { .. } | Self::Stdin { .. } | Self::Preload { .. } => Lane::Bulk,
            Self::Replies { segment, .. } => segment.lane(),
        }
    }

    pub(super) fn bulk(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Orders(_) => None,
            Self::LargeOrder { segment, .. } => Some(&mut segment.item_mut()?.bytes),
            Self::Stdin { segment, .. } | Self::Preload { segment, .. } => segment.item_mut(),
            Self::Replies { segment, .. } => segment.bulk(),
        }
    }
}

impl Upward {
    pub(super) fn lane(&self) -> Lane {
        match self {
            Self::Reports(segment) => segment.lane(),
            Self::Output { .. } => Lane::Bulk,
            Self::PreloadedPieces(segment) => segment.lane(),
            Self::Requests { segment, .. } => segment.lane(),
        }
    }

    pub(super) fn bulk(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Reports(segment) => segment.bulk(),
            Self::Output { segment, .. } => segment.item_mut()?.bulk(),
            Self::PreloadedPieces(segment) => segment.bulk(),
            Self::Requests { segment, .. } => segment.bulk(),
        }
    }
}

/// One call that a daemon passes on to one head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId {
    /// That of the head. The call means nothing to any other.
    pub epoch: u32,
    /// How many calls this incarnation has passed on to that head before. No number is left out, so
    /// the head can tell a call that has ended from a new one without keeping a record of it.
    pub serial: u64,
}

/// A message of [`StreamId::Requests`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CallerMessage {
    Request(Request),
    /// The last message of a call.
    HangUp,
}

/// Answers [`super::Order::ReadPiece`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreloadedPiece {
    pub job: JobId,
    pub number: u64,
    /// The error says why it cannot be read.
    pub bytes: Result<Bytes, String>,
}

impl StreamMessage for Report {}

impl StreamMessage for PreloadedPiece {
    fn data_bytes(&self) -> Option<usize> {
        self.bytes.as_ref().ok().map(Bytes::len)
    }

    fn data_mut(&mut self) -> Option<&mut Bytes> {
        self.bytes.as_mut().ok()
    }
}

impl StreamMessage for CallerMessage {
    fn data_bytes(&self) -> Option<usize> {
        match self {
            // Typed keys and the end of the input are no bulk data: a Ctrl-C would wait behind them.
            Self::Request(Request::Job(JobControl::Stdin(chunk)))
                if chunk.typed_from.is_none() && !chunk.bytes.is_empty() =>
            {
                Some(chunk.bytes.len())
            }
            _ => None,
        }
    }

    fn data_mut(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Request(Request::Job(JobControl::Stdin(chunk))) => Some(&mut chunk.bytes),
            _ => None,
        }
    }
}

/// A reply travels in a box, or every message that goes down would be as large as the largest reply.
impl StreamMessage for Box<Reply> {
    fn data_bytes(&self) -> Option<usize> {
        match &**self {
            Reply::Output { item, .. } => Some(item.payload_bytes()),
            _ => None,
        }
    }

    fn data_mut(&mut self) -> Option<&mut Bytes> {
        self.bulk()
    }
}
