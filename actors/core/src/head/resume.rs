//! Takes over from a head that died. Whatever the ledger calls for is done again, since nobody
//! knows how much of it got out.

use std::time::Duration;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{DaemonId, JobId, PartId, Position};

use super::attendance::Attendance;
use super::ending::CONFIRMATION_WAIT;
use super::ledger::{Absence, DrainStep, Fate, Intent, Stage};
use super::{Head, Timer};

impl Head {
    pub(super) fn take_over(&mut self) {
        let message = "the head died, and a new one has taken over from its journal";
        self.event(EventKind::HeadRestarted, None, None, message.into());
        self.ledger.hosts.positions().into_iter().for_each(|position| self.resume_host(position));
        let mut parts = Vec::new();
        for id in self.ledger.jobs.ids() {
            self.resume_job(id);
            parts.extend(self.ledger.jobs[id].parts.keys().copied());
        }
        // A daemon takes an attempt that is older than its newest for a repeat.
        parts.sort_unstable();
        for parts in parts.chunk_by(|a, b| a.attempt == b.attempt) {
            self.launch(parts);
            self.publish_and_release(parts);
            parts.iter().for_each(|&part| self.resume_part(part));
        }
        self.resume_exchange();
        self.reconsider();
        if let Stage::Ending(reason) = self.ledger.stage.clone() {
            self.wind_down(&reason);
        }
    }

    fn resume_host(&mut self, position: Position) {
        let host = self.ledger.hosts[position].clone();
        if let Some((at, _)) = host.eviction {
            self.timers.set(Timer::Eviction(position), at);
        }
        match (&host.member, host.absence) {
            // Its lease counts from now: the last head may have granted one as it died.
            (&Some((incarnation, _)), _) => self.open_session(DaemonId { position, incarnation }),
            (None, Absence::Starting | Absence::Returning) => {
                self.plan_launch(position, Duration::ZERO)
            }
            (None, _) => return,
        }
        if host.is_leaving() {
            self.draining.insert(position);
        }
        if host.intent == Intent::Drain(DrainStep::AwaitExit) {
            self.order([position], Order::Leave);
        }
    }

    fn resume_job(&mut self, id: JobId) {
        self.attendance.insert(id, Attendance::default());
        self.await_attendant(id);
        self.resume_tenancies(id);
        self.ending.insert(id);
        self.arm_timeout(id);
        self.arm_unfinalized(id);
        let job = &self.ledger.jobs[id];
        if let Some(deadline) = job.deadline {
            // Its hosts need time to find this head.
            self.timers.set(Timer::Deadline(id), deadline.max(self.now + CONFIRMATION_WAIT));
        }
        if job.is_abandoned {
            self.discard_output(id);
        }
    }

    fn resume_part(&mut self, id: PartId) {
        let job = &self.ledger.jobs[id.job()];
        let part = &job.parts[&id];
        let clearing = part.fates.iter().filter(|(_, fate)| **fate == Fate::Clearing);
        let mut orders = Vec::from_iter(clearing.map(|(&rank, _)| Order::Clear(id.attempt, rank)));
        orders.extend(part.stop.map(|stop| Order::Stop(id.attempt, stop)));
        orders.extend(job.detached.then_some(Order::CloseStdin(id.attempt)));
        orders.into_iter().for_each(|order| self.order([id.position], order));
    }
}
