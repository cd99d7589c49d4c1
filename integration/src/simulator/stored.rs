//! Scenarios as JSON files. A file holds every step, in names that belong to the simulator, so
//! neither a change to the generator nor one to the product's types turns it into another scenario.
//! Times are in seconds, and a job's fields that are left out are zero, false or empty.

use std::time::Duration;

use rlaunch_core::head::Mode;
use rlaunch_wire::policy::{OnFailure, Recovery, Tries};
use rlaunch_wire::transport::Transport;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::MachineId;
use super::lines::Route;
use super::network::Firewall;
use super::scenario::{Fence, Hardware, JobPlan, Scenario, Step, default_settings};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// Draws the delays of messages and of ranks.
    seed: u64,
    hosts: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hardware: Vec<Hardware>,
    heads: u32,
    fanout: u32,
    concurrent_launches: u32,
    #[serde(with = "seconds")]
    lease: Duration,
    #[serde(with = "TriesForm")]
    reconnects: Tries,
    #[serde(with = "TriesForm")]
    respawns: Tries,
    takes_remote_calls: bool,
    fence: Option<Fence>,
    transports: Vec<String>,
    firewalls: Vec<WalledMachine>,
    gentle: bool,
    #[serde(skip_serializing)]
    steps: Vec<TimedStep>,
}

#[derive(Serialize, Deserialize)]
struct TimedStep(#[serde(with = "seconds")] Duration, Step);

#[derive(Serialize, Deserialize)]
struct WalledMachine(MachineId, #[serde(with = "FirewallForm")] Firewall);

impl Scenario {
    /// The scenario in `integration/fixtures/scenarios/NAME.json`.
    pub fn stored(name: &str) -> Self {
        let path = format!("{}/fixtures/scenarios/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        Self::from_json(&text).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn from_json(text: &str) -> Result<Self, String> {
        let file: File = serde_json::from_str(text).map_err(|error| error.to_string())?;

        let mut settings = default_settings(file.fanout);
        settings.mode = Mode::standing(file.heads);
        settings.launch.concurrency = file.concurrent_launches;
        settings.policy.lease = file.lease;
        settings.policy.reconnects = file.reconnects;
        settings.policy.respawns = file.respawns;
        settings.takes_remote_calls = file.takes_remote_calls;
        if file.fence.is_some() {
            settings.fence.push("fence".into());
        }

        let mut transports = Vec::new();
        for name in &file.transports {
            transports.push(Transport::named(name).ok_or(format!("unknown transport {name}"))?);
        }
        Ok(Self {
            seed: file.seed,
            hosts: file.hosts,
            hardware: file.hardware,
            settings,
            steps: file.steps.into_iter().map(|TimedStep(at, step)| (at, step)).collect(),
            gentle: file.gentle,
            fence: file.fence.unwrap_or(Fence::Asks),
            transports,
            firewalls: file
                .firewalls
                .into_iter()
                .map(|WalledMachine(at, wall)| (at, wall))
                .collect(),
        })
    }

    /// One line for each setting, and then one for each step in the order of time.
    pub fn to_json(&self) -> String {
        let settings = &self.settings;
        let has_fence = !settings.fence.is_empty();
        let file = File {
            seed: self.seed,
            hosts: self.hosts,
            hardware: self.hardware.clone(),
            heads: settings.mode.heads(),
            fanout: settings.fanout,
            concurrent_launches: settings.launch.concurrency,
            lease: settings.policy.lease,
            reconnects: settings.policy.reconnects,
            respawns: settings.policy.respawns,
            takes_remote_calls: settings.takes_remote_calls,
            fence: has_fence.then_some(self.fence),
            transports: self.transports.iter().map(Transport::to_string).collect(),
            firewalls: self.firewalls.iter().map(|&(at, wall)| WalledMachine(at, wall)).collect(),
            gentle: self.gentle,
            steps: Vec::new(),
        };
        let mut text = String::from("{\n");
        for (name, value) in to_value(&file).as_object().unwrap() {
            text += &format!("  \"{name}\": {value},\n");
        }

        // The clock counts microseconds, and steps of the same microsecond keep their order.
        let mut steps = self.steps.clone();
        steps.sort_by_key(|(at, _)| at.as_micros());
        let lines = Vec::from_iter(steps.into_iter().map(|(at, step)| line_for(at, step)));
        text + &format!("  \"steps\": [\n    {}\n  ]\n}}\n", lines.join(",\n    "))
    }
}

fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("a scenario has no map")
}

fn line_for(at: Duration, step: Step) -> String {
    let mut line = to_value(&TimedStep(at, step));
    if let Some(Value::Object(job)) = line[1].get_mut("Submit") {
        let defaults = to_value(&JobPlan::default());
        job.retain(|name, value| *value != defaults[name]);
    }
    line.to_string()
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Tries")]
enum TriesForm {
    Limited(u32),
    Endless,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "OnFailure")]
enum OnFailureForm {
    Abort,
    Continue,
    RestartRank,
    RestartJob,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Recovery")]
pub(super) struct RecoveryForm {
    #[serde(with = "OnFailureForm")]
    on_failure: OnFailure,
    #[serde(with = "TriesForm")]
    max_restarts: Tries,
    #[serde(with = "seconds")]
    window: Duration,
    #[serde(with = "seconds")]
    first_delay: Duration,
    #[serde(with = "seconds")]
    max_delay: Duration,
    #[serde(with = "seconds")]
    timeout: Duration,
    host_failures: u32,
    #[serde(with = "seconds")]
    grow_delay: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Route")]
pub(super) enum RouteForm {
    Direct,
    OnHost(MachineId),
    Via(MachineId),
    ViaAnyHost,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Firewall")]
pub(super) enum FirewallForm {
    Open,
    NoUdp,
    SshOnly,
}

/// A duration as a number of seconds, to the microsecond that the clock counts.
pub(super) mod seconds {
    use std::time::Duration;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(duration.as_micros() as f64 / 1e6)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(D::Error::custom)
    }
}

/// As [`seconds`], or `null`.
pub(super) mod optional_seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Seconds(#[serde(with = "super::seconds")] Duration);

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        duration.map(Seconds).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(|Seconds(duration)| duration))
    }
}
