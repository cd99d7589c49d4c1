//! Looks at what can change under a head that lives for months: its files and its addresses.

use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::policy::Network;

use crate::net::addresses;
use crate::state_dir::Registration;

/// Well within a lease, so that daemons find a head that has moved before their ranks must end.
pub(super) const PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Findings {
    /// `None` while the machine has none to offer, as between two DHCP leases.
    pub addresses: Option<Vec<SocketAddr>>,
    /// Where the DVM's files belong now, if any is missing there, was cut, or is another DVM's.
    pub damaged: Option<Registration>,
}

/// It may block, as on a slow file server. `journal_bytes` have been written by now.
pub(super) fn inspect(
    registration: Option<&Registration>,
    journal_bytes: u64,
    network: &Network,
    port: u16,
) -> Findings {
    let is_damaged = |current: &Registration| {
        let Some([journal, _]) = current.journal() else { return true };
        !current.is_intact() || journal.metadata().map_or(0, |file| file.len()) < journal_bytes
    };
    Findings {
        addresses: addresses::offer(network, port).ok(),
        damaged: registration.and_then(|it| it.reopen().ok()).filter(is_damaged),
    }
}
