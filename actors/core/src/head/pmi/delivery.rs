//! Messages to PMIx servers. Each stays in the ledger until all its servers have confirmed it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rlaunch_wire::PartId;
use rlaunch_wire::pmix::{Answer, Caller, PmixMessage};
use rlaunch_wire::tree::Order;

use crate::head::context::Context;
use crate::head::ledger::ExchangeStep;
use crate::head::timer::HeadTimer;

/// Records the message, and sends it to these parts' servers.
pub(super) fn post(
    cx: &mut Context,
    parts: impl IntoIterator<Item = PartId>,
    message: PmixMessage,
) {
    let parts = BTreeSet::from_iter(parts);
    if !parts.is_empty() {
        cx.ledger.take_step(ExchangeStep::Posted { parts, message: Arc::new(message) });
        send(cx, cx.ledger.exchange.message_count);
    }
}

/// Answers those of the callers that have had no answer yet.
pub(super) fn respond(cx: &mut Context, callers: &[Caller], answer: Answer) {
    let mut callers = callers.to_vec();
    callers.retain(|caller| cx.ledger.exchange.unanswered.contains_key(caller));
    for &caller in &callers {
        cx.timers.cancel(HeadTimer::Call(caller));
    }

    let parts = Vec::from_iter(callers.iter().map(|caller| caller.part));
    post(cx, parts, PmixMessage::Answer { callers, answer });
}

/// For a new head, which cannot know what has arrived.
pub(super) fn repeat_all(cx: &mut Context) {
    let numbers = Vec::from_iter(cx.ledger.exchange.messages.keys().copied());
    for number in numbers {
        send(cx, number);
    }
}

fn send(cx: &mut Context, number: u64) {
    let posted = &cx.ledger.exchange.messages[&number];
    let parts = Vec::from_iter(posted.unconfirmed.iter().copied());
    let order = |attempt| Order::Pmix { attempt, number, message: posted.message.clone() };
    cx.links.order_parts(&parts, order);
}
