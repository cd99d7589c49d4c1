//! Puts a front end's question to every host, and passes their answers on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rlaunch_wire::client::{HostState, Reply};
use rlaunch_wire::needs::add_devices;
use rlaunch_wire::survey::{Check, Checkup, Finding, Inquirer, Question, SurveyAnswer, Verdict};
use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{Peer, Position};

use crate::Time;
use crate::head::cluster::{Launches, ancestors_of};
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::job::unanswered;
use crate::head::timer::HeadTimer;
use crate::wording::host_launches;

/// A display that is redrawn each second cannot wait longer.
const LOAD_WAIT: Duration = Duration::from_millis(500);
/// For a question and its answer to cross the tree, besides what the host needs.
const TRAVEL_TIME: Duration = Duration::from_millis(1500);
/// Room for a check that waits for silence, and for one that loads a library from a slow disk.
const CHECKUP_WAIT: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(super) struct Survey {
    client: ClientId,
    question: Question,
    /// The hosts that have been asked, and have not answered.
    awaited: BTreeSet<Position>,
    /// `None` until the DVM has started, and the hosts have been asked.
    deadline: Option<Time>,
}

impl Survey {
    pub fn new(client: ClientId, question: Question) -> Self {
        Self { client, question, awaited: BTreeSet::new(), deadline: None }
    }

    /// Returns whether the survey is over.
    pub fn advance(&mut self, cx: &mut Context, launches: &Launches) -> bool {
        if self.deadline.is_none() && cx.is_running() {
            self.begin(cx, launches);
        }
        let Some(deadline) = self.deadline else { return false };
        if !self.awaited.is_empty() && cx.now < deadline {
            return false;
        }
        for &host in &self.awaited {
            self.answer_for(cx, launches, host);
        }
        true
    }

    /// Gives the client a host's answer, unless the host has answered before.
    pub fn pass_on(&mut self, cx: &mut Context, host: Position, answer: SurveyAnswer) {
        if self.awaited.remove(&host) {
            self.reply(cx, host, answer);
        }
    }

    fn begin(&mut self, cx: &mut Context, launches: &Launches) {
        self.awaited = cx.links.hosts().filter(|&host| !cx.links.is_unreachable(host)).collect();
        let wait = match self.question {
            Question::Load => {
                self.ask_awaited(cx);
                LOAD_WAIT
            }
            Question::Vitals(_) => {
                self.ask_hosts_with_ranks(cx, launches);
                TRAVEL_TIME
            }
            Question::Stacks { time_limit, .. } => {
                self.ask_hosts_with_ranks(cx, launches);
                time_limit.saturating_add(TRAVEL_TIME)
            }
            Question::Checkup(ref checkup) => {
                self.ask_for_checkups(cx, launches, checkup.clone());
                CHECKUP_WAIT
            }
        };
        let deadline = cx.now + wait;
        self.deadline = Some(deadline);
        cx.timers.set(HeadTimer::Survey(self.client), deadline);
    }

    fn ask_awaited(&self, cx: &mut Context) {
        let order = self.order(self.question.clone().into(), Vec::new());
        cx.links.order(self.awaited.iter().copied(), order);
    }

    fn ask_hosts_with_ranks(&mut self, cx: &mut Context, launches: &Launches) {
        let mut hosts = BTreeSet::new();
        for (id, job) in cx.ledger.jobs.unfinished() {
            if self.question.is_about(id) {
                hosts.extend(job.parts.keys().map(|part| part.position));
            }
        }
        for &unreachable in hosts.difference(&self.awaited) {
            self.answer_for(cx, launches, unreachable);
        }
        self.awaited.retain(|host| hosts.contains(host));
        self.ask_awaited(cx);
    }

    /// Each host gets an order of its own, since it is to dial its own parents.
    fn ask_for_checkups(&self, cx: &mut Context, launches: &Launches, mut checkup: Box<Checkup>) {
        add_devices(&mut checkup.devices, &cx.settings.fabric.devices);
        let question = Arc::new(Question::Checkup(checkup));
        for host in BTreeSet::from_iter(cx.ledger.hosts.positions()) {
            if self.awaited.contains(&host) {
                let order = self.order(question.clone(), parents_of(cx, host));
                cx.links.order([host], order);
            } else {
                self.answer_for(cx, launches, host);
            }
        }
    }

    fn order(&self, question: Arc<Question>, parents: Vec<(String, Contact)>) -> Order {
        let ClientId(client) = self.client;
        Order::Ask { inquirer: Inquirer::Client(client), question, parents }
    }

    /// Answers in the place of a host that gives no answer of its own.
    fn answer_for(&self, cx: &mut Context, launches: &Launches, host: Position) {
        let answer = match self.question {
            Question::Load | Question::Vitals(_) => return,
            Question::Checkup(_) => SurveyAnswer::Findings(explain_absence(cx, launches, host)),
            Question::Stacks { job, .. } => SurveyAnswer::Stacks(unanswered(&cx.ledger, job, host)),
        };
        self.reply(cx, host, answer);
    }

    fn reply(&self, cx: &mut Context, host: Position, answer: SurveyAnswer) {
        let host = cx.ledger.hosts.name(host).to_owned();
        cx.reply(self.client, Reply::Answer { host, answer });
    }
}

fn explain_absence(cx: &Context, launches: &Launches, host: Position) -> Vec<Finding> {
    let Some(error) = launches.error_on(host) else {
        return match cx.host_state(host) {
            HostState::Drained => Vec::new(),
            state => vec![Check::Agent.found(Verdict::Failed, host_launches::no_answer(state))],
        };
    };

    let mut findings = Vec::new();
    for check in [Check::Agent, Check::Binary] {
        if check < error.check() {
            findings.push(check.found(Verdict::Ok, ""));
        }
    }
    findings.push(error.check().found(Verdict::Failed, host_launches::diagnosis(error)));
    findings
}

/// All that the host's daemon may have to dial, with their names.
fn parents_of(cx: &Context, host: Position) -> Vec<(String, Contact)> {
    let mut parents = ancestors_of(cx, host);
    parents.push(Contact { peer: Peer::Head, addresses: cx.info.addresses.clone() });
    parents.into_iter().map(|contact| (cx.peer_name(contact.peer).to_owned(), contact)).collect()
}
