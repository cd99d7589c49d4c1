//! The configuration of the commands that run no job.

use std::io;

use super::commands::ShowConfigOptions;
use super::config::{Config, Layers};
use super::dialect::{self, DialectConfig};
use super::options::ConfigOptions;
use super::precedence;
use crate::failure::Failure;

/// For a command that starts hosts.
pub fn load_config(options: &ConfigOptions) -> Result<Config, Failure> {
    layers(options)?.finish()
}

/// For a command that starts no host, and so heeds no other launcher's settings.
pub fn load_own_config() -> Result<Config, Failure> {
    precedence::layers(&ConfigOptions::default(), &DialectConfig::default())?.finish()
}

/// `rlaunch config`.
pub fn show_config(options: &ShowConfigOptions) -> Result<(), Failure> {
    let layers = layers(&options.config)?;
    layers.check()?;

    let mut out = io::stdout().lock();
    if options.format.json {
        layers.write_json(&mut out)?;
    } else {
        layers.write_toml(&mut out)?;
    }
    Ok(())
}

fn layers(options: &ConfigOptions) -> Result<Layers, Failure> {
    precedence::layers(options, &dialect::inherit(None, &[])?.config)
}
