//! The clients that are on other hosts, and speak through the daemons there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use rlaunch_wire::Position;
use rlaunch_wire::client::{CallerId, Reply};

use crate::head::interface::ClientId;

/// Above all that the driver hands out, and below those that it keeps for itself.
const REMOTE_IDS: RangeInclusive<u64> = 1 << 62..=1 << 63;

pub fn is_remote(client: ClientId) -> bool {
    REMOTE_IDS.contains(&client.0)
}

#[derive(Debug, Default)]
pub struct RemoteCallers {
    clients: BTreeMap<(Position, CallerId), ClientId>,
    addresses: BTreeMap<ClientId, (Position, CallerId)>,
    /// Those that have been sent their last reply, and have not yet hung up.
    answered: BTreeSet<ClientId>,
    admitted: u64,
}

impl RemoteCallers {
    pub fn admit(&mut self, host: Position, caller: CallerId) -> ClientId {
        *self.clients.entry((host, caller)).or_insert_with(|| {
            self.admitted += 1;
            let client = ClientId(REMOTE_IDS.start() + self.admitted);
            self.addresses.insert(client, (host, caller));
            client
        })
    }

    pub fn forget(&mut self, host: Position, callers: RangeInclusive<CallerId>) -> Vec<ClientId> {
        let gone =
            self.clients.extract_if((host, *callers.start())..=(host, *callers.end()), |_, _| true);
        let gone = Vec::from_iter(gone.map(|(_, client)| client));
        for client in &gone {
            self.addresses.remove(client);
            self.answered.remove(client);
        }
        gone
    }

    pub fn forget_all(&mut self, host: Position) -> Vec<ClientId> {
        let last = CallerId { epoch: u32::MAX, number: u64::MAX };
        self.forget(host, CallerId { epoch: 0, number: 0 }..=last)
    }

    pub fn host_of(&self, client: ClientId) -> Option<Position> {
        self.addresses.get(&client).map(|&(host, _)| host)
    }

    /// Whether a last reply may still be on its way.
    pub fn is_any_answered(&self) -> bool {
        !self.answered.is_empty()
    }

    pub(super) fn address_for(
        &mut self,
        client: ClientId,
        reply: &Reply,
    ) -> Option<(Position, CallerId)> {
        let address = *self.addresses.get(&client)?;
        self.answered.extend(matches!(reply, Reply::Done(_)).then_some(client));
        Some(address)
    }
}
