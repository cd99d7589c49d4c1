//! What users can ask the head: how things stand, and what happened.

use rlaunch_wire::client::{
    Event, EventKind, HostState, HostStatus, JobState, JobStatus, Reply, Status,
};
use rlaunch_wire::{JobId, Peer, Position};

use super::ledger::{Absence, Intent, Record, Verdict};
use super::{ClientId, Head};
use crate::text::fold_messages;

/// Enough of a command line to know it by.
const COMMAND_CHARS_KEPT: usize = 500;

impl Head {
    pub fn status(&self) -> Status {
        let usage = self.usage(None);
        let hosts = self.ledger.hosts.listed().map(|(position, host)| {
            let session = self.sessions.get(&position);
            let parent = session.filter(|_| position != Position::ROOT).and_then(|s| s.parent);
            HostStatus {
                name: host.spec.name.clone(),
                state: self.host_state(position),
                parent: parent.map(|parent| self.peer_name(parent).to_owned()),
                slots: host
                    .spec
                    .slots
                    .count(host.cores)
                    .min(host.spec.max_slots.unwrap_or(u32::MAX)),
                used: session.and(usage.get(&position)).map_or(0, |used| used.slots),
                pid: host.member.as_ref().map(|(_, profile)| profile.pid),
                incarnation: host.admissions,
                log: host.log.clone(),
                link_drops: session.map_or(0, |session| session.recent_drops(self.now)),
                reason: host.cordon_reason.clone().filter(|_| host.intent == Intent::Cordon),
            }
        });
        let mut jobs = Vec::from_iter(self.ledger.jobs.finished().cloned());
        jobs.extend(self.ledger.jobs.unfinished().map(|(id, job)| match job.is_closed {
            true => self.job_status(id),
            false => self.public_status(id),
        }));
        jobs.sort_by_key(|job| job.id);
        Status {
            dvm: self.settings.name.clone(),
            head_host: self.peer_name(Peer::Head).to_owned(),
            head_pid: self.surroundings.pid,
            version: env!("CARGO_PKG_VERSION").into(),
            hosts: hosts.collect(),
            jobs,
            event_counts: self.ledger.event_counts.clone().into_iter().collect(),
        }
    }

    pub(super) fn host_state(&self, position: Position) -> HostState {
        let host = &self.ledger.hosts[position];
        match (self.sessions.get(&position), host.intent, host.absence) {
            (Some(session), ..) if session.unreachable => HostState::Unreachable,
            (Some(_), Intent::Serve, _) => HostState::Up,
            (Some(_), Intent::Cordon, _) => HostState::Cordoned,
            (Some(_), Intent::Drain(_), _) => HostState::Draining,
            (None, _, Absence::Starting) => HostState::Starting,
            (None, _, Absence::Returning | Absence::Lost) => HostState::Lost,
            (None, _, Absence::Drained) => HostState::Drained,
            (None, _, Absence::Quarantined) => HostState::Quarantined,
        }
    }

    pub(super) fn find_job(&self, id: JobId) -> Result<JobStatus, String> {
        let jobs = &self.ledger.jobs;
        let known = jobs.get(id).map(|_| self.job_status(id));
        known.or_else(|| jobs.finished().find(|status| status.id == id).cloned()).ok_or_else(|| {
            match (JobId(1)..=jobs.newest()).contains(&id) {
                true => format!("job {id} ended too long ago to be remembered"),
                false => format!("this DVM has no job {id}; `rlaunch ctl jobs` lists them"),
            }
        })
    }

    /// As if it had not ended, since its files may not be complete until it has left the ledger.
    fn public_status(&self, id: JobId) -> JobStatus {
        let job = &self.ledger.jobs[id];
        let programs = job.request.launch.programs.iter();
        let commands = Vec::from_iter(programs.map(|program| program.argv.join(" ".as_ref())));
        let command = commands.join(" : ".as_ref());
        let asked = job.request.layout.demands.iter().filter_map(|demand| demand.ranks);
        JobStatus {
            id,
            state: match job.start {
                None => JobState::Queued,
                Some(_) if job.is_restarting() => JobState::Restarting,
                Some(_) => JobState::Running,
            },
            command: command.to_string_lossy().chars().take(COMMAND_CHARS_KEPT).collect(),
            size: job
                .start
                .as_ref()
                .map_or_else(|| asked.fold(0, u32::saturating_add), |start| start.size),
            added_ranks: job.added_ranks,
            attempt: job.start.as_ref().map(|_| job.attempt),
            on_failure: job.recovery.on_failure,
            detached: job.detached,
            output_dir: job.output_dir.clone(),
            exit_code: None,
            cause: None,
        }
    }

    pub(super) fn job_status(&self, id: JobId) -> JobStatus {
        let status = self.public_status(id);
        match self.ledger.jobs[id].verdict.clone() {
            _ if !self.is_over(id) && !self.ledger.jobs[id].is_abandoned => status,
            None => JobStatus { state: JobState::Succeeded, exit_code: Some(0), ..status },
            Some(Verdict { state, exit_code, mut cause, unstartable, .. }) => {
                if !unstartable.is_empty() {
                    let failures =
                        unstartable.iter().map(|&at| (self.ledger.hosts.name(at), &*cause.message));
                    cause.message = fold_messages(failures).concat();
                }
                JobStatus { state, exit_code: Some(exit_code), cause: Some(cause), ..status }
            }
        }
    }

    /// The head goes by the name under which the user listed its machine.
    pub(super) fn peer_name(&self, peer: Peer) -> &str {
        let position = if let Peer::Daemon(position) = peer { position } else { Position::ROOT };
        self.ledger.hosts.get(position).map_or(&self.surroundings.host, |host| &host.spec.name)
    }

    pub(super) fn host_event(&mut self, kind: EventKind, position: Position, message: String) {
        self.event(kind, Some(position), None, message);
    }

    pub(super) fn event(
        &mut self,
        kind: EventKind,
        host: Option<Position>,
        job: Option<JobId>,
        message: String,
    ) {
        let time = self.surroundings.date + (self.now - self.born);
        let host = host.map(|position| self.ledger.hosts.name(position).to_owned());
        let event = Event { time, kind, message, host, job };
        for &follower in &self.followers {
            self.out.reply(follower, Reply::Event(self.ledger.event_count + 1, event.clone()));
        }
        self.ledger.commit(Record::Event(event));
    }

    pub(super) fn send_events(&mut self, client: ClientId, follow: bool) {
        let first = self.ledger.event_count + 1 - self.ledger.events.len() as u64;
        for (number, event) in (first..).zip(&self.ledger.events) {
            self.out.reply(client, Reply::Event(number, event.clone()));
        }
        if follow {
            self.followers.insert(client);
        }
    }
}
