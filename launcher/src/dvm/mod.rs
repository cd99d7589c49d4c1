//! Makes DVMs, and `rlaunch dvm`.

mod list;
mod stop;

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixListener;

use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use rlaunch_actors::head::{self, AgentKind, Plan};
use rlaunch_core::head::{Mode, Settings};
use rlaunch_core::text::count;
use rlaunch_os as os;
use rlaunch_os::state_dir::StateDir;
use rlaunch_wire::client::{JobStatus, Reply, Request};
use rlaunch_wire::frame;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::NEVER;

use crate::connection::HeadConnection;
use crate::failure::Failure;
use crate::front_end::progress;
use crate::reach::{self, choose_dvm};
use crate::settings::commands::{DvmCommand, StartOptions};
use crate::settings::{self, Config, ConfigOptions};
use crate::{agent, hosts, outcomes};

pub fn execute(command: DvmCommand) -> Result<(), Failure> {
    match command {
        DvmCommand::Start(options) => start(&options),
        DvmCommand::Stop { name, force, via } => {
            agent::go_via(&via, None)?;
            stop::stop(&choose_dvm(name.as_deref())?, force)
        }
        DvmCommand::List(format) => list::list(format.json),
    }
}

pub enum Name<'a> {
    Chosen(&'a str),
    /// This word and the caller's pid.
    AfterPid(&'a str),
}

impl Name<'_> {
    fn claim(&self, state_dir: &StateDir) -> Result<(String, UnixListener), Failure> {
        let first = match self {
            Self::Chosen(name) if reach::runs_elsewhere(name) == Some(true) => {
                return Err(is_taken(name));
            }
            Self::Chosen(name) => name.to_string(),
            Self::AfterPid(word) => format!("{word}-{}", std::process::id()),
        };
        let mut name = first.clone();
        let mut tries = 1;
        loop {
            match (state_dir.listen(&name), self) {
                (Ok(listener), _) => return Ok((name, listener)),
                (Err(error), _) if error.kind() != ErrorKind::AddrInUse => {
                    return Err(cannot_start(error));
                }
                (_, Self::Chosen(_)) => return Err(is_taken(&name)),
                // Containers that share the directory have the same pids.
                (_, Self::AfterPid(_)) => {
                    tries += 1;
                    name = format!("{first}-{tries}");
                }
            }
        }
    }
}

fn is_taken(name: &str) -> Failure {
    Failure::usage(format!(
        "a DVM named {name} is already running; stop it, or choose another --name"
    ))
}

fn cannot_start(error: io::Error) -> Failure {
    Failure::internal(format!("cannot start the head: {}", os::diagnose(&error)))
}

/// Forks a head that serves `first_request`. The DVM ends with that, unless it only awaits the start.
pub fn create(
    name: Name,
    hosts: Vec<HostSpec>,
    mut config: Config,
    first_request: Request,
) -> Result<(HeadConnection, Pid), Failure> {
    if let Some(needed) = config.launch.min_hosts.filter(|&needed| needed as usize > hosts.len()) {
        let listed = count(hosts.len(), "host");
        return Err(Failure::usage(format!(
            "launch.min_hosts is {needed}, but the list has {listed}"
        )));
    }
    let Config { fanout, policy, mut launch, replicas, .. } = config.clone();
    let agent = agent::choose(&config, &hosts)?;
    if agent.kind == AgentKind::Slurm {
        // They are all one srun.
        launch.concurrency = u32::MAX;
        config.network.transports.retain(|transport| !transport.is_pipe());
        if config.network.transports.is_empty() {
            return Err(Failure::usage(
                "srun has no pipe for each host, so network.transports needs quic or tcp under Slurm",
            ));
        }
    }
    let standing = first_request == Request::AwaitStart;
    let fabric = config.fabric.clone();
    let fence = config.fence.clone();
    let state_dir = StateDir::claim()?;
    let (name, listener) = name.claim(&state_dir)?;
    let outlives_caller =
        standing || matches!(&first_request, Request::Submit(job) if job.detached);
    if outlives_caller {
        outcomes::begin(&state_dir, &name);
    }
    // Pretend hosts are this machine, which has the head's own socket.
    let takes_remote_calls = replicas > 1 || (outlives_caller && agent.kind != AgentKind::Local);
    let settings = Settings {
        name: name.clone(),
        mode: if standing { Mode::standing(replicas) } else { Mode::for_one_job(replicas) },
        fanout,
        policy,
        launch,
        fabric,
        fence,
        origin: os::host_name(),
        takes_remote_calls,
        slurm_kill_wait: hosts::slurm_kill_wait(&first_request),
    };
    let request = frame::encode(&first_request);
    let plan = Plan { settings, hosts, agent, network: config.network, first_request };
    let (stream, head) = head::start(plan, state_dir, listener).map_err(cannot_start)?;
    Ok((HeadConnection::adopt(&name, stream, request)?, head))
}

/// `--heads` must be met. A configured number also applies to jobs that are too small for it.
pub fn fit_replicas(
    config: &mut Config,
    options: &ConfigOptions,
    hosts: &[HostSpec],
) -> Result<(), Failure> {
    if config.replicas == 1 {
        return Ok(());
    }
    let own_name = os::host_name();
    let machines =
        1 + hosts.iter().filter(|it| !hosts::is_this_machine(&it.name, &own_name)).count();
    let wanted = config.replicas;
    if options.heads.is_some() && machines < wanted as usize {
        return Err(Failure::usage(format!(
            "--heads {wanted} needs {wanted} machines, and with this one there are {machines}"
        )));
    }
    config.replicas = wanted.min((machines as u32 - 1) | 1);
    if config.replicas > 1 && config.network.transports.iter().all(|it| it.is_pipe()) {
        return Err(Failure::usage("several heads need quic or tcp in network.transports"));
    }
    if config.replicas > 1 && config.policy.link_timeout == NEVER {
        return Err(Failure::usage(
            "link.timeout cannot be \"never\" with several heads, since it tells them that their leader is lost\n\
             give it a duration, or use --heads 1",
        ));
    }
    Ok(())
}

fn start(options: &StartOptions) -> Result<(), Failure> {
    options.verbosity.apply();
    let mut config = settings::load_config(&options.hosts.config)?;
    let hosts = hosts::of_dvm(&options.hosts, &config)?;
    fit_replicas(&mut config, &options.hosts.config, &hosts)?;
    let (connection, keeper) =
        create(Name::Chosen(&options.name), hosts, config, Request::AwaitStart)?;
    await_start(connection, Some(keeper)).map(drop)
}

/// Waits until a DVM or a detached job is on its way. If not, it waits until a DVM that was made
/// for it is gone, of which `own` is the first process.
pub fn await_start(
    mut connection: HeadConnection,
    own: Option<Pid>,
) -> Result<Option<JobStatus>, Failure> {
    let mut narrator = connection.control().narrator();
    let mut job = None;
    let outcome = progress::follow(&mut connection, |reply| match reply {
        Reply::Job(status) => {
            job = Some(*status);
            None
        }
        reply => narrator.message_for(&reply),
    });
    if outcome.is_err()
        && connection.is_direct()
        && let Some(first_process) = own
    {
        let _ = waitpid(first_process, None);
    }
    outcome?;
    Ok(job)
}
