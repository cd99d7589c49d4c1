//! The head's process.

mod actor;
mod agent;
mod client;
mod locate;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};

use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use rlaunch_core::head::Settings;
use rlaunch_wire::client::{Outcome, Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::Network;
use rlaunch_wire::{PROTOCOL, exit, frame};

use self::actor::HeadActor;
pub use self::agent::{Agent, AgentKind};
use crate::state_dir::StateDir;
use crate::{driver, os};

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

/// Forks the head, and returns the caller's connection to it. No thread may have started yet.
///
/// Fails with `AddrInUse` if a live DVM has the name.
pub fn start(plan: Plan, state_dir: StateDir) -> io::Result<(UnixStream, Pid)> {
    let listener = state_dir.listen(&plan.settings.name)?;
    let (front_end, mut first_client) = UnixStream::pair()?;
    if let Some(head) = os::fork()? {
        return Ok((front_end, head));
    }
    let name = plan.settings.name.clone();
    let Err(error) = run(plan, &state_dir, listener, &first_client);
    state_dir.release(&name);
    let outcome = Outcome::failure(exit::FAILED, format!("{}: {error}", os::host_name()));
    // If the front end is gone too, there is nobody to tell.
    let _ = frame::write(&mut first_client, &PROTOCOL);
    let _ = frame::write(&mut first_client, &Reply::Done(outcome));
    std::process::exit(exit::FAILED.into())
}

fn run(
    mut plan: Plan,
    state_dir: &StateDir,
    listener: UnixListener,
    first_client: &UnixStream,
) -> io::Result<std::convert::Infallible> {
    os::close_descriptors_except(&[
        state_dir.as_raw_fd(),
        listener.as_raw_fd(),
        first_client.as_raw_fd(),
    ])?;
    leave_terminal(&plan.settings, state_dir)?;
    os::reset_signals()?;
    os::limits::raise_open_files();
    nix::sys::prctl::set_name(c"rlaunch-head")?;

    locate::mark_this_machine(&mut plan.hosts, &plan.agent);
    let all_here = !plan.settings.standing && plan.hosts.iter().all(|host| host.is_here);
    plan.network.loopback_only = all_here || plan.agent.kind == AgentKind::Local;
    let (state_dir, first_client) = (state_dir.try_clone()?, first_client.try_clone()?);
    Err(driver::run_system(|| HeadActor::launch(plan, state_dir, listener, first_client)))
}

/// Ctrl-C and Ctrl-Z are the front end's to handle, and must not reach the head or its agents.
fn leave_terminal(settings: &Settings, state_dir: &StateDir) -> io::Result<()> {
    setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    if settings.standing {
        dup2_stderr(File::create(state_dir.log(&settings.name))?)?;
    }
    Ok(())
}
