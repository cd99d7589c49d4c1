//! The head's process, and a standing head's keeper.

mod actor;
mod agent;
mod client;
mod journal;
mod keeper;
mod locate;
mod preload;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, LazyLock};

use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use rlaunch_core::head::Settings;
use rlaunch_wire::client::{Greeting, Outcome, Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::Network;
use rlaunch_wire::{PROTOCOL, exit, frame};

use self::actor::HeadActor;
pub use self::agent::{Agent, AgentKind};
use crate::net::Port;
use crate::net::tls::Authority;
use crate::state_dir::StateDir;
use crate::{driver, os};

/// The first argument with which a head runs rlaunch as a scribe. The DVM and the job follow.
pub const SCRIBE_FLAG: &str = "--scribe";

/// Everything that a new DVM is made from.
#[derive(Debug)]
pub struct Plan {
    pub settings: Settings,
    pub hosts: Vec<HostSpec>,
    pub agent: Agent,
    pub network: Network,
    /// Served as if the caller had sent it.
    pub first_request: Request,
}

/// What every head of one DVM is given.
struct Premises {
    plan: Plan,
    identity: u64,
    /// Made at its first use, by which time the agents are starting.
    authority: Arc<LazyLock<Authority>>,
    port: Port,
    listener: UnixListener,
    state_dir: StateDir,
}

/// Forks the DVM's first process, and returns it with the caller's connection to the head. No
/// thread may have started yet.
///
/// Fails with `AddrInUse` if a live DVM has the name.
pub fn start(plan: Plan, state_dir: StateDir) -> io::Result<(UnixStream, Pid)> {
    let listener = state_dir.listen(&plan.settings.name)?;
    let (front_end, first_client) = UnixStream::pair()?;
    if let Some(pid) = os::fork()? {
        return Ok((front_end, pid));
    }
    let name = plan.settings.name.clone();
    match settle_in(plan, &state_dir, listener, &first_client) {
        Err(error) => fail_to_start(&error, &state_dir, &name, first_client),
        Ok(premises) if !premises.plan.settings.standing => {
            become_head(premises, Some(first_client))
        }
        Ok(premises) => {
            let kept = keeper::keep(premises, first_client);
            os::exit(
                kept.inspect_err(|error| eprintln!("rlaunch: the head's keeper failed: {error}"))
                    .is_err()
                    .into(),
            )
        }
    }
}

fn settle_in(
    mut plan: Plan,
    state_dir: &StateDir,
    listener: UnixListener,
    first_client: &UnixStream,
) -> io::Result<Premises> {
    os::close_descriptors_except(&[
        state_dir.as_raw_fd(),
        listener.as_raw_fd(),
        first_client.as_raw_fd(),
    ])?;
    leave_terminal(&plan, state_dir)?;
    os::reset_signals()?;
    // Looking hosts up takes threads, which a keeper may not have, so a standing head does it.
    if !plan.settings.standing {
        os::limits::make_room_for_descriptors();
        locate::mark_this_machine(&mut plan.hosts, &plan.agent);
    }
    plan.network.loopback_only = plan.agent.kind == AgentKind::Local
        || (!plan.settings.standing && plan.hosts.iter().all(|host| host.is_here));
    Ok(Premises {
        identity: os::random_seed(),
        authority: Arc::new(LazyLock::new(Authority::new)),
        port: Port::bind(&plan.network)?,
        state_dir: state_dir.try_clone()?,
        listener,
        plan,
    })
}

/// Ctrl-C and Ctrl-Z are the front end's to handle, and must not reach the head or its agents.
fn leave_terminal(plan: &Plan, state_dir: &StateDir) -> io::Result<()> {
    setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    if !matches!(&plan.first_request, Request::Submit(job) if !job.detached) {
        // A new file, since the last DVM of this name may still hold a lock on its own.
        let log = state_dir.log(&plan.settings.name);
        let _ = std::fs::remove_file(&log);
        dup2_stderr(File::options().append(true).create(true).open(log)?)?;
    }
    Ok(())
}

/// Only a DVM's first head has a first client.
fn become_head(mut premises: Premises, first_client: Option<UnixStream>) -> ! {
    let Plan { settings, hosts, agent, .. } = &mut premises.plan;
    if settings.standing {
        os::limits::make_room_for_descriptors();
        if first_client.is_some() {
            locate::mark_this_machine(hosts, agent);
        }
    }
    let (name, state_dir) = (settings.name.clone(), premises.state_dir.try_clone());
    let error = driver::run_system(|| HeadActor::launch(premises, first_client.as_ref()));
    if let (Some(first_client), Ok(state_dir)) = (first_client, state_dir) {
        fail_to_start(&error, &state_dir, &name, first_client);
    }
    eprintln!("rlaunch: a new head cannot take over from the journal: {}", os::describe(&error));
    os::exit(exit::FAILED)
}

fn fail_to_start(error: &io::Error, state_dir: &StateDir, name: &str, mut client: UnixStream) -> ! {
    state_dir.release(name);
    let outcome =
        Outcome::failure(exit::FAILED, format!("{}: {}", os::host_name(), os::diagnose(error)));
    let frames = [
        frame::encode(&PROTOCOL),
        frame::encode(&Greeting::default()),
        frame::encode(&Reply::Done(outcome)),
    ];
    // If the front end is gone too, there is nobody to tell.
    let _ = client.write_all(&frames.concat());
    os::exit(exit::FAILED)
}
