//! What `rlaunch ctl events` lists.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::JobId;

vocabulary!(EventKind {
    HostUp = "host_up",
    HostUnreachable = "host_unreachable",
    HostReachable = "host_reachable",
    HostLost = "host_lost",
    HostQuarantined = "host_quarantined",
    LaunchRetry = "launch_retry",
    LaunchFailed = "launch_failed",
    Rewire = "rewire",
    Cordon = "cordon",
    Uncordon = "uncordon",
    Drain = "drain",
    Drained = "drained",
    JobStarted = "job_started",
    JobSpawned = "job_spawned",
    JobDetached = "job_detached",
    JobChanged = "job_changed",
    RankFailed = "rank_failed",
    Restart = "restart",
    RestartWaiting = "restart_waiting",
    JobEnded = "job_ended",
    HeadRestarted = "head_restarted",
    JournalFailed = "journal_failed",
    JournalRestored = "journal_restored",
    LinkUnstable = "link_unstable",
    JobAbandoned = "job_abandoned",
    HeadMoved = "head_moved",
    JobResized = "job_resized",
    LeftoversStopped = "leftovers_stopped",
    FenceFailed = "fence_failed",
    HeadElected = "head_elected",
    HeadAdded = "head_added",
    HeadRemoved = "head_removed",
    HeadMissing = "head_missing",
    OutputMoved = "output_moved",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: SystemTime,
    pub kind: EventKind,
    pub message: String,
    pub host: Option<String>,
    pub job: Option<JobId>,
}
