//! Messages to PMIx servers. Each stays in the ledger until all its servers have confirmed it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rlaunch_wire::PartId;
use rlaunch_wire::pmix::{Answer, Caller, Mail};
use rlaunch_wire::tree::Order;

use crate::head::context::Context;
use crate::head::ledger::Step;
use crate::head::timer::Timer;

pub(super) fn post(cx: &mut Context, parts: impl IntoIterator<Item = PartId>, mail: Mail) {
    let parts = BTreeSet::from_iter(parts);
    if !parts.is_empty() {
        cx.ledger.take_step(Step::Posted(parts, Arc::new(mail)));
        send(cx, cx.ledger.exchange.mail_count);
    }
}

/// To those of the callers that have had no answer yet.
pub(super) fn respond(cx: &mut Context, callers: &[Caller], answer: Answer) {
    let waiting =
        callers.iter().filter(|caller| cx.ledger.exchange.unanswered.contains_key(caller));
    let callers = Vec::from_iter(waiting.copied());
    callers.iter().for_each(|&caller| cx.timers.cancel(Timer::Call(caller)));
    post(
        cx,
        Vec::from_iter(callers.iter().map(|caller| caller.part)),
        Mail::Answer(callers, answer),
    );
}

pub(super) fn repeat_all(cx: &mut Context) {
    Vec::from_iter(cx.ledger.exchange.mail.keys().copied())
        .into_iter()
        .for_each(|number| send(cx, number));
}

fn send(cx: &mut Context, number: u64) {
    let (parts, mail) = &cx.ledger.exchange.mail[&number];
    let parts = Vec::from_iter(parts.iter().copied());
    cx.links.order_parts(&parts, |attempt| Order::Mail(attempt, number, mail.clone()));
}
