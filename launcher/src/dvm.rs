//! Makes DVMs, and `rlaunch dvm`.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use rlaunch_actors::head::{self, Agent, AgentKind, Plan};
use rlaunch_actors::os;
use rlaunch_actors::state_dir::StateDir;
use rlaunch_core::head::Settings;
use rlaunch_core::text::count;
use rlaunch_wire::client::{HostState, JobStatus, Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::{exit, frame};

use crate::cli::commands::{DvmCommand, StartOptions};
use crate::config::values::AgentChoice;
use crate::config::{Config, Layers};
use crate::connection::{Connection, choose_dvm};
use crate::ctl::{json, table};
use crate::failure::Failure;
use crate::front_end::progress;
use crate::hosts;
use crate::queries::status_of;
use crate::voice::Narrator;

pub fn execute(command: DvmCommand) -> Result<(), Failure> {
    match command {
        DvmCommand::Start(options) => start(&options),
        DvmCommand::Stop { name, force } => stop(&choose_dvm(name.as_deref())?, force),
        DvmCommand::List(format) => list(format.json),
    }
}

/// Forks a head that serves `first_request`. The DVM ends with that, unless it only awaits the start.
pub fn create(
    name: &str,
    hosts: Vec<HostSpec>,
    config: Config,
    first_request: Request,
) -> Result<(Connection, Pid), Failure> {
    if let Some(needed) = config.launch.min_hosts.filter(|&needed| needed as usize > hosts.len()) {
        let listed = count(hosts.len(), "host");
        return Err(Failure::usage(format!(
            "launch.min_hosts is {needed}, but the list has {listed}"
        )));
    }
    let (Config { fanout, policy, mut launch, .. }, agent) =
        (config.clone(), agent(&config, &hosts)?);
    if agent.kind == AgentKind::Slurm {
        // They are all one srun.
        launch.concurrency = u32::MAX;
    }
    let standing = first_request == Request::AwaitStart;
    let fabric = config.fabric.clone();
    let settings = Settings { name: name.to_owned(), standing, fanout, policy, launch, fabric };
    let request = frame::encode(&first_request);
    let plan = Plan { settings, hosts, agent, network: config.network, first_request };
    match head::start(plan, StateDir::open()?) {
        Ok((stream, head)) => Ok((Connection::new(name, stream, request)?, head)),
        Err(error) if error.kind() == ErrorKind::AddrInUse => Err(Failure::usage(format!(
            "a DVM named {name} is already running; stop it, or choose another --name"
        ))),
        Err(error) => Err(Failure::internal(format!("cannot start the head: {error}"))),
    }
}

fn agent(config: &Config, hosts: &[HostSpec]) -> Result<Agent, Failure> {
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
    Ok(Agent { kind, command: [command, config.agent_args.clone()].concat(), binary, cache })
}

/// A container inherits the allocation's variables, but rarely its commands.
fn can_srun(hosts: &[HostSpec]) -> bool {
    hosts::are_in_slurm_allocation(hosts) && os::find_in_path("srun".as_ref()).is_some()
}

fn start(options: &StartOptions) -> Result<(), Failure> {
    options.voice.apply();
    let config = Layers::load(&options.hosts.config)?.finish()?;
    let hosts = hosts::of_dvm(&options.hosts, &config)?;
    let (connection, keeper) = create(&options.name, hosts, config, Request::AwaitStart)?;
    await_start(connection, Some(keeper)).map(drop)
}

/// Waits until a DVM or a detached job is on its way. If not, it waits until a DVM that was made
/// for it is gone, of which `own` is the first process.
pub fn await_start(
    mut connection: Connection,
    own: Option<Pid>,
) -> Result<Option<JobStatus>, Failure> {
    let (mut narrator, mut job) = (Narrator::new(&connection.control()), None);
    let outcome = progress::follow(&mut connection, |reply| match reply {
        Reply::Job(status) => job.replace(status).and(None),
        reply => narrator.message_for(&reply),
    });
    outcome.inspect_err(|_| _ = own.map(|pid| waitpid(pid, None)))?;
    Ok(job)
}

fn stop(name: &str, force: bool) -> Result<(), Failure> {
    let log = File::open(StateDir::open()?.log(name));
    let mut connection = Connection::open(Some(name), &Request::Shutdown { force })?;
    match connection.finish(|_| Ok(())) {
        // Otherwise the DVM has ended without its last word, which serves as well.
        Err(refusal) if refusal.0.exit_code == exit::USAGE => return Err(refusal),
        _ => connection.await_exit_of_head(),
    }
    // The head's keeper holds this lock until it exits.
    Ok(log.map_or(Ok(()), |log| log.lock_shared())?)
}

fn list(as_json: bool) -> Result<(), Failure> {
    // One that ends while it is being asked is not worth an error.
    let names = StateDir::open()?.live_dvms()?;
    let dvms = Vec::from_iter(names.iter().filter_map(|name| status_of(Some(name)).ok()));
    let text = if as_json {
        format!("{}\n", serde_json::Value::from_iter(dvms.iter().map(json::status)))
    } else {
        let rows = dvms.iter().map(|dvm| {
            let up = dvm.hosts.iter().filter(|host| host.state == HostState::Up).count();
            let jobs = dvm.jobs.iter().filter(|job| job.exit_code.is_none()).count();
            let hosts = format!("{up}/{}", dvm.hosts.len());
            [dvm.dvm.clone(), dvm.head_pid.to_string(), hosts, jobs.to_string()]
        });
        table::render(["NAME", "HEAD PID", "HOSTS UP", "JOBS"], rows)
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
