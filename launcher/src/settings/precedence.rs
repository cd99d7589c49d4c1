//! Which source wins, where several set the same thing. Each list here goes from the weakest to
//! the strongest.
//!
//! Lists of hosts select from each other and do not just win, so `plan/hosts.rs` combines those.

use std::time::Duration;

use rlaunch_wire::policy::OnFailure;

use super::config::values::{from_text, timeout_from_text};
use super::config::{Config, Entry, Key, Layers, sources};
use super::dialect::DialectConfig;
use super::given::{Given, settings_of};
use super::options::{ConfigOptions, Options, Setting};
use crate::failure::{Failure, quote};

/// How long torchrun lets a worker take over SIGTERM, unless the variable says otherwise.
const TORCH_GRACE: Duration = Duration::from_secs(30);
const TORCH_GRACE_VARIABLE: &str = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
const TIMEOUT_VARIABLE: &str = "MPIEXEC_TIMEOUT";

/// The sources of a job's options.
pub struct OptionSources<'a> {
    pub dialect_defaults: &'a [Setting],
    /// Other launchers' files, then their variables, then `--mca`.
    pub inherited: &'a [Given],
    pub command_line: &'a [Given],
}

impl<'a> OptionSources<'a> {
    pub fn in_order(&self) -> Vec<&'a Setting> {
        let mut settings: Vec<_> = self.dialect_defaults.iter().collect();
        settings.extend(settings_of(self.inherited));
        settings.extend(settings_of(self.command_line));
        settings
    }
}

/// The configuration that every command has. `inherited` is from other launchers' variables and files.
pub fn layers(options: &ConfigOptions, inherited: &DialectConfig) -> Result<Layers, Failure> {
    let mut layers = Layers::of_defaults()?;
    layers.add_all(&inherited.preferred)?;
    layers.add_all(&inherited.set)?;

    for path in sources::standard_files().iter().chain(&options.files) {
        sources::add_file(&mut layers, path)?;
    }
    sources::add_variables(&mut layers)?;

    layers.add_all(&options.entries)?;
    if let Some(agent) = &options.launch_agent {
        layers.add(Entry::new(Key::Agent, agent.as_str(), "--launch-agent"))?;
    }
    if let Some(heads) = &options.heads {
        layers.add(Entry::new(Key::Replicas, from_text(heads), "--heads"))?;
    }
    Ok(layers)
}

/// A job's configuration. `chosen` is from other launchers' options on the command line.
pub fn config_of_job(
    options: &Options,
    inherited: &DialectConfig,
    chosen: &DialectConfig,
) -> Result<Config, Failure> {
    let mut layers = layers(&options.config, inherited)?;
    layers.add_all(&chosen.preferred)?;
    layers.add_all(&chosen.set)?;
    let mut config = layers.finish()?;

    let faults = &options.faults;
    if let Some(policy) = faults.on_failure.or_else(|| implied_policy(options)) {
        config.recovery.on_failure = policy;
    }
    if let Some(budget) = faults.max_restarts {
        config.recovery.max_restarts = budget;
    }
    if let Some(linger) = faults.linger {
        config.linger = linger;
    }

    // torchrun's grace replaces only rlaunch's default.
    let mut grace = faults.grace;
    if options.torch.is_on && grace.is_none() && config.has_default_grace {
        config.kill_grace = TORCH_GRACE;
        grace = torch_grace_from_variable()?;
    }
    if let Some(grace) = grace {
        config.kill_grace = grace;
        config.has_default_grace = false;
    }
    Ok(config)
}

/// The failure policy that some other option needs.
fn implied_policy(options: &Options) -> Option<OnFailure> {
    let has_torch_restarts = options.torch.is_on && options.faults.max_restarts.is_some();
    if options.faults.ulfm {
        Some(OnFailure::Continue)
    } else if options.is_elastic() || has_torch_restarts {
        Some(OnFailure::RestartJob)
    } else {
        None
    }
}

fn torch_grace_from_variable() -> Result<Option<Duration>, Failure> {
    let Ok(text) = std::env::var(TORCH_GRACE_VARIABLE) else { return Ok(None) };
    match text.trim().parse::<u32>() {
        Ok(seconds) => Ok(Some(Duration::from_secs(seconds.into()))),
        Err(_) => Err(Failure::usage(format!(
            "{TORCH_GRACE_VARIABLE} cannot be {}: expected a number of seconds",
            quote(&text)
        ))),
    }
}

/// The job's time limit. mpiexec's variable counts in every dialect, unless an option gives one.
pub fn timeout(options: &Options) -> Result<Option<Duration>, Failure> {
    let text = std::env::var(TIMEOUT_VARIABLE).unwrap_or_default();
    if options.job.timeout.is_some() || text.is_empty() {
        return Ok(options.job.timeout);
    }
    timeout_from_text(&text).map(Some).map_err(|expected| {
        Failure::usage(format!("{TIMEOUT_VARIABLE} cannot be {}: {expected}", quote(&text)))
    })
}
