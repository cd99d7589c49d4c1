//! The messages that travel along the tree's links.
//!
//! Any of them may be lost when a link breaks. What must arrive travels in a stream.

mod membership;
mod order;
mod report;
mod streams;

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::membership::{Contact, Origin, Profile, Renewal, ReplicaContact};
pub use self::order::{KeyValues, Order};
pub use self::report::{JobReport, RankExit, Report};
pub use self::streams::{CallId, CallerMessage, Downward, PreloadedPiece, StreamId, Upward};
use crate::frame::Message;
pub use crate::stream::{Ack, Lane, Probe, Segment};
use crate::{AttemptId, DaemonId, ProcessId};

/// From a child to its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// The first message on a link: will you be my parent?
    Attach,
    /// With the child's own renewal, which the parent holds to batch it with its siblings'.
    Ping(Option<Renewal>),
    /// Renewals to pass on at once.
    Renewals(Vec<Renewal>),
    ToHead {
        origin: Origin,
        message: ToHead,
    },
}

/// From a parent to its child. A message with several recipients crosses each link once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Down {
    Accept,
    /// The parent has no way to the head, or is a head that no longer leads.
    Refuse,
    /// From a head that follows this leader, to a daemon that waits for its answer.
    LeaderIs(ReplicaContact),
    Pong,
    /// A link further up was replaced, and what was on it is gone.
    Rerouted,
    /// The DVM is ending.
    Shutdown,
    /// Each daemon's [`Renewal::stamp`], handed back.
    Grants(Vec<(DaemonId, u64)>),
    /// An item of [`StreamId::Orders`], with its number in each recipient's stream.
    Order {
        recipients: Vec<(DaemonId, u64)>,
        order: Arc<Order>,
    },
    /// A segment of any other stream.
    Segment {
        recipients: Vec<DaemonId>,
        segment: Downward,
    },
    ToDaemon {
        daemon: DaemonId,
        message: ToDaemon,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHead {
    /// The renewal of a daemon that has no lease yet.
    Join {
        profile: Box<Profile>,
        renewal: Renewal,
        /// The host's member, which this daemon's keeper has found dead, with all its ranks.
        outlived: Option<ProcessId>,
    },
    Segment(Upward),
    Ack {
        stream: StreamId,
        ack: Ack,
    },
    /// Sent at each tick for as long as the reader of a part's output holds up its ranks or its end.
    /// It travels behind the output.
    OutputWaits {
        attempt: AttemptId,
        /// How many items there are in all, once the ranks are gone.
        end: Option<u64>,
    },
    /// Sent at each tick for as long as reports wait behind a large one, and with them the ranks'
    /// signs of life.
    ReportsWait,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToDaemon {
    /// The head has written this incarnation off: end its ranks and join as a new one.
    Evict,
    /// The head has no use for this daemon.
    Dismiss,
    Ack {
        stream: StreamId,
        ack: Ack,
    },
}

impl Up {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Attach | Self::Ping(_) | Self::Renewals(_) => Lane::Lease,
            Self::ToHead { message, .. } => match message {
                ToHead::Join { .. } => Lane::Lease,
                ToHead::Segment(segment) => segment.lane(),
                ToHead::Ack { .. } | ToHead::ReportsWait => Lane::Control,
                ToHead::OutputWaits { .. } => Lane::Bulk,
            },
        }
    }
}

impl Down {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Segment { segment, .. } => segment.lane(),
            Self::Order { .. } | Self::ToDaemon { message: ToDaemon::Ack { .. }, .. } => {
                Lane::Control
            }
            Self::Accept
            | Self::Refuse
            | Self::LeaderIs(_)
            | Self::Pong
            | Self::Rerouted
            | Self::Shutdown
            | Self::Grants(_)
            | Self::ToDaemon { message: ToDaemon::Evict | ToDaemon::Dismiss, .. } => Lane::Lease,
        }
    }
}

impl Message for Up {
    fn bulk(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::ToHead { message: ToHead::Segment(segment), .. } => segment.bulk(),
            _ => None,
        }
    }
}

impl Message for Down {
    fn bulk(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Segment { segment, .. } => segment.bulk(),
            _ => None,
        }
    }
}
