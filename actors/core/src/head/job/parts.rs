//! Gives a job's parts their orders, and keeps what flows to and from them, for both kinds of work.

use std::collections::BTreeSet;
use std::sync::Arc;

use rlaunch_wire::job::{Stdin, Stop};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{AttemptId, JobId, PartId, Rank};

use super::audience::Audience;
use super::output::OutputRelay;
use super::preload::Preloader;
use super::preparation::Preparation;
use super::spec::spec_of;
use super::stdin::StdinRelay;
use crate::head::context::Context;
use crate::head::ledger::{Change, Fate, Job, PartChange};

#[derive(Debug)]
pub(super) struct Parts {
    job: JobId,
    pub output: OutputRelay,
    pub stdin: StdinRelay,
    pub preparation: Preparation,
    pub preloader: Preloader,
    /// The parts whose ranks are yet to start.
    starting: BTreeSet<PartId>,
}

impl Parts {
    pub fn new(cx: &Context, job: JobId) -> Self {
        let preload = cx.ledger.jobs[job].request.launch.needs.preload.as_ref();
        Self {
            job,
            output: OutputRelay::default(),
            stdin: StdinRelay::default(),
            preparation: Preparation::default(),
            preloader: Preloader::new(job, preload),
            starting: BTreeSet::new(),
        }
    }

    /// Sends out parts that the ledger has, which are all of one attempt.
    pub fn launch(&mut self, cx: &mut Context, parts: &[PartId]) {
        let Some(&first) = parts.first() else { return };
        let Some(spec) = spec_of(&cx.ledger, first).map(Arc::new) else { return };
        cx.links.order(parts.iter().map(|part| part.position), Order::Define(spec.clone()));

        for &id in parts {
            let part = &cx.ledger.jobs[self.job].parts[&id];
            if !part.has_started {
                self.starting.insert(id);
            }
            self.output.open(cx, id, spec.output_window_bytes as usize);
            if part.running().any(|rank| spec.launch.stdin.reaches(rank)) {
                self.stdin.add_reader(id);
            }
            self.preparation.begin(id, &spec.launch.needs);
            if spec.launch.needs.preload.is_some() {
                self.preloader.add(id.position);
            }
            let run = match part.holding() {
                Some(_) => Order::RunExecutor(id.attempt),
                None => Order::Run { attempt: id.attempt, share: part.share.clone() },
            };
            cx.links.order([id.position], run);
        }
        self.watch_for_readers(cx, parts);
    }

    /// Gives one attempt's parts all their orders again, since a new head cannot know which got out.
    pub fn relaunch(&mut self, cx: &mut Context, parts: &[PartId]) {
        self.launch(cx, parts);
        for &id in parts {
            for order in later_orders(&cx.ledger.jobs[self.job], id) {
                cx.links.order([id.position], order);
            }
        }
    }

    /// Returns whether this was the last part that had yet to start.
    pub fn handle_started(&mut self, part: PartId) -> bool {
        self.starting.remove(&part) && self.starting.is_empty()
    }

    pub fn is_any_starting(&self) -> bool {
        !self.starting.is_empty()
    }

    pub fn order_all(&self, cx: &mut Context, order: impl Fn(AttemptId) -> Order) {
        cx.links.order_parts(&cx.ledger.jobs[self.job].part_ids(), order);
    }

    /// If input was lost, has these parts' hosts tell when a rank waits for it.
    pub fn watch_for_readers(&self, cx: &mut Context, parts: &[PartId]) {
        let job = &cx.ledger.jobs[self.job];
        if job.input.loss.is_some() {
            let lacking = parts.iter().copied().filter(|&part| lacks_input(job, part));
            cx.links.order_parts(&Vec::from_iter(lacking), Order::WatchStdin);
        }
    }

    /// For a rank that is gone.
    pub fn stop_feeding(&mut self, cx: &mut Context, part: PartId, rank: Rank) {
        if cx.ledger.jobs[self.job].request.launch.stdin == Stdin::Rank(rank) {
            self.stdin.remove_reader(cx, part);
        }
    }

    /// These ranks no longer count as running.
    pub fn give_fate(&self, cx: &mut Context, part: PartId, ranks: Vec<Rank>, fate: Fate) {
        cx.ledger.change_job(self.job, Change::Part(part, PartChange::RanksLeft { ranks, fate }));
    }

    pub fn stop(&self, cx: &mut Context, part: PartId, stop: Stop) {
        cx.ledger.change_job(self.job, Change::Part(part, PartChange::Stopped(stop)));
        cx.links.order([part.position], Order::Stop { attempt: part.attempt, stop });
    }

    /// Stops the part, so that how its ranks end does not count.
    pub fn dismiss(&self, cx: &mut Context, part: PartId, stop: Stop) {
        let running = cx.ledger.jobs[self.job].parts[&part].running().collect();
        self.give_fate(cx, part, running, Fate::Settled);
        self.stop(cx, part, stop);
    }

    pub fn stop_all(&self, cx: &mut Context, stop: Stop) {
        cx.ledger.change_job(self.job, Change::AllPartsStopped(stop));
        self.order_all(cx, |attempt| Order::Stop { attempt, stop });
    }

    /// Takes the part out of the ledger, and forgets it.
    pub fn end(&mut self, cx: &mut Context, audience: &Audience, part: PartId) {
        cx.ledger.change_job(self.job, Change::PartEnded(part));
        cx.links.forget_part(part);
        self.starting.remove(&part);
        self.output.close(part);
        self.stdin.remove_reader(cx, part);
        self.preparation.stop_awaiting(cx, part);
        if cx.ledger.jobs.parts_of_job_on(self.job, part.position).next().is_none() {
            self.preloader.remove(cx, audience, part.position);
        }
    }

    pub fn check_invariants(&self, job: &Job) {
        let unstarted = job.parts.iter().filter(|(_, part)| !part.has_started).map(|(id, _)| id);
        assert!(self.starting.iter().eq(unstarted), "invariant: starting parts are miscounted");
        self.preparation.check_invariants(job);
        self.output.check_invariants(job);
        self.stdin.check_invariants(job);
        self.preloader.check_invariants();
    }
}

/// Whether a rank of the part still runs, and has input that has not ended.
pub(super) fn lacks_input(job: &Job, part: PartId) -> bool {
    let part = &job.parts[&part];
    part.is_owed_input && part.running().any(|rank| job.request.launch.stdin.reaches(rank))
}

/// The orders that the part has had since its launch.
fn later_orders(job: &Job, id: PartId) -> Vec<Order> {
    let attempt = id.attempt;
    let part = &job.parts[&id];
    let mut orders = Vec::new();
    for sent in job.signals.recent.iter().filter(|sent| sent.number > part.signals_before) {
        orders.push(Order::Signal { attempt, number: sent.number, signal: sent.signal });
    }
    for rank in part.ranks_with(Fate::Clearing) {
        orders.push(Order::Clear { attempt, rank });
    }
    if let Some(stop) = part.stop {
        orders.push(Order::Stop { attempt, stop });
    }
    if job.output.is_detached && job.input.is_empty {
        orders.push(Order::CloseStdin(attempt));
    }
    orders
}
