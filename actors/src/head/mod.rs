//! The head's process, and a standing head's keeper.

mod actor;
mod agent;
mod backlog;
mod client;
mod deposits;
mod journal;
mod keeper;
mod locate;
mod preload;
mod upkeep;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, LazyLock};

use nix::unistd::{Pid, dup2_stdin, dup2_stdout, setsid};
use rlaunch_core::head::Settings;
use rlaunch_wire::client::{Greeting, Outcome, Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::Network;
use rlaunch_wire::{PROTOCOL, exit, frame};

use self::actor::HeadActor;
pub use self::agent::{Agent, AgentKind};
use self::deposits::Depositor;
use self::journal::Witness;
use crate::net::Port;
use crate::net::tls::Authority;
use crate::state_dir::{Registration, StateDir};
use crate::{driver, os};

/// The first argument with which a head runs rlaunch as a scribe. The DVM and the job follow.
pub const SCRIBE_FLAG: &str = "--scribe";
/// The exit code of a head that could not start, and whose keeper is to try again: `EX_TEMPFAIL`.
const SHORT_OF_RESOURCES: u8 = 75;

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
    registration: Registration,
}

/// What a standing DVM's head has from its keeper besides.
struct Inheritance {
    depositor: Depositor,
    witness: Witness,
}

/// Forks the DVM's first process, and returns it with the caller's connection to the head. No
/// thread may have started yet.
pub fn start(
    plan: Plan,
    state_dir: StateDir,
    listener: UnixListener,
) -> io::Result<(UnixStream, Pid)> {
    let (front_end, first_client) = UnixStream::pair()?;
    if let Some(pid) = os::fork()? {
        return Ok((front_end, pid));
    }
    match settle_in(plan, state_dir, listener, &first_client) {
        Err(error) => fail_to_start(&error, first_client),
        Ok(premises) if !premises.plan.settings.standing => {
            become_head(premises, Some(first_client), None)
        }
        Ok(premises) => {
            let kept = keeper::keep(premises, first_client);
            let kept = kept.inspect_err(|error| log(&format!("the head's keeper failed: {error}")));
            os::exit(kept.is_err().into())
        }
    }
}

fn settle_in(
    mut plan: Plan,
    state_dir: StateDir,
    listener: UnixListener,
    first_client: &UnixStream,
) -> io::Result<Premises> {
    os::close_descriptors_except(&[
        state_dir.as_raw_fd(),
        listener.as_raw_fd(),
        first_client.as_raw_fd(),
    ])?;
    leave_terminal()?;
    os::reset_signals()?;
    os::limits::lift();
    let has_log = !matches!(&plan.first_request, Request::Submit(job) if !job.detached);
    let registration = Registration::new(state_dir, plan.settings.name.clone(), has_log)?;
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
        registration,
        listener,
        plan,
    })
}

/// Ctrl-C and Ctrl-Z are the front end's to handle, and must not reach the head or its agents.
fn leave_terminal() -> io::Result<()> {
    setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    Ok(dup2_stdout(&null)?)
}

/// Only a DVM's first head has a first client.
fn become_head(
    mut premises: Premises,
    first_client: Option<UnixStream>,
    inheritance: Option<Inheritance>,
) -> ! {
    let Plan { settings, hosts, agent, .. } = &mut premises.plan;
    if settings.standing {
        os::limits::make_room_for_descriptors();
        if first_client.is_some() {
            locate::mark_this_machine(hosts, agent);
        }
    }
    let launch = || HeadActor::launch(premises, first_client.as_ref(), inheritance);
    let error = driver::run_system(launch);
    if let Some(first_client) = first_client {
        fail_to_start(&error, first_client);
    } else if os::limits::is_shortage(&error) {
        os::exit(SHORT_OF_RESOURCES);
    }
    log(&format!("a new head cannot take over from the journal: {}", os::describe(&error)));
    os::exit(exit::FAILED)
}

fn fail_to_start(error: &io::Error, mut client: UnixStream) -> ! {
    let outcome =
        Outcome::failure(exit::FAILED, format!("{}: {}", os::host_name(), os::diagnose(error)));
    let frames = [
        frame::encode(&PROTOCOL),
        frame::encode(&Greeting::default()),
        frame::encode(&Reply::Done(outcome)),
    ];
    // The socket is closed by now, so this clears the DVM's files away, or its keeper will.
    let _ = StateDir::open().and_then(|state_dir| state_dir.live_dvms());
    // If the front end is gone too, there is nobody to tell.
    let _ = client.write_all(&frames.concat());
    os::exit(exit::FAILED)
}

/// `eprintln!` would panic on a full disk.
fn log(message: &str) {
    let _ = writeln!(io::stderr(), "rlaunch: {message}");
}
