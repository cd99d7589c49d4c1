//! Tries several ways at once, but gives each a head start on the next, as RFC 8305 does.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rlaunch_wire::transport::DialError;
use tokio::time::sleep;

/// How long one of a peer's addresses has to itself.
const ADDRESS_STAGGER: Duration = Duration::from_millis(25);
/// By then the last address has been tried, however many there are.
const ALL_ADDRESSES: Duration = Duration::from_millis(400);

/// Returns the first success, or `None` when all have `failed`. The next entrant starts early when
/// one fails.
pub(super) async fn race<T, E>(
    mut entrants: impl ExactSizeIterator<Item = impl Future<Output = Result<T, E>>>,
    stagger: Duration,
    mut failed: impl FnMut(E),
) -> Option<T> {
    let mut racing = FuturesUnordered::new();
    loop {
        if let Some(entrant) = entrants.next() {
            racing.push(entrant);
        }
        tokio::select! {
            biased;
            finished = racing.next() => match finished? {
                Ok(winner) => return Some(winner),
                Err(error) => failed(error),
            },
            () = sleep(stagger), if entrants.len() > 0 => {}
        }
    }
}

/// Fails with the most telling of the dials' errors.
pub(super) async fn race_addresses<T>(
    dials: impl ExactSizeIterator<Item = impl Future<Output = Result<T, DialError>>>,
) -> Result<T, DialError> {
    let stagger = ADDRESS_STAGGER.min(ALL_ADDRESSES / dials.len().max(1) as u32);
    let mut errors = Vec::new();
    if let Some(winner) = race(dials, stagger, |error| errors.push(error)).await {
        return Ok(winner);
    }
    Err(errors.into_iter().max().unwrap_or(DialError::Other("no route".into())))
}
