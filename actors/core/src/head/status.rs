//! What users can ask the head: how things stand, and what happened.

use std::collections::{BTreeSet, VecDeque};

use rlaunch_wire::client::{Event, EventKind, HostStatus, Reply, Status};
use rlaunch_wire::{JobId, Peer, Position};

use super::{ClientId, Head};

const EVENTS_KEPT: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct EventLog {
    recent: VecDeque<Event>,
    pub followers: BTreeSet<ClientId>,
}

impl Head {
    pub fn status(&self) -> Status {
        let hosts = self.hosts.listed().map(|(position, host)| {
            let session = host.session.as_ref();
            let parent = session.filter(|_| position != Position::ROOT).map(|s| s.parent);
            HostStatus {
                name: host.spec.name.clone(),
                state: host.state(),
                parent: parent.map(|parent| self.peer_name(parent).to_owned()),
                slots: host
                    .spec
                    .slots
                    .count(host.cores)
                    .min(host.spec.max_slots.unwrap_or(u32::MAX)),
                used: host.used_slots,
                pid: session.map(|session| session.profile.pid),
                incarnation: host.admissions,
            }
        });
        Status {
            dvm: self.settings.name.clone(),
            head_host: self.peer_name(Peer::Head).to_owned(),
            head_pid: self.surroundings.pid,
            hosts: hosts.collect(),
            jobs: self.jobs.statuses(),
        }
    }

    /// The head goes by the name under which the user listed its machine.
    pub(super) fn peer_name(&self, peer: Peer) -> &str {
        let position = if let Peer::Daemon(position) = peer { position } else { Position::ROOT };
        self.hosts.get(position).map_or(&self.surroundings.host, |host| &host.spec.name)
    }

    pub(super) fn host_event(&mut self, kind: EventKind, position: Position, message: String) {
        self.event(kind, Some(self.hosts.name(position).to_owned()), None, message);
    }

    pub(super) fn event(
        &mut self,
        kind: EventKind,
        host: Option<String>,
        job: Option<JobId>,
        message: String,
    ) {
        let time = self.surroundings.date + (self.now - self.born);
        let event = Event { time, kind, message, host, job };
        for &follower in &self.events.followers {
            self.out.reply(follower, Reply::Event(event.clone()));
        }
        if self.events.recent.len() == EVENTS_KEPT {
            self.events.recent.pop_front();
        }
        self.events.recent.push_back(event);
    }

    pub(super) fn send_events(&mut self, client: ClientId, follow: bool) {
        for event in &self.events.recent {
            self.out.reply(client, Reply::Event(event.clone()));
        }
        if follow {
            self.events.followers.insert(client);
        }
    }
}
