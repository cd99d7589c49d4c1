//! Whom a daemon may dial, by which transports, and what has come of dialling the head.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rlaunch_wire::Peer;
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::{Contact, ReplicaContact};

use crate::daemon::Departure;

/// A possible parent.
#[derive(Debug)]
pub(super) struct Candidate {
    pub contact: Contact,
    /// The transports to try, best first.
    pub transports: Vec<Transport>,
}

#[derive(Debug)]
pub(super) struct Candidates {
    /// Nearest first.
    ancestors: Vec<Contact>,
    head: Vec<SocketAddr>,
    /// If there are any, they stand in the place of `head`. The leader comes first.
    pub replicas: Vec<ReplicaContact>,
    transports: Vec<Transport>,
    /// The last transport that worked, other than a pipe. A firewall may refuse the others at all times.
    proven: Option<Transport>,
    /// How each transport's last dial of the head has failed.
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
        let mut all = Vec::new();
        for contact in &self.ancestors {
            all.push(Candidate { contact: contact.clone(), transports: self.to_ancestors() });
        }
        all.extend(self.heads(suspect));

        all.retain(|candidate| !candidate.transports.is_empty());
        all.sort_by_key(|candidate| Some(candidate.contact.peer) == suspect);
        all
    }

    /// A nearer parent is better, and so is an earlier transport to the same one.
    pub fn better_than(&self, parent: Peer, transport: Transport) -> Vec<Candidate> {
        let mut better = self.all(None);
        if let Some(place) = better.iter().position(|candidate| candidate.contact.peer == parent) {
            better.truncate(place + 1);
            let earlier_count = self.transports.iter().take_while(|&&own| own != transport).count();
            let earlier = &self.transports[..earlier_count];
            better[place].transports.retain(|transport| earlier.contains(transport));
        }
        better.retain(|candidate| !candidate.transports.is_empty());
        better
    }

    fn heads(&self, suspect: Option<Peer>) -> Vec<Candidate> {
        if self.replicas.is_empty() {
            return vec![head_at(&self.head, self.transports.clone())];
        }
        let (pipes, dialled): (Vec<_>, Vec<_>) =
            self.transports.iter().partition(|transport| transport.is_pipe());

        let mut heads = Vec::new();
        for replica in &self.replicas {
            heads.push(head_at(&replica.addresses, dialled.clone()));
        }
        if suspect == Some(Peer::Head) {
            // The leader, which was just lost, goes last.
            heads.rotate_left(1);
        }
        // The pipes lead to whichever head has run the agent.
        heads.push(head_at(&[], pipes));
        heads
    }

    /// A host that prefers its pipes stays below the head.
    fn to_ancestors(&self) -> Vec<Transport> {
        self.transports.iter().copied().take_while(|transport| !transport.is_pipe()).collect()
    }

    /// Returns whether they have changed.
    pub fn set_ancestors(&mut self, ancestors: Vec<Contact>) -> bool {
        let have_changed = self.ancestors != ancestors;
        self.ancestors = ancestors;
        have_changed
    }

    /// Returns whether the address is a new one.
    pub fn add_head_address(&mut self, address: SocketAddr) -> bool {
        let is_new = !self.head.contains(&address);
        if is_new {
            self.head.insert(0, address);
        }
        is_new
    }

    pub fn note_success(&mut self, transport: Transport) {
        if !transport.is_pipe() {
            self.proven = Some(transport);
        }
    }

    /// For a dial of the head. Returns whether it suggests that the head is gone.
    pub fn note_failure(&mut self, transport: Transport, error: DialError) -> bool {
        let suggests_death =
            error.is_refusal() && self.proven == Some(transport) && self.replicas.is_empty();
        self.errors.insert(transport, error);
        suggests_death
    }

    pub fn never_reached(&self) -> Departure {
        let why = |transport| self.errors.get(transport).cloned().unwrap_or(DialError::TimedOut);
        let errors = self.transports.iter().map(|transport| (*transport, why(transport)));
        Departure::NeverReached { addresses: self.head.clone(), errors: errors.collect() }
    }
}

fn head_at(addresses: &[SocketAddr], transports: Vec<Transport>) -> Candidate {
    let contact = Contact { peer: Peer::Head, addresses: addresses.into() };
    Candidate { contact, transports }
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
        let better = match current {
            Some((parent, transport)) => candidates.better_than(parent, transport),
            None => candidates.all(None),
        };
        better.into_iter().map(|it| (it.contact.peer, it.transports)).collect()
    }

    #[test]
    fn a_nearer_parent_is_better_and_so_is_an_earlier_transport_to_the_same_one() {
        let all = [Quic, Tcp, Agent];
        let parent = (PARENT, vec![Quic, Tcp]);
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
                all.iter().map(|it| it.contact.addresses.first().map_or(0, SocketAddr::port)),
            )
        };
        assert_eq!(ports(candidates.all(Some(PARENT))), [1, 2, 3, 0]);
        assert_eq!(ports(candidates.all(Some(Peer::Head))), [2, 3, 1, 0]);
        assert_eq!(ports(candidates.better_than(Peer::Head, Tcp)), [1]);
    }

    #[test]
    fn a_host_that_prefers_its_agent_stays_below_the_head() {
        assert_eq!(better(&[Agent, Quic], None), [(Peer::Head, vec![Agent, Quic])]);
        assert_eq!(better(&[Agent, Quic], Some((Peer::Head, Agent))), []);
    }
}
