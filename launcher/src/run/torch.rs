//! `--torch`: reads torchrun's options and commands as torchrun does.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use rlaunch_wire::job::Launch;
use rlaunch_wire::layout::{HostCount, Layout, Processor};
use rlaunch_wire::needs::{Torch, TorchNode};
use rlaunch_wire::policy::{OnFailure, Tries};

use super::rendezvous;
use crate::cli::options::{Dialect, RunOptions, TorchOptions};
use crate::config::Config;
use crate::failure::{Failure, quote};

/// torchrun's, for a static rendezvous and for any other.
const STATIC_PORT: u16 = 29500;
const ENDPOINT_PORT: u16 = 29400;
/// How long torchrun lets a worker take over SIGTERM, unless the variable says otherwise.
const KILL_GRACE: Duration = Duration::from_secs(30);
const KILL_GRACE_VARIABLE: &str = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";

/// Decides whether this command starts all the nodes or one. Afterwards `standalone` says that
/// it uses only this machine.
pub(super) fn settle(options: &mut RunOptions, config: &Config) -> Result<Option<Torch>, Failure> {
    if !options.torch.torch {
        return match options.torch == TorchOptions::default() {
            true => Ok(None),
            false => Err(Failure::usage(
                "-m, --master-addr, --master-port and torchrun's other options go with --torch",
            )),
        };
    }
    let max_restarts = match config.recovery.on_failure {
        OnFailure::RestartJob => config.recovery.max_restarts,
        OnFailure::Abort | OnFailure::Continue => Tries::Limited(0),
        OnFailure::RestartRank => {
            return Err(Failure::usage(
                "a PyTorch rank cannot start again alone; use --on-failure restart-job",
            ));
        }
    };
    let (has_hosts, is_one_node, torch) =
        (has_hosts(options), is_one_node(options), &mut options.torch);
    if has_hosts && is_one_node {
        return Err(Failure::usage(
            "--standalone and --node-rank start ranks on this machine alone; leave them out, or the hosts",
        ));
    }
    let mut node = None;
    if is_one_node {
        let nodes = options.placement.nnodes.take().filter(|_| !torch.standalone);
        node = nodes
            .filter(|nodes| nodes.max > 1)
            .map(|nodes| join(torch, nodes, options.placement.dry_run))
            .transpose()?;
        if let Some(rank) = torch
            .node_rank
            .filter(|&rank| rank >= nodes.map_or(1, |nodes| nodes.max) && !torch.standalone)
        {
            return Err(Failure::usage(format!("--node-rank {rank} must be below --nnodes")));
        }
        if node.is_none() && torch.master_addr.is_none() {
            torch.master_addr = Some("localhost".into());
        }
        torch.standalone = true;
    }
    Ok(Some(Torch {
        max_restarts,
        role: torch.role.clone(),
        run_id: torch.rdzv_id.clone(),
        node,
        fills_arguments: options.dialect == Some(Dialect::Torchrun),
    }))
}

fn has_hosts(options: &RunOptions) -> bool {
    let files = [&options.hostfile.hostfile, &options.hostfile.hydra_hostfile];
    files.iter().any(|file| file.is_some())
        || !options.program.host.is_empty()
        || options.job.dvm.is_some()
}

/// Whether this command starts only this machine's ranks.
pub(super) fn is_one_node(options: &RunOptions) -> bool {
    let is_as_torchrun = options.dialect == Some(Dialect::Torchrun) && !has_hosts(options);
    options.torch.standalone || options.torch.node_rank.is_some() || is_as_torchrun
}

/// All nodes find node 0 by its address, where rank 0 listens.
fn join(
    torch: &mut TorchOptions,
    nodes: HostCount,
    is_dry_run: bool,
) -> Result<TorchNode, Failure> {
    let is_static = torch.rdzv_backend.as_ref().is_none_or(|backend| backend == "static");
    let endpoint = torch.rdzv_endpoint.as_deref().filter(|endpoint| !endpoint.is_empty());
    if let Some(endpoint) = endpoint {
        let (host, port) =
            endpoint.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unzip();
        let port = port.map_or(Ok(ENDPOINT_PORT), str::parse).map_err(|_| {
            Failure::usage(format!("--rdzv-endpoint {}: expected HOST:PORT", quote(endpoint)))
        })?;
        torch.master_addr = Some(host.unwrap_or(endpoint).trim_matches(['[', ']']).into());
        torch.master_port = Some(port);
    }
    let has_endpoint = endpoint.is_some();
    let host = torch.master_addr.get_or_insert("127.0.0.1".into());
    let port = *torch.master_port.get_or_insert(STATIC_PORT);
    match torch.node_rank.or((is_static || is_dry_run).then_some(0)) {
        Some(rank) if nodes.min == nodes.max || is_dry_run => {
            Ok(TorchNode { rank, count: nodes.max })
        }
        _ if has_endpoint && !is_static => {
            rendezvous::meet(host, port, torch.rdzv_id.as_deref().unwrap_or_default(), nodes)
        }
        _ => Err(Failure::usage(
            "these nodes cannot find each other\n\
             run it once with --hostfile, or give --rdzv-backend c10d and --rdzv-endpoint",
        )),
    }
}

/// A variable that lists GPUs says how many each host has for this job.
pub(super) fn count_gpus(listed: Option<u32>, layout: &mut Layout) -> Result<(), Failure> {
    match (layout.one_rank_per, listed) {
        (Some(Processor::Gpu), Some(0)) => {
            return Err(Failure::usage("--nproc-per-node gpu: CUDA_VISIBLE_DEVICES lists none"));
        }
        (Some(Processor::GpuOrCpu), Some(0)) => layout.one_rank_per = Some(Processor::Cpu),
        (Some(Processor::Gpu | Processor::GpuOrCpu), Some(_)) => {
            (layout.one_rank_per, layout.ranks_per_host) = (None, listed)
        }
        _ => {}
    }
    Ok(())
}

pub(super) fn adapt(
    options: &RunOptions,
    torch: Torch,
    launch: &mut Launch,
) -> Result<(), Failure> {
    let TorchOptions { module, no_python, master_addr, master_port, .. } = &options.torch;
    launch.needs.torch = Some(torch);
    if launch.has_default_grace {
        let chosen = grace_from_variable()?;
        launch.kill_grace = chosen.unwrap_or(KILL_GRACE);
        launch.has_default_grace = chosen.is_none();
    }
    let python = std::env::var_os("PYTHON_EXEC").unwrap_or("python3".into());
    let chosen = [
        ("MASTER_ADDR", master_addr.clone()),
        ("MASTER_PORT", master_port.map(|port| port.to_string())),
    ];
    if options.dialect == Some(Dialect::Torchrun) {
        // torchrun takes these from its options alone.
        launch.env.retain(|(name, _)| chosen.iter().all(|(own, _)| name != own));
    }
    for program in &mut launch.programs {
        program.env.extend(
            chosen.iter().filter_map(|(name, value)| Some((name.into(), value.as_ref()?.into()))),
        );
        let is_script = options.dialect == Some(Dialect::Torchrun)
            || Path::new(&program.argv[0]).extension() == Some("py".as_ref());
        if *module || (is_script && !no_python) {
            if program.folder.binary.is_some() {
                return Err(Failure::usage("a Python script is no binary; copy it with --preload"));
            }
            let flags = ["-u"].into_iter().chain(module.then_some("-m")).map(OsString::from);
            program.argv.splice(..0, [python.clone()].into_iter().chain(flags));
        }
    }
    Ok(())
}

fn grace_from_variable() -> Result<Option<Duration>, Failure> {
    let Ok(text) = std::env::var(KILL_GRACE_VARIABLE) else { return Ok(None) };
    match text.trim().parse::<u32>() {
        Ok(seconds) => Ok(Some(Duration::from_secs(seconds.into()))),
        Err(_) => Err(Failure::usage(format!(
            "{KILL_GRACE_VARIABLE} cannot be {}: expected a number of seconds",
            quote(&text)
        ))),
    }
}
