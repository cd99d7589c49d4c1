//! The actor that has all of the daemon's child processes.
//!
//! It has a thread to itself: an exec from a slow file system must not hold up leases, and with
//! one thread that both spawns and reaps, no exit can overtake its spawn.

use std::collections::BTreeMap;
use std::io;
use std::process::Command;
use std::time::Duration;

use actix::prelude::*;
use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_os::children::{self, Reaped};
use rlaunch_os::{self as os, logger};
use rlaunch_wire::AttemptId;
use rlaunch_wire::job::{ExitStatus, Signal};
use tokio::signal::unix::{SignalKind, signal};

use super::dying::DYING_CHECK_PERIOD;
use super::job::{JobProcesses, Jobs};
use super::messages::{ExitReport, ProcessRequest, Scope};
use super::spawn::Spawner;
use super::sweep::Sweeper;
use crate::daemon::host::HostInfo;
use crate::driver;

pub struct Processes {
    host: HostInfo,
    jobs: Jobs,
    /// The job of each rank that has not been reaped.
    ranks: BTreeMap<Pid, AttemptId>,
    /// Where each running helper's exit is to be reported.
    helpers: BTreeMap<Pid, ExitReport>,
    sweeper: Sweeper,
    /// A [`ProcessStep::Sweep`] is in the mailbox, and will serve all that are asked for before its turn.
    sweep_planned: bool,
    /// Set while some job waits for a dying process.
    dying_check: Option<SpawnHandle>,
    /// Set while something is due to a rank's leftovers at a certain time.
    linger_alarm: Option<SpawnHandle>,
}

/// Work that waits its turn behind the requests.
#[derive(Message)]
#[rtype(result = "()")]
enum ProcessStep {
    SpawnNext(AttemptId),
    Reap,
    Sweep,
}

impl Actor for Processes {
    type Context = Context<Self>;
}

impl Processes {
    pub fn launch(host: HostInfo) -> io::Result<Addr<Self>> {
        let mut exits = signal(SignalKind::child())?;
        let new = || Self {
            host,
            jobs: Jobs::new(),
            ranks: BTreeMap::new(),
            helpers: BTreeMap::new(),
            sweeper: Sweeper::default(),
            sweep_planned: false,
            dying_check: None,
            linger_alarm: None,
        };
        // It waits for messages and timers. With I/O, it would be woken for each signal as well.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let processes = driver::start_on_thread("rlaunch-ranks", runtime, new)?;

        let writer = processes.clone();
        logger::write_later(move |after| writer.do_send(ProcessRequest::FlushLog { after }));

        let reaper = processes.clone();
        actix::spawn(async move {
            while exits.recv().await.is_some() {
                if reaper.send(ProcessStep::Reap).await.is_err() {
                    break;
                }
            }
        });
        Ok(processes)
    }

    /// Returns once the warning is in the host's log, so that the daemon may exit.
    pub async fn log_warning(processes: &Addr<Self>, message: &str) {
        log::warn!("{message}");
        let _ = processes.send(ProcessRequest::FlushLog { after: Duration::ZERO }).await;
    }

    /// A request may come for a job that has ended here already.
    fn with_job(&mut self, id: AttemptId, act: impl FnOnce(&mut JobProcesses)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            act(job);
        }
    }

    /// Spawning goes on if `change` has made the spawner ready.
    fn change_spawner(
        &mut self,
        id: AttemptId,
        ctx: &mut Context<Self>,
        change: impl FnOnce(&mut Spawner),
    ) {
        if let Some(spawner) = self.jobs.get_mut(&id).and_then(|job| job.spawner.as_mut()) {
            change(spawner);
            self.spawn_next(id, ctx);
        }
    }

    /// One rank for each message, so that an order to stop need not wait for thousands.
    fn spawn_next(&mut self, id: AttemptId, ctx: &mut Context<Self>) {
        if let Some(pid) = self.jobs.get_mut(&id).and_then(|job| job.spawn_next(&self.host)) {
            self.ranks.insert(pid, id);
            ctx.address().do_send(ProcessStep::SpawnNext(id));
        }
    }

    fn start_helper(&mut self, mut command: Command, on_exit: ExitReport) {
        // Nobody waits for the helper any more.
        if on_exit.is_closed() {
            return;
        }
        match command.spawn() {
            Ok(child) => {
                self.helpers.insert(Pid::from_raw(child.id().cast_signed()), on_exit);
            }
            Err(error) => {
                let _ = on_exit.send(Err(error));
            }
        }
    }

    fn end_abandoned_helpers(&mut self) {
        for (pid, _) in self.helpers.extract_if(.., |_, on_exit| on_exit.is_closed()) {
            os::signal_group(pid, Signal::KILL);
        }
    }

    fn signal(&mut self, id: AttemptId, signal: Signal, ctx: &mut Context<Self>) {
        self.with_job(id, |job| job.pass_on(signal));
        if matches!(signal, Signal::STOP | Signal::CONT) {
            self.change_spawner(id, ctx, |spawner| spawner.is_suspended = signal == Signal::STOP);
        }
    }

    fn stop(&mut self, id: AttemptId, scope: Scope, signal: Signal, ctx: &mut Context<Self>) {
        self.with_job(id, |job| job.stop(scope, signal));
        if signal == Signal::KILL {
            self.sweeper.kill_ranks(&mut self.jobs, id, scope);
            self.watch_dying(ctx);
        }
        self.plan_sweep(ctx);
    }

    fn reap(&mut self) {
        while let Some(Reaped { pid, status, consumption }) = children::reap() {
            self.sweeper.note_reaped(pid, &mut self.jobs);
            if let Some(id) = self.ranks.remove(&pid) {
                self.with_job(id, |job| job.end_rank(pid, status, consumption));
            } else if let Some(report) = self.helpers.remove(&pid) {
                let _ = report.send(Ok(status));
            } else {
                for job in self.jobs.values_mut() {
                    job.end_server(pid, &status);
                }
            }
        }
    }

    fn plan_sweep(&mut self, ctx: &mut Context<Self>) {
        if !self.sweep_planned && self.jobs.values().any(JobProcesses::needs_sweep) {
            self.sweep_planned = true;
            ctx.address().do_send(ProcessStep::Sweep);
        }
    }

    fn sweep(&mut self, ctx: &mut Context<Self>) {
        self.sweep_planned = false;
        let orphans = self.find_orphans();
        self.sweeper.sweep(&mut self.jobs, orphans);
        self.watch_dying(ctx);
        self.set_linger_alarm(ctx);
    }

    fn find_orphans(&self) -> Vec<Pid> {
        // A job's end also takes its PMIx server, which is a child but is missing from the quick list.
        let is_any_ending = self.jobs.values().any(|job| job.sweeping.contains(&Scope::Job));
        if !is_any_ending && let Some(orphans) = children::orphans() {
            return orphans;
        }
        let is_known = |pid: &Pid| self.ranks.contains_key(pid) || self.helpers.contains_key(pid);
        children::all_except(is_known).collect()
    }

    fn set_linger_alarm(&mut self, ctx: &mut Context<Self>) {
        if let Some(alarm) = self.linger_alarm.take() {
            ctx.cancel_future(alarm);
        }
        let next = self.jobs.values().map(|job| job.lingering.alarm()).min().unwrap_or(Time::NEVER);
        if next != Time::NEVER {
            self.linger_alarm = Some(ctx.run_later(next - os::now(), Self::plan_sweep));
        }
    }

    fn watch_dying(&mut self, ctx: &mut Context<Self>) {
        if self.dying_check.is_none() && self.sweeper.is_waiting() {
            self.dying_check = Some(ctx.run_later(DYING_CHECK_PERIOD, Self::check_dying));
        }
    }

    fn check_dying(&mut self, ctx: &mut Context<Self>) {
        self.dying_check = None;
        // Reap first, so that no process is named that has gone meanwhile.
        self.reap();
        self.sweeper.check_dying(&mut self.jobs);
        self.watch_dying(ctx);
        self.plan_sweep(ctx);
    }
}

impl Handler<ProcessStep> for Processes {
    type Result = ();

    fn handle(&mut self, step: ProcessStep, ctx: &mut Context<Self>) {
        match step {
            ProcessStep::SpawnNext(id) => self.spawn_next(id, ctx),
            ProcessStep::Reap => {
                self.reap();
                self.plan_sweep(ctx);
            }
            ProcessStep::Sweep => self.sweep(ctx),
        }
    }
}

impl Handler<ProcessRequest> for Processes {
    type Result = ();

    fn handle(&mut self, request: ProcessRequest, ctx: &mut Context<Self>) {
        match request {
            ProcessRequest::AddJob { spec, share, gateway_port, events } => {
                let others = self.ranks.len() as u32;
                let job = JobProcesses::new(spec, share, gateway_port, events, &self.host, others);
                self.jobs.insert(job.spec.id, job);
            }
            ProcessRequest::AddList { spec, events } => {
                self.jobs.insert(spec.id, JobProcesses::without_ranks(spec, events));
            }
            ProcessRequest::Prepared { attempt, result: Ok(resources) } => {
                self.change_spawner(attempt, ctx, |spawner| spawner.resources = Some(*resources))
            }
            ProcessRequest::Prepared { attempt, result: Err(why) } => {
                self.with_job(attempt, |job| job.fail_to_start(why))
            }
            ProcessRequest::FabricReady { attempt, variables } => {
                self.change_spawner(attempt, ctx, |spawner| {
                    spawner.fabric_env = Some(variables.into_iter().collect());
                })
            }
            ProcessRequest::StartServer { attempt, socket, on_end } => {
                self.with_job(attempt, |job| job.start_server(socket, on_end))
            }
            ProcessRequest::StartHelper { command, on_exit } => {
                self.start_helper(*command, on_exit)
            }
            ProcessRequest::EndAbandonedHelpers => self.end_abandoned_helpers(),
            ProcessRequest::FlushLog { after: Duration::ZERO } => logger::flush(),
            ProcessRequest::FlushLog { after } => {
                ctx.run_later(after, |_, _| logger::flush());
            }
            ProcessRequest::Release { attempt, ranks } => {
                self.with_job(attempt, |job| job.release(ranks))
            }
            ProcessRequest::Signal { attempt, signal } => self.signal(attempt, signal, ctx),
            ProcessRequest::Stop { attempt, signal } => {
                self.with_job(attempt, |job| job.stop_spawning(&ExitStatus::Signal(signal)));
                self.stop(attempt, Scope::Job, signal, ctx);
            }
            ProcessRequest::BeginGrace { attempt, signal } => {
                self.with_job(attempt, |job| job.stop_spawning(&ExitStatus::Signal(signal)));
                self.with_job(attempt, |job| job.begin_grace(signal));
                self.plan_sweep(ctx);
            }
            ProcessRequest::StopRank { attempt, rank, signal } => {
                self.stop(attempt, Scope::Rank(rank), signal, ctx)
            }
            ProcessRequest::OutputClosed { attempt, rank } => {
                self.with_job(attempt, |job| job.lingering.note_output_closed(os::now(), rank));
                self.plan_sweep(ctx);
            }
            ProcessRequest::Sweep { attempt, scope } => {
                self.with_job(attempt, |job| {
                    job.sweeping.insert(scope);
                });
                self.plan_sweep(ctx);
            }
            ProcessRequest::EndEverything => {
                children::end_all(self.sweeper.patience_at_exit());
                self.helpers.clear();
                self.jobs.clear();
            }
        }
    }
}
