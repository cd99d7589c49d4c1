//! Puts a front end's question to every host, and passes their answers on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rlaunch_wire::client::{HostState, Reply};
use rlaunch_wire::needs::add_devices;
use rlaunch_wire::survey::{Answer, Check, Question, Verdict};
use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{Peer, Position};

use super::clients::Client;
use super::{ClientId, Head, Timer};
use crate::Time;

/// A display that is redrawn each second cannot wait longer.
const LOAD_WAIT: Duration = Duration::from_millis(500);
/// Room for a check that waits for silence, and for one that loads a library from a slow disk.
const CHECKUP_WAIT: Duration = Duration::from_secs(20);
const AGENT_ADVICE: &str =
    "\nthe agent must run a command there without asking anything: try it by hand";

#[derive(Debug)]
pub(super) struct Survey {
    question: Arc<Question>,
    /// `None` until the DVM has started.
    awaited: Option<(BTreeSet<Position>, Time)>,
}

impl Survey {
    pub fn new(question: Question) -> Self {
        Self { question: question.into(), awaited: None }
    }
}

impl Head {
    /// Returns whether it is over.
    pub(super) fn advance_survey(&mut self, client: ClientId, survey: &mut Survey) -> bool {
        if survey.awaited.is_none() && self.phase.is_running() {
            survey.awaited = Some(self.ask_all(client, &survey.question));
        }
        let Some((awaited, deadline)) = &survey.awaited else { return false };
        let is_over = awaited.is_empty() || *deadline <= self.now;
        if is_over && *survey.question != Question::Load {
            awaited.iter().for_each(|&position| self.answer_for_absentee(client, position));
        }
        is_over
    }

    fn ask_all(
        &mut self,
        client: ClientId,
        question: &Arc<Question>,
    ) -> (BTreeSet<Position>, Time) {
        let (present, absent): (BTreeSet<_>, BTreeSet<_>) =
            self.ledger.hosts.positions().into_iter().partition(|position| {
                self.sessions.get(position).is_some_and(|session| !session.unreachable)
            });
        let wait = match &**question {
            Question::Load => {
                self.order(
                    present.iter().copied(),
                    Order::Ask(client.0, question.clone(), Vec::new()),
                );
                LOAD_WAIT
            }
            Question::Checkup(checkup) => {
                let mut checkup = checkup.clone();
                add_devices(&mut checkup.devices, &self.settings.fabric.devices);
                let question = Arc::new(Question::Checkup(checkup));
                for &position in &present {
                    let named =
                        |contact: Contact| (self.peer_name(contact.peer).to_owned(), contact);
                    let head = Contact {
                        peer: Peer::Head,
                        addresses: self.surroundings.addresses.clone(),
                    };
                    let parents =
                        self.ancestors_of(position).into_iter().chain([head]).map(named).collect();
                    self.order([position], Order::Ask(client.0, question.clone(), parents));
                }
                absent.into_iter().for_each(|position| self.answer_for_absentee(client, position));
                CHECKUP_WAIT
            }
        };
        self.timers.set(Timer::Survey(client), self.now + wait);
        (present, self.now + wait)
    }

    fn answer_for_absentee(&mut self, client: ClientId, position: Position) {
        let (name, state) = (self.ledger.hosts.name(position), self.host_state(position));
        let findings = match self.launches.errors.get(&position) {
            Some(setback) => {
                let passed =
                    [Check::Agent, Check::Binary].into_iter().filter(|&c| c < setback.check);
                let advice = if setback.check == Check::Agent { AGENT_ADVICE } else { "" };
                let failure = setback.check.found(Verdict::Failed, setback.reason.clone() + advice);
                passed.map(|check| check.found(Verdict::Ok, "")).chain([failure]).collect()
            }
            None if state == HostState::Drained => Vec::new(),
            None => {
                let message =
                    format!("it is {state}, and gave no answer\n`rlaunch ctl events` may say why");
                vec![Check::Agent.found(Verdict::Failed, message)]
            }
        };
        self.out.reply(client, Reply::Answer(name.to_owned(), Answer::Findings(findings)));
    }

    pub(super) fn pass_answer_on(&mut self, client: ClientId, position: Position, answer: Answer) {
        if let Some(Client::Survey(Survey { awaited: Some((awaited, _)), .. })) =
            self.clients.get_mut(&client)
            && awaited.remove(&position)
        {
            self.out.reply(client, Reply::Answer(self.ledger.hosts.name(position).into(), answer));
        }
    }
}
