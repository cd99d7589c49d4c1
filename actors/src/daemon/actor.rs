//! The actor that owns the daemon's state machine.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::OptionFuture;
use nix::sys::signal::Signal;
use rlaunch_core::daemon::{
    Daemon, DaemonAction, DaemonInput, Departure, FIRST_CONTACT_TIMEOUT, JobAction, JobInput,
    LinkId, ReplicaSlot, ResourceAction, ResourceInput,
};
use rlaunch_core::text::span;
use rlaunch_wire::bootstrap::Bootstrap;
use rlaunch_wire::client::Greeting;
use rlaunch_wire::cpus::Level;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::replica::{Call, Recruited};
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::{Contact, Profile};
use rlaunch_wire::{AttemptId, frame};
use tokio::io::Interest;

use super::agent_pipes::AgentPipes;
use super::callers::CallerSockets;
use super::host::HostInfo;
use super::keeper::{self, KillTimer, ToKeeper};
use super::log::HostLog;
use super::prepare::Preparer;
use super::processes::{ProcessRequest, Processes};
use super::ranks::JobHandle;
use super::replica::HostedReplica;
use super::reporter::Reporter;
use super::{signals, survey};
use crate::daemon_socket;
use crate::driver::{Alarm, Feed};
use crate::net::child::{LinkChange, LinkEvent};
use crate::net::children::{ChildDialled, Children};
use crate::net::connection::Connection;
use crate::net::{Endpoint, Port, addresses, call, link};
use crate::os::{self, hardware};

/// How long entries wait to be written, so that a short job which goes well touches no disk.
const LOG_DELAY: Duration = Duration::from_millis(500);
/// How many of the head's addresses an error lists.
const ADDRESSES_NAMED: usize = 3;

pub(super) struct DaemonActor {
    core: Daemon,
    alarm: Alarm,
    endpoint: Rc<Endpoint>,
    agent_pipes: AgentPipes,
    /// The task that serves them.
    pipes_task: Option<SpawnHandle>,
    uplinks: BTreeMap<LinkId, (link::Sender, SpawnHandle)>,
    children: Children,
    processes: Addr<Processes>,
    preparer: Rc<Preparer>,
    jobs: BTreeMap<AttemptId, JobHandle>,
    /// `None` until the head has said that front ends may call.
    callers: Option<CallerSockets>,
    replica: Rc<RefCell<ReplicaSlot<HostedReplica>>>,
    /// The DVM's name, its first machine, and the state directory that was chosen there.
    dvm: (String, String, Option<OsString>),
    unlogged: String,
    keeper: UnixStream,
    /// `None` where the kernel has no timer to spare.
    kill_timer: Option<KillTimer>,
}

impl Actor for DaemonActor {
    type Context = Context<Self>;
}

impl DaemonActor {
    pub fn launch(
        bootstrap: Bootstrap,
        log: HostLog,
        keeper: UnixStream,
        slurm_task: Option<UnixStream>,
    ) -> io::Result<()> {
        let Bootstrap { assignment, host, network, credentials, has_agent, dvm, origin, state_dir } =
            bootstrap;
        nix::sys::prctl::set_name(c"rlaunch-daemon")?;
        // A daemon that was stopped must still notice that its keeper has died.
        nix::sys::prctl::set_pdeathsig(Signal::SIGCONT)?;
        os::children::adopt_orphans()?;
        os::limits::make_room_for_descriptors();
        let port = Port::bind(&network)?;
        let addresses = addresses::offer(&network, port.number)?;
        let credentials = move || credentials.clone().ok_or(io::ErrorKind::Unsupported.into());
        let endpoint = Endpoint::open(port, assignment.policy, credentials)?;
        keeper.set_nonblocking(true)?;

        let mut ctx = Context::new();
        let me = ctx.address();
        signals::watch(me.clone().recipient())?;
        watch_keeper(&keeper, me.clone())?;
        let host = HostInfo {
            name: host,
            daemon: os::process::own_id()?,
            hardware: hardware::discover().into(),
            log,
            addresses: addresses.clone(),
            is_single_machine: network.loopback_only,
        };
        let (pid, has_fabric) = (std::process::id(), os::has_fabric());
        let processes = Processes::launch(host.clone())?;
        let preparer = Preparer::new(host.clone(), me.clone().recipient(), processes.clone());
        let shape = host.hardware.shape(preparer.gpus.size());
        let message = format!("a daemon of build {} listens at {addresses:?}", os::build_id());

        let profile = Profile {
            addresses,
            pid,
            cores: shape.count(Level::Core),
            has_fabric,
            shape: Some(shape),
            log: Some(host.log.path.display().to_string()),
            process: host.daemon,
            transports: network.transports,
        };
        let transport = Transport::pipe_among(&profile.transports);
        let (parent, lease) = (me.clone(), assignment.policy.lease);
        let from_head = move |connection| me.do_send(HeadDialled(connection));
        let mut daemon = Self {
            preparer: preparer.into(),
            children: Children::accept(&endpoint, parent, lease, from_head),
            kill_timer: KillTimer::new(&assignment.policy).ok(),
            core: Daemon::new(os::now(), assignment, profile, os::random_seed()),
            alarm: Alarm::default(),
            uplinks: BTreeMap::new(),
            processes,
            jobs: BTreeMap::new(),
            callers: None,
            replica: Rc::default(),
            dvm: (dvm, origin, state_dir),
            unlogged: String::new(),
            endpoint,
            agent_pipes: AgentPipes { transport, has_agent, lease },
            pipes_task: None,
            keeper,
        };
        if let Some(relay) = slurm_task {
            daemon.core.enter_slurm_step();
            signals::watch_slurm_task(relay, ctx.address().recipient())?;
        }
        daemon.log(false, &message, &mut ctx);
        daemon.serve_agent_pipes(&mut ctx);
        daemon.feed(DaemonInput::Timeout, &mut ctx);
        ctx.run(daemon);
        Ok(())
    }

    fn serve_agent_pipes(&mut self, ctx: &mut Context<Self>) {
        let served = self.agent_pipes.serve(&self.endpoint).into_actor(self);
        let served =
            served.map(|hangup, daemon, ctx| daemon.feed(DaemonInput::Hangup(hangup), ctx));
        self.pipes_task.replace(ctx.spawn(served)).map(|old| ctx.cancel_future(old));
    }

    fn feed(&mut self, input: DaemonInput, ctx: &mut Context<Self>) {
        match input {
            DaemonInput::ParentLost(link) => drop(self.uplinks.remove(&link)),
            DaemonInput::Rejoined => self.serve_agent_pipes(ctx),
            DaemonInput::Job(job, JobInput::Finished) => drop(self.jobs.remove(&job)),
            DaemonInput::Resources(job, ResourceInput::Discarded) => {
                self.preparer.forget_download(job)
            }
            _ => {}
        }
        self.core.handle(os::now(), input);
        while let Some(action) = self.core.poll_action() {
            self.perform(action, ctx);
        }
        self.alarm.set(self.core.poll_timeout(), ctx, |daemon, ctx| {
            daemon.alarm.rang();
            daemon.feed(DaemonInput::Timeout, ctx);
        });
    }

    fn perform(&mut self, action: DaemonAction, ctx: &mut Context<Self>) {
        match action {
            DaemonAction::Dial(link, contact, transports) => {
                self.dial(link, contact, transports, ctx)
            }
            DaemonAction::SendUp(link, message) => {
                if let Some((sender, _)) = self.uplinks.get(&link) {
                    sender.send(message.lane(), message);
                }
            }
            DaemonAction::HangUp(link) => {
                if let Some((_, task)) = self.uplinks.remove(&link) {
                    ctx.cancel_future(task);
                }
            }
            DaemonAction::SendDown(child, message) => self.children.send(child, message),
            DaemonAction::Job(id, JobAction::Spawn(spec, share)) => {
                let job = JobHandle::start(
                    spec,
                    share,
                    Reporter { id, daemon: ctx.address().recipient() },
                    self.processes.clone(),
                    &self.preparer,
                );
                self.jobs.insert(id, job);
            }
            DaemonAction::Job(id, action) => {
                if let Some(job) = self.jobs.get(&id) {
                    job.perform(action);
                }
            }
            DaemonAction::Resources(job, ResourceAction::Store(piece)) => {
                self.preparer.store(job, piece)
            }
            DaemonAction::Resources(job, ResourceAction::Read(number)) => {
                ctx.spawn(self.preparer.read(job, number).into_actor(self).map(
                    move |piece, daemon, ctx| {
                        daemon.feed(
                            DaemonInput::Resources(job, ResourceInput::Read(number, piece)),
                            ctx,
                        );
                    },
                ));
            }
            DaemonAction::Resources(_, ResourceAction::Fetched(attempt)) => {
                self.preparer.note_fetched(attempt)
            }
            DaemonAction::Resources(job, ResourceAction::CleanUp) => {
                let cleaned_up = self.preparer.clean_up(Some(job)).into_actor(self);
                ctx.spawn(cleaned_up.map(move |warnings, daemon, ctx| {
                    daemon
                        .feed(DaemonInput::Resources(job, ResourceInput::CleanedUp(warnings)), ctx);
                }));
            }
            DaemonAction::Ask(inquirer, inquiry) => {
                let answer = survey::answer(inquiry, self.endpoint.clone(), self.processes.clone());
                ctx.spawn(answer.into_actor(self).map(move |answer, daemon, ctx| {
                    daemon.feed(DaemonInput::Answer(inquirer, answer), ctx)
                }));
            }
            DaemonAction::Log { is_warning, message } => self.log(is_warning, &message, ctx),
            DaemonAction::FeedKeeper { deadline, respawns } => {
                self.kill_timer.iter_mut().for_each(|kill_timer| kill_timer.set(deadline));
                self.tell_keeper(&ToKeeper::Lease(deadline, respawns));
            }
            DaemonAction::HeadMoved(address) => self.tell_keeper(&ToKeeper::HeadAt(address)),
            DaemonAction::ReplicasChanged(replicas) => {
                self.tell_keeper(&ToKeeper::Replicas(replicas))
            }
            DaemonAction::Greet(greeting) => {
                if let Err(error) = self.greet(greeting, ctx) {
                    self.log(true, &format!("cannot take calls: {}", os::diagnose(&error)), ctx);
                }
            }
            DaemonAction::Reply(caller, reply) => {
                if let Some(callers) = &self.callers {
                    callers.send(caller, *reply);
                }
            }
            DaemonAction::Exit(departure) => self.exit(departure),
        }
    }

    fn greet(&mut self, greeting: Greeting, ctx: &Context<Self>) -> io::Result<()> {
        match &self.callers {
            Some(callers) => callers.greet(greeting),
            None => {
                let (name, origin, state_dir) = &self.dvm;
                let listener = daemon_socket::listen(name, origin, state_dir.as_deref())?;
                self.callers =
                    Some(CallerSockets::accept(listener, greeting, ctx.address().recipient())?);
            }
        }
        Ok(())
    }

    fn tell_keeper(&mut self, message: &ToKeeper) {
        // The kill timer covers for a stopped keeper, and a dead one's socket is seen to close.
        let _ = frame::write(&mut self.keeper, message);
    }

    fn log(&mut self, is_warning: bool, message: &str, ctx: &mut Context<Self>) {
        let flush = |daemon: &mut Self| {
            if !daemon.unlogged.is_empty() {
                daemon.processes.do_send(ProcessRequest::Log(std::mem::take(&mut daemon.unlogged)));
            }
        };
        if self.unlogged.is_empty() && !is_warning {
            ctx.run_later(LOG_DELAY, move |daemon, _| flush(daemon));
        }
        self.unlogged += &HostLog::entry(is_warning, message);
        if is_warning {
            flush(self);
        }
    }

    fn dial(
        &mut self,
        link: LinkId,
        contact: Contact,
        transports: Vec<Transport>,
        ctx: &mut Context<Self>,
    ) {
        let (endpoint, me) = (self.endpoint.clone(), ctx.address());
        let (sender, outgoing) = link::sender();
        let run = async move {
            let feed = |input| me.do_send(Feed(input));
            let failed = |transport, error| feed(DaemonInput::DialFailed(link, transport, error));
            if let Some(connection) = endpoint.dial(&contact, &transports, failed).await {
                feed(DaemonInput::Connected(link, connection.transport));
                let deliver = |down| feed(DaemonInput::Parent(link, down));
                connection.run(outgoing, deliver, || feed(DaemonInput::ParentProgress(link))).await;
            }
            feed(DaemonInput::ParentLost(link));
        };
        self.uplinks.insert(link, (sender, ctx.spawn(run.into_actor(self))));
    }

    fn exit(&self, departure: Departure) {
        if let Departure::NeverReached(head, errors) = &departure {
            keeper::tell_head(&Notice::Failed(explain_isolation(head, errors)));
        }
        let (endpoint, processes) = (self.endpoint.clone(), self.processes.clone());
        let (preparer, callers) = (self.preparer.clone(), self.callers.clone());
        let replica = self.replica.borrow_mut().take().filter(|_| departure == Departure::DvmEnded);
        actix::spawn(async move {
            // If it is the leader, it waits for this daemon's link to close.
            if let Some(replica) = replica {
                endpoint.close().await;
                replica.finish().await;
            }
            // Whatever else takes long, no rank may outlive the lease.
            let _ = processes.send(ProcessRequest::EndEverything).await;
            OptionFuture::from(callers.map(CallerSockets::flush)).await;
            endpoint.close().await;
            for message in preparer.clean_up(None).await {
                let _ = processes.send(ProcessRequest::Log(HostLog::entry(true, &message))).await;
            }
            os::exit(0)
        });
    }
}

fn explain_isolation(head: &[SocketAddr], errors: &[(Transport, DialError)]) -> String {
    let mut tried = Vec::from_iter(head.iter().take(ADDRESSES_NAMED).map(ToString::to_string));
    tried.extend((head.len() > tried.len()).then(|| format!("{} more", head.len() - tried.len())));
    let causes = errors.iter().map(|(transport, error)| format!("{transport}: {error}"));
    let is_blocked = |(transport, error): &(Transport, _)| {
        !transport.is_pipe() && matches!(error, DialError::Refused | DialError::TimedOut)
    };
    let advice = match errors.iter().any(is_blocked) {
        true => "\na firewall may be in the way: open a range of ports and set network.ports",
        false => "",
    };
    format!(
        "the agent worked, but its daemon did not reach the head at {} within {} ({}){advice}",
        tried.join(", "),
        span(FIRST_CONTACT_TIMEOUT),
        Vec::from_iter(causes).join("; "),
    )
}

/// All that a keeper ever sends is a new agent's pipes.
fn watch_keeper(keeper: &UnixStream, daemon: Addr<DaemonActor>) -> io::Result<()> {
    let keeper = os::register(keeper.try_clone()?.into(), Interest::READABLE)?;
    actix::spawn(async move {
        let next = || keeper.async_io(Interest::READABLE, |socket| keeper::receive_stream(socket));
        while let Ok(has_both) = next().await {
            if has_both {
                daemon.do_send(Feed(DaemonInput::Rejoined));
            }
        }
        daemon.do_send(Feed(DaemonInput::KeeperGone));
    });
    Ok(())
}

impl Handler<Feed<DaemonInput>> for DaemonActor {
    type Result = ();

    fn handle(&mut self, Feed(input): Feed<DaemonInput>, ctx: &mut Context<Self>) {
        self.feed(input, ctx);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct HeadDialled(Connection);

impl Handler<HeadDialled> for DaemonActor {
    type Result = ();

    fn handle(&mut self, HeadDialled(connection): HeadDialled, ctx: &mut Context<Self>) {
        let (me, address, slot) = (ctx.address(), connection.address, self.replica.clone());
        let (log, state_dir) = (self.preparer.host.log.clone(), self.dvm.2.clone());
        let processes = self.processes.clone();
        actix::spawn(call::answer(connection, async move |call| {
            let news = match call {
                Call::Probe(roster) if roster.replicas.is_empty() => DaemonInput::HeadAt(address?),
                Call::Probe(roster) => DaemonInput::Replicas(roster),
                Call::Recruit(id, charter) => {
                    if let Err(why) = slot.borrow_mut().vacate_for(id) {
                        return Some(Recruited(Err(why)));
                    }
                    let started =
                        HostedReplica::start(&charter, &log, state_dir.as_ref(), &processes).await;
                    return Some(Recruited(started.map(|(replica, addresses)| {
                        slot.borrow_mut().fill(id, replica);
                        addresses
                    })));
                }
            };
            me.do_send(Feed(news));
            None
        }));
    }
}

impl Handler<ChildDialled> for DaemonActor {
    type Result = ();

    fn handle(&mut self, dialled: ChildDialled, ctx: &mut Context<Self>) {
        let me = ctx.address();
        self.children
            .connect(dialled, move |child, up| me.do_send(Feed(DaemonInput::Child(child, up))));
    }
}

impl Handler<LinkEvent> for DaemonActor {
    type Result = ();

    fn handle(&mut self, event: LinkEvent, ctx: &mut Context<Self>) {
        self.children.note(&event);
        self.log(
            false,
            &format!("the child at position {}, {}: {}", event.child.0, event.way, event.change),
            ctx,
        );
        if let LinkChange::Lost(_) = event.change {
            self.feed(DaemonInput::ChildLost(event.child), ctx);
        }
    }
}
