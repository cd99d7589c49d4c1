//! Makes the head's actor.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::time::SystemTime;

use actix::prelude::*;
use nix::sys::signal::SigSet;
use rlaunch_core::head::{ClientId, Head, HeadInfo, HeadInput, ReplicatedHead, Settings};
use rlaunch_wire::Peer;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::replica::ReplicaId;
use tokio::io::Interest;
use tokio::signal::unix::{SignalKind, signal};

use super::{HeadActor, dialled};
use crate::driver::{Alarm, Feed};
use crate::head::agent::{AgentSpawner, Agents, LaunchContext};
use crate::head::core::Core;
use crate::head::event_log::EventLog;
use crate::head::files::HeadFiles;
use crate::head::input_queue::InputQueue;
use crate::head::journal::Journal;
use crate::head::peers::Peers;
use crate::head::resources::{HeadResources, Origin};
use crate::head::self_check;
use crate::net::children::Children;
use crate::net::{Endpoint, addresses};
use crate::os;

impl HeadActor {
    pub fn launch(resources: HeadResources, mut origin: Option<Origin>) -> io::Result<()> {
        let HeadResources { replica, identity, settings, agent, network, authority, port } =
            resources;
        nix::sys::prctl::set_name(c"rlaunch-head")?;
        let mut terminations = signal(SignalKind::terminate())?;
        SigSet::empty().thread_set_mask()?;
        let mut ctx = Context::new();
        let me = ctx.address();

        let mut founding = origin.as_mut().and_then(|origin| origin.founding.take());
        let (head_port, mut addresses) = (port.number, addresses::offer(&network, port.number));
        if let Some(origin) = origin.as_mut().filter(|_| founding.is_none()) {
            origin.registration = origin.registration.reopen()?;
            // An interface that is down for now must not end the DVM.
            addresses = Ok(addresses.unwrap_or_default());
        }
        let open = |it: Origin| {
            HeadFiles::open(it.registration, it.listener, it.from_keeper, me.clone().recipient())
        };
        let mut files = origin.map(open).transpose()?;
        let (host, pid, addresses) = (os::host_name(), std::process::id(), addresses?);
        let event_log = EventLog::new();
        let (date, boot) = (SystemTime::now(), os::process::own_id()?.space);
        let info = HeadInfo { host, pid, addresses, date, boot, identity, replica };
        let hosts = founding.as_mut().map(|founding| std::mem::take(&mut founding.hosts));
        let journal = files.as_mut().and_then(|files| files.journal.as_mut());
        let core = make_core(settings.clone(), info, hosts, journal)?;
        let (name, build) = (&settings.name, os::build_id());
        log::info!("the head of DVM {name} starts: pid {pid}, build {build}, port {head_port}");

        let context = LaunchContext {
            agent: agent.clone(),
            authority: authority.clone(),
            network: network.clone(),
            dvm: name.clone(),
            origin: settings.origin.clone(),
            head_port,
            keeper: files.as_ref().and_then(|files| files.keeper.clone()),
            head: me.clone().recipient(),
            links: me.clone().recipient(),
            spawner: AgentSpawner::default(),
            forked_keeper: founding.as_mut().and_then(|it| it.forked_keeper.take()).into(),
        };
        let (policy, issuer) = (settings.policy, authority.clone());
        let endpoint = Endpoint::open(port, policy, move || issuer.issue(Peer::Head))?;
        let peers = Peers::new(
            endpoint.clone(),
            dialled(&network),
            policy.link_timeout.min(ReplicatedHead::MAX_TIMEOUT),
            me.clone().recipient(),
        );
        let callee = peers.clone();
        let mut head = Self {
            core,
            queue: InputQueue::default(),
            alarm: Alarm::default(),
            event_log,
            files,
            children: Children::accept(&endpoint, me.clone(), policy.lease, move |it| {
                callee.accept(it)
            }),
            endpoint,
            peers,
            agents: Agents::new(context).start(),
            is_deserted: false,
            is_closing: false,
            has_resigned: false,
            clients: BTreeMap::new(),
            clients_seen: ClientId::FIRST.0 + u64::from(founding.is_none()),
            identity,
            settings,
            agent,
            network,
            authority,
            port: head_port,
        };
        if head.core.sole().is_some() {
            head.follow_events(&mut ctx);
        }
        if let Some(founding) = founding {
            head.admit(founding.client.try_clone()?, &mut ctx)?;
            head.feed(HeadInput::Client(ClientId::FIRST, founding.request), &mut ctx);
        } else if replica != ReplicaId::FIRST {
            head.end_with_daemon(&mut ctx)?;
        }
        head.feed(HeadInput::Timeout, &mut ctx);
        ctx.run_later(self_check::PERIOD, Self::inspect);
        let sigterm = match head.settings.is_replicated() {
            true => HeadInput::Retire(replica),
            false => HeadInput::End("the head got SIGTERM"),
        };
        actix::spawn(async move {
            terminations.recv().await;
            me.do_send(Feed(sigterm));
        });
        ctx.run(head);
        Ok(())
    }

    /// The daemon that has started it closes its standard input as it leaves.
    fn end_with_daemon(&self, ctx: &mut Context<Self>) -> io::Result<()> {
        let input = os::register(io::stdin().as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        let closed = async move { drop(input.readable().await) };
        ctx.spawn(fut::wrap_future(closed).map(|(), head: &mut Self, _| {
            if !head.is_closing {
                os::exit(0)
            }
        }));
        Ok(())
    }
}

/// Without `hosts`, it takes over: from the journal if there is one, and else when it is elected.
fn make_core(
    settings: Settings,
    info: HeadInfo,
    hosts: Option<Vec<HostSpec>>,
    mut journal: Option<&mut Journal>,
) -> io::Result<Core> {
    let mut head = match (hosts, &mut journal) {
        (Some(hosts), _) if !settings.is_replicated() => {
            Head::new(os::now(), settings, info, hosts)
        }
        (None, Some(journal)) => {
            let ledger = journal.resume(info.identity)?;
            Head::resume(os::now(), settings, info, ledger)
        }
        (hosts, _) => {
            return Ok(Core::Replicated(
                ReplicatedHead::new(os::now(), settings, info, hosts).into(),
            ));
        }
    };
    if let Some(journal) = journal.filter(|journal| journal.is_broken()) {
        journal.check(&mut head).map_err(io::Error::other)?;
    }
    Ok(Core::Sole(head.into()))
}
