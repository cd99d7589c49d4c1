//! The lines of front ends that call through a daemon. They break and are made again, as `HeadConnection` does it.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_core::Time;
use rlaunch_core::daemon::DaemonInput;
use rlaunch_core::output_client::{PulseWait, time_to_return};
use rlaunch_wire::JobId;
use rlaunch_wire::client::{Call, CallerId, Opening, Reply, Request};

use super::front_ends::FrontEndId;
use super::{Event, MachineId, Pid, Work, World};

/// Between two looks at a line, in milliseconds.
const LOOK_MS: u64 = 500;
/// The longest that a daemon takes to learn that a session has ended, in milliseconds.
const HANG_UP_MS: u64 = 3000;

/// How a front end reaches the head.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Route {
    /// By the leader's own socket.
    #[default]
    Direct,
    /// By the daemon of the host that it runs on.
    OnHost(MachineId),
    /// By the agent, and then that host's daemon.
    Via(MachineId),
    /// As the first machine does when it has neither a head nor a daemon.
    ViaAnyHost,
}

impl Route {
    fn is_relayed(self) -> bool {
        matches!(self, Self::Via(_) | Self::ViaAnyHost)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    daemon: Pid,
    caller: CallerId,
}

#[derive(Default)]
pub(super) struct Lines {
    dialers: BTreeMap<FrontEndId, Dialer>,
    /// Whose each line is, until it is given up.
    owners: BTreeMap<Line, FrontEndId>,
    /// Of the daemons that listen for calls.
    sockets: BTreeMap<Pid, Socket>,
    made: u64,
    /// No login works before this.
    sessions_return: Time,
}

struct Socket {
    opening: Opening,
    /// The daemon has hung up on its lines up to this number.
    last_ended: u64,
}

/// One front end's end of its lines.
#[derive(Default)]
struct Dialer {
    route: Route,
    line: Option<Line>,
    /// These stay open until another works.
    abandoned: Vec<Line>,
    calls: u64,
    /// When it last heard anything, called, or lost its line.
    since: Time,
    pulse_wait: PulseWait,
    /// That of the head which had its last call.
    epoch: u32,
    /// It has once found no daemon that would take its call, as after a drain.
    was_stranded: bool,
}

impl Lines {
    pub fn is_remote(&self, id: FrontEndId) -> bool {
        self.dialers.contains_key(&id)
    }

    pub fn calls_of(&self, id: FrontEndId) -> u32 {
        self.dialers.get(&id).map_or(0, |dialer| dialer.calls as u32)
    }

    pub fn was_stranded(&self, id: FrontEndId) -> bool {
        self.dialers.get(&id).is_some_and(|dialer| dialer.was_stranded)
    }

    pub fn open_with(&mut self, daemon: Pid, opening: Opening) {
        self.sockets.insert(daemon, Socket { opening, last_ended: self.made });
    }

    fn refuses(&self, daemon: Pid) -> bool {
        matches!(self.sockets.get(&daemon), Some(Socket { opening: Opening::Refusal(_), .. }))
    }
}

impl World {
    fn dialer(&mut self, id: FrontEndId) -> &mut Dialer {
        self.lines.dialers.get_mut(&id).unwrap()
    }

    pub(super) fn start_dialing(&mut self, id: FrontEndId, route: Route) {
        self.lines.dialers.insert(id, Dialer { route, since: self.now, ..Dialer::default() });
        self.look_at_line(id);
    }

    /// Calls again if the line has ended or is silent, and gives up if that has failed for too long.
    pub(super) fn look_at_line(&mut self, id: FrontEndId) {
        if !self.front_ends.is_running(id) {
            return;
        }
        let Dialer { line, since, pulse_wait, .. } = self.lines.dialers[&id];
        let time_to_return = time_to_return(self.scenario.settings.policy.lease);
        if let Some(line) = line {
            let has_ended = self.is_dead(line.daemon)
                || line.caller.number <= self.lines.sockets[&line.daemon].last_ended;
            let is_silent = pulse_wait.limit().is_some_and(|limit| since + limit <= self.now);
            if has_ended || is_silent {
                // What the daemon has written before is still read.
                self.hear(id);
                if !self.front_ends.is_running(id) {
                    return;
                }
                self.drop_line(id);
                self.dialer(id).abandoned.push(line);
                if has_ended {
                    self.dialer(id).pulse_wait.reset();
                } else {
                    self.dialer(id).pulse_wait.back_off(time_to_return);
                }
            }
        }
        if self.dialer(id).line.is_none() && !self.call_daemon(id) {
            let deadline = self.dialer(id).since + time_to_return;
            if deadline <= self.now {
                return self.give_up_on_job(id);
            }
        }
        let delay = self.up_to(LOOK_MS);
        self.schedule(delay, Event::LookAtLine(id));
    }

    fn drop_line(&mut self, id: FrontEndId) -> Option<Line> {
        let now = self.now;
        let dialer = self.dialer(id);
        let line = dialer.line.take()?;
        dialer.since = now;
        self.lines.owners.remove(&line);
        self.front_ends.clear_socket(id);
        Some(line)
    }

    /// Returns whether a daemon has taken the call.
    fn call_daemon(&mut self, id: FrontEndId) -> bool {
        let route = self.dialer(id).route;
        let mut daemons = match route {
            Route::OnHost(machine) | Route::Via(machine) => self.daemons_on(machine),
            _ => (1..self.machines.len()).flat_map(|machine| self.daemons_on(machine)).collect(),
        };
        daemons.retain(|&pid| !self.lines.refuses(pid));
        self.dialer(id).was_stranded |= daemons.is_empty();
        daemons.retain(|pid| {
            self.lines.sockets.contains_key(pid) && self.processes[*pid].paused.is_none()
        });
        if route.is_relayed() && self.now < self.lines.sessions_return {
            return false;
        }
        let Some(daemon) = self.rng.choice(daemons) else { return false };
        let Opening::Greeting(greeting) = self.lines.sockets[&daemon].opening else { return false };
        self.lines.made += 1;
        let caller = CallerId { epoch: greeting.epoch, number: self.lines.made };
        let line = Line { daemon, caller };
        self.lines.owners.insert(line, id);

        let now = self.now;
        let job: Option<JobId> = self.front_ends.job_of(id);
        let dialer = self.dialer(id);
        dialer.line = Some(line);
        dialer.since = now;
        dialer.calls += 1;
        if std::mem::replace(&mut dialer.epoch, greeting.epoch) != greeting.epoch {
            dialer.pulse_wait.reset();
        }
        let call = Call { number: dialer.calls, is_relayed: route.is_relayed(), job };
        self.summary.redials += u32::from(call.number > 1);
        self.send_on_line(id, Request::Call(call));
        for request in self.front_ends.opening_requests(id) {
            self.send_on_line(id, request);
        }
        true
    }

    /// With no line, it is lost.
    pub(super) fn send_on_line(&mut self, id: FrontEndId, request: Request) {
        let Some(Line { daemon, caller }) = self.dialer(id).line else { return };
        self.tell_daemon(daemon, DaemonInput::Caller { caller, request: Some(request) });
    }

    pub(super) fn reply_on_line(&mut self, daemon: Pid, caller: CallerId, reply: Reply) {
        let Some(&id) = self.lines.owners.get(&Line { daemon, caller }) else { return };
        let now = self.now;
        let dialer = self.dialer(id);
        dialer.since = now;
        if let Reply::Pulse(patience) = reply {
            dialer.pulse_wait.hear_pulse(patience);
        }
        // A note may be the daemon's own.
        if !matches!(reply, Reply::Note(_)) {
            for line in std::mem::take(&mut dialer.abandoned) {
                self.close_line(line, Duration::ZERO);
            }
        }
        self.queue_reply(id, reply);
    }

    fn close_line(&mut self, line: Line, delay: Duration) {
        let hang_up = Work::Daemon(DaemonInput::Caller { caller: line.caller, request: None });
        self.schedule(delay, Event::In(line.daemon, hang_up));
    }

    /// The front end has exited, or has died.
    pub(super) fn close_lines_of(&mut self, id: FrontEndId) {
        let mut lines = std::mem::take(&mut self.dialer(id).abandoned);
        lines.extend(self.drop_line(id));
        for line in lines {
            self.close_line(line, Duration::ZERO);
        }
    }

    /// Every agent that carries a line is killed, with the replies that it holds.
    pub(super) fn end_sessions(&mut self, lasting: Duration) {
        self.lines.sessions_return = self.lines.sessions_return.max(self.now + lasting);
        let relayed = self.lines.dialers.iter().filter(|(_, dialer)| dialer.route.is_relayed());
        for id in Vec::from_iter(relayed.map(|(&id, _)| id)) {
            if let Some(line) = self.drop_line(id) {
                self.dialer(id).pulse_wait.reset();
                let delay = self.up_to(HANG_UP_MS).mul_f32(self.rng.f32().powi(4));
                self.close_line(line, delay);
            }
        }
    }
}
