//! Makes the head's actor.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::SystemTime;

use actix::prelude::*;
use nix::sys::signal::SigSet;
use rlaunch_core::head::{ClientId, HeadInfo, HeadInput};
use rlaunch_core::replicated;
use rlaunch_os as os;
use rlaunch_wire::Peer;
use rlaunch_wire::replica::ReplicaId;
use tokio::io::Interest;
use tokio::signal::unix::{SignalKind, signal};

use super::{HeadActor, Sigterm, dialled_transports};
use crate::async_fd;
use crate::driver::Alarm;
use crate::head::agent::{AgentSpawner, Agents, ForkedKeeper, LaunchContext};
use crate::head::event_log::EventLog;
use crate::head::files::HeadFiles;
use crate::head::input_queue::InputQueue;
use crate::head::peers::Peers;
use crate::head::resources::{FirstHead, HeadResources, Origin};
use crate::head::self_check;
use crate::head::state_machine::StateMachine;
use crate::net::children::Children;
use crate::net::{Endpoint, addresses};

impl HeadActor {
    /// `origin` is `None` for a replica that a daemon has started.
    pub fn launch(resources: HeadResources, mut origin: Option<Origin>) -> io::Result<()> {
        nix::sys::prctl::set_name(c"rlaunch-head")?;
        let mut sigterms = signal(SignalKind::terminate())?;
        SigSet::empty().thread_set_mask()?;

        let is_hosted = resources.replica != ReplicaId::FIRST;
        let mut first = origin.as_mut().and_then(|origin| origin.first_head.take());
        let mut ctx = Context::new();
        let mut actor = Self::new(resources, origin, first.as_mut(), ctx.address())?;

        // A replica does this when it is elected.
        if !actor.settings.mode.elects_leader() {
            actor.follow_events(&mut ctx);
        }
        if let Some(first) = first {
            actor.admit(first.client.try_clone()?, &mut ctx)?;
            actor.feed_head(HeadInput::Client(ClientId::FIRST, first.request), &mut ctx);
        }
        if is_hosted {
            end_with_daemon(&mut ctx)?;
        }
        actor.feed_head(HeadInput::Timeout, &mut ctx);
        ctx.run_later(self_check::PERIOD, Self::check_self);

        let me = ctx.address();
        actix::spawn(async move {
            sigterms.recv().await;
            me.do_send(Sigterm);
        });
        ctx.run(actor);
        Ok(())
    }

    /// Takes the hosts and the forked keeper out of `first`.
    fn new(
        resources: HeadResources,
        mut origin: Option<Origin>,
        first: Option<&mut FirstHead>,
        me: Addr<Self>,
    ) -> io::Result<Self> {
        let (hosts, forked_keeper) = match first {
            Some(first) => (Some(std::mem::take(&mut first.hosts)), first.forked_keeper.take()),
            None => (None, None),
        };
        let is_first = hosts.is_some();

        let mut addresses = addresses::offer(&resources.network, resources.port.number);
        if !is_first && let Some(origin) = &mut origin {
            origin.registration = origin.registration.reopen()?;
            // An interface that is down for now must not end the DVM.
            addresses = Ok(addresses.unwrap_or_default());
        }
        let mut files = match origin {
            Some(origin) => Some(HeadFiles::open(origin, me.clone().recipient())?),
            None => None,
        };

        let event_log = EventLog::new();
        let info = head_info(&resources, addresses?)?;
        let journal = files.as_mut().and_then(|files| files.journal.as_mut());
        let machine = StateMachine::new(resources.settings.clone(), info, hosts, journal)?;
        log_start(&resources);

        let launch_context = launch_context(&resources, files.as_ref(), forked_keeper, &me);
        let HeadResources { identity, settings, agent, network, authority, port, .. } = resources;
        let policy = settings.policy;
        let port_number = port.number;
        let issuer = authority.clone();
        let endpoint = Endpoint::open(port, policy, move || issuer.issue(Peer::Head))?;

        let peers = Peers::new(
            endpoint.clone(),
            dialled_transports(&network),
            replicated::peer_timeout(&policy),
            me.clone().recipient(),
        );
        let accept_peer = {
            let peers = peers.clone();
            move |connection| peers.accept(connection)
        };
        let children = Children::accept(&endpoint, me, policy.lease, accept_peer);

        // The first id stays with the front end that started the DVM.
        let next_client = if is_first { ClientId::FIRST } else { ClientId(ClientId::FIRST.0 + 1) };
        Ok(Self {
            machine,
            queue: InputQueue::default(),
            alarm: Alarm::default(),
            event_log,
            files,
            endpoint,
            children,
            peers,
            agents: Agents::new(launch_context).start(),
            clients: BTreeMap::new(),
            next_client,
            is_deserted: false,
            is_closing: false,
            has_resigned: false,
            identity,
            settings,
            agent,
            network,
            authority,
            port: port_number,
        })
    }
}

fn head_info(resources: &HeadResources, addresses: Vec<SocketAddr>) -> io::Result<HeadInfo> {
    Ok(HeadInfo {
        host: os::host_name(),
        pid: std::process::id(),
        addresses,
        date: SystemTime::now(),
        boot: os::process::own_id()?.space,
        identity: resources.identity,
        replica: resources.replica,
    })
}

fn log_start(resources: &HeadResources) {
    let name = &resources.settings.name;
    let pid = std::process::id();
    let build = os::build_id();
    let port = resources.port.number;
    log::info!("the head of DVM {name} starts: pid {pid}, build {build}, port {port}");
}

fn launch_context(
    resources: &HeadResources,
    files: Option<&HeadFiles>,
    forked_keeper: Option<ForkedKeeper>,
    head: &Addr<HeadActor>,
) -> LaunchContext {
    LaunchContext {
        agent: resources.agent.clone(),
        authority: resources.authority.clone(),
        network: resources.network.clone(),
        dvm: resources.settings.name.clone(),
        origin: resources.settings.origin.clone(),
        head_port: resources.port.number,
        keeper: files.and_then(|files| files.keeper.clone()),
        head: head.clone().recipient(),
        links: head.clone().recipient(),
        spawner: AgentSpawner::default(),
        forked_keeper: forked_keeper.into(),
    }
}

/// The daemon that has started a replica closes the replica's standard input as it leaves.
fn end_with_daemon(ctx: &mut Context<HeadActor>) -> io::Result<()> {
    let stdin = io::stdin().as_fd().try_clone_to_owned()?;
    let stdin = async_fd::register(stdin, Interest::READABLE)?;
    let closed = async move {
        let _ = stdin.readable().await;
    };
    ctx.spawn(fut::wrap_future(closed).map(|(), actor: &mut HeadActor, _| {
        if !actor.is_closing {
            os::exit(0)
        }
    }));
    Ok(())
}
