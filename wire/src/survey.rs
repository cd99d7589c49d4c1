//! What a front end can ask of all hosts at once, for `rlaunch top` and `rlaunch doctor`.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::job::{Environment, Resource};
use crate::needs::Device;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Load,
    Checkup(Box<Checkup>),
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
}

/// Of the whole host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Summed over its CPUs, since it booted.
    pub busy_seconds: f64,
    pub idle_seconds: f64,
    pub memory_bytes: u64,
    pub available_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    pub verdict: Verdict,
    /// Further lines say what to do.
    pub message: String,
}

vocabulary!(Check {
    Agent = "agent",
    Binary = "binary",
    Udp = "udp",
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
