//! Tries several ways at once, but gives each a head start on the next, as RFC 8305 does.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rlaunch_wire::transport::DialError;
use tokio::time::sleep;

/// How long one of a peer's addresses has to itself.
const ADDRESS_STAGGER: Duration = Duration::from_millis(25);
/// By then the last has been tried, however many there are.
const ALL_ADDRESSES: Duration = Duration::from_millis(400);

/// Returns the first success. The next entrant starts early when one fails.
pub(super) async fn race<T, E>(
    mut entrants: impl ExactSizeIterator<Item = impl Future<Output = Result<T, E>>>,
    stagger: Duration,
    mut failed: impl FnMut(E),
) -> Option<T> {
    let mut racing = FuturesUnordered::new();
    loop {
        racing.extend(entrants.next());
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

pub(super) async fn race_addresses<T>(
    dials: impl ExactSizeIterator<Item = impl Future<Output = Result<T, DialError>>>,
) -> Result<T, DialError> {
    let stagger = ADDRESS_STAGGER.min(ALL_ADDRESSES / dials.len().max(1) as u32);
    let mut worst = None;
    let winner = race(dials, stagger, |error| worst = worst.take().max(Some(error))).await;
    winner.ok_or_else(|| worst.unwrap_or(DialError::Other("no route".into())))
}
