//! Sends a replica the whole ledger, which may be of any size, as a sequenced stream.
//!
//! Each unfinished job is a record of its own, which is encoded only when the window has room and
//! applied as it arrives. So a long queue delays no heartbeat. Raft's own message comes last, and
//! carries no data: to Raft, the snapshot arrives at once.

use std::collections::VecDeque;

use bytes::Bytes;
use rlaunch_wire::frame;
use rlaunch_wire::replica::TransferId;
use rlaunch_wire::stream::{Ack, Fragment, Segment};
use serde::{Deserialize, Serialize};

use super::log::State;
use crate::Time;
use crate::head::{Ledger, Record};
use crate::stream::{Arrival, Inbox, Joiner, Outbox, Splitter};

/// How much may be on its way. At a round trip of 10 ms, that fills a gigabit link.
const WINDOW_BYTES: usize = 1 << 20;

/// One message of the stream.
#[derive(Debug, Serialize, Deserialize)]
enum Item {
    Record(Record),
    End { dvm_time: Time, raft_message: Bytes },
}

/// The leader's end.
pub(super) struct SnapshotSender {
    pub id: TransferId,
    /// The items that have yet to be encoded.
    items: VecDeque<Item>,
    splitter: Splitter,
    /// The fragments of the last encoded item that have yet to be sent.
    fragments: VecDeque<Fragment>,
    outbox: Outbox<Fragment>,
}

impl SnapshotSender {
    pub fn new(id: TransferId, State { ledger, dvm_time }: State, raft_message: Bytes) -> Self {
        let mut items: VecDeque<Item> = ledger.into_records().map(Item::Record).collect();
        items.push_back(Item::End { dvm_time, raft_message });
        Self {
            id,
            items,
            splitter: Splitter::default(),
            fragments: VecDeque::new(),
            outbox: Outbox::default(),
        }
    }

    /// Returns as much as the window has room for.
    pub fn fill_window(&mut self) -> Vec<Segment<Fragment>> {
        let mut segments = Vec::new();
        while self.outbox.kept_bytes() < WINDOW_BYTES
            && let Some(fragment) = self.next_fragment()
        {
            let number = self.outbox.push(fragment.clone(), fragment.bytes.len());
            segments.push(Segment::Item { number, item: fragment });
        }
        segments
    }

    fn next_fragment(&mut self) -> Option<Fragment> {
        if self.fragments.is_empty() {
            let bytes = frame::to_bytes(&self.items.pop_front()?);
            self.fragments = self.splitter.split(bytes.into()).into();
        }
        self.fragments.pop_front()
    }

    /// Returns what to send: whatever was lost, and then what there is room for now.
    pub fn handle_ack(&mut self, ack: Ack) -> Vec<Segment<Fragment>> {
        let mut segments = self.outbox.handle_ack(ack);
        segments.extend(self.fill_window());
        segments
    }

    /// What to send at each tick, to find out about losses.
    pub fn probe(&mut self) -> Vec<Segment<Fragment>> {
        self.outbox.follow_up(false)
    }

    /// Whether the receiver has all of the snapshot.
    pub fn is_done(&self) -> bool {
        self.items.is_empty() && self.fragments.is_empty() && self.outbox.is_empty()
    }
}

/// The follower's end. It is kept once all has come, in case its last acknowledgement is lost.
pub(super) struct SnapshotReceiver {
    pub id: TransferId,
    inbox: Inbox,
    joiner: Joiner,
    /// As much of the ledger as has come.
    ledger: Ledger,
}

/// What a segment has led to.
#[derive(Default)]
pub(super) struct Receipt {
    pub ack: Option<Ack>,
    pub complete: Option<ReceivedSnapshot>,
}

pub(super) struct ReceivedSnapshot {
    pub state: State,
    pub raft_message: Bytes,
}

impl SnapshotReceiver {
    pub fn new(id: TransferId) -> Self {
        Self { id, inbox: Inbox::default(), joiner: Joiner::default(), ledger: Ledger::default() }
    }

    pub fn receive(&mut self, segment: Segment<Fragment>) -> Receipt {
        match self.inbox.accept_and_consume(segment) {
            Arrival::Next(fragment) => {
                Receipt { complete: self.take_in(fragment), ack: Some(self.inbox.ack()) }
            }
            Arrival::Probed(ack) => Receipt { ack: Some(ack), complete: None },
            Arrival::OutOfTurn => Receipt::default(),
        }
    }

    fn take_in(&mut self, fragment: Fragment) -> Option<ReceivedSnapshot> {
        let bytes = self.joiner.join(fragment)?;
        match frame::from_bytes(&bytes).expect("a leader has written it") {
            Item::Record(record) => {
                self.ledger.apply(record);
                None
            }
            Item::End { dvm_time, raft_message } => {
                let ledger = std::mem::take(&mut self.ledger);
                Some(ReceivedSnapshot { state: State { ledger, dvm_time }, raft_message })
            }
        }
    }
}
