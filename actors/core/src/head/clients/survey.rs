//! Puts a front end's question to every host, and passes their answers on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rlaunch_wire::client::{HostState, Reply};
use rlaunch_wire::needs::add_devices;
use rlaunch_wire::survey::{Check, Finding, Inquirer, Question, SurveyAnswer, Verdict};
use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{Peer, Position};

use crate::Time;
use crate::head::cluster::{Launches, ancestors_of};
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::job::unanswered;
use crate::head::timer::HeadTimer;

/// A display that is redrawn each second cannot wait longer.
const LOAD_WAIT: Duration = Duration::from_millis(500);
/// For a question and its answer to cross the tree, besides what the host needs.
const TRAVEL_TIME: Duration = Duration::from_millis(1500);
/// Room for a check that waits for silence, and for one that loads a library from a slow disk.
const CHECKUP_WAIT: Duration = Duration::from_secs(20);
const AGENT_ADVICE: &str =
    "\nthe agent must run a command there without asking anything: try it by hand";

#[derive(Debug)]
pub(super) struct Survey {
    client: ClientId,
    question: Question,
    awaited: BTreeSet<Position>,
    /// `None` until the DVM has started, and the hosts have been asked.
    deadline: Option<Time>,
}

impl Survey {
    pub fn new(client: ClientId, question: Question) -> Self {
        Self { client, question, awaited: BTreeSet::new(), deadline: None }
    }

    /// Returns whether it is over.
    pub fn advance(&mut self, cx: &mut Context, launches: &Launches) -> bool {
        if self.deadline.is_none() && cx.is_running() {
            self.ask(cx, launches);
        }
        let is_over =
            self.deadline.is_some_and(|deadline| self.awaited.is_empty() || deadline <= cx.now);
        if is_over {
            self.awaited.iter().for_each(|&host| self.answer_for(cx, launches, host));
        }
        is_over
    }

    pub fn pass_on(&mut self, cx: &mut Context, host: Position, answer: SurveyAnswer) {
        if self.awaited.remove(&host) {
            cx.reply(self.client, Reply::Answer(cx.ledger.hosts.name(host).into(), answer));
        }
    }

    fn ask(&mut self, cx: &mut Context, launches: &Launches) {
        self.awaited = cx.links.hosts().filter(|&host| !cx.links.is_unreachable(host)).collect();
        let client = Inquirer::Client(self.client.0);
        let wait = match self.question.clone() {
            Question::Load => {
                let order = Order::Ask(client, Question::Load.into(), Vec::new());
                cx.links.order(self.awaited.iter().copied(), order);
                LOAD_WAIT
            }
            question @ (Question::Vitals(_) | Question::Stacks(..)) => {
                let jobs = cx.ledger.jobs.unfinished().filter(|&(id, _)| question.is_about(id));
                let parts = jobs.flat_map(|(_, job)| job.parts.keys());
                let hosts = BTreeSet::from_iter(parts.map(|part| part.position));
                hosts
                    .difference(&self.awaited)
                    .for_each(|&host| self.answer_for(cx, launches, host));
                self.awaited.retain(|host| hosts.contains(host));
                let tool_time =
                    if let Question::Stacks(_, time) = question { time } else { Duration::ZERO };
                cx.links.order(
                    self.awaited.iter().copied(),
                    Order::Ask(client, question.into(), Vec::new()),
                );
                tool_time.saturating_add(TRAVEL_TIME)
            }
            Question::Checkup(mut checkup) => {
                add_devices(&mut checkup.devices, &cx.settings.fabric.devices);
                let question = Arc::new(Question::Checkup(checkup));
                for host in BTreeSet::from_iter(cx.ledger.hosts.positions()) {
                    match self.awaited.contains(&host) {
                        true => cx.links.order(
                            [host],
                            Order::Ask(client, question.clone(), parents_of(cx, host)),
                        ),
                        false => self.answer_for(cx, launches, host),
                    }
                }
                CHECKUP_WAIT
            }
        };
        self.deadline = Some(cx.now + wait);
        cx.timers.set(HeadTimer::Survey(self.client), cx.now + wait);
    }

    /// For a host that gives no answer of its own.
    fn answer_for(&self, cx: &mut Context, launches: &Launches, host: Position) {
        let answer = match self.question {
            Question::Load | Question::Vitals(_) => return,
            Question::Checkup(_) => SurveyAnswer::Findings(explain_absence(cx, launches, host)),
            Question::Stacks(job, _) => SurveyAnswer::Stacks(unanswered(&cx.ledger, job, host)),
        };
        cx.reply(self.client, Reply::Answer(cx.ledger.hosts.name(host).to_owned(), answer));
    }
}

fn explain_absence(cx: &Context, launches: &Launches, host: Position) -> Vec<Finding> {
    match (launches.error_on(host), cx.host_state(host)) {
        (Some(error), _) => {
            let passed =
                [Check::Agent, Check::Binary].into_iter().filter(|&check| check < error.check);
            let advice = if error.check == Check::Agent { AGENT_ADVICE } else { "" };
            let failure = error.check.found(Verdict::Failed, error.reason.clone() + advice);
            passed.map(|check| check.found(Verdict::Ok, "")).chain([failure]).collect()
        }
        (None, HostState::Drained) => Vec::new(),
        (None, state) => {
            let message =
                format!("it is {state}, and gave no answer\n`rlaunch ctl events` may say why");
            vec![Check::Agent.found(Verdict::Failed, message)]
        }
    }
}

/// All that the host's daemon may have to dial, with their names.
fn parents_of(cx: &Context, host: Position) -> Vec<(String, Contact)> {
    let head = Contact { peer: Peer::Head, addresses: cx.info.addresses.clone() };
    let parents = ancestors_of(cx, host).into_iter().chain([head]);
    parents.map(|contact| (cx.peer_name(contact.peer).to_owned(), contact)).collect()
}
