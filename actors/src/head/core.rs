//! The state machine of a head's process, which is one of two kinds.

use rlaunch_core::Time;
use rlaunch_core::head::{Head, HeadAction, HeadInput, ReplicatedHead};

pub(super) enum Core {
    Sole(Box<Head>),
    Replicated(Box<ReplicatedHead>),
}

impl Core {
    /// `None` while another replica leads.
    pub fn head(&self) -> Option<&Head> {
        match self {
            Self::Sole(head) => Some(head),
            Self::Replicated(replica) => replica.head(),
        }
    }

    /// Only this kind has a journal.
    pub fn sole(&mut self) -> Option<&mut Head> {
        if let Self::Sole(head) = self { Some(head) } else { None }
    }

    pub fn handle(&mut self, now: Time, input: HeadInput) {
        match self {
            Self::Sole(head) => head.handle(now, input),
            Self::Replicated(replica) => replica.handle(now, input),
        }
    }

    pub fn poll_action(&mut self) -> Option<HeadAction> {
        match self {
            Self::Sole(head) => head.poll_action(),
            Self::Replicated(replica) => replica.poll_action(),
        }
    }

    pub fn poll_timeout(&self) -> Time {
        match self {
            Self::Sole(head) => head.poll_timeout(),
            Self::Replicated(replica) => replica.poll_timeout(),
        }
    }
}
