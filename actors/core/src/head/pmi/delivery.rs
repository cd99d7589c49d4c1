//! Messages to PMIx servers. Each stays in the ledger until all its servers have confirmed it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rlaunch_wire::PartId;
use rlaunch_wire::pmix::{Answer, Caller, PmixMessage};
use rlaunch_wire::tree::Order;

use crate::head::context::Context;
use crate::head::ledger::ExchangeStep;
use crate::head::timer::HeadTimer;

pub(super) fn post(
    cx: &mut Context,
    parts: impl IntoIterator<Item = PartId>,
    message: PmixMessage,
) {
    let parts = BTreeSet::from_iter(parts);
    if !parts.is_empty() {
        cx.ledger.take_step(ExchangeStep::Posted(parts, Arc::new(message)));
        send(cx, cx.ledger.exchange.message_count);
    }
}

/// To those of the callers that have had no answer yet.
pub(super) fn respond(cx: &mut Context, callers: &[Caller], answer: Answer) {
    let waiting =
        callers.iter().filter(|caller| cx.ledger.exchange.unanswered.contains_key(caller));
    let callers = Vec::from_iter(waiting.copied());
    callers.iter().for_each(|&caller| cx.timers.cancel(HeadTimer::Call(caller)));
    post(
        cx,
        Vec::from_iter(callers.iter().map(|caller| caller.part)),
        PmixMessage::Answer(callers, answer),
    );
}

pub(super) fn repeat_all(cx: &mut Context) {
    Vec::from_iter(cx.ledger.exchange.messages.keys().copied())
        .into_iter()
        .for_each(|number| send(cx, number));
}

fn send(cx: &mut Context, number: u64) {
    let (parts, message) = &cx.ledger.exchange.messages[&number];
    let parts = Vec::from_iter(parts.iter().copied());
    cx.links.order_parts(&parts, |attempt| Order::Pmix(attempt, number, message.clone()));
}
