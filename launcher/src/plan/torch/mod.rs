//! `--torch`: reads torchrun's options and commands as torchrun does.

mod label;
mod rendezvous;

use std::ffi::OsString;
use std::path::Path;

use rlaunch_wire::job::{Environment, Program};
use rlaunch_wire::layout::HostCount;
use rlaunch_wire::needs::{Torch, TorchNode};
use rlaunch_wire::policy::{OnFailure, Tries};

pub(super) use self::label::tee_label;
use crate::failure::{Failure, quote};
use crate::settings::{Config, Dialect, Options, TorchOptions};

/// torchrun's default port for a static rendezvous.
const STATIC_PORT: u16 = 29500;
/// torchrun's default port for `--rdzv-endpoint`.
const ENDPOINT_PORT: u16 = 29400;

pub(super) struct TorchPlan<'a> {
    options: &'a Options,
    pub needs: Torch,
    /// Where rank 0 listens. What is `None` is left to the DVM.
    master_addr: Option<String>,
    master_port: Option<u16>,
}

/// Where the nodes of a job find node 0.
struct Endpoint {
    host: String,
    port: u16,
}

impl<'a> TorchPlan<'a> {
    /// `None` without `--torch`. If this command is one of several nodes, it may wait for the others.
    pub fn new(options: &'a Options, config: &Config) -> Result<Option<Self>, Failure> {
        let torch = &options.torch;
        if !torch.is_on {
            if *torch != TorchOptions::default() {
                return Err(Failure::usage(
                    "-m, --master-addr, --master-port and torchrun's other options go with --torch",
                ));
            }
            return Ok(None);
        }

        let mut plan = Self {
            options,
            needs: Torch {
                max_restarts: max_restarts(config)?,
                role: torch.role.clone(),
                run_id: torch.rdzv_id.clone(),
                node: None,
                fills_arguments: options.dialect == Some(Dialect::Torchrun),
            },
            master_addr: torch.master_addr.clone(),
            master_port: torch.master_port,
        };
        if options.is_one_torch_node() {
            plan.become_one_node()?;
        }
        Ok(Some(plan))
    }

    fn become_one_node(&mut self) -> Result<(), Failure> {
        let options = self.options;
        if options.names_hosts() {
            return Err(Failure::usage(
                "--standalone and --node-rank start ranks on this machine alone; leave them out, or the hosts",
            ));
        }

        let one = HostCount { min: 1, max: 1 };
        let is_standalone = options.torch.standalone;
        let nodes = if is_standalone { one } else { options.placement.nnodes.unwrap_or(one) };
        if nodes.max > 1 {
            let endpoint = endpoint(&options.torch)?;
            self.needs.node = Some(number_node(options, nodes, &endpoint)?);
            self.master_addr = Some(endpoint.host);
            self.master_port = Some(endpoint.port);
        } else if self.master_addr.is_none() {
            self.master_addr = Some("localhost".into());
        }

        match options.torch.node_rank {
            Some(rank) if rank >= nodes.max && !is_standalone => {
                Err(Failure::usage(format!("--node-rank {rank} must be below --nnodes")))
            }
            _ => Ok(()),
        }
    }

    /// Tells the programs where rank 0 is, and has Python run those that are scripts.
    pub fn adapt(
        &self,
        programs: &mut [Program],
        forwarded: &mut Environment,
    ) -> Result<(), Failure> {
        // torchrun takes these from its options alone.
        if self.is_as_torchrun() {
            forwarded.retain(|(name, _)| name != "MASTER_ADDR" && name != "MASTER_PORT");
        }

        for program in programs {
            if let Some(address) = &self.master_addr {
                program.env.push(("MASTER_ADDR".into(), address.into()));
            }
            if let Some(port) = self.master_port {
                program.env.push(("MASTER_PORT".into(), port.to_string().into()));
            }
            if self.needs_python(program) {
                if program.folder.binary.is_some() {
                    return Err(Failure::usage(
                        "a Python script is no binary; copy it with --preload",
                    ));
                }
                program.argv.splice(..0, self.python());
            }
        }
        Ok(())
    }

    fn is_as_torchrun(&self) -> bool {
        self.options.dialect == Some(Dialect::Torchrun)
    }

    fn needs_python(&self, program: &Program) -> bool {
        let torch = &self.options.torch;
        let ends_in_py = Path::new(&program.argv[0]).extension() == Some("py".as_ref());
        let is_script = self.is_as_torchrun() || ends_in_py;
        torch.module || (is_script && !torch.no_python)
    }

    /// The words that go before a script or a module.
    fn python(&self) -> Vec<OsString> {
        let python = std::env::var_os("PYTHON_EXEC").unwrap_or_else(|| "python3".into());
        let mut words = vec![python, "-u".into()];
        if self.options.torch.module {
            words.push("-m".into());
        }
        words
    }
}

/// What the ranks are told that their budget is.
fn max_restarts(config: &Config) -> Result<Tries, Failure> {
    match config.recovery.on_failure {
        OnFailure::RestartJob => Ok(config.recovery.max_restarts),
        OnFailure::Abort | OnFailure::Continue => Ok(Tries::Limited(0)),
        OnFailure::RestartRank => Err(Failure::usage(
            "a PyTorch rank cannot start again alone; use --on-failure restart-job",
        )),
    }
}

fn given_endpoint(torch: &TorchOptions) -> Option<&str> {
    torch.rdzv_endpoint.as_deref().filter(|text| !text.is_empty())
}

fn endpoint(torch: &TorchOptions) -> Result<Endpoint, Failure> {
    let Some(text) = given_endpoint(torch) else {
        return Ok(Endpoint {
            host: torch.master_addr.clone().unwrap_or_else(|| "127.0.0.1".into()),
            port: torch.master_port.unwrap_or(STATIC_PORT),
        });
    };

    let (host, port) = match text.rsplit_once(':') {
        // The last colon of `[::1]` starts no port.
        Some((host, port)) if !port.ends_with(']') => {
            let port = port.parse().map_err(|_| {
                Failure::usage(format!("--rdzv-endpoint {}: expected HOST:PORT", quote(text)))
            })?;
            (host, port)
        }
        _ => (text, ENDPOINT_PORT),
    };
    Ok(Endpoint { host: host.trim_matches(['[', ']']).into(), port })
}

/// This node's number, and how many there are: from the options, or else by meeting the others.
fn number_node(
    options: &Options,
    nodes: HostCount,
    endpoint: &Endpoint,
) -> Result<TorchNode, Failure> {
    let torch = &options.torch;
    let is_static = torch.rdzv_backend.as_ref().is_none_or(|backend| backend == "static");
    let is_known = nodes.min == nodes.max && (is_static || torch.node_rank.is_some());
    if is_known || options.placement.dry_run {
        return Ok(TorchNode { rank: torch.node_rank.unwrap_or(0), count: nodes.max });
    }

    if is_static || given_endpoint(torch).is_none() {
        return Err(Failure::usage(
            "these nodes cannot find each other\n\
             run it once with --hostfile, or give --rdzv-backend c10d and --rdzv-endpoint",
        ));
    }
    let run_id = torch.rdzv_id.as_deref().unwrap_or_default();
    rendezvous::meet(&endpoint.host, endpoint.port, run_id, nodes)
}
