//! Links: each lane is in order and waits out a partition, until somebody gives the link up and all
//! that is on it is lost. A machine with a rate limit shares it among its lanes. A firewall may drop
//! some transports, or answer for a process that is alive.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use rlaunch_core::head::AgentId;
use rlaunch_core::{Time, daemon, head};
use rlaunch_wire::frame;
use rlaunch_wire::replica::Roster;
use rlaunch_wire::stream::Fragment;
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::{Contact, Down, Lane, Up};
use rlaunch_wire::{DaemonId, Position};

use super::weight::Traffic;
use super::{Event, HEAD, MachineId, Pid, Role, World};

/// The longest wait between two tries to send a packet, in milliseconds.
const RETRANSMIT_MS: u64 = 400;
/// How long one lane may send before the next has its turn.
const TURN: Duration = Duration::from_millis(20);
/// How long one transport of a dial has to itself.
const STAGGER: Duration = Duration::from_millis(100);

/// Room for what says whom a message is from, and its place in its stream.
const ENVELOPE_BYTES: usize = 100;

/// What a machine's firewall lets through, in both directions. It drops the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Firewall {
    #[default]
    Open,
    NoUdp,
    SshOnly,
}

impl Firewall {
    fn admits(self, transport: Transport) -> bool {
        match self {
            Self::Open => true,
            Self::NoUdp => transport != Transport::Quic,
            Self::SshOnly => transport.is_pipe(),
        }
    }
}

/// From the first machine to the second, where `None` is any.
pub(super) type Path = (Option<MachineId>, Option<MachineId>);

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
    pub blocks: Vec<Path>,
    /// Where a firewall answers each packet with a refusal. Only ssh gets through.
    pub rejects: Vec<Path>,
    pub max_delay_ms: u64,
    links: BTreeMap<LinkId, Link>,
    /// The link that each parent has for each child's position.
    accepted: BTreeMap<(Pid, Position), LinkId>,
}

struct Link {
    parent: Pid,
    position: Position,
    /// How many transports of its dial have not failed.
    racing: usize,
    /// By which transport it was established, and under which head.
    established: Option<(Transport, u32)>,
    /// Whose pipes it would use.
    agent: AgentId,
    pipes: BTreeMap<PipeId, VecDeque<InFlight>>,
}

struct InFlight {
    due: Time,
    bytes: u64,
    unsent_bytes: u64,
    /// Some of it has arrived.
    has_begun: bool,
    message: Message,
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

/// Nothing large may travel ahead of the bulk lane, where it would hold up leases and orders.
fn check_lane(lane: Lane, message: &Message, bytes: u64) {
    // These lists grow with the hosts below a link, and not with anything that a job does.
    let list_bytes = match message {
        Message::Up(Up::Renewals(renewals)) => frame::size(renewals),
        Message::Down(Down::Grants(grants)) => frame::size(grants),
        Message::Down(Down::Order { recipients, .. }) => frame::size(recipients),
        _ => 0,
    };
    let limit = Fragment::MAX_BYTES + ENVELOPE_BYTES + list_bytes;
    assert!(lane == Lane::Bulk || bytes <= limit as u64, "lanes: {bytes} bytes in {lane:?}");
}

fn leads(paths: &[Path], from: MachineId, to: MachineId) -> bool {
    paths.iter().any(|&(a, b)| a.is_none_or(|a| a == from) && b.is_none_or(|b| b == to))
}

/// A machine's way out.
#[derive(Default)]
pub(super) struct Interface {
    /// In bytes a second. `None` sends anything at once.
    pub rate: Option<u64>,
    busy_until: Time,
}

impl Interface {
    /// Sends one turn's worth of a message, and returns when that will have left.
    fn transmit(&mut self, now: Time, unsent_bytes: &mut u64) -> Time {
        let Some(rate) = self.rate else {
            *unsent_bytes = 0;
            return now;
        };
        let bytes = (rate * TURN.as_millis() as u64 / 1000).min(*unsent_bytes);
        *unsent_bytes -= bytes;
        let time = Duration::from_micros((bytes * 1_000_000).div_ceil(rate));
        self.busy_until = self.busy_until.max(now) + time;
        self.busy_until
    }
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
        !self.machines[from].is_off
            && !self.machines[to].is_off
            && !leads(&self.network.blocks, from, to)
    }

    fn is_admitted(&self, from: Pid, to: Pid, transport: Transport) -> bool {
        let machines = [from, to].map(|pid| &self.machines[self.processes[pid].machine]);
        machines.iter().all(|machine| machine.firewall.admits(transport))
    }

    fn carries(&self, from: Pid, to: Pid, transport: Transport, agent: AgentId) -> bool {
        let sender = self.processes[from].machine;
        let target = self.processes[to].machine;
        match transport.is_pipe() {
            true => self.connected(sender, target) && self.keepers[&agent].is_heard(),
            false => {
                self.passes(sender, target)
                    && self.is_admitted(from, to, transport)
                    && !leads(&self.network.rejects, sender, target)
            }
        }
    }

    pub(super) fn connected(&self, one: MachineId, other: MachineId) -> bool {
        self.passes(one, other) && self.passes(other, one)
    }

    pub(super) fn is_dead(&self, pid: Pid) -> bool {
        matches!(self.processes[pid].role, Role::Dead)
    }

    /// Whether a packet from one to the other draws "port unreachable", or TCP's reset.
    fn is_refused(&self, from: Pid, to: Pid, transport: Transport) -> bool {
        let sender = self.processes[from].machine;
        let target = self.processes[to].machine;
        (self.is_dead(to) || leads(&self.network.rejects, sender, target))
            && self.connected(sender, target)
            && self.is_admitted(from, to, transport)
            && !transport.is_pipe()
    }

    /// By whichever transport gets through.
    pub(super) fn reaches(&self, from: Pid, to: Pid) -> bool {
        let sender = self.processes[from].machine;
        let target = self.processes[to].machine;
        self.connected(sender, target) && !leads(&self.network.rejects, sender, target)
    }

    pub(super) fn probe(
        &mut self,
        head: Pid,
        daemon: DaemonId,
        pid: Pid,
        transport: Transport,
        roster: Roster,
    ) {
        if self.is_refused(head, pid, transport) {
            self.tell_head(head, head::HeadInput::Refused(daemon));
        } else if !roster.replicas.is_empty() && self.reaches(head, pid) {
            self.tell_daemon(pid, daemon::DaemonInput::Replicas(roster));
        }
    }

    pub(super) fn dial(&mut self, id: LinkId, contact: &Contact, transports: Vec<Transport>) {
        let keeper = self.daemon(id.0).unwrap().agent;
        let behind_pipes = self.keepers[&self.keepers[&keeper].pipes].head;
        let parent = contact.addresses.first().map_or(behind_pipes, |&address| pid_at(address));
        let link = Link {
            parent,
            position: keeper.position,
            racing: transports.len(),
            established: None,
            agent: self.keepers[&keeper].pipes,
            pipes: BTreeMap::new(),
        };
        self.network.links.insert(id, link);
        for (place, transport) in (0..).zip(transports) {
            let delay = self.latency() * 2 + STAGGER * place;
            self.schedule(delay, Event::Dial(id, transport));
        }
    }

    pub(super) fn try_handshake(&mut self, id: LinkId, transport: Transport) {
        let (child, name) = id;
        let Some(&Link { parent, agent, established: None, .. }) = self.network.links.get(&id)
        else {
            return;
        };
        let is_closed = transport.is_pipe() && self.keepers[&agent].agent_ended;
        if self.is_dead(child) || is_closed || self.is_refused(child, parent, transport) {
            let error =
                if is_closed { DialError::Other("closed".into()) } else { DialError::Refused };
            self.tell_daemon(
                child,
                daemon::DaemonInput::DialFailed { link: name, transport, error },
            );
            let link = self.network.links.get_mut(&id).unwrap();
            link.racing -= 1;
            if link.racing == 0 {
                self.break_link(id);
            }
        } else if self.carries(child, parent, transport, agent)
            && self.carries(parent, child, transport, agent)
            && self.processes[parent].paused.is_none()
            && !self.is_dead(parent)
        {
            if transport.is_pipe() {
                self.break_links_through(agent);
            }
            let link = self.network.links.get_mut(&id).unwrap();
            link.established = Some((transport, self.journal.epoch));
            let pipes = Vec::from_iter(link.pipes.keys().copied());
            self.summary.links[transport as usize] += 1;
            self.tell_daemon(child, daemon::DaemonInput::Connected { link: name, transport });
            pipes.into_iter().for_each(|pipe| self.pump(pipe));
        } else {
            self.retry_later(Event::Dial(id, transport));
        }
    }

    /// An agent's pipes carry one link at a time.
    pub(super) fn break_links_through(&mut self, agent: AgentId) {
        let uses_it = |link: &Link| {
            link.agent == agent
                && link.established.is_some_and(|(transport, _)| transport.is_pipe())
        };
        let links = self.network.links.iter().filter(|(_, link)| uses_it(link));
        Vec::from_iter(links.map(|(&id, _)| id)).into_iter().for_each(|id| self.break_link(id));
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
        let bytes = match &message {
            Message::Up(message) => frame::size(message),
            Message::Down(message) => frame::size(message),
        } as u64;
        check_lane(pipe.lane, &message, bytes);
        if let Some(traffic) = self.network.at_head.as_mut().filter(|_| link.parent == HEAD) {
            traffic.messages += 1;
            traffic.bytes += bytes;
        }
        let queue = link.pipes.entry(pipe).or_default();
        queue.push_back(InFlight {
            due: self.now + delay,
            bytes,
            unsent_bytes: bytes,
            has_begun: false,
            message,
        });
        self.summary.messages += 1;
        if queue.len() == 1 && link.established.is_some() {
            self.schedule(delay, Event::Pump(pipe));
        }
    }

    pub(super) fn pump(&mut self, pipe: PipeId) {
        let Some(&Link { parent, position, agent, established: Some((transport, epoch)), .. }) =
            self.network.links.get(&pipe.link)
        else {
            return;
        };
        let (child, link) = pipe.link;
        let (from, to) = if pipe.upward { (child, parent) } else { (parent, child) };
        if self.is_refused(from, to, transport) {
            return self.break_link(pipe.link);
        } else if !self.carries(from, to, transport, agent) || self.is_dead(to) {
            if !self.is_dead(from) {
                self.retry_later(Event::Pump(pipe));
            }
            return;
        }
        if pipe.upward && parent == HEAD && epoch != self.journal.epoch {
            // A reset.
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
        while let Some(queue) =
            self.network.links.get_mut(&pipe.link).and_then(|l| l.pipes.get_mut(&pipe))
            && let Some(next) = queue.front_mut()
        {
            if next.due <= self.now && next.unsent_bytes > 0 {
                let interface = &mut self.machines[self.processes[from].machine].interface;
                next.has_begun = next.unsent_bytes < next.bytes;
                next.due = interface.transmit(self.now, &mut next.unsent_bytes);
            }
            if next.due > self.now {
                let delay = next.due - self.now;
                if next.has_begun && !pipe.upward {
                    self.tell_daemon(child, daemon::DaemonInput::ParentProgress(link));
                }
                return self.schedule(delay, Event::Pump(pipe));
            }
            match queue.pop_front().unwrap().message {
                Message::Up(up) if self.heads.contains(&parent) => {
                    self.tell_head(parent, head::HeadInput::Child(position, up))
                }
                Message::Up(up) => {
                    self.tell_daemon(parent, daemon::DaemonInput::Child(position, up))
                }
                Message::Down(down) => {
                    self.tell_daemon(child, daemon::DaemonInput::Parent(link, down))
                }
            }
        }
    }

    fn break_link(&mut self, id: LinkId) {
        self.tell_daemon(id.0, daemon::DaemonInput::ParentLost(id.1));
        self.hang_up(id);
    }

    pub(super) fn hang_up(&mut self, id: LinkId) {
        let Some(Link { parent, position, .. }) = self.network.links.remove(&id) else { return };
        self.truth.observe_hang_up(id);
        if self.network.accepted.get(&(parent, position)) == Some(&id) {
            self.network.accepted.remove(&(parent, position));
            match self.heads.contains(&parent) {
                true => self.tell_head(parent, head::HeadInput::ChildLost(position)),
                false => self.tell_daemon(parent, daemon::DaemonInput::ChildLost(position)),
            }
        }
    }
}
