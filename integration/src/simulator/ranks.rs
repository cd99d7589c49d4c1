//! Ranks that print numbered lines, meet in barriers, and read their input to its end.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use rlaunch_core::daemon::{Input, JobAction, JobInput};
use rlaunch_wire::job::{Chunk, ExitStatus, Signal, Stream};
use rlaunch_wire::{JobId, Rank, pmi};

use super::scenario::JobPlan;
use super::{Event, Pid, Work, World};

pub(super) struct Job {
    plan: JobPlan,
    pub ranks: BTreeMap<Rank, State>,
    throttled: bool,
    stdin_chunks: u64,
    stdin_ended: bool,
    signals: u32,
}

#[derive(Default)]
pub(super) struct State {
    lines: u64,
    barriers: u64,
    in_barrier: bool,
    killed_by: Option<Signal>,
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
    fn tell_job(&mut self, pid: Pid, job: JobId, input: JobInput) {
        let now = self.now + self.processes[pid].clock_ahead;
        self.daemon(pid).unwrap().core.handle(now, Input::Job(job, input));
    }

    fn job(&mut self, pid: Pid, job: JobId) -> Option<&mut Job> {
        self.daemon(pid)?.jobs.get_mut(&job)
    }

    fn schedule_rank(&mut self, pid: Pid, job: JobId, rank: Rank, pace: u64) {
        let delay = self.up_to(pace);
        self.schedule(delay, Event::In(pid, Work::Rank(job, rank)));
    }

    pub(super) fn perform_for_job(&mut self, pid: Pid, id: JobId, action: JobAction) {
        if let JobAction::Spawn(spec, share) = action {
            let plan = self.plan_of(&spec.launch);
            let ranks =
                BTreeMap::from_iter(share.ranks().map(|(rank, _)| (rank, State::default())));
            for &rank in ranks.keys() {
                self.ledger.observe_spawn(id, rank);
                self.schedule_rank(pid, id, rank, plan.pace);
            }
            let stdin_ended = plan.stdin_chunks == 0;
            let daemon = self.daemon(pid).unwrap();
            daemon.jobs.insert(
                id,
                Job { plan, ranks, throttled: false, stdin_chunks: 0, stdin_ended, signals: 0 },
            );
            daemon.jobs_run += 1;
            return self.tell_job(pid, id, JobInput::Started { warnings: Vec::new() });
        }
        let Some(job) = self.job(pid, id) else { return };
        match action {
            JobAction::Signal(signal) => {
                job.signals += 1;
                assert_eq!(u32::from(signal.0), job.signals, "signals: a duplicate or a hole");
            }
            // On odd ranks only SIGKILL has any effect.
            JobAction::Stop(signal) => {
                let hit = job
                    .ranks
                    .iter_mut()
                    .filter(|&(rank, _)| signal == Signal::KILL || rank % 2 == 0);
                let hit = Vec::from_iter(
                    hit.map(|(&rank, state)| (rank, state.killed_by.replace(signal))),
                );
                hit.into_iter().for_each(|(rank, _)| self.schedule_rank(pid, id, rank, 5));
            }
            JobAction::Throttle(throttled) => job.throttled = throttled,
            JobAction::Stdin(bytes) => {
                let number =
                    if bytes.is_empty() { job.plan.stdin_chunks } else { number_of(&bytes) };
                assert!(
                    number == job.stdin_chunks && !job.stdin_ended,
                    "stdin: a duplicate or a hole"
                );
                (job.stdin_chunks, job.stdin_ended) = (number + 1, bytes.is_empty());
                self.tell_job(pid, id, JobInput::StdinConsumed);
            }
            JobAction::Pmi(rank, pmi::Reply::Barrier) => {
                let (size, Some(state)) = (job.plan.ranks, job.ranks.get_mut(&rank)) else {
                    return;
                };
                assert!(std::mem::take(&mut state.in_barrier), "barriers: released twice");
                let key = key(state.barriers, (rank + 1) % size);
                self.tell_job(pid, id, JobInput::Pmi(rank, pmi::Request::Get { key }));
            }
            JobAction::Pmi(_, reply) => {
                assert_ne!(reply, pmi::Reply::Get(None), "barriers: a put is missing")
            }
            JobAction::Spawn(..) => unreachable!("it was served above"),
        }
    }

    pub(super) fn step_rank(&mut self, pid: Pid, id: JobId, rank: Rank) {
        let Some(job) = self.job(pid, id) else { return };
        let Job { plan, throttled, stdin_ended, signals, .. } = &*job;
        let (plan, is_held) = (plan.clone(), *throttled);
        let may_exit = *stdin_ended && *signals == plan.signals;
        let Some(state) = job.ranks.get_mut(&rank) else { return };
        if let Some(signal) = state.killed_by {
            return self.exit_rank(pid, id, rank, ExitStatus::Signal(signal));
        } else if state.in_barrier || is_held || (state.lines == plan.lines && !may_exit) {
            return self.schedule_rank(pid, id, rank, 500);
        } else if state.lines == plan.lines {
            return self.exit_rank(pid, id, rank, ExitStatus::Code(0));
        }
        let chunk =
            Chunk { rank, stream: Stream::Stdout, bytes: numbered(state.lines, plan.line_bytes) };
        state.lines += 1;
        if state.lines.is_multiple_of(plan.barrier_every) {
            (state.in_barrier, state.barriers) = (true, state.barriers + 1);
            let put = pmi::Request::Put { key: key(state.barriers, rank), value: "v".into() };
            self.tell_job(pid, id, JobInput::Pmi(rank, put));
            self.tell_job(pid, id, JobInput::Pmi(rank, pmi::Request::Barrier));
        }
        self.tell_job(pid, id, JobInput::Output(chunk));
        self.schedule_rank(pid, id, rank, plan.pace);
    }

    fn exit_rank(&mut self, pid: Pid, id: JobId, rank: Rank, status: ExitStatus) {
        self.ledger.observe_exit(id, rank, &status);
        self.tell_job(pid, id, JobInput::Exited(rank, status));
        let jobs = &mut self.daemon(pid).unwrap().jobs;
        let ranks = &mut jobs.get_mut(&id).unwrap().ranks;
        ranks.remove(&rank);
        if ranks.is_empty() {
            jobs.remove(&id);
            self.tell_job(pid, id, JobInput::Finished);
        }
    }
}
