//! Makes DVMs, and `rlaunch dvm`.

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use rlaunch_actors::head::{self, AgentKind, Forwarding, Plan};
use rlaunch_actors::os;
use rlaunch_actors::state_dir::StateDir;
use rlaunch_core::head::Settings;
use rlaunch_core::text::count;
use rlaunch_wire::client::{JobStatus, Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::NEVER;
use rlaunch_wire::{ProcessId, exit, frame};
use serde_json::Value;

use crate::cli::commands::{DvmCommand, StartOptions};
use crate::cli::options::ConfigOptions;
use crate::config::{Config, Layers};
use crate::connection::{HeadConnection, explain_silence};
use crate::ctl::{json, table};
use crate::dialect::settings;
use crate::failure::{Failure, say};
use crate::front_end::progress;
use crate::queries::read_status;
use crate::reach::{self, GREETING_WAIT, Obstacle, choose_dvm};
use crate::{agent, handover, hosts, outcomes};

pub fn execute(command: DvmCommand) -> Result<(), Failure> {
    match command {
        DvmCommand::Start(options) => start(&options),
        DvmCommand::Stop { name, force, via } => {
            agent::go_via(&via, None)?;
            stop(&choose_dvm(name.as_deref())?, force)
        }
        DvmCommand::List(format) => list(format.json),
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
        let (mut name, mut tries) = (first.clone(), 1);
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
    let (Config { fanout, policy, mut launch, replicas, .. }, agent) =
        (config.clone(), agent::choose(&config, &hosts)?);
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
    let (fabric, fence) = (config.fabric.clone(), config.fence.clone());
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
        standing,
        fanout,
        policy,
        launch,
        fabric,
        fence,
        replicas,
        origin: os::host_name(),
        takes_remote_calls,
        slurm_kill_wait: crate::hosts::slurm_kill_wait(),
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
    let mut config =
        Layers::load(&options.hosts.config, &settings::inherited_config()?)?.finish()?;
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
    let (mut narrator, mut job) = (connection.control().narrator(), None);
    let outcome = progress::follow(&mut connection, |reply| match reply {
        Reply::Job(status) => job.replace(*status).and(None),
        reply => narrator.message_for(&reply),
    });
    outcome.inspect_err(|_| {
        _ = own.filter(|_| connection.is_direct()).map(|pid| waitpid(pid, None))
    })?;
    Ok(job)
}

fn stop(name: &str, force: bool) -> Result<(), Failure> {
    let leader = StateDir::open()?.leader(name).filter(|_| !reach::is_via());
    let signal = |signal| {
        let leader = leader.filter(|&leader| force && is_running(leader))?;
        killpg(Pid::from_raw(leader.pid.cast_signed()), signal).ok()
    };
    // A head that is merely stopped can then end its jobs in good order.
    signal(Signal::SIGCONT);
    let patience = if force { GREETING_WAIT * 3 } else { GREETING_WAIT };
    match HeadConnection::try_open(name, &Request::Shutdown { force }, patience) {
        Ok(mut connection) => match connection.finish(|_| Ok(())) {
            Err(refusal) if refusal.0.exit_code == exit::USAGE => return Err(refusal),
            Err(failure) if !connection.is_direct() => return Err(failure),
            // A DVM that has ended without its last word serves as well.
            _ => connection.identity().into_iter().for_each(|it| Forwarding::remove(name, it)),
        },
        Err(Obstacle::Silence) => {
            let unknown = || {
                format!(
                    "DVM {name} does not answer, and its head cannot be found from here\nsend that rlaunch-head SIGCONT, and try again"
                )
            };
            signal(Signal::SIGKILL).ok_or_else(|| {
                Failure::internal(if force { unknown() } else { explain_silence(name) })
            })?;
            say(&format!(
                "DVM {name} did not answer, so its head was killed; each host ends its ranks"
            ));
        }
        Err(Obstacle::OtherRelease) => return Err(handover::hand_over(name)),
        Err(Obstacle::Failure(failure)) if force && !reach::is_via() => {
            let Forwarding { identity, .. } =
                Forwarding::read(&StateDir::open()?, name).ok_or(failure)?;
            Forwarding::remove(name, identity);
            return Err(Failure::internal(format!(
                "DVM {name} cannot be reached, so this machine has forgotten it\n\
                 if it still runs, `rlaunch dvm stop --via HOST {name}` ends it"
            )));
        }
        Err(Obstacle::Absent(failure) | Obstacle::Failure(failure)) => return Err(failure),
    }
    let began = std::time::Instant::now();
    while leader.is_some_and(is_running) && began.elapsed() < patience * 2 {
        std::thread::sleep(Duration::from_millis(1));
    }
    // This removes the files of a head that was killed.
    Ok(StateDir::open()?.live_dvms().map(drop)?)
}

fn is_running(process: ProcessId) -> bool {
    os::process::is_alive(process) == Some(true)
}

fn list(as_json: bool) -> Result<(), Failure> {
    let ask = |name: &String| match HeadConnection::try_open(name, &Request::Status, GREETING_WAIT)
    {
        Ok(connection) => {
            read_status(connection.impatient()).ok().map(|status| json::status(&status))
        }
        Err(Obstacle::OtherRelease) => handover::status_json(name).map_err(Failure::report).ok(),
        Err(Obstacle::Silence) => {
            say(&explain_silence(name));
            None
        }
        // One that ends while it is being asked is not worth an error.
        Err(Obstacle::Absent(_) | Obstacle::Failure(_)) => None,
    };
    let dvms = Vec::from_iter(reach::all_dvms()?.iter().filter_map(ask));
    let text = match as_json {
        true => format!("{}\n", Value::Array(dvms)),
        false => {
            table::render(["NAME", "HEAD PID", "HOSTS UP", "JOBS", "VERSION"], dvms.iter().map(row))
        }
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// From the JSON, which is what all releases have in common.
fn row(dvm: &Value) -> [String; 5] {
    let list = |key| dvm[key].as_array().into_iter().flatten();
    let text = |key| dvm[key].as_str().unwrap_or_default().to_owned();
    let up = list("hosts").filter(|host| host["state"] == "up").count();
    let jobs = list("jobs").filter(|job| job["exit_code"].is_null()).count();
    let hosts = format!("{up}/{}", list("hosts").count());
    [text("dvm"), dvm["head"]["pid"].to_string(), hosts, jobs.to_string(), text("version")]
}
