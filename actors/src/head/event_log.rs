//! Chooses what the head logs of its DVM, and at which level.

use std::collections::BTreeMap;
use std::time::SystemTime;

use log::{Level, debug, log, log_enabled};
use rlaunch_core::head::{ClientId, HeadInput};
use rlaunch_wire::Position;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::client::{Event, EventKind, Reply, Request};
use rlaunch_wire::host::HostSpec;

use crate::net::child::{LinkChange, LinkEvent};
use crate::net::link::LinkError;

/// The log follows events as `rlaunch ctl events --follow` does, under an id that no client reaches.
pub(super) const CLIENT: ClientId = ClientId(u64::MAX);

pub(super) struct EventLog {
    /// A subscriber is first sent the past events. Those before this time are an earlier head's to log.
    not_before: SystemTime,
    /// The hosts that this head has launched.
    names: BTreeMap<Position, String>,
}

impl EventLog {
    /// Call it before the core is given its date.
    pub fn new() -> Self {
        Self { not_before: SystemTime::now(), names: BTreeMap::new() }
    }

    /// The input that has the core send events to [`CLIENT`], if any could be logged.
    pub fn subscription(&self) -> Option<HeadInput> {
        let request = Request::Events { follow: true };
        log_enabled!(Level::Warn).then_some(HeadInput::Client(CLIENT, request))
    }

    /// What has happened so far is another replica's to log.
    pub fn skip_past(&mut self, now: SystemTime) {
        self.not_before = now;
    }

    pub fn log_reply(&self, reply: &Reply) {
        if let Reply::Event { event: Event { time, kind, message, host, job }, .. } = reply
            && self.not_before <= *time
        {
            let host = host.as_ref().map(|host| format!(" host={host}")).unwrap_or_default();
            let job = job.map(|job| format!(" job={job}")).unwrap_or_default();
            log!(level_of(*kind), "{kind}{host}{job}: {message}");
        }
    }

    pub fn log_launch(&mut self, host: &HostSpec, assignment: &Assignment) {
        if log_enabled!(Level::Warn) {
            self.names.insert(assignment.id.position, host.name.clone());
        }
        debug!("agent host={}: starting launch {}", host.name, assignment.id.incarnation.launch);
    }

    pub fn log_link_event(&self, LinkEvent { child, way, change, .. }: &LinkEvent) {
        let level = match change {
            // Daemons close links whenever they leave or find a better parent.
            LinkChange::Connected | LinkChange::Lost(LinkError::Closed) => Level::Debug,
            LinkChange::Expired(_) => Level::Debug,
            LinkChange::Replaced | LinkChange::Reconnected(_) => Level::Info,
            LinkChange::Lost(_) => Level::Warn,
        };
        log!(level, "link {} {way}: {change}", self.label(*child));
    }

    /// It never logs a request or a daemon's message, which may hold a job's variables and credentials.
    pub fn log_input(&self, input: &HeadInput) {
        match input {
            HeadInput::Notice { agent, notice } => {
                debug!("agent {}: {notice:?}", self.label(agent.position))
            }
            HeadInput::AgentEnded { agent, .. } => {
                debug!("agent {}: ended", self.label(agent.position))
            }
            HeadInput::Refused(daemon) => debug!("probe {}: refused", self.label(daemon.position)),
            HeadInput::End(cause) => log::info!("ending the DVM, since {cause}"),
            _ => {}
        }
    }

    /// A host's name if this head has launched it, and else its position.
    fn label(&self, position: Position) -> String {
        match self.names.get(&position) {
            Some(name) => format!("host={name}"),
            None => format!("position={}", position.0),
        }
    }
}

/// A warning is about the DVM or its hosts. A job's own failures are its user's business.
fn level_of(kind: EventKind) -> Level {
    use EventKind::*;
    match kind {
        HostUnreachable | HostLost | HostQuarantined | LaunchRetry | LaunchFailed
        | LinkUnstable | JobAbandoned | HeadRestarted | JournalFailed | FenceFailed
        | HeadElected | HeadMissing | OutputMoved => Level::Warn,
        HostUp | HostReachable | Rewire | Cordon | Uncordon | Drain | Drained | JobStarted
        | JobSpawned | JobDetached | JobChanged | RankFailed | Restart | RestartWaiting
        | JobEnded | LeftoversStopped | JournalRestored | HeadMoved | JobResized | HeadAdded
        | HeadRemoved => Level::Info,
    }
}
