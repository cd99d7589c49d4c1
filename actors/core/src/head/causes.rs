//! Why a head ends its DVM, and what it tells users about the heads. `wording/head.rs` has the sentences.

/// Why a DVM ends, where the reason lies with its heads or with the site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EndCause {
    /// By `rlaunch dvm stop`.
    Stopped,
    /// The DVM was made for one job, which has ended.
    OwnJobEnded,
    /// The DVM was made for one front end, which has died.
    FrontEndDied,
    /// Slurm has sent the daemons' step SIGTERM.
    SlurmSigterm,
    /// The last head got SIGTERM.
    Sigterm,
    AllocationEnded,
    /// The first of several heads was lost before the DVM had started.
    FirstHeadLost,
    /// The DVM could not start with as many heads as were asked for.
    TooFewHeads(HeadShortage),
}

/// An event about the heads, for `rlaunch ctl events`.
#[derive(Debug)]
pub enum HeadNote {
    /// A new head has taken over from the journal.
    Restarted,
    Elected,
    /// A new replica has a vote now.
    Added,
    FellSilent,
    Retired,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeadShortage {
    pub serving: usize,
    pub wanted: u32,
    /// The hosts that are passed over, by name.
    pub passed_over: Vec<(String, PassedOver)>,
}

/// Why no replica is started on a host for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PassedOver {
    /// Its machine is likely to be shutting down.
    JustRetired,
    /// With what the driver or the host's daemon has said.
    RecruitFailed(String),
}
