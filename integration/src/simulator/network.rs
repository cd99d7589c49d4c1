//! Links as QUIC gives them: each lane is in order and waits out a partition, until somebody gives
//! the link up and all that is on it is lost.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use rlaunch_core::{Time, daemon, head};
use rlaunch_wire::frame;
use rlaunch_wire::tree::{Contact, Down, Lane, Up};
use rlaunch_wire::{DaemonId, Position};

use super::weight::Traffic;
use super::{Event, HEAD, MachineId, Pid, Role, World};

/// The longest wait between two tries to send a packet, in milliseconds.
const RETRANSMIT_MS: u64 = 400;

/// A link goes by the name that its child has for it.
pub(super) type LinkId = (Pid, daemon::LinkId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PipeId {
    link: LinkId,
    upward: bool,
    lane: Lane,
}

#[derive(Default)]
pub(super) struct Network {
    /// Counted only when it is wanted.
    pub at_head: Option<Traffic>,
    pub blocks: Vec<(Option<MachineId>, Option<MachineId>)>,
    pub max_delay_ms: u64,
    links: BTreeMap<LinkId, Link>,
    /// The link that each parent has for each child's position.
    accepted: BTreeMap<(Pid, Position), LinkId>,
}

struct Link {
    parent: Pid,
    position: Position,
    /// Under which head it was established.
    established: Option<u32>,
    pipes: BTreeMap<PipeId, VecDeque<(Time, Message)>>,
}

enum Message {
    Up(Up),
    Down(Down),
}

pub(super) fn address_of(pid: Pid) -> SocketAddr {
    (Ipv4Addr::from(pid as u32), 0).into()
}

pub(super) fn pid_at(address: SocketAddr) -> Pid {
    let SocketAddr::V4(address) = address else { unreachable!("`address_of` made it") };
    address.ip().to_bits() as Pid
}

impl Network {
    pub fn forget_children_of(&mut self, pid: Pid) {
        self.accepted.retain(|&(parent, _), _| parent != pid);
    }
}

impl World {
    pub(super) fn latency(&mut self) -> Duration {
        self.up_to(self.network.max_delay_ms.max(1))
    }

    pub(super) fn retry_later(&mut self, event: Event) {
        let delay = self.up_to(RETRANSMIT_MS);
        self.schedule(delay, event);
    }

    fn passes(&self, from: MachineId, to: MachineId) -> bool {
        let blocks = |&(a, b): &(Option<_>, Option<_>)| {
            a.is_none_or(|a| a == from) && b.is_none_or(|b| b == to)
        };
        !self.machines[from].is_off
            && !self.machines[to].is_off
            && !self.network.blocks.iter().any(blocks)
    }

    pub(super) fn connected(&self, one: MachineId, other: MachineId) -> bool {
        self.passes(one, other) && self.passes(other, one)
    }

    fn is_dead(&self, pid: Pid) -> bool {
        matches!(self.processes[pid].role, Role::Dead)
    }

    /// Whether a packet from one to the other draws "port unreachable".
    fn is_refused(&self, from: Pid, to: Pid) -> bool {
        self.is_dead(to) && self.connected(self.processes[from].machine, self.processes[to].machine)
    }

    pub(super) fn probe(&mut self, daemon: DaemonId, pid: Pid) {
        if self.is_refused(HEAD, pid) {
            self.tell_head(head::Input::Refused(daemon));
        }
    }

    pub(super) fn dial(&mut self, id: LinkId, contact: &Contact) {
        let (parent, position) =
            (pid_at(contact.addresses[0]), self.daemon(id.0).unwrap().agent.position);
        self.network
            .links
            .insert(id, Link { parent, position, established: None, pipes: BTreeMap::new() });
        let delay = self.latency() * 2;
        self.schedule(delay, Event::Dial(id));
    }

    pub(super) fn try_handshake(&mut self, id: LinkId) {
        let Some(&Link { parent, .. }) = self.network.links.get(&id) else { return };
        let machines = (self.processes[id.0].machine, self.processes[parent].machine);
        if self.is_dead(id.0) || self.is_refused(id.0, parent) {
            self.network.links.remove(&id);
            self.tell_daemon(id.0, daemon::Input::ParentLost { link: id.1, refused: true });
        } else if self.connected(machines.0, machines.1) && self.processes[parent].paused.is_none()
        {
            let link = self.network.links.get_mut(&id).unwrap();
            link.established = Some(self.journal.epoch);
            Vec::from_iter(link.pipes.keys().copied()).into_iter().for_each(|pipe| self.pump(pipe));
        } else {
            self.retry_later(Event::Dial(id));
        }
    }

    pub(super) fn send_up(&mut self, link: LinkId, message: Up) {
        if let (Some(&Link { parent, .. }), false) =
            (self.network.links.get(&link), message == Up::Attach)
        {
            self.truth.observe_uplink(link, parent, &message);
        }
        self.enqueue(PipeId { link, upward: true, lane: message.lane() }, Message::Up(message));
    }

    pub(super) fn send_down(&mut self, parent: Pid, child: Position, message: Down) {
        if let Some(&link) = self.network.accepted.get(&(parent, child)) {
            self.enqueue(
                PipeId { link, upward: false, lane: message.lane() },
                Message::Down(message),
            );
        }
    }

    fn enqueue(&mut self, pipe: PipeId, message: Message) {
        let delay = self.latency();
        let Some(link) = self.network.links.get_mut(&pipe.link) else { return };
        if let Some(traffic) = self.network.at_head.as_mut().filter(|_| link.parent == HEAD) {
            traffic.messages += 1;
            traffic.bytes += match &message {
                Message::Up(message) => frame::encode(message).len(),
                Message::Down(message) => frame::encode(message).len(),
            } as u64;
        }
        let queue = link.pipes.entry(pipe).or_default();
        queue.push_back((self.now + delay, message));
        self.summary.messages += 1;
        if queue.len() == 1 && link.established.is_some() {
            self.schedule(delay, Event::Pump(pipe));
        }
    }

    pub(super) fn pump(&mut self, pipe: PipeId) {
        let Some(&Link { parent, position, established, .. }) = self.network.links.get(&pipe.link)
        else {
            return;
        };
        let (child, link) = pipe.link;
        let (from, to) = if pipe.upward { (child, parent) } else { (parent, child) };
        if self.is_refused(from, to) {
            return self.break_link(pipe.link);
        } else if !self.passes(self.processes[from].machine, self.processes[to].machine)
            || self.is_dead(to)
        {
            if !self.is_dead(from) {
                self.retry_later(Event::Pump(pipe));
            }
            return;
        }
        if pipe.upward && parent == HEAD && established != Some(self.journal.epoch) {
            // A stateless reset.
            return self.break_link(pipe.link);
        }
        if pipe.upward
            && let Some(old) = self
                .network
                .accepted
                .insert((parent, position), pipe.link)
                .filter(|&old| old != pipe.link)
        {
            self.break_link(old);
        }
        let mut next_due = None;
        while let Some(queue) =
            self.network.links.get_mut(&pipe.link).and_then(|l| l.pipes.get_mut(&pipe))
        {
            next_due = queue.front().map(|&(due, _)| due);
            match queue.pop_front_if(|(due, _)| *due <= self.now).map(|(_, message)| message) {
                Some(Message::Up(up)) if parent == HEAD => {
                    self.tell_head(head::Input::Child(position, up))
                }
                Some(Message::Up(up)) => {
                    self.tell_daemon(parent, daemon::Input::Child(position, up))
                }
                Some(Message::Down(down)) => {
                    self.tell_daemon(child, daemon::Input::Parent(link, down))
                }
                None => break,
            }
        }
        if let Some(due) = next_due {
            self.schedule(due - self.now, Event::Pump(pipe));
        }
    }

    fn break_link(&mut self, id: LinkId) {
        self.tell_daemon(id.0, daemon::Input::ParentLost { link: id.1, refused: false });
        self.hang_up(id);
    }

    pub(super) fn hang_up(&mut self, id: LinkId) {
        let Some(Link { parent, position, .. }) = self.network.links.remove(&id) else { return };
        self.truth.observe_hang_up(id);
        if self.network.accepted.get(&(parent, position)) == Some(&id) {
            self.network.accepted.remove(&(parent, position));
            match parent {
                HEAD => self.tell_head(head::Input::ChildLost(position)),
                _ => self.tell_daemon(parent, daemon::Input::ChildLost(position)),
            }
        }
    }
}
