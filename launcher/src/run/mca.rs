//! Open MPI's `--mca`. Most keys are for the MPI library, but some are meant for mpirun itself.

use std::ffi::OsString;

use crate::config::Layers;
use crate::failure::{Failure, quote};
use crate::verbosity::warn;

/// The frameworks and prefixes that only Open MPI's own launcher reads.
const LAUNCHER_PREFIXES: [&str; 11] =
    ["plm", "oob", "rmaps", "ras", "routed", "odls", "iof", "grpcomm", "orte", "prte", "hwloc"];

#[derive(Debug, Default)]
pub(super) struct Translated {
    /// As `-x` takes them.
    pub exports: Vec<OsString>,
    pub oversubscribe: bool,
}

pub(super) fn translate(settings: &[String], layers: &mut Layers) -> Result<Translated, Failure> {
    let mut translated = Translated::default();
    for setting in settings {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        let source = format!("--mca {key}");
        match key {
            // mpirun takes a list of agents to choose from.
            "plm_rsh_agent" => {
                let first = value.split(':').next().unwrap_or_default().trim();
                layers.set("launch.agent", first.into(), &source)?;
            }
            "plm_rsh_args" => {
                let unclosed =
                    || Failure::usage(format!("{source}: {}: a quote is not closed", quote(value)));
                layers.set(
                    "launch.agent_args",
                    shlex::split(value).ok_or_else(unclosed)?.into(),
                    &source,
                )?;
            }
            "oob_tcp_if_include" => {
                layers.set(
                    "network.interfaces",
                    Vec::from_iter(value.split(',')).into(),
                    &source,
                )?;
            }
            "rmaps_base_oversubscribe" => {
                translated.oversubscribe =
                    !["0", "f", "false", "no"].contains(&&*value.to_lowercase());
            }
            "mca_base_env_list" => {
                translated
                    .exports
                    .extend(value.split(';').filter(|v| !v.is_empty()).map(OsString::from));
            }
            _ => {
                if key.split('_').next().is_some_and(|prefix| LAUNCHER_PREFIXES.contains(&prefix)) {
                    warn(&format!(
                        "{source} is meant for mpirun's own launcher, and changes nothing here"
                    ));
                }
                translated.exports.push(format!("OMPI_MCA_{key}={value}").into());
            }
        }
    }
    Ok(translated)
}
