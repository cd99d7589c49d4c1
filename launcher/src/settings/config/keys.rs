//! Every configuration key, with its default and what it sets.

use std::path::PathBuf;
use std::time::Duration;

use rlaunch_core::head::LaunchPolicy;
use rlaunch_core::text::nearest;
use rlaunch_wire::job::Setup;
use rlaunch_wire::needs::Fabric;
use rlaunch_wire::policy::{Network, Policy, Recovery, Tries};
use toml::Value;

use super::tables::{credentials, devices, health};
use super::values::*;
use crate::failure::quote;

/// The value of every key. docs/configuration.md says what each means.
#[derive(Clone, Debug)]
pub struct Config {
    pub agent: AgentChoice,
    pub agent_args: Vec<String>,
    pub hostfile: Option<PathBuf>,
    pub binary: Option<PathBuf>,
    pub cache: PathBuf,
    pub launch: LaunchPolicy,
    pub excluded_variables: Vec<String>,
    pub network: Network,
    pub fanout: u32,
    pub replicas: u32,
    pub policy: Policy,
    pub fence: Vec<String>,
    pub recovery: Recovery,
    pub kill_grace: Duration,
    /// No file, variable or option has set [`Self::kill_grace`].
    pub has_default_grace: bool,
    pub linger: Option<Duration>,
    pub pmix_library: Option<PathBuf>,
    pub pmix_setup: Setup,
    pub preload_directory: Option<PathBuf>,
    pub fabric: Fabric,
}

impl Config {
    /// Its values mean nothing until each key's default has been stored.
    pub(super) fn blank() -> Self {
        let time = Duration::ZERO;
        let tries = Tries::Endless;
        Self {
            agent: AgentChoice::Auto,
            cache: PathBuf::new(),
            agent_args: Vec::new(),
            hostfile: None,
            binary: None,
            launch: LaunchPolicy {
                concurrency: 0,
                timeout: time,
                attempts: tries,
                min_hosts: None,
            },
            excluded_variables: Vec::new(),
            network: Network::default(),
            fanout: 0,
            replicas: 0,
            policy: Policy {
                link_timeout: time,
                reconnects: tries,
                initial_delay: time,
                max_delay: time,
                lease: time,
                respawns: tries,
                respawn_window: time,
            },
            fence: Vec::new(),
            recovery: Recovery::default(),
            kill_grace: time,
            has_default_grace: true,
            linger: None,
            pmix_library: None,
            pmix_setup: Setup::Never,
            preload_directory: None,
            fabric: Fabric::default(),
        }
    }
}

/// Each row is `Variant: name = default, parser => field;`.
macro_rules! keys {
    ($($variant:ident: $name:literal = $default:literal, $parse:ident => $($field:ident).+;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key {
            $($variant,)*
        }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(super) fn default_value(self) -> Value {
                from_text(match self {
                    $(Self::$variant => $default,)*
                })
            }

            /// Sets the key's field. An error says what was expected.
            pub(super) fn store(self, value: &Value, config: &mut Config) -> Result<(), String> {
                match self {
                    $(Self::$variant => config.$($field).+ = $parse(value)?,)*
                }
                Ok(())
            }
        }
    };
}

keys! {
    Agent: "launch.agent" = "auto", agent => agent;
    AgentArgs: "launch.agent_args" = "[]", texts => agent_args;
    LaunchHostfile: "launch.hostfile" = "", optional_path => hostfile;
    LaunchConcurrency: "launch.concurrency" = "64", positive => launch.concurrency;
    LaunchTimeout: "launch.timeout" = "30s", timeout => launch.timeout;
    LaunchMaxAttempts: "launch.max_attempts" = "3", positive_tries => launch.attempts;
    LaunchMinHosts: "launch.min_hosts" = "all", all_or_positive => launch.min_hosts;
    LaunchBinary: "launch.binary" = "auto", auto_or_path => binary;
    LaunchCache: "launch.cache" = "~/.cache/rlaunch", remote_directory => cache;
    EnvExclude: "env.exclude" = "[]", texts => excluded_variables;
    Transports: "network.transports" = r#"["quic", "tcp", "agent"]"#, transports => network.transports;
    Advertise: "network.advertise" = "[]", advertised => network.advertised;
    Interfaces: "network.interfaces" = "[]", interfaces => network.interfaces;
    Ports: "network.ports" = "any", ports => network.ports;
    Replicas: "head.replicas" = "1", replicas => replicas;
    Fanout: "tree.fanout" = "32", positive => fanout;
    LinkTimeout: "link.timeout" = "2s", link_timeout => policy.link_timeout;
    ReconnectMaxAttempts: "reconnect.max_attempts" = "100", tries => policy.reconnects;
    ReconnectInitialDelay: "reconnect.initial_delay" = "20ms", delay => policy.initial_delay;
    ReconnectMaxDelay: "reconnect.max_delay" = "2s", delay => policy.max_delay;
    Lease: "reconnect.lease" = "30s", timeout => policy.lease;
    ReconnectFence: "reconnect.fence" = "[]", words => fence;
    RespawnMaxAttempts: "respawn.max_attempts" = "3", tries => policy.respawns;
    RespawnWindow: "respawn.window" = "10m", timeout => policy.respawn_window;
    OnFailure: "job.on_failure" = "abort", failure_policy => recovery.on_failure;
    MaxRestarts: "job.max_restarts" = "3", tries => recovery.max_restarts;
    RestartWindow: "job.restart_window" = "1h", timeout => recovery.window;
    RestartDelay: "job.restart_delay" = "100ms", delay => recovery.first_delay;
    MaxRestartDelay: "job.max_restart_delay" = "30s", delay => recovery.max_delay;
    RestartTimeout: "job.restart_timeout" = "1h", duration => recovery.timeout;
    HostFailures: "job.host_failures" = "2", count_or_never => recovery.host_failures;
    GrowDelay: "job.grow_delay" = "5s", duration => recovery.grow_delay;
    KillGrace: "job.kill_grace" = "3s", duration => kill_grace;
    Linger: "job.linger" = "auto", auto_or_duration => linger;
    PmixLibrary: "pmix.library" = "auto", auto_or_path => pmix_library;
    PmixSetup: "pmix.setup" = "auto", setup => pmix_setup;
    PreloadDirectory: "preload.directory" = "auto", auto_or_path => preload_directory;
    Device: "device" = "[]", devices => fabric.devices;
    Credentials: "credentials" = "[]", credentials => fabric.credentials;
    Health: "health" = "[]", health => fabric.health;
}

impl Key {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|key| key.name().eq_ignore_ascii_case(name))
    }

    /// The message for a value that this key cannot take.
    pub fn refusal(self, source: &str, value: &Value, expected: &str) -> String {
        format!("{source}: {} cannot be {}: {expected}", self.name(), quote(&value.to_string()))
    }
}

/// A value for a key, from a file, a variable or an option.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Key,
    /// As the user wrote it, which is how `rlaunch config` shows it.
    pub value: Value,
    /// Where the user wrote it, such as `site.toml:3` or `--set`.
    pub source: String,
}

impl Entry {
    pub fn new(key: Key, value: impl Into<Value>, source: &str) -> Self {
        Self { key, value: value.into(), source: source.to_owned() }
    }

    /// For a key that the user has named.
    pub fn named(name: &str, value: Value, source: &str) -> Result<Self, String> {
        let Some(key) = Key::named(name) else {
            let nearest = nearest(name, Key::ALL.iter().map(|key| key.name())).unwrap_or_default();
            return Err(format!("{source}: unknown key {}; the nearest is {nearest}", quote(name)));
        };
        Ok(Self::new(key, value, source))
    }
}
