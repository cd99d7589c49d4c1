//! What all the ranks of one part share.

use std::rc::Rc;

use tokio::sync::watch;

use crate::daemon::prepare::TopologyFile;
use crate::daemon::reporter::Reporter;

#[derive(Clone)]
pub(super) struct RankContext {
    pub reporter: Reporter,
    /// Set while the part's output window is full.
    pub throttled: watch::Receiver<bool>,
    /// `None` unless the ranks share one description of the host.
    pub topology: Option<Rc<TopologyFile>>,
}

impl RankContext {
    /// Waits until more output may be read. A full pipe holds its writer up meanwhile, which is
    /// what bounds the memory.
    pub async fn wait_for_room(&mut self) {
        let _ = self.throttled.wait_for(|&throttled| !throttled).await;
    }
}
