//! The head's process, the keeper of a standing DVM's head, and the further replicas of a DVM with several heads.

mod actor;
mod agent;
mod calls;
mod client;
mod event_log;
mod fd_store;
mod files;
mod forwarding;
mod input_queue;
mod journal;
mod keeper;
mod locate;
mod peers;
mod replica;
mod resources;
mod run;
mod self_check;
mod state_machine;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::{Pid, dup2_stdin, dup2_stdout, setsid};
use rlaunch_os as os;
use rlaunch_os::logger::{self, Role};
use rlaunch_os::state_dir::{Registration, StateDir};
use rlaunch_wire::client::Request;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::replica::ReplicaId;

use self::agent::ForkedKeeper;
pub use self::agent::{Agent, AgentKind, OUTPUT_WRITER_FLAG, PROXY_FLAG, PROXY_IN_FLAG};
pub use self::forwarding::Forwarding;
pub use self::replica::run_replica;
pub use self::resources::Plan;
use self::resources::{FirstHead, HeadResources, Origin};
use self::run::{become_head, fail_to_start};
use crate::net::Port;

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
    let (resources, origin) = match acquire_resources(plan, state_dir, listener, &first_client) {
        Ok(acquired) => acquired,
        Err(error) => fail_to_start(&error, &first_client),
    };
    // The front end must see its connection close when the first head dies.
    drop(first_client);

    if !resources.settings.mode.has_journal() {
        become_head(resources, origin);
    }
    if let Err(error) = keeper::keep(resources, origin) {
        log::error!("the head's keeper failed: {error}");
        os::exit(1);
    }
    os::exit(0)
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
    let forked_keeper = fork_keeper_if_alone(&plan);
    os::reset_signals()?;
    os::signals::survive_requests();
    os::limits::lift();

    // Looking hosts up takes threads, which a keeper may not have, so its head does it.
    let mode = plan.settings.mode;
    if !mode.has_journal() {
        os::limits::make_room_for_descriptors();
        locate::mark_this_machine(&mut plan.hosts, &plan.agent);
    }
    let port = bind_port(&mut plan)?;

    let Plan { settings, hosts, agent, network, first_request: request } = plan;
    let identity = os::random_seed();
    if mode.head_can_move() && matches!(agent.kind, AgentKind::Ssh | AgentKind::Command) {
        Forwarding::new(identity, &agent, &hosts).write(&state_dir, &settings.name)?;
    }
    let is_in_foreground = matches!(&request, Request::Submit(job) if !job.detached);
    let has_log = !is_in_foreground;
    let registration = Registration::new(state_dir, settings.name.clone(), has_log)?;
    logger::install(Role::Head { has_file: has_log, is_standing: mode.is_standing() });

    let resources = HeadResources {
        replica: ReplicaId::FIRST,
        identity,
        settings,
        agent,
        network,
        authority: Arc::default(),
        port,
    };
    let first_head =
        Some(FirstHead { hosts, client: first_client.clone(), request, forked_keeper });
    Ok((resources, Origin { listener, registration, first_head, from_keeper: None }))
}

/// A DVM whose only host is this machine needs no agent to start its daemon's keeper.
fn fork_keeper_if_alone(plan: &Plan) -> Option<ForkedKeeper> {
    if !only_host(plan).is_some_and(locate::is_named_here) {
        return None;
    }
    // If this fails, the usual launch says why.
    ForkedKeeper::start().ok()
}

/// Listens no more widely than the DVM's hosts can ever need, and notes that in the plan.
fn bind_port(plan: &mut Plan) -> io::Result<Port> {
    let stays_on_this_machine =
        !plan.settings.mode.is_standing() && plan.hosts.iter().all(|host| host.is_here);
    plan.network.loopback_only = stays_on_this_machine || plan.agent.kind == AgentKind::Local;

    let is_alone = only_host(plan).is_some_and(|host| host.is_here);
    if is_alone { Ok(Port::default()) } else { Port::bind(&plan.network) }
}

/// `None` unless the DVM has one host for good, and no srun comes between.
fn only_host(plan: &Plan) -> Option<&HostSpec> {
    let [host] = &plan.hosts[..] else { return None };
    let is_fixed = !plan.settings.mode.is_standing() && plan.agent.kind != AgentKind::Slurm;
    is_fixed.then_some(host)
}

/// Ctrl-C and Ctrl-Z are the front end's to handle, and must not reach the head or its agents.
fn leave_terminal() -> io::Result<()> {
    setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    Ok(dup2_stdout(&null)?)
}
