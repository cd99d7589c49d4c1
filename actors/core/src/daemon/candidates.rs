//! Whom a daemon may dial, by which transports, and what has come of dialling the head.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rlaunch_wire::Peer;
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::Contact;

use super::Departure;

/// A possible parent, with the transports to try, best first.
pub(super) type Candidate = (Contact, Vec<Transport>);

#[derive(Debug)]
pub(super) struct Candidates {
    /// Nearest first.
    ancestors: Vec<Contact>,
    head: Vec<SocketAddr>,
    transports: Vec<Transport>,
    /// The last that worked, other than a pipe. A firewall may refuse the others at all times.
    proven: Option<Transport>,
    errors: BTreeMap<Transport, DialError>,
}

impl Candidates {
    pub fn new(ancestors: Vec<Contact>, head: Vec<SocketAddr>, transports: Vec<Transport>) -> Self {
        let proven = transports.iter().copied().find(|transport| !transport.is_pipe());
        Self { ancestors, head, transports, proven, errors: BTreeMap::new() }
    }

    /// Nearest first, and the head last. With a `current` link, only what would be better.
    pub fn better_than(&self, current: Option<(Peer, Transport)>) -> Vec<Candidate> {
        let head = Contact { peer: Peer::Head, addresses: self.head.clone() };
        let mut better = Vec::new();
        for contact in self.ancestors.iter().cloned().chain([head]) {
            let peer = contact.peer;
            let is_better = |&transport: &Transport| {
                Some((peer, transport)) != current && (peer == Peer::Head || !transport.is_pipe())
            };
            let transports = Vec::from_iter(self.transports.iter().copied().take_while(is_better));
            better.extend((!transports.is_empty()).then_some((contact, transports)));
            if current.is_some_and(|(parent, _)| parent == peer) {
                break;
            }
        }
        better
    }

    /// Returns whether they have changed.
    pub fn set_ancestors(&mut self, ancestors: Vec<Contact>) -> bool {
        std::mem::replace(&mut self.ancestors, ancestors) != self.ancestors
    }

    /// Returns whether it is a new one.
    pub fn add_head_address(&mut self, address: SocketAddr) -> bool {
        let is_new = !self.head.contains(&address);
        self.head.splice(..0, is_new.then_some(address));
        is_new
    }

    pub fn note_success(&mut self, transport: Transport) {
        if !transport.is_pipe() {
            self.proven = Some(transport);
        }
    }

    /// For a dial of the head. Returns whether it suggests that the head is gone.
    pub fn note_failure(&mut self, transport: Transport, error: DialError) -> bool {
        let is_telling = error.is_refusal() && self.proven == Some(transport);
        self.errors.insert(transport, error);
        is_telling
    }

    pub fn never_reached(&self) -> Departure {
        let why = |transport| self.errors.get(transport).cloned().unwrap_or(DialError::TimedOut);
        let errors = self.transports.iter().map(|transport| (*transport, why(transport)));
        Departure::NeverReached(self.head.clone(), errors.collect())
    }
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::Position;

    use super::*;
    use Transport::{Agent, Quic, Tcp};

    const PARENT: Peer = Peer::Daemon(Position(1));

    fn better(
        transports: &[Transport],
        current: Option<(Peer, Transport)>,
    ) -> Vec<(Peer, Vec<Transport>)> {
        let ancestors = vec![Contact { peer: PARENT, addresses: Vec::new() }];
        let better = Candidates::new(ancestors, Vec::new(), transports.into()).better_than(current);
        better.into_iter().map(|(contact, transports)| (contact.peer, transports)).collect()
    }

    #[test]
    fn a_nearer_parent_is_better_and_so_is_an_earlier_transport_to_the_same_one() {
        let (all, parent) = ([Quic, Tcp, Agent], (PARENT, vec![Quic, Tcp]));
        assert_eq!(better(&all, None), [parent.clone(), (Peer::Head, all.into())]);
        assert_eq!(better(&all, Some((Peer::Head, Tcp))), [parent, (Peer::Head, vec![Quic])]);
        assert_eq!(better(&all, Some((PARENT, Tcp))), [(PARENT, vec![Quic])]);
        assert_eq!(better(&all, Some((PARENT, Quic))), []);
    }

    #[test]
    fn a_host_that_prefers_its_agent_stays_below_the_head() {
        assert_eq!(better(&[Agent, Quic], None), [(Peer::Head, vec![Agent, Quic])]);
        assert_eq!(better(&[Agent, Quic], Some((Peer::Head, Agent))), []);
    }
}
