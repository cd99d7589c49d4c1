//! Chooses the command that reaches other hosts.

use std::path::Path;

use rlaunch_actors::head::{Agent, AgentKind};
use rlaunch_os as os;
use rlaunch_wire::host::HostSpec;

use crate::failure::{Failure, quote};
use crate::settings::{self, AgentChoice, Config, ConfigOptions};
use crate::{hosts, reach};

pub fn choose(config: &Config, hosts: &[HostSpec]) -> Result<Agent, Failure> {
    let (kind, command) = match &config.agent {
        AgentChoice::Local => (AgentKind::Local, Vec::new()),
        // Arguments that were written for ssh would mean something else to srun.
        AgentChoice::Auto if !config.agent_args.is_empty() || !can_srun(hosts) => {
            (AgentKind::Ssh, vec!["ssh".into()])
        }
        AgentChoice::Slurm if std::env::var_os("SLURM_JOB_ID").is_none() => {
            return Err(Failure::usage(
                "the slurm agent needs an allocation; run rlaunch under salloc or sbatch",
            ));
        }
        AgentChoice::Auto | AgentChoice::Slurm => (AgentKind::Slurm, vec!["srun".into()]),
        AgentChoice::Command(words) if Path::new(&words[0]).ends_with("ssh") => {
            (AgentKind::Ssh, words.clone())
        }
        AgentChoice::Command(words) => (AgentKind::Command, words.clone()),
    };
    let binary = config.binary.clone().map_or_else(std::env::current_exe, Ok)?;
    let cache = (config.binary.is_none() && kind != AgentKind::Local).then(|| config.cache.clone());
    let slurm_gpus =
        if kind == AgentKind::Slurm { hosts::slurm_gpus() } else { Default::default() };
    Ok(Agent {
        kind,
        command: [command, config.agent_args.clone()].concat(),
        binary,
        cache,
        slurm_gpus,
    })
}

/// A container inherits the allocation's variables, but rarely its commands.
fn can_srun(hosts: &[HostSpec]) -> bool {
    hosts::are_in_slurm_allocation(hosts) && os::find_in_path("srun".as_ref()).is_some()
}

/// For `--via`. Without a `config`, it is that of the user's files and variables.
pub fn go_via(via: &Option<String>, config: Option<&Config>) -> Result<(), Failure> {
    let Some(via) = via else { return Ok(()) };
    let Ok([host]) = <[_; 1]>::try_from(hosts::from_lists([via])?.hosts) else {
        return Err(Failure::usage(format!("--via {}: expected one host", quote(via))));
    };
    let mut config = match config {
        Some(config) => config.clone(),
        None => settings::load_config(&ConfigOptions::default())?,
    };
    // srun would start a step of its own, with no pipes to spare.
    if matches!(config.agent, AgentChoice::Auto | AgentChoice::Slurm) {
        config.agent = AgentChoice::Command(vec!["ssh".into()]);
    }
    reach::set_via(choose(&config, &[])?, host);
    Ok(())
}
