//! The actor for a list's part. It prepares the host, stands between the daemon and the driver, and
//! knows when nothing of the part is left.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;

use actix::prelude::*;
use futures_util::future::LocalBoxFuture;
use rlaunch_core::daemon::{JobAction, JobInput};
use rlaunch_core::executor::ExecutorInput;
use rlaunch_os::{self as os, limits};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{JobSpec, StartError};
use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::tasks::TaskReport;
use tokio::sync::{mpsc, oneshot, watch};

use super::driver::Driver;
use super::fork_server::FORK_SERVER_FLAG;
use super::remote::{FromDriver, Remote, ToDriver};
use super::starters::TaskProgram;
use crate::daemon::environment;
use crate::daemon::prepare::{Preparer, SlotClaims};
use crate::daemon::processes::helper::Helper;
use crate::daemon::processes::{
    ProcessEvent, ProcessRequest, Processes, Programs, Scope, start_error,
};
use crate::daemon::ranks::Fetch;
use crate::daemon::reporter::Reporter;

const CANNOT_START: &str = "cannot start any task";

/// The daemon actor's handle on an executor.
pub(in crate::daemon) struct ExecutorHandle {
    actor: Addr<ExecutorActor>,
}

impl ExecutorHandle {
    pub fn start(
        spec: Arc<JobSpec>,
        reporter: Reporter,
        processes: Addr<Processes>,
        preparer: &Rc<Preparer>,
    ) -> Self {
        let mut actor = ExecutorActor {
            fetch: Fetch::of(&spec),
            spec,
            reporter,
            processes,
            preparer: preparer.clone(),
            driver: None,
            fork_server: None,
            preparing: None,
            go: None,
            throttled: watch::Sender::new(false),
            error: None,
            consumption: Consumption::default(),
            fetching: None,
        };
        let mut ctx = Context::new();
        actor.begin(&mut ctx);
        Self { actor: ctx.run(actor) }
    }

    pub fn perform(&self, action: JobAction) {
        self.actor.do_send(Perform(action));
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Perform(JobAction);

struct ExecutorActor {
    spec: Arc<JobSpec>,
    reporter: Reporter,
    processes: Addr<Processes>,
    preparer: Rc<Preparer>,
    /// `None` once no task runs, and none will.
    driver: Option<Remote>,
    fork_server: Option<Helper>,
    preparing: Option<SpawnHandle>,
    /// Lets the tasks start, once the head has heard that the host is prepared.
    go: Option<oneshot::Sender<Option<Rendezvous>>>,
    /// Set while the part's output window is full.
    throttled: watch::Sender<bool>,
    /// Why the executor has ended of its own accord.
    error: Option<StartError>,
    /// What all its tasks have used, once it has ended.
    consumption: Consumption,
    /// `None` once there is no use in sending files back.
    fetch: Option<Fetch>,
    fetching: Option<SpawnHandle>,
}

impl Actor for ExecutorActor {
    type Context = Context<Self>;
}

impl Handler<Perform> for ExecutorActor {
    type Result = ();

    fn handle(&mut self, Perform(action): Perform, ctx: &mut Context<Self>) {
        match action {
            JobAction::Go(rendezvous) => {
                if let Some(go) = self.go.take() {
                    let _ = go.send(rendezvous);
                }
            }
            JobAction::ToExecutor(order) => self.tell_driver(ExecutorInput::Order(order)),
            JobAction::RetireExecutor => self.tell_driver(ExecutorInput::Retire),
            JobAction::Signal(signal) => self.tell_driver(ExecutorInput::Signal(signal)),
            JobAction::Stop(signal) => self.tell_driver(ExecutorInput::Stop(signal)),
            JobAction::BeginGrace(signal) => self.tell_driver(ExecutorInput::BeginGrace(signal)),
            JobAction::Throttle(is_throttled) => {
                self.throttled.send_replace(is_throttled);
                self.tell_driver(ExecutorInput::Throttle(is_throttled));
            }
            JobAction::GiveUpFetch => self.give_up_fetch(ctx),
            // The handle is made for this one.
            JobAction::RunExecutor(_) => {}
            // These are for ranks.
            JobAction::Spawn { .. }
            | JobAction::StopRank { .. }
            | JobAction::Sweep(_)
            | JobAction::TakePulse
            | JobAction::Stdin(_)
            | JobAction::WatchStdin
            | JobAction::Resize(_)
            | JobAction::Pmi { .. }
            | JobAction::Pmix(_) => {}
        }
    }
}

impl Handler<ProcessEvent> for ExecutorActor {
    type Result = ();

    fn handle(&mut self, event: ProcessEvent, ctx: &mut Context<Self>) {
        match event {
            ProcessEvent::Report(notes @ JobInput::Notes(_)) => self.reporter.tell(notes),
            ProcessEvent::Swept(_) => self.handle_sweep(ctx),
            // All else is about ranks.
            _ => {}
        }
    }
}

impl ExecutorActor {
    fn begin(&mut self, ctx: &mut Context<Self>) {
        let events = ctx.address().recipient();
        self.processes.do_send(ProcessRequest::AddList { spec: self.spec.clone(), events });
        match self.launch_driver() {
            Ok(messages) => {
                self.listen(messages, ctx);
                self.prepare(ctx);
            }
            Err(error) => self.end(Some(start_error::from_io(CANNOT_START, &error)), ctx),
        }
    }

    fn launch_driver(&mut self) -> io::Result<mpsc::Receiver<FromDriver>> {
        let (socket, servers_end) = UnixStream::pair()?;
        let claims = SlotClaims::new(&self.preparer, self.spec.clone());
        let try_watch = self.fetch.as_ref().and_then(Fetch::try_watch);
        let (driver, messages) = Driver::launch(self.spec.clone(), claims, socket, try_watch)?;
        self.driver = Some(driver);

        let mut command = Command::new(os::OWN_BINARY);
        command.arg0("rlaunch").arg(FORK_SERVER_FLAG).process_group(0);
        command.stdin(OwnedFd::from(servers_end)).stdout(Stdio::null()).stderr(Stdio::null());
        // By these, a sweep or a later keeper knows it and its starters.
        command.envs(environment::of_part(&self.spec, &self.preparer.host));
        self.fork_server = Some(Helper::start_shielded(command, &self.processes));
        Ok(messages)
    }

    fn tell_driver(&self, input: ExecutorInput) {
        if let Some(driver) = &self.driver {
            driver.send(ToDriver::Input(input));
        }
    }

    fn prepare(&mut self, ctx: &mut Context<Self>) {
        let (go, on_go) = oneshot::channel();
        self.go = Some(go);
        let preparer = self.preparer.clone();
        let preparation =
            preparer.prepare_for_tasks(self.spec.clone(), self.reporter.clone(), on_go);
        let then_watching = preparation.into_actor(self).then(|programs, actor, _| {
            let watching = programs.as_ref().ok().and_then(|programs| actor.begin_fetch(programs));
            fut::wrap_future(async {
                if let Some(watching) = watching {
                    watching.await?;
                }
                programs
            })
        });
        let then_starting = then_watching.map(|programs, actor: &mut Self, _| {
            if let Err(error) = programs.and_then(|programs| actor.start_tasks(programs)) {
                actor.tell_driver(ExecutorInput::Failed(error));
            }
        });
        self.preparing = Some(ctx.spawn(then_starting));
    }

    fn begin_fetch(
        &mut self,
        programs: &Programs,
    ) -> Option<LocalBoxFuture<'static, Result<(), StartError>>> {
        let throttled = self.throttled.subscribe();
        self.fetch.as_mut()?.begin(programs, &self.preparer, &self.reporter, throttled)
    }

    fn start_tasks(&mut self, mut programs: Programs) -> Result<(), StartError> {
        let resolved = programs.remove(&0).expect("a list has one program")?;
        let warnings = limits::clip(&self.spec.launch.limits).warnings;
        self.reporter.tell(JobInput::Started { warnings, pids: Vec::new() });

        let program = TaskProgram::new(self.spec.clone(), resolved, &self.preparer.host);
        if let Some(driver) = &self.driver {
            driver.send(ToDriver::Prepared(program.into()));
        }
        Ok(())
    }

    /// Takes the driver's next message, and goes on so until its last.
    fn listen(&mut self, mut messages: mpsc::Receiver<FromDriver>, ctx: &mut Context<Self>) {
        let next = async move { (messages.recv().await, messages) };
        ctx.spawn(next.into_actor(self).map(|(message, messages), actor, ctx| {
            match message.expect("a driver says that it ends") {
                FromDriver::Report(report) => actor.pass_on(report, ctx),
                FromDriver::Notes(notes) => actor.reporter.tell(JobInput::Notes(notes)),
                FromDriver::Ended { error, consumption } => {
                    actor.consumption = consumption;
                    return actor.end(error, ctx);
                }
            }
            actor.listen(messages, ctx);
        }));
    }

    /// Every report goes this way. The next waits until the daemon has this one, and has had its
    /// chance to throttle the tasks.
    fn pass_on(&mut self, report: TaskReport, ctx: &mut Context<Self>) {
        let try_watch = self.fetch.as_ref().and_then(Fetch::try_watch);
        let reporter = self.reporter.clone();
        let telling = async move {
            let for_fetch = try_watch.map(|watch| (watch, report.news.clone()));
            reporter.tell_and_wait(JobInput::Tasks(report)).await;
            // Only now, since word of a try's files must follow its end.
            if let Some((watch, news)) = for_fetch {
                watch.follow(&news);
            }
        };
        ctx.wait(fut::wrap_future(telling));
    }

    /// No task runs, and none will. The sweep takes what a fork server that was killed has left.
    fn end(&mut self, error: Option<StartError>, ctx: &mut Context<Self>) {
        self.driver = None;
        self.error = error;
        if let Some(mut fork_server) = self.fork_server.take()
            && let Ok(Err(error)) = fork_server.exit.try_recv()
        {
            self.error = Some(start_error::from_io(CANNOT_START, &error));
        }
        if let Some(preparing) = self.preparing.take() {
            ctx.cancel_future(preparing);
        }
        let attempt = self.reporter.id;
        self.processes.do_send(ProcessRequest::Sweep { attempt, scope: Scope::Job });
    }

    fn handle_sweep(&mut self, ctx: &mut Context<Self>) {
        self.reporter.tell(JobInput::ExecutorEnded(self.error.take()));
        let Some(fetch) = self.fetch.take().filter(Fetch::has_begun) else {
            return self.finish(ctx);
        };
        let sending = fetch.run(self.reporter.clone(), self.throttled.subscribe());
        let then_finishing = sending.into_actor(self).map(|(), actor, ctx| actor.finish(ctx));
        self.fetching = Some(ctx.spawn(then_finishing));
    }

    fn give_up_fetch(&mut self, ctx: &mut Context<Self>) {
        self.fetch = None;
        if let Some(fetching) = self.fetching.take() {
            ctx.cancel_future(fetching);
            self.finish(ctx);
        }
    }

    fn finish(&mut self, ctx: &mut Context<Self>) {
        self.reporter.tell(JobInput::Consumed(self.consumption));
        self.reporter.tell(JobInput::Finished);
        ctx.stop();
    }
}
