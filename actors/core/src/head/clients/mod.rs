//! The front ends, of jobs and of `rlaunch ctl`: who is connected, and what each waits for.

mod commands;
mod pending;
mod status;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::client::{Call, DrainMode, JobControl, JobStatus, Outcome, Reply, Request};
use rlaunch_wire::job::Signal;
use rlaunch_wire::survey::SurveyAnswer;
use rlaunch_wire::{JobId, Position, exit};

pub use self::commands::ClientCommand;
use self::pending::{Pending, Topic};
pub use self::status::dvm_status;
use super::cluster::Cluster;
use super::context::Context;
use super::events::{DvmEvent, HeadEvent, HostEvent, JobEvent};
use super::interface::ClientId;
use super::job::{Jobs, find_status};
use super::ledger::{Ledger, LedgerEvent};
use crate::text::fold;

#[derive(Debug, Default)]
pub struct Clients {
    pending: BTreeMap<ClientId, (Pending, Option<Topic>)>,
    /// What each client that is connected has said of its call.
    calls: BTreeMap<ClientId, Call>,
    by_topic: BTreeSet<(Topic, ClientId)>,
    /// Those whose outcome may be at hand.
    woken: BTreeSet<ClientId>,
    /// Those that get each of the DVM's events as it happens.
    followers: BTreeSet<ClientId>,
    /// The front end that made the DVM for its job has yet to find this head.
    awaits_owner: bool,
}

impl Clients {
    pub fn resume(&mut self, cx: &Context) {
        let own_job = cx.own_job().and_then(|job| find_status(&cx.ledger, job).ok());
        self.awaits_owner = own_job.is_some_and(|job| !job.detached);
    }

    /// Whether the DVM's end would keep a front end from hearing how its job has ended.
    pub fn owes_answers(&self, cx: &Context) -> bool {
        self.awaits_owner || cx.links.callers.is_any_answered()
    }

    pub fn handle_request(&mut self, mut command: ClientCommand, request: Request) {
        let client = command.client;
        match (self.pending.get(&client).map(|(pending, _)| pending), request) {
            (_, Request::Call(call)) => _ = self.calls.insert(client, call),
            // The DVM's first front end may have missed its first moments.
            (Some(pending), Request::Job(JobControl::Watch)) => {
                if client == ClientId::FIRST {
                    send_past_events(command.cx, client);
                } else if let &Pending::Output(job) = pending {
                    send_past_events_of(command.cx, client, job);
                }
                self.followers.insert(client);
            }
            (Some(&(Pending::Output(job) | Pending::Wait(job))), Request::Job(control)) => {
                command
                    .jobs
                    .with(command.cx, job, |job, cx| job.handle_control(cx, client, control));
            }
            (Some(_), _) | (None, Request::Job(_)) => {}
            (None, request) => {
                self.awaits_owner &= !matches!(request, Request::Submit(_));
                send_pulse(command.cx, client);
                if let Request::Events { follow } = request {
                    send_past_events(command.cx, client);
                    self.followers.extend(follow.then_some(client));
                }
                let call = self.calls.get(&client).copied().unwrap_or_default();
                match command.run(request, call) {
                    Ok(Some(pending)) => self.park(client, pending),
                    Ok(None) => self.conclude(command.cx, client, Outcome::default()),
                    Err(outcome) => self.conclude(command.cx, client, outcome),
                }
            }
        }
    }

    pub fn handle_gone(&mut self, cx: &mut Context, jobs: &mut Jobs, client: ClientId) {
        if self.calls.remove(&client).is_some_and(|call| call.is_relayed) {
            return self.cut_off(cx, jobs, client);
        }
        self.followers.remove(&client);
        let Some(pending) = self.take(client) else { return };
        if let Pending::Output(job) = pending {
            jobs.with(cx, job, |job, cx| job.handle_client_gone(cx, client));
        }
        if cx.is_owner(client) {
            let reason = "the front end died";
            jobs.cancel_all(cx, Signal::KILL, reason);
            cx.end_dvm(reason);
        }
    }

    /// Its daemon or its agent is gone, but it may yet find another way.
    fn cut_off(&mut self, cx: &mut Context, jobs: &mut Jobs, client: ClientId) {
        self.calls.remove(&client);
        self.followers.remove(&client);
        if let Some(Pending::Output(job)) = self.take(client) {
            jobs.with(cx, job, |job, cx| job.await_return_of(cx, client));
        }
    }

    /// A host's answer to this client's survey.
    pub fn handle_answer(
        &mut self,
        cx: &mut Context,
        client: ClientId,
        host: Position,
        answer: SurveyAnswer,
    ) {
        if let Some((Pending::Survey(survey), _)) = self.pending.get_mut(&client) {
            survey.pass_on(cx, host, answer);
            self.wake(client);
        }
    }

    pub fn wake(&mut self, client: ClientId) {
        self.woken.insert(client);
    }

    pub fn handle_event(&mut self, cx: &mut Context, jobs: &mut Jobs, event: &HeadEvent) {
        match *event {
            HeadEvent::Ledger(LedgerEvent::Logged(number, ref event)) => {
                self.followers
                    .iter()
                    .for_each(|&client| cx.reply(client, Reply::Event(number, event.clone())));
            }
            HeadEvent::Host(host, ref event) => {
                self.woken.extend(self.awaiting(Topic::Host(host)));
                if let HostEvent::Lost { .. } = event {
                    let callers = cx.links.callers.forget_all(host);
                    callers.into_iter().for_each(|client| self.cut_off(cx, jobs, client));
                }
            }
            // A host also comes to rest when it has had its time to move.
            HeadEvent::Tick(_) => {
                let on_hosts =
                    self.by_topic.range((Topic::Host(Position::ROOT), ClientId::FIRST)..);
                self.woken.extend(on_hosts.map(|&(_, client)| client));
                if cx.settings.is_replicated() {
                    self.pending.keys().for_each(|&client| send_pulse(cx, client));
                }
            }
            HeadEvent::Job(job, JobEvent::News(ref reply)) => {
                let waiters = self.awaiting(Topic::Job(job)).into_iter();
                let waiters =
                    waiters.filter(|client| matches!(self.pending[client].0, Pending::Wait(_)));
                waiters.for_each(|client| cx.reply(client, (**reply).clone()));
                let is_note = matches!(**reply, Reply::Note(_) | Reply::Leftovers(_));
                if is_note && cx.ledger.jobs.open(job).is_some_and(|job| job.detached) {
                    jobs.with(cx, job, |job, _| job.keep_for_writer((**reply).clone()));
                }
            }
            HeadEvent::Job(_, JobEvent::Ended(ref status)) => {
                self.awaits_owner &= !status.detached;
                self.handle_job_end(cx, status);
            }
            HeadEvent::Dvm(DvmEvent::Started) => {
                // The DVM's first front end must know of the other heads before this one can be lost.
                for &client in self.pending.keys() {
                    send_pulse(cx, client);
                }
                self.woken.extend(self.pending.keys());
            }
            HeadEvent::Dvm(DvmEvent::Ending(ref reason)) => {
                self.woken.extend(self.pending.keys());
                let let_down =
                    self.pending.iter().filter(|(_, (pending, _))| pending.needs_running_dvm());
                for client in Vec::from_iter(let_down.map(|(&client, _)| client)) {
                    self.conclude(cx, client, Outcome::failure(exit::FAILED, reason));
                }
            }
            HeadEvent::Dvm(DvmEvent::Closed) => self.dismiss_all(cx),
            _ => {}
        }
    }

    /// Looks at one client that was woken. Returns whether there was any.
    pub fn step(&mut self, cx: &mut Context, cluster: &Cluster) -> bool {
        let Some(client) = self.woken.pop_first() else { return false };
        if let Some(mut pending) = self.take(client) {
            match pending.outcome(cx, cluster, client) {
                Ok(outcome) => self.conclude(cx, client, outcome),
                Err(topic) => self.insert(client, pending, topic),
            }
        }
        true
    }

    /// A job's client must hear its news from the start, before it has been looked at.
    fn park(&mut self, client: ClientId, pending: Pending) {
        let topic = match pending {
            Pending::Output(job) | Pending::Wait(job) => Some(Topic::Job(job)),
            _ => None,
        };
        self.insert(client, pending, topic);
        self.wake(client);
    }

    fn insert(&mut self, client: ClientId, pending: Pending, topic: Option<Topic>) {
        self.by_topic.extend(topic.map(|topic| (topic, client)));
        self.pending.insert(client, (pending, topic));
    }

    fn take(&mut self, client: ClientId) -> Option<Pending> {
        let (pending, topic) = self.pending.remove(&client)?;
        topic.inspect(|&topic| _ = self.by_topic.remove(&(topic, client)));
        Some(pending)
    }

    fn awaiting(&self, topic: Topic) -> Vec<ClientId> {
        let all = (topic, ClientId::FIRST)..=(topic, ClientId(u64::MAX));
        self.by_topic.range(all).map(|&(_, client)| client).collect()
    }

    fn handle_job_end(&mut self, cx: &mut Context, status: &JobStatus) {
        for client in self.awaiting(Topic::Job(status.id)) {
            if let (Pending::Output(_) | Pending::Wait(_), _) = self.pending[&client] {
                cx.reply(client, Reply::Job(status.clone().into()));
                self.conclude(cx, client, status.outcome());
            } else {
                self.wake(client);
            }
        }
    }

    /// The front end that made a DVM for itself returns only when all of that DVM is gone.
    fn conclude(&mut self, cx: &mut Context, client: ClientId, outcome: Outcome) {
        self.take(client);
        let has_purpose = cx.own_job().is_none_or(|job| cx.ledger.jobs.open(job).is_some());
        if client == ClientId::FIRST && !(cx.is_running() && has_purpose) {
            self.insert(client, Pending::DvmEnd(outcome), None);
            cx.end_dvm("the job that this DVM was made for has ended");
        } else {
            self.followers.remove(&client);
            cx.reply(client, Reply::Done(outcome));
        }
    }

    fn dismiss_all(&mut self, cx: &mut Context) {
        let silent = cx.links.hosts().filter(|&host| cx.links.is_unreachable(host));
        let silent = fold(silent.map(|host| cx.ledger.hosts.name(host)));
        for (client, (pending, _)) in std::mem::take(self).pending {
            if !silent.is_empty() && client != ClientId::FIRST {
                let note = format!("{silent}: unreachable, so its daemon is left to end by itself");
                cx.reply(client, Reply::Note(note));
            }
            let outcome =
                if let Pending::DvmEnd(outcome) = pending { outcome } else { Outcome::default() };
            cx.reply(client, Reply::Done(outcome));
        }
    }
}

/// Whether the request would tie up a connection for long, and can be turned away with no harm.
pub fn can_turn_away(ledger: &Ledger, request: &Request) -> bool {
    match request {
        Request::Submit(job) => !job.detached && ledger.jobs.with_ticket(job.ticket).is_none(),
        Request::Wait(job) => ledger.jobs.open(*job).is_some(),
        Request::Events { follow } => *follow,
        Request::Drain(_, mode, _) => *mode == DrainMode::Wait,
        Request::Add(_) => true,
        _ => false,
    }
}

/// Lets a front end tell a job that is quiet from a head that is stopped or deposed.
fn send_pulse(cx: &mut Context, client: ClientId) {
    if cx.settings.is_replicated() && cx.is_running() {
        cx.reply(client, Reply::Pulse(cx.settings.policy.link_timeout.saturating_mul(2)));
    }
}

/// A job may have started before its output client asks to watch it.
fn send_past_events_of(cx: &mut Context, client: ClientId, job: JobId) {
    let first = cx.ledger.event_count + 1 - cx.ledger.events.len() as u64;
    for (number, event) in (first..).zip(cx.ledger.events.clone()) {
        if event.job == Some(job) {
            cx.reply(client, Reply::Event(number, event));
        }
    }
}

fn send_past_events(cx: &mut Context, client: ClientId) {
    let first = cx.ledger.event_count + 1 - cx.ledger.events.len() as u64;
    for (number, event) in (first..).zip(cx.ledger.events.clone()) {
        cx.reply(client, Reply::Event(number, event));
    }
}
