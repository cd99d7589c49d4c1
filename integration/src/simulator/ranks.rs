//! Ranks that print numbered lines, meet in barriers, read their input to its end, and fail.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use rlaunch_core::daemon::{DaemonInput, JobAction, JobInput};
use rlaunch_wire::inspection::{Exception, ExitDetails};
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal, Stdin};
use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::{AttemptId, Rank, pmi};

use super::scenario::{FIRST_CTL_SIGNAL, JobPlan};
use super::{Event, Pid, Work, World};

pub(super) const ECHO_CODE: u8 = 3;

pub(super) struct Job {
    plan: JobPlan,
    attempt: u32,
    size: u32,
    /// The ranks that have shown life since the last pulse.
    lively: BTreeSet<Rank>,
    pub ranks: BTreeMap<Rank, State>,
    /// From the lowest rank that it began with to the highest.
    span: RangeInclusive<Rank>,
    throttled: bool,
    stdin_chunks: u64,
    stdin_ended: bool,
    signals: u32,
    ctl_signals: BTreeSet<u8>,
}

#[derive(Default)]
pub(super) struct State {
    lines: u64,
    barriers: u64,
    in_barrier: bool,
    hangs: bool,
    killed_by: Option<Signal>,
    is_terminated: bool,
}

/// Bytes that begin with this number, cut from one shared buffer so that size costs nothing.
pub(super) fn numbered(number: u64, length: usize) -> Bytes {
    static NUMBERS: LazyLock<Bytes> =
        LazyLock::new(|| (0..100_000u64).flat_map(u64::to_le_bytes).collect());
    NUMBERS.slice(number as usize * 8..).split_to(length.max(8))
}

pub(super) fn number_of(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().unwrap())
}

fn key(barrier: u64, rank: Rank) -> Bytes {
    format!("{barrier}-{rank}").into()
}

impl World {
    pub(super) fn tell_job(&mut self, pid: Pid, job: AttemptId, input: JobInput) {
        let now = self.now + self.processes[pid].clock_ahead;
        self.daemon(pid).unwrap().core.handle(now, DaemonInput::Job(job, input));
    }

    fn job(&mut self, pid: Pid, job: AttemptId) -> Option<&mut Job> {
        self.daemon(pid)?.jobs.get_mut(&job)
    }

    fn schedule_rank(&mut self, pid: Pid, job: AttemptId, rank: Rank, pace: u64) {
        let delay = self.up_to(pace);
        self.schedule(delay, Event::In(pid, Work::Rank(job, rank)));
    }

    fn spawn_ranks(&mut self, pid: Pid, spec: &JobSpec, share: &Share) {
        let ticket: usize = spec.launch.programs[0].argv[0].to_str().unwrap().parse().unwrap();
        let plan = JobPlan { hosts: Vec::new(), ..self.front_ends.plans[ticket] };
        let ranks = BTreeMap::from_iter(share.ranks().map(|(rank, _)| (rank, State::default())));
        let position = self.daemon(pid).unwrap().agent.position;
        if plan.file_chunks > 0 {
            self.plan_fetch(pid, spec.id, plan.file_chunks);
        }
        for &rank in ranks.keys() {
            self.truth.observe_spawn(spec, rank, pid, self.processes[pid].machine, position, &plan);
            self.schedule_rank(pid, spec.id, rank, plan.pace);
        }
        let job = Job {
            plan,
            attempt: spec.attempt,
            size: spec.size,
            lively: BTreeSet::new(),
            span: *ranks.keys().min().unwrap()..=*ranks.keys().max().unwrap(),
            ranks,
            throttled: false,
            stdin_chunks: 0,
            stdin_ended: spec.launch.stdin == Stdin::None,
            signals: 0,
            ctl_signals: BTreeSet::new(),
        };
        let daemon = self.daemon(pid).unwrap();
        daemon.jobs.insert(spec.id, job);
        daemon.jobs_run += 1;
        self.check_room(self.processes[pid].machine);
        self.tell_job(pid, spec.id, JobInput::Started { warnings: Vec::new(), pids: Vec::new() });
    }

    /// On odd ranks only SIGKILL has any effect.
    fn stop_rank(&mut self, pid: Pid, id: AttemptId, rank: Rank, signal: Signal) {
        let state = self.job(pid, id).and_then(|job| job.ranks.get_mut(&rank));
        if let Some(state) = state.filter(|_| signal == Signal::KILL || rank.is_multiple_of(2)) {
            state.killed_by = Some(signal);
            self.schedule_rank(pid, id, rank, 5);
        }
    }

    pub(super) fn terminate_ranks(&mut self, pid: Pid) {
        let jobs = self.daemon(pid).unwrap().jobs.values_mut();
        jobs.flat_map(|job| job.ranks.values_mut()).for_each(|state| state.is_terminated = true);
    }

    pub(super) fn perform_for_job(&mut self, pid: Pid, id: AttemptId, action: JobAction) {
        if let JobAction::WatchStdin = action {
            self.daemon(pid).unwrap().watched.insert(id);
            return;
        }
        let Some(action) = self.offer_to_executor(pid, id, action) else { return };
        let Some(action) = self.hold_back(pid, id, action) else { return };
        if let JobAction::Spawn { spec, share } = action {
            return self.spawn_ranks(pid, &spec, &share);
        }
        if let JobAction::GiveUpFetch = action {
            return self.give_up_fetch(pid, id);
        }
        let Some(job) = self.job(pid, id) else { return };
        match action {
            JobAction::Signal(Signal(number @ FIRST_CTL_SIGNAL..)) => {
                assert!(job.ctl_signals.insert(number), "signals: one from ctl came twice");
            }
            JobAction::Signal(signal) => {
                job.signals += 1;
                assert_eq!(u32::from(signal.0), job.signals, "signals: a duplicate or a hole");
            }
            JobAction::Stop(signal) => {
                Vec::from_iter(job.ranks.keys().copied())
                    .into_iter()
                    .for_each(|rank| self.stop_rank(pid, id, rank, signal));
            }
            JobAction::StopRank { rank, signal } => self.stop_rank(pid, id, rank, signal),
            JobAction::Sweep(rank) => {
                self.truth.observe_sweep(id, rank..=rank, pid);
                self.tell_job(pid, id, JobInput::Swept(rank));
            }
            JobAction::TakePulse => {
                let lively = std::mem::take(&mut job.lively);
                self.tell_job(pid, id, JobInput::Pulse(lively));
            }
            JobAction::Throttle(throttled) => {
                job.throttled = throttled;
                // What was waiting in their pipes is read now.
                job.lively.extend(
                    job.ranks
                        .iter()
                        .filter(|(_, state)| !throttled && !state.hangs)
                        .map(|(&rank, _)| rank),
                );
            }
            JobAction::RunExecutor(_) | JobAction::ToExecutor(_) | JobAction::RetireExecutor => {
                unreachable!("these ranks are no executor")
            }
            JobAction::Stdin(bytes) => {
                let number =
                    if bytes.is_empty() { job.plan.stdin_chunks } else { number_of(&bytes) };
                assert!(
                    !bytes.is_empty() || number == job.stdin_chunks,
                    "whole work: input that was cut off is passed on as its end"
                );
                assert!(
                    number == job.stdin_chunks && !job.stdin_ended,
                    "stdin: a duplicate or a hole"
                );
                (job.stdin_chunks, job.stdin_ended) = (number + 1, bytes.is_empty());
                let readers = Vec::from_iter(job.ranks.keys().copied());
                self.truth.observe_stdin(id, &readers, number + u64::from(!bytes.is_empty()));
                self.tell_job(pid, id, JobInput::StdinConsumed);
            }
            JobAction::Pmi { rank, reply: pmi::PmiReply::Barrier } => {
                let (size, Some(state)) = (job.size, job.ranks.get_mut(&rank)) else {
                    return;
                };
                assert!(std::mem::take(&mut state.in_barrier), "barriers: released twice");
                let key = key(state.barriers, (rank + 1) % size);
                self.tell_job(
                    pid,
                    id,
                    JobInput::Pmi { rank, request: pmi::PmiRequest::Get { key } },
                );
            }
            JobAction::Pmi { reply, .. } => {
                assert_ne!(reply, pmi::PmiReply::Get(None), "barriers: a put is missing")
            }
            JobAction::Pmix(_) | JobAction::Go(_) | JobAction::Resize(_) => {}
            JobAction::BeginGrace(_) => unreachable!("no Slurm signals these ranks"),
            JobAction::Spawn { .. } | JobAction::GiveUpFetch | JobAction::WatchStdin => {
                unreachable!("it was served above")
            }
        }
    }

    pub(super) fn step_rank(&mut self, pid: Pid, id: AttemptId, rank: Rank) {
        let machine = self.processes[pid].machine;
        let Some(job) = self.job(pid, id) else { return };
        let Job { plan, throttled, stdin_ended, signals, .. } = &*job;
        let plan = plan.clone();
        let is_held = *throttled;
        let has_input = !*stdin_ended;
        let may_exit = *stdin_ended && *signals == plan.signals;
        let Some(state) = job.ranks.get_mut(&rank) else { return };
        let is_halfway = state.lines == plan.lines / 2;
        let is_bad = plan.is_bad(rank, job.attempt);
        let fails = is_halfway && (is_bad || plan.is_sick(machine, job.attempt));
        state.hangs = fails && is_bad && plan.hangs;
        job.lively.extend((!state.hangs && !state.in_barrier && !is_held).then_some(rank));
        if let Some(signal) = state.killed_by {
            // Some save a checkpoint and exit 0, which must not pass for the end of their work.
            let is_graceful = signal != Signal::KILL && rank.is_multiple_of(4);
            return self.exit_rank(
                pid,
                id,
                rank,
                if is_graceful { ExitStatus::Code(0) } else { ExitStatus::Signal(signal) },
            );
        } else if state.is_terminated {
            return self.exit_rank(pid, id, rank, ExitStatus::Signal(Signal::TERM));
        } else if plan.is_echo(rank, job.attempt) && state.lines == plan.lines / 4 {
            let exception = Some(Exception {
                message: "Connection closed by peer".into(),
                age: Duration::ZERO,
            });
            self.tell_job(
                pid,
                id,
                JobInput::ExitDetails {
                    rank,
                    details: ExitDetails { exception, ..ExitDetails::default() },
                },
            );
            return self.exit_rank(pid, id, rank, ExitStatus::Code(ECHO_CODE));
        } else if fails && !state.hangs {
            return self.exit_rank(pid, id, rank, ExitStatus::Code(1));
        } else if fails || state.in_barrier || is_held || (state.lines == plan.lines && !may_exit) {
            let waits_for_input = state.lines == plan.lines && has_input;
            if waits_for_input && self.daemon(pid).unwrap().watched.remove(&id) {
                self.tell_job(pid, id, JobInput::WaitsForStdin);
            }
            return self.schedule_rank(pid, id, rank, 500);
        } else if state.lines == plan.lines {
            self.truth.observe_completion(id, rank);
            return self.exit_rank(pid, id, rank, ExitStatus::Code(0));
        }
        let chunk =
            Chunk { rank, stream: Stream::Stdout, bytes: numbered(state.lines, plan.line_bytes) };
        state.lines += 1;
        if state.lines.is_multiple_of(plan.barrier_every) {
            (state.in_barrier, state.barriers) = (true, state.barriers + 1);
            let value = numbered(0, if state.barriers == 1 { plan.put_bytes } else { 0 });
            let put = pmi::PmiRequest::Put { key: key(state.barriers, rank), value };
            self.tell_job(pid, id, JobInput::Pmi { rank, request: put });
            self.tell_job(pid, id, JobInput::Pmi { rank, request: pmi::PmiRequest::Barrier });
        }
        self.tell_job(pid, id, JobInput::Output(chunk));
        self.schedule_rank(pid, id, rank, plan.pace);
    }

    fn exit_rank(&mut self, pid: Pid, id: AttemptId, rank: Rank, status: ExitStatus) {
        self.tell_job(pid, id, JobInput::OutputEnded(rank));
        self.tell_job(pid, id, JobInput::Exited { rank, status });
        let jobs = &mut self.daemon(pid).unwrap().jobs;
        let ranks = &mut jobs.get_mut(&id).unwrap().ranks;
        ranks.remove(&rank);
        if ranks.is_empty() {
            let span = jobs.remove(&id).unwrap().span;
            self.truth.observe_sweep(id, span, pid);
            self.fetch_and_finish(pid, id);
        }
    }
}
