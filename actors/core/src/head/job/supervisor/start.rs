//! Sends out the parts that the ledger has: at a start, a restart, a spawn, or under a new head.

use std::sync::Arc;

use rlaunch_wire::client::{EventKind, Reply};
use rlaunch_wire::job::{Run, Share, Signal, Stop};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{AttemptId, PartId, Position};

use super::{CONFIRMATION_WAIT, Supervisor};
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::job::restart::{Restarted, Wait};
use crate::head::job::spec::spec_of;
use crate::head::ledger::{Change, Fate, Ledger, World};
use crate::head::scheduler::Usage;
use crate::head::timer::{HeadTimer, JobTimer};
use crate::text::{count, listed};

impl Supervisor {
    pub(super) fn launch_job(&mut self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        let Some(start) = &job.start else { return };
        let world = start.attempt;
        let mut message =
            format!("{} on {}", count(start.size, "rank"), count(start.homes.len(), "host"));
        if job.attempt > 0 {
            message += &format!(", as attempt {}", job.attempt);
        }
        let map = job.request.layout.is_shown.then(|| draw_map(&cx.ledger, &start.homes));
        cx.log_job(EventKind::JobStarted, self.id, message);
        map.into_iter().for_each(|map| self.audience.tell(cx, Reply::Note(map)));
        cx.timers.cancel(HeadTimer::Job(self.id, JobTimer::Growth));
        self.arm_timeouts(cx);
        self.launch_world(cx, world);
        self.launch_debuggers(cx, world);
    }

    pub(super) fn launch_world(&mut self, cx: &mut Context, world: AttemptId) {
        self.audience.tell_status(cx);
        self.audience.start_writer(cx);
        let parts = Vec::from_iter(cx.ledger.jobs[self.id].parts_of(world).map(|(part, _)| part));
        self.launch(cx, &parts);
        self.emit(cx, JobEvent::WorldLaunched(world));
    }

    /// Starts whatever can start again. Returns what the rest waits for.
    pub(in crate::head::job) fn restart(
        &mut self,
        cx: &mut Context,
        usage: &Usage,
    ) -> Option<Wait> {
        if self.set_suspects_aside(cx, usage) {
            self.due.restart = true;
            return None;
        }
        let (restarted, waiting) = self.restarts.advance(cx, usage, self.id);
        match restarted {
            Some(Restarted::Job(hosts, ranks)) => {
                self.announce_size(cx, hosts, ranks);
                self.launch_job(cx);
            }
            Some(Restarted::Ranks(parts)) => {
                parts.into_iter().for_each(|part| self.launch(cx, &[part]))
            }
            None => {}
        }
        if waiting != Ok(None) && !cx.ledger.jobs[self.id].suspicion.sick.is_empty() {
            self.release_sick_hosts(cx, false, "there is no room elsewhere");
            self.due.restart = true;
            return None;
        }
        let wait = waiting.unwrap_or_else(|cause| {
            self.give_up(cx, cause);
            None
        })?;
        if !std::mem::replace(&mut self.is_wait_announced, true) {
            self.audience.announce(cx, EventKind::RestartWaiting, None, wait.message.clone());
        }
        Some(wait)
    }

    /// Under a new head. Its parts follow, in [`Self::relaunch`].
    pub(in crate::head::job) fn resume(&mut self, cx: &mut Context) {
        // Among several heads, a writer ends with the head that has started it.
        if cx.settings.is_replicated() {
            self.audience.start_writer(cx);
        }
        self.audience.await_output_client(cx);
        self.preparation.resume(cx, self.id);
        self.arm_timeouts(cx);
        self.arm_echo(cx);
        self.arm_unfinalized(cx);
        let job = &cx.ledger.jobs[self.id];
        self.restarts.consider(job.reruns.keys().copied());
        (self.due.restart, self.due.finish) = (true, true);
        if let Some(deadline) = job.deadline {
            // Its hosts need time to find this head.
            cx.timers.set(
                HeadTimer::Job(self.id, JobTimer::Deadline),
                deadline.max(cx.now + CONFIRMATION_WAIT),
            );
        }
        // The last head was taking stacks, and had yet to stop the ranks.
        if job.is_ending && job.parts.values().any(|part| part.stop.is_none()) {
            let stop = Stop { signal: Signal::TERM, grace: job.request.launch.kill_grace };
            cx.ledger.change_job(self.id, Change::Stop(None, stop));
        }
        if cx.ledger.jobs[self.id].is_abandoned {
            self.output.discard(cx);
        }
    }

    /// Gives one attempt's parts all their orders again, since nobody knows which got out.
    pub(in crate::head::job) fn relaunch(&mut self, cx: &mut Context, parts: &[PartId]) {
        self.launch(cx, parts);
        let job = &cx.ledger.jobs[self.id];
        let is_input_closed = job.detached && job.is_input_empty;
        for id in parts {
            let part = &job.parts[id];
            let clearing = part.fates.iter().filter(|(_, fate)| **fate == Fate::Clearing);
            let signals =
                job.recent_signals.iter().filter(|sent| sent.number > part.signals_before);
            let orders = (signals.map(|sent| Order::Signal(id.attempt, sent.number, sent.signal)))
                .chain(clearing.map(|(&rank, _)| Order::Clear(id.attempt, rank)))
                .chain(part.stop.map(|stop| Order::Stop(id.attempt, stop)))
                .chain(is_input_closed.then_some(Order::CloseStdin(id.attempt)));
            orders.for_each(|order| cx.links.order([id.position], order));
        }
        parts.iter().for_each(|&part| self.review_crew(cx, part));
    }

    /// The parts are of one attempt.
    pub(super) fn launch(&mut self, cx: &mut Context, parts: &[PartId]) {
        let Some(spec) = parts.first().and_then(|&part| spec_of(&cx.ledger, part)) else { return };
        let spec = Arc::new(spec);
        cx.links.order(parts.iter().map(|part| part.position), Order::Define(spec.clone()));
        for &id in parts {
            let part = &cx.ledger.jobs[self.id].parts[&id];
            self.starting.extend((!part.has_started).then_some(id));
            self.output.open(id);
            if part.running().any(|rank| spec.launch.stdin.reaches(rank)) {
                self.stdin.add_reader(id);
            }
            self.preparation.begin(id, &spec.launch.needs);
            if spec.launch.needs.preload.is_some() {
                self.preloader.add(id.position);
            }
            cx.links.order([id.position], Order::Run(id.attempt, part.share.clone()));
        }
        self.watch_for_readers(cx, parts);
    }

    /// One on each of the target's hosts.
    fn launch_debuggers(&mut self, cx: &mut Context, target: AttemptId) {
        let job = &cx.ledger.jobs[self.id];
        let Some(debugger) = job.request.launch.debugging.debugger.clone() else { return };
        let homes = job.homes_of(target).iter().zip(0..).map(|(&(host, _), index)| {
            let runs = vec![Run { program: 0, ranks: index..index + 1 }];
            (host, Share { host_index: index, first_local_rank: 0, local_size: 1, runs })
        });
        let (role, programs, homes) = (Role::Debugger { target }, vec![debugger], homes.collect());
        let world =
            cx.ledger.add_world(self.id, World { role, programs, homes, ..World::default() });
        self.launch_world(cx, world);
    }
}

/// A paragraph for each host, such as `n1: ranks 0-3`.
fn draw_map(ledger: &Ledger, homes: &[(Position, Share)]) -> String {
    let hosts = homes.iter().map(|(host, share)| {
        let ranks = share.ranks().map(|(rank, _)| rank).collect();
        format!("{}: {}", ledger.hosts.name(*host), listed("rank", &ranks))
    });
    Vec::from_iter(hosts).join("\n\n")
}
