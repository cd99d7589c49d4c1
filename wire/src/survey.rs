//! What can be asked of many hosts at once, as for `rlaunch top` and `rlaunch doctor`.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::JobId;
use crate::inspection::{Stacks, Vitals};
use crate::job::{Environment, Resource};
use crate::needs::Device;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// How busy the host is.
    Load,
    /// Whether a job could run there.
    Checkup(Box<Checkup>),
    /// How one job's ranks do, or those of all jobs.
    Vitals(Option<JobId>),
    /// Where a job's ranks are.
    Stacks {
        job: JobId,
        /// How long the host's tools may take.
        time_limit: Duration,
    },
}

impl Question {
    /// Whether it is about this job's ranks.
    pub fn is_about(&self, job: JobId) -> bool {
        match *self {
            Self::Load | Self::Checkup(_) => false,
            Self::Vitals(only) => only.is_none_or(|only| only == job),
            Self::Stacks { job: only, .. } => only == job,
        }
    }
}

/// Who in the head waits for the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Inquirer {
    Client(u64),
    Job {
        job: JobId,
        /// Tells this question from the job's earlier ones.
        number: u64,
    },
}

/// What a job from the same place would ask of a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkup {
    pub directory: OsString,
    pub env: Environment,
    pub limits: Vec<(Resource, u64)>,
    pub pmix_library: Option<OsString>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SurveyAnswer {
    Load(Load),
    Findings(Vec<Finding>),
    Vitals(Vec<Vitals>),
    Stacks(Stacks),
}

/// The CPU time and memory of a whole host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Both times are summed over the host's CPUs, since it booted.
    pub busy_seconds: f64,
    pub idle_seconds: f64,
    pub memory_bytes: u64,
    pub available_bytes: u64,
}

/// The result of one of `rlaunch doctor`'s checks on one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    pub verdict: Verdict,
    /// The first line says what was found, and any others what to do.
    pub message: String,
}

vocabulary!(Check {
    Agent = "agent",
    Binary = "binary",
    Udp = "udp",
    Transport = "transport",
    Directory = "directory",
    Limits = "limits",
    Libpmix = "libpmix",
    Devices = "devices",
    Logind = "logind",
});

vocabulary!(Verdict { Ok = "ok", Warning = "warning", Failed = "failed" });

impl Check {
    pub fn found(self, verdict: Verdict, message: impl Into<String>) -> Finding {
        Finding { check: self, verdict, message: message.into() }
    }
}
