//! The actor that owns the daemon's state machine.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use nix::sys::signal::Signal;
use rlaunch_core::daemon::{
    Daemon, DaemonAction, DaemonInput, Departure, FIRST_CONTACT_TIMEOUT, Hangup, JobAction,
    JobInput, LinkId, ResourceAction, ResourceInput,
};
use rlaunch_core::text::span;
use rlaunch_wire::bootstrap::Bootstrap;
use rlaunch_wire::cpus::Level;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::tree::{Contact, Profile};
use rlaunch_wire::{AttemptId, frame};
use tokio::io::Interest;
use tokio::signal::unix::{SignalKind, signal};

use super::host::HostInfo;
use super::keeper::{self, KillTimer, ToKeeper};
use super::log::HostLog;
use super::prepare::Preparer;
use super::processes::{ProcessRequest, Processes};
use super::ranks::JobHandle;
use super::reporter::Reporter;
use super::survey;
use crate::driver::{Alarm, Feed};
use crate::net::child::{LinkChange, LinkEvent};
use crate::net::children::{ChildDialled, Children};
use crate::net::{Endpoint, Port, link};
use crate::os::{self, hardware, pipe};

/// How long entries wait to be written, so that a short job which goes well touches no disk.
const LOG_DELAY: Duration = Duration::from_millis(500);
/// How long a dying agent may take to close its second pipe after its first.
const HANGUP_DELAY: Duration = Duration::from_millis(50);

pub(super) struct DaemonActor {
    core: Daemon,
    alarm: Alarm,
    endpoint: Endpoint,
    uplinks: BTreeMap<LinkId, (link::Sender, SpawnHandle)>,
    children: Children,
    processes: Addr<Processes>,
    preparer: Rc<Preparer>,
    jobs: BTreeMap<AttemptId, JobHandle>,
    unlogged: String,
    keeper: UnixStream,
    /// `None` where the kernel has no timer to spare.
    kill_timer: Option<KillTimer>,
}

impl Actor for DaemonActor {
    type Context = Context<Self>;
}

impl DaemonActor {
    pub fn launch(bootstrap: Bootstrap, log: HostLog, keeper: UnixStream) -> io::Result<()> {
        let Bootstrap { assignment, host, network, credentials, has_agent, .. } = bootstrap;
        nix::sys::prctl::set_name(c"rlaunch-daemon")?;
        // A daemon that was stopped must still notice that its keeper has died.
        nix::sys::prctl::set_pdeathsig(Signal::SIGCONT)?;
        os::children::adopt_orphans()?;
        os::limits::make_room_for_descriptors();
        let port = Port::bind(&network)?;
        let addresses = port.addresses(&network)?;
        let endpoint = Endpoint::open(port.serve()?, &assignment.policy, &credentials)?;
        keeper.set_nonblocking(true)?;

        let mut ctx = Context::new();
        let me = ctx.address();
        watch_signals(me.clone())?;
        feed_at_end_of(io::stdin(), explain_hangup(has_agent), me.clone())?;
        feed_at_end_of(&keeper, async { DaemonInput::KeeperGone }, me.clone())?;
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
        };
        let (parent, lease) = (me.clone(), assignment.policy.lease);
        let head_at = move |address| me.do_send(Feed(DaemonInput::HeadAt(address)));
        let mut daemon = Self {
            preparer: preparer.into(),
            children: Children::accept(&endpoint, parent, lease, head_at),
            kill_timer: KillTimer::new(&assignment.policy).ok(),
            core: Daemon::new(os::now(), assignment, profile, os::random_seed()),
            alarm: Alarm::default(),
            uplinks: BTreeMap::new(),
            processes,
            jobs: BTreeMap::new(),
            unlogged: String::new(),
            endpoint,
            keeper,
        };
        daemon.log(false, &message, &mut ctx);
        daemon.feed(DaemonInput::Timeout, &mut ctx);
        ctx.run(daemon);
        Ok(())
    }

    fn feed(&mut self, input: DaemonInput, ctx: &mut Context<Self>) {
        match input {
            DaemonInput::ParentLost { link, .. } => drop(self.uplinks.remove(&link)),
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
            DaemonAction::Dial(link, contact) => self.dial(link, contact, ctx),
            DaemonAction::SendUp(link, message) => {
                if let Some((sender, _)) = self.uplinks.get(&link) {
                    sender.send(message.lane(), &message);
                }
            }
            DaemonAction::HangUp(link) => {
                if let Some((_, task)) = self.uplinks.remove(&link) {
                    ctx.cancel_future(task);
                }
            }
            DaemonAction::SendDown(child, message) => self.children.send(child, &message),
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
            DaemonAction::Exit(departure) => self.exit(departure),
        }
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

    fn dial(&mut self, link: LinkId, contact: Contact, ctx: &mut Context<Self>) {
        let (endpoint, me) = (self.endpoint.clone(), ctx.address());
        let (sender, outgoing) = link::sender();
        let run = async move {
            let refused = match endpoint.dial(&contact).await {
                Ok(connection) => {
                    let progress = || me.do_send(Feed(DaemonInput::ParentProgress(link)));
                    progress();
                    let deliver = |down| me.do_send(Feed(DaemonInput::Parent(link, down)));
                    connection.run(outgoing, deliver, progress).await;
                    false
                }
                Err(error) => error.refused,
            };
            me.do_send(Feed(DaemonInput::ParentLost { link, refused }));
        };
        self.uplinks.insert(link, (sender, ctx.spawn(run.into_actor(self))));
    }

    fn exit(&self, departure: Departure) {
        if let Departure::NeverReached(head) = departure {
            let tried = Vec::from_iter(head.iter().map(ToString::to_string)).join(", ");
            keeper::tell_head(&Notice::Failed(format!(
                "the agent worked, but no UDP packet got through to the head and back \
                 (tried {tried} for {})\n\
                 a firewall may be in the way: open a range of UDP ports and set network.ports",
                span(FIRST_CONTACT_TIMEOUT),
            )));
        }
        let (endpoint, processes) = (self.endpoint.clone(), self.processes.clone());
        let preparer = self.preparer.clone();
        actix::spawn(async move {
            // Whatever else takes long, no rank may outlive the lease.
            let _ = processes.send(ProcessRequest::EndEverything).await;
            endpoint.close().await;
            for message in preparer.clean_up(None).await {
                let _ = processes.send(ProcessRequest::Log(HostLog::entry(true, &message))).await;
            }
            os::exit(0)
        });
    }
}

fn watch_signals(daemon: Addr<DaemonActor>) -> io::Result<()> {
    // With a handler in place of "ignore", ranks still start with the default action.
    drop(signal(SignalKind::hangup())?);
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, daemon) = (signal(kind)?, daemon.clone());
        actix::spawn(async move {
            signals.recv().await;
            daemon.do_send(Feed(DaemonInput::Sigterm));
        });
    }
    Ok(keeper::handled_signals().thread_unblock()?)
}

/// Who closed standard input. If the head did, ssh still reads our output. If ssh died, nobody does.
async fn explain_hangup(has_agent: bool) -> DaemonInput {
    if has_agent {
        tokio::time::sleep(HANGUP_DELAY).await;
    }
    let is_by_head = !has_agent || pipe::has_reader(io::stdout());
    DaemonInput::Hangup(if is_by_head { Hangup::ByHead } else { Hangup::ByAgent })
}

/// Nothing is ever written to `fd`, so it becomes readable only when its other end closes.
fn feed_at_end_of(
    fd: impl AsFd,
    input: impl Future<Output = DaemonInput> + 'static,
    daemon: Addr<DaemonActor>,
) -> io::Result<()> {
    let fd = os::register(fd.as_fd().try_clone_to_owned()?, Interest::READABLE);
    actix::spawn(async move {
        // A plain file cannot be waited on, and has ended already.
        if let Ok(fd) = fd {
            let _ = fd.readable().await;
        }
        daemon.do_send(Feed(input.await));
    });
    Ok(())
}

impl Handler<Feed<DaemonInput>> for DaemonActor {
    type Result = ();

    fn handle(&mut self, Feed(input): Feed<DaemonInput>, ctx: &mut Context<Self>) {
        self.feed(input, ctx);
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
        self.log(false, &format!("the child at {}: {}", event.address, event.change), ctx);
        if let LinkChange::Lost(_) = event.change {
            self.feed(DaemonInput::ChildLost(event.child), ctx);
        }
    }
}
