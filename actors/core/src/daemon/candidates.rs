//! Whom a daemon may dial, by which transports, and what has come of dialling the head.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rlaunch_wire::Peer;
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::{Contact, ReplicaContact};

use super::Departure;

/// A possible parent, with the transports to try, best first.
pub(super) type Candidate = (Contact, Vec<Transport>);

#[derive(Debug)]
pub(super) struct Candidates {
    /// Nearest first.
    ancestors: Vec<Contact>,
    head: Vec<SocketAddr>,
    /// If there are any, they stand in the place of `head`. The leader comes first.
    pub replicas: Vec<ReplicaContact>,
    transports: Vec<Transport>,
    /// The last that worked, other than a pipe. A firewall may refuse the others at all times.
    proven: Option<Transport>,
    errors: BTreeMap<Transport, DialError>,
}

impl Candidates {
    pub fn new(
        ancestors: Vec<Contact>,
        head: Vec<SocketAddr>,
        replicas: Vec<ReplicaContact>,
        transports: Vec<Transport>,
    ) -> Self {
        let proven = transports.iter().copied().find(|transport| !transport.is_pipe());
        Self { ancestors, head, replicas, transports, proven, errors: BTreeMap::new() }
    }

    /// Nearest first, and the head last. The `suspect`, which was last lost, comes after all.
    pub fn all(&self, suspect: Option<Peer>) -> Vec<Candidate> {
        let (pipes, dialled): (Vec<_>, Vec<_>) =
            self.transports.iter().partition(|it| it.is_pipe());
        let mut heads = Vec::from_iter(
            self.replicas.iter().map(|it| (head_at(&it.addresses), dialled.clone())),
        );
        if heads.is_empty() {
            heads.push((head_at(&self.head), self.transports.clone()));
        } else {
            heads.rotate_left((suspect == Some(Peer::Head)).into());
            // They lead to whichever head has run the agent.
            heads.push((head_at(&[]), pipes));
        }
        let ancestors =
            self.ancestors.iter().map(|contact| (contact.clone(), self.to_ancestors().collect()));
        let mut all = Vec::from_iter(ancestors.chain(heads));
        all.retain(|(_, transports)| !transports.is_empty());
        all.sort_by_key(|(contact, _)| Some(contact.peer) == suspect);
        all
    }

    /// A nearer parent is better, and so is an earlier transport to the same one.
    pub fn better_than(&self, (parent, transport): (Peer, Transport)) -> Vec<Candidate> {
        let mut better = self.all(None);
        if let Some(at) = better.iter().position(|(contact, _)| contact.peer == parent) {
            better.truncate(at + 1);
            let earlier = self.transports.iter().copied().take_while(|&it| it != transport);
            better[at].1.retain(|it| earlier.clone().any(|earlier| earlier == *it));
        }
        better.retain(|(_, transports)| !transports.is_empty());
        better
    }

    /// A host that prefers its pipes stays below the head.
    fn to_ancestors(&self) -> impl Iterator<Item = Transport> {
        self.transports.iter().copied().take_while(|transport| !transport.is_pipe())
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
        let is_telling =
            error.is_refusal() && self.proven == Some(transport) && self.replicas.is_empty();
        self.errors.insert(transport, error);
        is_telling
    }

    pub fn never_reached(&self) -> Departure {
        let why = |transport| self.errors.get(transport).cloned().unwrap_or(DialError::TimedOut);
        let errors = self.transports.iter().map(|transport| (*transport, why(transport)));
        Departure::NeverReached(self.head.clone(), errors.collect())
    }
}

fn head_at(addresses: &[SocketAddr]) -> Contact {
    Contact { peer: Peer::Head, addresses: addresses.into() }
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
        let candidates = Candidates::new(ancestors, Vec::new(), Vec::new(), transports.into());
        let better = current.map_or_else(|| candidates.all(None), |it| candidates.better_than(it));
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
    fn of_several_heads_the_leader_is_tried_first_unless_it_was_just_lost() {
        let replica =
            |port| ReplicaContact { host: String::new(), addresses: vec![([0; 4], port).into()] };
        let candidates = Candidates::new(
            Vec::new(),
            Vec::new(),
            [1, 2, 3].map(replica).into(),
            vec![Quic, Tcp, Agent],
        );
        let ports = |all: Vec<Candidate>| {
            Vec::from_iter(
                all.iter().map(|(to, _)| to.addresses.first().map_or(0, SocketAddr::port)),
            )
        };
        assert_eq!(ports(candidates.all(Some(PARENT))), [1, 2, 3, 0]);
        assert_eq!(ports(candidates.all(Some(Peer::Head))), [2, 3, 1, 0]);
        assert_eq!(ports(candidates.better_than((Peer::Head, Tcp))), [1]);
    }

    #[test]
    fn a_host_that_prefers_its_agent_stays_below_the_head() {
        assert_eq!(better(&[Agent, Quic], None), [(Peer::Head, vec![Agent, Quic])]);
        assert_eq!(better(&[Agent, Quic], Some((Peer::Head, Agent))), []);
    }
}
