//! Publish and lookup. A job finds its own keys first, and then those that other jobs share.

use rlaunch_wire::JobId;
use rlaunch_wire::pmix::{Answer, Caller, Name, Publication, Refusal};

use crate::head::context::Context;
use crate::head::ledger::ExchangeStep;

const MAX_PUBLICATIONS: usize = 100_000;

pub(super) fn publish(
    cx: &mut Context,
    caller: Caller,
    entries: Vec<(String, Publication)>,
) -> Answer {
    let (job, published) = (caller.part.job(), &cx.ledger.exchange.published);
    if entries.iter().any(|(key, _)| published.contains_key(&(key.clone(), job))) {
        return Answer::Refused(Refusal::Duplicate);
    } else if published.len() + entries.len() > MAX_PUBLICATIONS {
        return Answer::Refused(Refusal::NoRoom);
    }
    for (key, publication) in entries {
        cx.ledger.take_step(ExchangeStep::Published((key, job), publication));
    }
    Answer::Done
}

/// Fails with a key that the caller is to wait for.
pub(super) fn look_up(
    cx: &mut Context,
    caller: Caller,
    keys: &[String],
    wait: bool,
) -> Result<Answer, String> {
    let mut found = Vec::new();
    for key in keys {
        match find(cx, key, caller.part.job()) {
            None if wait => return Err(key.clone()),
            entry => found.extend(entry),
        }
    }
    if found.is_empty() {
        return Ok(Answer::Refused(Refusal::NotFound));
    }
    for (key, _) in found.iter().filter(|(_, publication)| publication.is_read_once) {
        cx.ledger.take_step(ExchangeStep::Withdrawn(key.clone()));
    }
    Ok(Answer::Found(found.into_iter().map(|((key, _), found)| (key, found)).collect()))
}

/// With no `keys`, all that are the owner's.
pub(super) fn unpublish(cx: &mut Context, caller: Caller, owner: &Name, keys: &[String]) -> Answer {
    let (job, exchange) = (caller.part.job(), &cx.ledger.exchange);
    let named = keys.iter().chain(exchange.keys_of(job).take_while(|_| keys.is_empty()));
    let is_owned = |key: &_| exchange.published.get(key).is_some_and(|known| known.owner == *owner);
    let owned = Vec::from_iter(named.map(|key| (key.clone(), job)).filter(is_owned));
    if owned.is_empty() && !keys.is_empty() {
        return Answer::Refused(Refusal::NotFound);
    }
    owned.into_iter().for_each(|key| cx.ledger.take_step(ExchangeStep::Withdrawn(key)));
    Answer::Done
}

fn find(cx: &Context, key: &str, job: JobId) -> Option<((String, JobId), Publication)> {
    let of_any_job = (key.to_owned(), JobId(0))..=(key.to_owned(), JobId(u64::MAX));
    let published = cx.ledger.exchange.published.range(of_any_job);
    let visible = published.filter(|((_, publisher), known)| *publisher == job || known.is_shared);
    let (key, publication) = visible.max_by_key(|((_, publisher), _)| *publisher == job)?;
    Some((key.clone(), publication.clone()))
}
