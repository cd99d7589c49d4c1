//! The front ends, of jobs and of `rlaunch ctl`: who is connected, and what each waits for.
//!
//! A client makes one request. That is carried out at once (`commands`), or leaves the client on the
//! wait list with what is [`Pending`]. An event on its topic wakes it, and it is then looked at again.

mod causes;
mod commands;
mod host_commands;
mod list_question;
mod pending;
mod status;
mod survey;
#[cfg(test)]
mod tests;
mod wait_list;

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::client::{Call, DrainMode, JobControl, JobStatus, Outcome, Reply, Request};
use rlaunch_wire::job::Signal;
use rlaunch_wire::survey::SurveyAnswer;
use rlaunch_wire::tasks::ListAnswer;
use rlaunch_wire::{JobId, Position, exit};

pub use self::causes::{DrainNote, Refusal};
pub use self::commands::ClientCommand;
use self::pending::{Pending, Progress, Topic};
pub use self::status::dvm_status;
use self::wait_list::WaitList;
use super::causes::EndCause;
use super::cluster::Cluster;
use super::context::Context;
use super::events::{DvmEvent, HeadEvent, HostEvent, JobEvent};
use super::interface::ClientId;
use super::job::{Jobs, find_status};
use super::ledger::{Ledger, LedgerEvent};
use super::timer::HeadTimer;
use crate::wording::requests;

#[derive(Debug, Default)]
pub struct Clients {
    /// What each client that is connected has said of its call.
    calls: BTreeMap<ClientId, Call>,
    waiting: WaitList,
    /// The clients whose outcome may be at hand.
    woken: BTreeSet<ClientId>,
    /// The clients that get each of the DVM's events as it happens.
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

    pub fn handle_request(&mut self, command: ClientCommand, request: Request) {
        let client = command.client;
        match request {
            Request::Call(call) => {
                self.calls.insert(client, call);
            }
            Request::Job(JobControl::Watch) => self.watch(command.cx, client),
            Request::Job(JobControl::ListAnswer { ticket, answer }) => {
                self.pass_on_list_answer(command.cx, client, ticket, answer);
            }
            Request::Job(control) => {
                if let Some(id) = self.followed_job(client) {
                    let ClientCommand { cx, jobs, .. } = command;
                    jobs.with(cx, id, |job, cx| job.handle_control(cx, client, control));
                }
            }
            // A client makes one request at a time.
            _ if self.waiting.get(client).is_some() => {}
            request => self.serve(command, request),
        }
    }

    fn serve(&mut self, mut command: ClientCommand, request: Request) {
        let client = command.client;
        send_pulse(command.cx, client);
        match request {
            Request::Submit(_) => self.awaits_owner = false,
            Request::Events { follow } => {
                send_past_events(command.cx, client, None);
                if follow {
                    self.followers.insert(client);
                }
            }
            _ => {}
        }

        let call = self.calls.get(&client).copied().unwrap_or_default();
        match command.run(request, call) {
            Ok(Some(pending)) => {
                if let Pending::Output(job) = pending {
                    self.repeat_questions(command.cx, job, client);
                }
                // A job's client must hear the job's news even before it has been looked at.
                let topic = pending.followed_job().map_or(Topic::Dvm, Topic::Job);
                self.waiting.insert(client, pending, topic);
                self.wake(client);
            }
            Ok(None) => self.conclude(command.cx, client, Outcome::default()),
            Err(outcome) => self.conclude(command.cx, client, outcome),
        }
    }

    /// Sends a waiting client the DVM's events from now on, and first those that it has missed.
    fn watch(&mut self, cx: &mut Context, client: ClientId) {
        let Some(pending) = self.waiting.get(client) else { return };
        if client == ClientId::FIRST {
            send_past_events(cx, client, None);
        } else if let Pending::Output(job) = *pending {
            send_past_events(cx, client, Some(job));
        }
        self.followers.insert(client);
    }

    /// The client's connection has ended.
    pub fn handle_gone(&mut self, cx: &mut Context, jobs: &mut Jobs, client: ClientId) {
        // The end of a line through an agent does not prove that the front end has died.
        if self.calls.get(&client).is_some_and(|call| call.is_relayed) {
            self.cut_off(cx, jobs, client);
            return;
        }

        let Some(pending) = self.forget(client) else { return };
        if let Pending::Output(id) = pending {
            jobs.with(cx, id, |job, cx| job.handle_client_gone(cx, client));
        }
        if cx.is_owner(client) {
            jobs.cancel_all(cx, Signal::KILL, &EndCause::FrontEndDied.to_string());
            cx.end_dvm(EndCause::FrontEndDied);
        }
    }

    /// The client's daemon or agent is gone, but the client may yet find another way.
    fn cut_off(&mut self, cx: &mut Context, jobs: &mut Jobs, client: ClientId) {
        if let Some(Pending::Output(id)) = self.forget(client) {
            jobs.with(cx, id, |job, cx| job.await_return_of(cx, client));
        }
    }

    /// Returns what the client was waiting for.
    fn forget(&mut self, client: ClientId) -> Option<Pending> {
        self.calls.remove(&client);
        self.followers.remove(&client);
        self.waiting.remove(client)
    }

    /// Takes a host's answer to this client's survey.
    pub fn handle_answer(
        &mut self,
        cx: &mut Context,
        client: ClientId,
        host: Position,
        answer: SurveyAnswer,
    ) {
        if let Some(Pending::Survey(survey)) = self.waiting.get_mut(client) {
            survey.pass_on(cx, host, answer);
            self.wake(client);
        }
    }

    /// The front end may have been away when these were asked, or have lost them with its last line.
    fn repeat_questions(&self, cx: &mut Context, job: JobId, front_end: ClientId) {
        for asker in self.waiting.awaiting(Topic::Job(job)) {
            if let Some(Pending::ListAnswer(question)) = self.waiting.get(asker) {
                question.put_to(cx, front_end);
            }
        }
    }

    /// An answer that comes too late, or a second time, is dropped.
    fn pass_on_list_answer(
        &mut self,
        cx: &mut Context,
        front_end: ClientId,
        ticket: u64,
        answer: ListAnswer,
    ) {
        let Some(job) = self.followed_job(front_end) else { return };
        let has_asked = |&client: &ClientId| matches!(self.waiting.get(client), Some(Pending::ListAnswer(open)) if open.ticket == ticket);
        let Some(asker) = self.waiting.awaiting(Topic::Job(job)).into_iter().find(has_asked) else {
            return;
        };
        cx.timers.cancel(HeadTimer::ListQuestion(asker));
        cx.reply(asker, Reply::ListAnswer(answer));
        self.conclude(cx, asker, Outcome::default());
    }

    /// Has the client looked at again.
    pub fn wake(&mut self, client: ClientId) {
        self.woken.insert(client);
    }

    pub fn handle_event(&mut self, cx: &mut Context, jobs: &mut Jobs, event: &HeadEvent) {
        match *event {
            HeadEvent::Ledger(LedgerEvent::Logged { number, ref event }) => {
                for &client in &self.followers {
                    cx.reply(client, Reply::Event { number, event: event.clone() });
                }
            }
            HeadEvent::Host(host, ref event) => {
                self.woken.extend(self.waiting.awaiting(Topic::Host(host)));
                if let HostEvent::Lost(_) = event {
                    for client in cx.links.callers.forget_all(host) {
                        self.cut_off(cx, jobs, client);
                    }
                }
            }
            HeadEvent::Tick(_) => {
                // A host also comes to rest when it has had its time to move.
                self.woken.extend(self.waiting.awaiting_any_host());
                self.send_pulses(cx, jobs);
            }
            HeadEvent::Job(job, JobEvent::News(ref news)) => self.pass_on_news(cx, jobs, job, news),
            HeadEvent::Job(_, JobEvent::Ended(ref status)) => self.handle_job_end(cx, status),
            HeadEvent::Dvm(DvmEvent::Started) => {
                // The DVM's first front end must know of the other heads before this one can be lost.
                self.send_pulses(cx, jobs);
                self.woken.extend(self.waiting.clients());
            }
            HeadEvent::Dvm(DvmEvent::Ending(ref reason)) => self.handle_dvm_ending(cx, reason),
            HeadEvent::Dvm(DvmEvent::Closed) => self.dismiss_all(cx),
            _ => {}
        }
    }

    /// Looks at one client that was woken. Returns whether there was any.
    pub fn step(&mut self, cx: &mut Context, cluster: &Cluster) -> bool {
        let Some(client) = self.woken.pop_first() else { return false };
        if let Some(mut pending) = self.waiting.remove(client) {
            match pending.advance(cx, cluster, client) {
                Progress::Done(outcome) => self.conclude(cx, client, outcome),
                Progress::Awaits(topic) => self.waiting.insert(client, pending, topic),
            }
        }
        true
    }

    fn followed_job(&self, client: ClientId) -> Option<JobId> {
        self.waiting.get(client)?.followed_job()
    }

    /// A call that its front end has given up gets none. On a slow link those would pile up before
    /// the pulses of its newest call, and bring about yet more calls.
    fn send_pulses(&self, cx: &mut Context, jobs: &Jobs) {
        if !cx.settings.mode.sends_pulses() {
            return;
        }
        for client in self.waiting.clients() {
            if !self.is_superseded(jobs, client) {
                send_pulse(cx, client);
            }
        }
    }

    /// Whether a later call has taken the output of this client's job over.
    fn is_superseded(&self, jobs: &Jobs, client: ClientId) -> bool {
        let Some(&Pending::Output(id)) = self.waiting.get(client) else { return false };
        jobs.output_client_of(id).is_some_and(|current| current != client)
    }

    /// The job tells its output client itself. This is for the others who wait for it.
    fn pass_on_news(&self, cx: &mut Context, jobs: &mut Jobs, id: JobId, news: &Reply) {
        for client in self.waiting.awaiting(Topic::Job(id)) {
            if let Some(Pending::Wait(_)) = self.waiting.get(client) {
                cx.reply(client, news.clone());
            }
        }

        let is_note = matches!(news, Reply::Note(_) | Reply::Leftovers(_));
        if is_note && cx.ledger.jobs.open(id).is_some_and(|job| job.output.is_detached) {
            jobs.with(cx, id, |job, _| job.keep_for_writer(news.clone()));
        }
    }

    fn handle_job_end(&mut self, cx: &mut Context, status: &JobStatus) {
        if status.detached {
            self.awaits_owner = false;
        }
        for client in self.waiting.awaiting(Topic::Job(status.id)) {
            if self.followed_job(client).is_some() {
                cx.reply(client, Reply::Job(status.clone().into()));
                self.conclude(cx, client, status.outcome());
            } else {
                self.wake(client);
            }
        }
    }

    fn handle_dvm_ending(&mut self, cx: &mut Context, reason: &str) {
        for client in self.waiting.clients() {
            self.wake(client);
            if self.waiting.get(client).is_some_and(Pending::needs_running_dvm) {
                self.conclude(cx, client, Outcome::failure(exit::FAILED, reason));
            }
        }
    }

    /// Gives the client its last answer. The front end that made a DVM for itself gets that only
    /// when all of the DVM is gone.
    fn conclude(&mut self, cx: &mut Context, client: ClientId, outcome: Outcome) {
        self.waiting.remove(client);
        let has_purpose = cx.own_job().is_none_or(|job| cx.ledger.jobs.open(job).is_some());
        let does_dvm_go_on = cx.is_running() && has_purpose;
        if client == ClientId::FIRST && !does_dvm_go_on {
            self.waiting.insert(client, Pending::DvmEnd(outcome), Topic::Dvm);
            cx.end_dvm(EndCause::OwnJobEnded);
        } else {
            self.followers.remove(&client);
            cx.reply(client, Reply::Done(outcome));
        }
    }

    /// Gives all clients their last answer, as the head exits.
    fn dismiss_all(&mut self, cx: &mut Context) {
        let unreachable = cx.links.hosts().filter(|&host| cx.links.is_unreachable(host));
        let unreachable = Vec::from_iter(unreachable.map(|host| cx.ledger.hosts.name(host)));
        let note = (!unreachable.is_empty()).then(|| requests::left_to_end(&unreachable));

        for (client, pending) in std::mem::take(self).waiting.into_pending() {
            if let Some(note) = &note
                && client != ClientId::FIRST
            {
                cx.reply(client, Reply::Note(note.clone()));
            }
            let outcome = match pending {
                Pending::DvmEnd(outcome) => outcome,
                _ => Outcome::default(),
            };
            cx.reply(client, Reply::Done(outcome));
        }
    }

    pub fn check_invariants(&self, cx: &Context) {
        self.waiting.check_invariants(cx);
        assert!(self.woken.is_empty(), "invariant: each client that was woken has been looked at");
        for &client in &self.followers {
            assert!(self.waiting.get(client).is_some(), "invariant: follower {client:?} waits");
        }
    }
}

/// Whether the request would tie up a connection for long, and can be turned away with no harm.
pub fn can_turn_away(ledger: &Ledger, request: &Request) -> bool {
    match request {
        Request::Submit(job) => {
            !job.starts_with_writer() && ledger.jobs.with_ticket(job.ticket).is_none()
        }
        Request::Wait(job) => ledger.jobs.open(*job).is_some(),
        Request::Events { follow } => *follow,
        Request::Drain { mode, .. } => *mode == DrainMode::Wait,
        Request::Add(_) => true,
        _ => false,
    }
}

/// Lets a front end tell a job that is quiet from a head that is stopped or deposed.
fn send_pulse(cx: &mut Context, client: ClientId) {
    if cx.settings.mode.sends_pulses() && cx.is_running() {
        cx.reply(client, Reply::Pulse(cx.settings.policy.link_timeout.saturating_mul(2)));
    }
}

/// Sends the events that the ledger has kept: all of them, or `only` one job's.
fn send_past_events(cx: &mut Context, client: ClientId, only: Option<JobId>) {
    let first = cx.ledger.event_count + 1 - cx.ledger.events.len() as u64;
    let mut replies = Vec::new();
    for (number, event) in (first..).zip(&cx.ledger.events) {
        if only.is_none() || event.job == only {
            replies.push(Reply::Event { number, event: event.clone() });
        }
    }
    for reply in replies {
        cx.reply(client, reply);
    }
}
