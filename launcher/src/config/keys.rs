//! Every configuration key, with its default and what it sets.

use std::path::PathBuf;
use std::time::Duration;

use rlaunch_core::head::LaunchPolicy;
use rlaunch_wire::job::Setup;
use rlaunch_wire::needs::Fabric;
use rlaunch_wire::policy::{Network, Policy, Recovery, Tries};
use toml::Value;

use super::tables::{credentials, devices, health};
use super::values::*;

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
    /// To be filled from the defaults in [`KEYS`].
    pub(super) fn blank() -> Self {
        let (time, tries) = (Duration::ZERO, Tries::Endless);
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

pub(super) struct Key {
    pub name: &'static str,
    pub default: &'static str,
    pub apply: fn(&mut Config, &Value) -> Result<(), String>,
}

/// `name = default, parser => field`.
macro_rules! keys {
    ($($name:literal = $default:literal, $parse:ident => $($field:ident).+;)*) => {
        &[$(Key {
            name: $name,
            default: $default,
            apply: |config, value| {
                config.$($field).+ = $parse(value)?;
                Ok(())
            },
        }),*]
    };
}

pub(super) const KEYS: &[Key] = keys! {
    "launch.agent" = "auto", agent => agent;
    "launch.agent_args" = "[]", texts => agent_args;
    "launch.hostfile" = "", optional_path => hostfile;
    "launch.concurrency" = "64", positive => launch.concurrency;
    "launch.timeout" = "30s", timeout => launch.timeout;
    "launch.max_attempts" = "3", positive_tries => launch.attempts;
    "launch.min_hosts" = "all", all_or_positive => launch.min_hosts;
    "launch.binary" = "auto", auto_or_path => binary;
    "launch.cache" = "~/.cache/rlaunch", remote_directory => cache;
    "env.exclude" = "[]", texts => excluded_variables;
    "network.transports" = r#"["quic", "tcp", "agent"]"#, transports => network.transports;
    "network.advertise" = "[]", advertised => network.advertised;
    "network.interfaces" = "[]", interfaces => network.interfaces;
    "network.ports" = "any", ports => network.ports;
    "head.replicas" = "1", replicas => replicas;
    "tree.fanout" = "32", positive => fanout;
    "link.timeout" = "2s", link_timeout => policy.link_timeout;
    "reconnect.max_attempts" = "100", tries => policy.reconnects;
    "reconnect.initial_delay" = "20ms", delay => policy.initial_delay;
    "reconnect.max_delay" = "2s", delay => policy.max_delay;
    "reconnect.lease" = "30s", timeout => policy.lease;
    "reconnect.fence" = "[]", words => fence;
    "respawn.max_attempts" = "3", tries => policy.respawns;
    "respawn.window" = "10m", timeout => policy.respawn_window;
    "job.on_failure" = "abort", failure_policy => recovery.on_failure;
    "job.max_restarts" = "3", tries => recovery.max_restarts;
    "job.restart_window" = "1h", timeout => recovery.window;
    "job.restart_delay" = "100ms", delay => recovery.first_delay;
    "job.max_restart_delay" = "30s", delay => recovery.max_delay;
    "job.restart_timeout" = "1h", duration => recovery.timeout;
    "job.host_failures" = "2", count_or_never => recovery.host_failures;
    "job.grow_delay" = "5s", duration => recovery.grow_delay;
    "job.kill_grace" = "3s", duration => kill_grace;
    "job.linger" = "auto", auto_or_duration => linger;
    "pmix.library" = "auto", auto_or_path => pmix_library;
    "pmix.setup" = "auto", setup => pmix_setup;
    "preload.directory" = "auto", auto_or_path => preload_directory;
    "device" = "[]", devices => fabric.devices;
    "credentials" = "[]", credentials => fabric.credentials;
    "health" = "[]", health => fabric.health;
};
