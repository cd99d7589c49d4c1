//! Publish and lookup. A job finds its own keys first, and then those that other jobs share.

use rlaunch_wire::JobId;
use rlaunch_wire::pmix::{Answer, Caller, Name, Publication, Refusal};

use super::waiting::{Awaited, Progress};
use crate::head::context::Context;
use crate::head::ledger::{ExchangeStep, Ledger};

/// Across all jobs. It keeps a rank that publishes in a loop from filling the head's memory.
const MAX_PUBLICATIONS: usize = 100_000;

/// Publishes all of the entries, or none.
pub(super) fn publish(
    cx: &mut Context,
    caller: Caller,
    entries: Vec<(String, Publication)>,
) -> Answer {
    let job = caller.part.job();
    let exchange = &cx.ledger.exchange;
    if entries.iter().any(|(key, _)| exchange.publication(key, job).is_some()) {
        return Answer::Refused(Refusal::Duplicate);
    }
    if exchange.publication_count() + entries.len() > MAX_PUBLICATIONS {
        return Answer::Refused(Refusal::NoRoom);
    }

    for (key, publication) in entries {
        cx.ledger.take_step(ExchangeStep::Published { key, job, publication });
    }
    Answer::Done
}

/// Looks the keys up once all of them are there.
pub(super) fn await_all(cx: &mut Context, caller: Caller, keys: &[String]) -> Progress {
    let missing = keys.iter().find(|key| find(&cx.ledger, key, caller.part.job()).is_none());
    match missing {
        Some(key) => Progress::Awaits(Awaited::Name(key.clone())),
        None => Progress::Done(look_up(cx, caller, keys)),
    }
}

/// Answers with those of the keys that are there.
pub(super) fn look_up(cx: &mut Context, caller: Caller, keys: &[String]) -> Answer {
    let mut found = Vec::new();
    let mut withdrawals = Vec::new();
    for key in keys {
        let Some((job, publication)) = find(&cx.ledger, key, caller.part.job()) else { continue };
        if publication.is_read_once {
            withdrawals.push(ExchangeStep::Withdrawn { key: key.clone(), job });
        }
        found.push((key.clone(), publication.clone()));
    }

    for withdrawal in withdrawals {
        cx.ledger.take_step(withdrawal);
    }
    if found.is_empty() { Answer::Refused(Refusal::NotFound) } else { Answer::Found(found) }
}

/// Withdraws those of the keys that are the owner's. With no `keys`, all that are.
pub(super) fn unpublish(cx: &mut Context, caller: Caller, owner: &Name, keys: &[String]) -> Answer {
    let job = caller.part.job();
    let exchange = &cx.ledger.exchange;
    let is_owned =
        |key: &&String| exchange.publication(key, job).is_some_and(|known| known.owner == *owner);
    let owned: Vec<String> = if keys.is_empty() {
        exchange.keys_of(job).filter(is_owned).cloned().collect()
    } else {
        keys.iter().filter(is_owned).cloned().collect()
    };
    if owned.is_empty() && !keys.is_empty() {
        return Answer::Refused(Refusal::NotFound);
    }

    for key in owned {
        cx.ledger.take_step(ExchangeStep::Withdrawn { key, job });
    }
    Answer::Done
}

/// What the `reader` sees under this key, with the job that has published it. Among other jobs, the
/// newest wins.
fn find<'a>(ledger: &'a Ledger, key: &str, reader: JobId) -> Option<(JobId, &'a Publication)> {
    if let Some(own) = ledger.exchange.publication(key, reader) {
        return Some((reader, own));
    }
    ledger.exchange.publications_of(key).rfind(|(_, publication)| publication.is_shared)
}
