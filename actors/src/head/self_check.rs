//! Looks at what can change under a head that lives for months: its files and its addresses.

use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_os::state_dir::Registration;
use rlaunch_wire::policy::Network;

use crate::net::addresses;

/// Well within a lease, so that daemons find a head that has moved before their ranks must end.
pub(super) const PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Findings {
    /// `None` while the machine has none to offer, as between two DHCP leases.
    pub addresses: Option<Vec<SocketAddr>>,
    /// Where the DVM's files belong now, if any is missing there, was cut, or is another DVM's.
    pub damaged: Option<Registration>,
}

/// It may block, as on a slow file server. The journal must have at least `journal_bytes`.
pub(super) fn inspect(
    registration: Option<&Registration>,
    journal_bytes: u64,
    network: &Network,
    port: u16,
) -> Findings {
    let current = registration.and_then(|registration| registration.reopen().ok());
    Findings {
        addresses: addresses::offer(network, port).ok(),
        damaged: current.filter(|current| is_damaged(current, journal_bytes)),
    }
}

fn is_damaged(registration: &Registration, journal_bytes: u64) -> bool {
    let Some([journal, _]) = registration.journal() else { return true };
    let bytes_found = journal.metadata().map_or(0, |file| file.len());
    !registration.is_intact() || bytes_found < journal_bytes
}
