//! The clients that are on other hosts, and speak through the daemons there.
//!
//! Each call has a stream of its own in each direction, so a loud job's output holds up no other
//! call and no order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use rlaunch_wire::client::Reply;
use rlaunch_wire::stream::{Ack, Parcel, Segment};
use rlaunch_wire::tree::{CallId, CallerMessage, Downward, StreamId};
use rlaunch_wire::{DaemonId, Position};

use super::downlinks::Downlinks;
use super::session::Session;
use crate::head::interface::ClientId;
use crate::stream::{MessageReceiver, MessageSender};

/// Above all that the driver hands out, and below those that it keeps for itself.
const REMOTE_IDS: RangeInclusive<u64> = 1 << 62..=1 << 63;

pub fn is_remote(client: ClientId) -> bool {
    REMOTE_IDS.contains(&client.0)
}

#[derive(Debug)]
pub struct RemoteCallers {
    /// This head's.
    epoch: u32,
    calls: BTreeMap<ClientId, RemoteCall>,
    /// The same calls, by their host and their serial number there.
    clients: BTreeMap<(Position, u64), ClientId>,
    /// The clients that have been sent their last reply, and have not yet hung up.
    answered: BTreeSet<ClientId>,
    calls_opened: u64,
}

#[derive(Debug)]
struct RemoteCall {
    daemon: DaemonId,
    id: CallId,
    requests: MessageReceiver<CallerMessage>,
    replies: MessageSender<Box<Reply>>,
}

impl RemoteCall {
    fn send(&self, segments: Vec<Segment<Parcel<Box<Reply>>>>, down: &mut Downlinks) {
        for segment in segments {
            down.send_segment([self.daemon], Downward::Replies { call: self.id, segment });
        }
    }
}

impl RemoteCallers {
    pub(super) fn new(epoch: u32) -> Self {
        Self {
            epoch,
            calls: BTreeMap::new(),
            clients: BTreeMap::new(),
            answered: BTreeSet::new(),
            calls_opened: 0,
        }
    }

    pub fn host_of(&self, client: ClientId) -> Option<Position> {
        self.calls.get(&client).map(|call| call.daemon.position)
    }

    /// Whether a last reply may still be on its way.
    pub fn is_any_answered(&self) -> bool {
        !self.answered.is_empty()
    }

    /// The client has hung up, or its daemon is lost.
    pub fn forget(&mut self, client: ClientId) {
        if let Some(call) = self.calls.remove(&client) {
            self.clients.remove(&(call.daemon.position, call.id.serial));
            self.answered.remove(&client);
        }
    }

    /// For a host whose daemon is lost. Returns the clients that spoke through it.
    pub fn forget_all(&mut self, host: Position) -> Vec<ClientId> {
        let clients = self.clients_on(host);
        for &client in &clients {
            self.forget(client);
        }
        clients
    }

    /// Returns the client and its messages that are now in turn, or `None` for a call that has ended.
    pub(super) fn receive(
        &mut self,
        session: &mut Session,
        id: CallId,
        segment: Segment<Parcel<CallerMessage>>,
        down: &mut Downlinks,
    ) -> Option<(ClientId, Vec<CallerMessage>)> {
        // The daemon drops a call to the last head when this head's greeting comes.
        if id.epoch != self.epoch {
            return None;
        }
        // An earlier call's first segment may be lost or late.
        while session.calls_opened <= id.serial {
            self.open(session.daemon, session.calls_opened);
            session.calls_opened += 1;
        }

        let stream = StreamId::Requests(id);
        let Some((client, call)) = self.find(session.daemon.position, id) else {
            down.acknowledge(session.daemon, stream, Ack::ALL);
            return None;
        };
        let receipt = call.requests.accept(segment);
        // Every request is acknowledged at once. A front end confirms each write of output with
        // one, and its daemon would otherwise keep a whole tick's worth.
        let ack = receipt.ack.unwrap_or(call.requests.ack());
        down.acknowledge(session.daemon, stream, ack);
        Some((client, receipt.messages))
    }

    pub(super) fn reply(&mut self, client: ClientId, reply: Reply, down: &mut Downlinks) {
        let Some(call) = self.calls.get_mut(&client) else { return };
        if matches!(reply, Reply::Done(_)) {
            self.answered.insert(client);
        }
        let segments = call.replies.push(Box::new(reply));
        call.send(segments, down);
    }

    pub(super) fn handle_ack(
        &mut self,
        host: Position,
        id: CallId,
        ack: Ack,
        down: &mut Downlinks,
    ) {
        if let Some((_, call)) = self.find(host, id) {
            let segments = call.replies.handle_ack(ack);
            call.send(segments, down);
        }
    }

    pub(super) fn follow_up(&mut self, host: Position, is_rerouted: bool, down: &mut Downlinks) {
        for client in self.clients_on(host) {
            if let Some(call) = self.calls.get_mut(&client) {
                let segments = call.replies.follow_up(is_rerouted);
                call.send(segments, down);
            }
        }
    }

    pub(super) fn check_invariants(&self, is_member: impl Fn(DaemonId) -> bool) {
        assert_eq!(self.clients.len(), self.calls.len(), "invariant: the index of remote calls");
        for (client, call) in &self.calls {
            let indexed = self.clients.get(&(call.daemon.position, call.id.serial));
            assert_eq!(indexed, Some(client), "invariant: a remote call is not in its index");
            assert!(is_member(call.daemon), "invariant: a remote call has outlived its daemon");
            call.requests.check_invariants();
            call.replies.check_invariants();
        }
        let are_open = self.answered.iter().all(|client| self.calls.contains_key(client));
        assert!(are_open, "invariant: a call that has ended is waited for");
    }

    fn open(&mut self, daemon: DaemonId, serial: u64) {
        self.calls_opened += 1;
        let client = ClientId(REMOTE_IDS.start() + self.calls_opened);
        let call = RemoteCall {
            daemon,
            id: CallId { epoch: self.epoch, serial },
            requests: MessageReceiver::default(),
            replies: MessageSender::default(),
        };
        self.calls.insert(client, call);
        self.clients.insert((daemon.position, serial), client);
    }

    fn find(&mut self, host: Position, id: CallId) -> Option<(ClientId, &mut RemoteCall)> {
        let client = *self.clients.get(&(host, id.serial))?;
        let call = self.calls.get_mut(&client)?;
        (call.id == id).then_some((client, call))
    }

    fn clients_on(&self, host: Position) -> Vec<ClientId> {
        let on_host = self.clients.range((host, 0)..=(host, u64::MAX));
        on_host.map(|(_, &client)| client).collect()
    }
}
