//! The head's process, a standing head's keeper, and the further replicas of a DVM with several heads.

mod actor;
mod agent;
mod calls;
mod client;
mod core;
mod event_log;
mod fd_store;
mod files;
mod forwarding;
mod input_queue;
mod journal;
mod keeper;
mod locate;
mod logger;
mod peers;
mod replica;
mod resources;
mod run;
mod self_check;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::{Pid, dup2_stdin, dup2_stdout, setsid};
use rlaunch_core::head::Settings;
use rlaunch_wire::client::Request;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::replica::ReplicaId;

use self::agent::ForkedKeeper;
pub use self::agent::{Agent, AgentKind, OUTPUT_WRITER_FLAG, PROXY_FLAG};
pub use self::forwarding::Forwarding;
pub use self::replica::run_replica;
pub use self::resources::Plan;
use self::resources::{Founding, HeadResources, Origin};
use self::run::{become_head, fail_to_start};
use crate::net::Port;
use crate::os;
use crate::state_dir::{Registration, StateDir};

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
    let first_client = Rc::new(first_client);
    match acquire_resources(plan, state_dir, listener, &first_client) {
        Err(error) => fail_to_start(&error, &first_client),
        Ok((resources, origin)) if !has_keeper(&resources.settings) => {
            become_head(resources, origin)
        }
        Ok((resources, origin)) => {
            drop(first_client);
            let kept = keeper::keep(resources, origin);
            let kept = kept.inspect_err(|error| log::error!("the head's keeper failed: {error}"));
            os::exit(kept.is_err().into())
        }
    }
}

fn acquire_resources(
    mut plan: Plan,
    state_dir: StateDir,
    listener: UnixListener,
    first_client: &Rc<UnixStream>,
) -> io::Result<(HeadResources, Origin)> {
    os::close_descriptors_except(&[
        state_dir.as_raw_fd(),
        listener.as_raw_fd(),
        first_client.as_raw_fd(),
    ])?;
    leave_terminal()?;
    let is_named_here = only_host(&plan).is_some_and(locate::is_named_here);
    // If this fails, the usual launch says why.
    let forked_keeper = is_named_here.then(ForkedKeeper::start).and_then(Result::ok);
    os::reset_signals()?;
    os::signals::survive_requests();
    os::limits::lift();
    let has_log = !matches!(&plan.first_request, Request::Submit(job) if !job.detached);
    // Looking hosts up takes threads, which a keeper may not have, so its head does it.
    if !has_keeper(&plan.settings) {
        os::limits::make_room_for_descriptors();
        locate::mark_this_machine(&mut plan.hosts, &plan.agent);
    }
    plan.network.loopback_only = plan.agent.kind == AgentKind::Local
        || (!plan.settings.standing && plan.hosts.iter().all(|host| host.is_here));
    let is_alone = only_host(&plan).is_some_and(|host| host.is_here);
    let Plan { settings, hosts, agent, network, first_request: request } = plan;
    let port = if is_alone { Port::default() } else { Port::bind(&network)? };
    let identity = os::random_seed();
    if settings.is_replicated() && matches!(agent.kind, AgentKind::Ssh | AgentKind::Command) {
        let forwarding = Forwarding { identity, agent: agent.clone(), hosts: hosts.clone() };
        forwarding.write(&state_dir, &settings.name)?;
    }
    let registration = Registration::new(state_dir, settings.name.clone(), has_log)?;
    logger::install(has_log, settings.standing);
    let founding = Some(Founding { hosts, client: first_client.clone(), request, forked_keeper });
    let (replica, authority) = (ReplicaId::FIRST, Arc::default());
    Ok((
        HeadResources { replica, identity, settings, agent, network, authority, port },
        Origin { listener, registration, founding, from_keeper: None },
    ))
}

/// One of several heads needs none: another takes over.
fn has_keeper(settings: &Settings) -> bool {
    settings.standing && !settings.is_replicated()
}

/// `None` unless the DVM has one host for good, and no srun comes between.
fn only_host(plan: &Plan) -> Option<&HostSpec> {
    let is_fixed = !plan.settings.standing && plan.agent.kind != AgentKind::Slurm;
    plan.hosts.first().filter(|_| is_fixed && plan.hosts.len() == 1)
}

/// Ctrl-C and Ctrl-Z are the front end's to handle, and must not reach the head or its agents.
fn leave_terminal() -> io::Result<()> {
    setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    Ok(dup2_stdout(&null)?)
}
