//! Which variables belong to a host, which to a launcher, and which a rank is given.

use std::ffi::{OsStr, OsString};

use rlaunch_wire::Rank;
use rlaunch_wire::job::{JobSpec, Share};

/// Set in every rank, and unique to its attempt. With the next, it marks the rank's descendants too.
pub(super) const NAMESPACE: &str = "RLAUNCH_NAMESPACE";
pub(super) const RANK: &str = "RLAUNCH_RANK";
pub(super) const HEARTBEAT: &str = "RLAUNCH_HEARTBEAT";
/// A single digit, so that any shell can redirect to it, and one that scripts rarely pick.
pub(super) const PMI_FD: i32 = 7;

const OF_A_HOST: &[&str] =
    &["HOSTNAME", "HOME", "USER", "LOGNAME", "DISPLAY", "KRB5CCNAME", "SSH_*", "XDG_RUNTIME_DIR"];
const OF_ANY_LOGIN: &[&str] = &["PATH", "SHELL"];
const OF_A_LAUNCHER: &[&str] = &[
    "PMI_*",
    "PMIX_*",
    "SLINGSHOT_*",
    "OMPI_COMM_WORLD_*",
    "OMPI_UNIVERSE_SIZE",
    "MPI_LOCALRANKID",
    "MPI_LOCALNRANKS",
    RANK,
    HEARTBEAT,
    "RLAUNCH_SIZE",
    "RLAUNCH_LOCAL_*",
    "RLAUNCH_HOST*",
    "RLAUNCH_JOB",
    "RLAUNCH_ATTEMPT",
    NAMESPACE,
];

/// A pattern is a name, or a prefix and `*`.
pub fn matches(name: &OsStr, pattern: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.as_encoded_bytes().starts_with(prefix.as_bytes()),
        None => name == pattern,
    }
}

fn is_among(name: &OsStr, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| matches(name, pattern))
}

fn is_a_launchers(name: &OsStr) -> bool {
    is_among(name, OF_A_LAUNCHER) && !matches(name, "PMIX_MCA_*")
}

/// Whether a variable of the caller's means the same on another host and in another job.
pub fn travels(name: &OsStr) -> bool {
    !is_among(name, OF_A_HOST) && !is_a_launchers(name)
}

/// For a daemon that starts without an agent, so that the caller's variables reach its ranks only
/// as they would any other host's.
pub(crate) fn as_at_login() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os()
        .filter(|(name, _)| is_among(name, OF_A_HOST) || is_among(name, OF_ANY_LOGIN))
}

/// What a rank has before its job's variables are added.
pub(super) fn of_this_host() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| !is_a_launchers(name))
}

pub(super) fn of_rank(
    spec: &JobSpec,
    share: &Share,
    host: &str,
    (rank, local_rank): (Rank, u32),
) -> Vec<(&'static str, String)> {
    let numbers: [(&[&str], u64); 10] = [
        (&[RANK, "OMPI_COMM_WORLD_RANK", "PMI_RANK"], rank.into()),
        (&["RLAUNCH_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"], spec.size.into()),
        (
            &[
                "RLAUNCH_LOCAL_RANK",
                "OMPI_COMM_WORLD_LOCAL_RANK",
                "OMPI_COMM_WORLD_NODE_RANK",
                "MPI_LOCALRANKID",
            ],
            local_rank.into(),
        ),
        (
            &["RLAUNCH_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"],
            share.local_size.into(),
        ),
        (&["RLAUNCH_HOST_INDEX"], share.host_index.into()),
        (&["RLAUNCH_HOST_COUNT"], spec.host_count.into()),
        (&["RLAUNCH_JOB"], spec.id.job.0),
        (&["RLAUNCH_ATTEMPT"], spec.attempt.into()),
        (&["OMPI_UNIVERSE_SIZE"], spec.universe_size.into()),
        (&["PMI_FD"], PMI_FD as u64),
    ];
    let numbers = numbers
        .into_iter()
        .flat_map(|(names, value)| names.iter().map(move |&name| (name, value.to_string())));
    numbers
        .chain([("RLAUNCH_HOST", host.to_owned()), (NAMESPACE, spec.namespace.clone())])
        .collect()
}
