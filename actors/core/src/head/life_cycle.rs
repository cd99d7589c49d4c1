//! The DVM's start and end.
//!
//! ```text
//! Starting -> Running -> WindingDown -> Closing -> Closed
//!     \-----> Failing ------------------^
//! ```

use std::time::Duration;

use rlaunch_wire::client::{Outcome, Reply};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::Signal;
use rlaunch_wire::tree::Down;
use rlaunch_wire::{Position, exit};

use super::ending::CONFIRMATION_WAIT;
use super::ledger::{Record, Stage};
use super::{Action, ClientId, Head, Timer};
use crate::text::{fold, fold_messages};

/// How long a failed start waits for the other agents, so that one message can name every host.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);
/// How long the head waits for daemons to leave. One that misses this finds out by itself.
const CLOSING_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) enum Phase {
    Starting {
        pending: Unsettled,
        failures_allowed: usize,
    },
    Failing,
    Running,
    /// Waiting for the jobs to end.
    WindingDown,
    /// Waiting for the daemons to leave.
    Closing,
    Closed,
}

impl Phase {
    pub fn wants_daemons(&self) -> bool {
        matches!(self, Self::Starting { .. } | Self::Running)
    }

    pub fn is_running(&self) -> bool {
        matches!(self, Self::Running)
    }

    pub fn is_closing(&self) -> bool {
        matches!(self, Self::Closing | Self::Closed)
    }
}

/// Hosts that somebody waits for. Parents are checked first, since their arrival moves children.
#[derive(Debug, Default)]
pub(super) struct Unsettled(Vec<Position>);

impl Unsettled {
    pub fn new(mut positions: Vec<Position>) -> Self {
        positions.sort_unstable_by(|a, b| b.cmp(a));
        Self(positions)
    }

    pub fn all_settled(&mut self, head: &Head) -> bool {
        while self.0.pop_if(|&mut position| head.is_settled(position)).is_some() {}
        self.0.is_empty()
    }
}

impl Head {
    pub(super) fn start(&mut self, hosts: Vec<HostSpec>) {
        let needed = self.settings.launch.min_hosts.map_or(usize::MAX, |hosts| hosts as usize);
        let failures_allowed = hosts.len().saturating_sub(needed);
        for spec in hosts {
            let position = self.ledger.add_host(spec);
            self.plan_launch(position, Duration::ZERO);
        }
        let pending = Unsettled::new(self.ledger.hosts.positions());
        self.phase = Phase::Starting { pending, failures_allowed };
    }

    pub(super) fn handle_failed_start(&mut self) {
        let Phase::Starting { failures_allowed, .. } = &mut self.phase else { return };
        if let Some(left) = failures_allowed.checked_sub(1) {
            *failures_allowed = left;
        } else {
            self.phase = Phase::Failing;
            self.timers.set(Timer::Phase, self.now + STRAGGLER_WAIT);
        }
    }

    pub(super) fn advance_start_up(&mut self) {
        self.phase = match std::mem::replace(&mut self.phase, Phase::Running) {
            Phase::Starting { mut pending, failures_allowed } => match pending.all_settled(self) {
                true => return self.finish_start_up(),
                false => Phase::Starting { pending, failures_allowed },
            },
            phase => phase,
        };
        if matches!(self.phase, Phase::Failing) && self.launches.is_idle() {
            self.fail_start_up();
        }
    }

    fn finish_start_up(&mut self) {
        self.ledger.commit(Record::Stage(Stage::Running));
        self.out.reply(ClientId::FIRST, Reply::Progress(None));
        for failure in self.launch_errors(&self.ledger.hosts.positions()) {
            self.out.reply(ClientId::FIRST, Reply::Note(format!("going on without {failure}")));
        }
    }

    fn fail_start_up(&mut self) {
        self.wind_down(&self.launch_errors(&self.ledger.hosts.positions()).join("\n\n"));
    }

    pub(super) fn launch_errors(&self, positions: &[Position]) -> Vec<String> {
        fold_messages(positions.iter().filter_map(|&position| {
            Some((self.ledger.hosts.name(position), &*self.launches.errors.get(&position)?.reason))
        }))
    }

    pub(super) fn show_progress(&mut self) {
        let Phase::Starting { .. } = self.phase else { return };
        let hosts = self.ledger.hosts.listed();
        let mut progress = format!("{} of {} hosts are up", self.sessions.len(), hosts.len());
        let awaited = hosts.filter(|&(position, _)| self.launches.is_planned(position));
        let awaited = fold(awaited.map(|(_, host)| &*host.spec.name));
        if !awaited.is_empty() {
            progress += &format!("; waiting for {awaited}");
        }
        self.out.reply(ClientId::FIRST, Reply::Progress(Some(progress)));
    }

    /// Ends every job for this reason, and then the DVM.
    pub(super) fn wind_down(&mut self, reason: &str) {
        if !matches!(self.phase, Phase::Starting { .. } | Phase::Failing | Phase::Running) {
            return;
        }
        self.phase = Phase::WindingDown;
        self.ledger.commit(Record::Stage(Stage::Ending(reason.to_owned())));
        self.fail_waiting_clients(&Outcome::failure(exit::FAILED, reason));
        let mut grace = Duration::ZERO;
        for job in self.ledger.jobs.ids() {
            grace = grace.max(self.ledger.jobs[job].request.launch.kill_grace);
            self.cancel(job, Signal::TERM, exit::FAILED, reason.to_owned());
        }
        let wait = self.release_time + CONFIRMATION_WAIT + CLOSING_WAIT;
        self.timers.set(Timer::Phase, self.now + grace + wait);
    }

    /// The answer to new work once the DVM is ending.
    pub(super) fn refusal(&self) -> Option<Outcome> {
        let Stage::Ending(reason) = &self.ledger.stage else { return None };
        Some(Outcome::failure(exit::FAILED, reason))
    }

    pub(super) fn handle_phase_timer(&mut self) {
        match self.phase {
            Phase::Failing => self.fail_start_up(),
            // Some reader or scribe is stuck.
            Phase::WindingDown => {
                for job in self.ledger.jobs.ids() {
                    let parts = Vec::from_iter(self.ledger.jobs[job].parts.keys().copied());
                    parts.into_iter().for_each(|part| self.end_part(part));
                    self.finish(job, true);
                }
            }
            Phase::Closing => self.close(),
            Phase::Starting { .. } | Phase::Running | Phase::Closed => {}
        }
    }

    pub(super) fn advance_shutdown(&mut self) {
        if matches!(self.phase, Phase::WindingDown) && self.ledger.jobs.all_open().next().is_none()
        {
            self.phase = Phase::Closing;
            self.timers.set(Timer::Phase, self.now + self.release_time + CLOSING_WAIT);
            self.out.act(Action::StopListening);
            for &child in &self.children {
                self.out.send_down(child, Down::Shutdown);
            }
            for position in self.ledger.hosts.positions() {
                self.cancel_launch(position);
                self.end_spare_agents(position);
            }
        }
        // An agent ends when its keeper has: nothing is left on that host.
        if matches!(self.phase, Phase::Closing) && self.agents.is_empty() {
            self.close();
        }
    }

    fn close(&mut self) {
        self.phase = Phase::Closed;
        for agent in std::mem::take(&mut self.agents) {
            self.out.act(Action::EndAgent(agent));
        }
        self.dismiss_clients();
        self.out.act(Action::Exit);
    }
}
