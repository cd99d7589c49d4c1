//! Scenarios that aim at one weak spot each. Their seeds vary only the timing.

use std::time::Duration;

use rlaunch_core::head::Mode;
use rlaunch_wire::policy::{OnFailure, Recovery, Tries};

use super::MachineId;
use super::lines::Route;
use super::scenario::{Fence, JobPlan, Scenario, Step};

fn at(millis: u64, step: Step) -> (Duration, Step) {
    (Duration::from_millis(millis), step)
}

fn submit(job: JobPlan) -> Step {
    Step::Submit(job.into())
}

fn job(ranks: u32) -> JobPlan {
    let hosts = (1..=ranks as usize).collect();
    JobPlan { ranks, hosts, lines: 20, pace: 400, ..JobPlan::default() }
}

/// On any hosts, one rank on each.
fn restarting_job(ranks: u32, restarts: u32) -> JobPlan {
    let recovery = Recovery {
        on_failure: OnFailure::RestartJob,
        max_restarts: Tries::Limited(restarts),
        window: Duration::from_secs(3600),
        timeout: Duration::from_secs(3600),
        host_failures: 2,
        grow_delay: Duration::from_secs(5),
        ..Recovery::default()
    };
    JobPlan { recovery, min_hosts: Some(ranks), hosts: Vec::new(), ..job(ranks) }
}

fn job_that_outlives_hosts() -> JobPlan {
    let recovery = Recovery { on_failure: OnFailure::RestartRank, ..restarting_job(2, 1).recovery };
    JobPlan { recovery, ..job(2) }
}

/// Nothing reaches the machine or leaves it between these times.
fn cut_off(machine: MachineId, from_millis: u64, until_millis: u64) -> Vec<(Duration, Step)> {
    let mut steps = Vec::new();
    for path in [(Some(machine), None), (None, Some(machine))] {
        steps.push(at(from_millis, Step::Block(path)));
        steps.push(at(until_millis, Step::Unblock(path)));
    }
    steps
}

impl Scenario {
    /// Nothing in these may cost a host.
    fn of(seed: u64, hosts: usize, steps: Vec<(Duration, Step)>) -> Self {
        Self { seed, steps, ..Self::calm(hosts) }
    }

    /// The front end and the head die just as a job is submitted.
    pub fn unheard_submission(seed: u64) -> Self {
        let job = JobPlan { front_end_dies: Some(1), ..job(2) };
        Self::of(seed, 2, vec![at(0, Step::KillHead), at(0, submit(job))])
    }

    /// The head dies as it lets prepared hosts start, and the first output draws a signal.
    pub fn signal_at_the_start(seed: u64) -> Self {
        let job = JobPlan { pieces: 1, lines: 1, signals: 1, pace: 1, ..job(4) };
        let kills = (0..8).map(|turn| at(seed % 50 + turn * 50, Step::KillHead));
        Self::of(seed, 4, kills.chain([at(0, submit(job))]).collect())
    }

    /// Each host's share of a barrier's keys takes many link timeouts, and a link is cut meanwhile.
    pub fn slow_barrier(seed: u64) -> Self {
        let job = JobPlan { barrier_every: 20, put_bytes: 200_000, pace: 1, ..job(7) };
        let cuts = (1..20).flat_map(|turn| {
            let path = (None, Some(turn as usize % 2 + 1));
            [at(turn * 4000, Step::Reject(path)), at(turn * 4000 + 600, Step::Allow(path))]
        });
        let start = [at(0, Step::Throttle(0, 100_000)), at(0, submit(job))];
        Self::of(seed, 7, start.into_iter().chain(cuts).collect())
    }

    /// A job with a timeout has ended, and word that its files are gone waits behind another's barrier.
    pub fn slow_cleanup(seed: u64) -> Self {
        let timed = JobPlan {
            pieces: 1,
            lines: 1,
            pace: 1,
            timeout: Some(Duration::from_secs(3)),
            ..job(1)
        };
        let bulky = JobPlan { lines: 1, barrier_every: 1, put_bytes: 400_000, pace: 1, ..job(1) };
        let steps = vec![
            at(0, Step::Throttle(1, 20_000)),
            at(0, Step::Delay(100)),
            at(0, submit(timed)),
            at(500 + seed * 25, submit(bulky)),
        ];
        Self::of(seed, 1, steps)
    }

    /// Every rank on host2 fails, and there is a spare.
    pub fn sick_host(seed: u64) -> Self {
        let job = JobPlan { sick_host: Some(2), ..restarting_job(3, 2) };
        Self::of(seed, 4, vec![at(0, submit(job)), at(seed * 200, Step::KillHead)])
    }

    /// A rank fails wherever it runs, in a DVM with many hosts to spare.
    pub fn faulty_program(seed: u64) -> Self {
        let job = JobPlan { bad_attempts: 20, ..restarting_job(3, 10) };
        Self::of(seed, 12, vec![at(0, submit(job)), at(seed * 200, Step::KillHead)])
    }

    /// A rank's echo comes before the failure that caused it.
    pub fn early_echo(seed: u64) -> Self {
        let job = JobPlan { bad_attempts: 1, echoes: true, ..job(3) };
        Self::of(seed, 3, vec![at(0, submit(job)), at(seed * 100, Step::KillHead)])
    }

    /// A host's ranks get SIGTERM, and its power goes a second or two later. One restart is allowed.
    pub fn preemption(seed: u64) -> Self {
        let steps = vec![
            at(0, submit(JobPlan { lines: 50, ..restarting_job(1, 1) })),
            at(1000, Step::Terminate(1)),
            at(2000 + seed * 50, Step::PowerOff(1)),
            at(60_000, Step::PowerOn(1)),
        ];
        Self { gentle: false, ..Self::of(seed, 2, steps) }
    }

    /// An elastic job with one restart loses a host, which is fenced and comes back.
    pub fn host_returns(seed: u64) -> Self {
        let job = JobPlan { min_hosts: Some(2), lines: 200, ..restarting_job(4, 1) };
        let steps =
            vec![at(0, submit(job)), at(1000, Step::PowerOff(2)), at(12_000, Step::PowerOn(2))];
        let mut scenario = Self { gentle: false, ..Self::of(seed, 4, steps) };
        scenario.settings.fence.push("fence".into());
        scenario
    }

    /// The head is cut off for less than the lease, and has a command that would cut hosts' power.
    pub fn isolated_head(seed: u64) -> Self {
        let mut steps = vec![at(0, submit(JobPlan { lines: 100, ..job(8) }))];
        for path in [(Some(0), None), (None, Some(0))] {
            steps.extend([at(1000, Step::Block(path)), at(6000 + seed * 500, Step::Unblock(path))]);
        }
        let mut scenario = Self { fence: Fence::CutsPower, ..Self::of(seed, 8, steps) };
        scenario.settings.fence.push("fence".into());
        scenario
    }

    /// A job with a silence timeout runs on, and may end, while the head is stopped.
    pub fn paused_head(seed: u64) -> Self {
        let job = JobPlan { hangs: true, watches_silence: true, ..job(2) };
        let pause = Step::Pause(0, Duration::from_secs(10));
        Self::of(seed, 2, vec![at(0, submit(job)), at(500 + seed * 150, pause)])
    }

    /// A job's rank ends in time, and its only host is lost after the timeout with its output unread.
    pub fn late_restart(seed: u64) -> Self {
        let timeout = Some(Duration::from_secs(4));
        let job = JobPlan {
            lines: 1,
            pace: 1,
            reader_pace: 500_000,
            detached: true,
            timeout,
            ..restarting_job(1, 1)
        };
        let steps = vec![at(0, submit(job)), at(4500 + seed * 100, Step::KillDaemon(1))];
        let mut scenario = Self { gentle: false, ..Self::of(seed, 1, steps) };
        scenario.settings.policy.respawns = Tries::Limited(0);
        scenario
    }

    /// A new head has no agents, and a firewall refuses its packets for three seconds.
    pub fn lying_firewall(seed: u64) -> Self {
        let path = (None, Some(2));
        let steps = vec![
            at(0, submit(JobPlan { lines: 50, ..job(2) })),
            at(500, Step::KillHead),
            at(5000, Step::Reject(path)),
            at(8000, Step::Allow(path)),
        ];
        Self::of(seed, 2, steps)
    }

    /// After a cut the head dies twice in a row, while hosts attach to it.
    pub fn deaths_after_cut(seed: u64) -> Self {
        let mut steps = vec![at(0, submit(JobPlan { lines: 50, ..job(3) }))];
        steps.extend(cut_off(0, 1000, 3500));
        steps.extend([at(3500, Step::KillHead), at(4000 + seed * 25, Step::KillHead)]);
        let mut scenario = Self::of(seed, 3, steps);
        scenario.settings.policy.lease = Duration::from_secs(8);
        scenario
    }

    /// A host's agent is killed just after it has been run again, so the host gets a stale daemon
    /// beside its member. Both dial the head, whose slow link is busy with a barrier.
    pub fn stale_daemon(seed: u64) -> Self {
        let job = JobPlan { barrier_every: 5, put_bytes: 200_000, ..restarting_job(2, 5) };
        let steps = vec![
            at(0, Step::Throttle(0, 100_000)),
            at(0, submit(job)),
            // The agent must die before its daemon has joined, and slow messages leave time for that.
            at(900, Step::Delay(200)),
            at(1000, Step::KillEverything(1)),
            at(1300 + seed * 20, Step::KillAgent(1)),
        ];
        Self { gentle: false, ..Self::of(seed, 2, steps) }
    }

    /// A job times out with much of its output still behind a slow link. Its reader is prompt, but
    /// each chunk waits for a slow round trip between the heads.
    pub fn trickling_output(seed: u64) -> Self {
        let timeout = Some(Duration::from_secs(2));
        let job = JobPlan { lines: 1000, line_bytes: 2000, pace: 1, timeout, ..job(1) };
        let job = JobPlan { hosts: vec![3], ..job };
        let steps =
            vec![at(0, Step::Throttle(3, 20_000)), at(0, Step::Delay(200)), at(0, submit(job))];
        let mut scenario = Self::with_callers(seed, 3, steps);
        scenario.settings.mode = Mode::standing(3);
        scenario
    }

    /// Front ends may call through daemons, and faults may be long.
    fn with_callers(seed: u64, hosts: usize, steps: Vec<(Duration, Step)>) -> Self {
        let mut scenario = Self { gentle: false, ..Self::of(seed, hosts, steps) };
        scenario.settings.takes_remote_calls = true;
        scenario
    }

    /// A job ends while its output is held up on the way to the front end, whose ssh is then killed.
    pub fn unseen_end(seed: u64) -> Self {
        let job = JobPlan { route: Route::Via(2), ..job(1) };
        let mut steps = vec![at(0, submit(job)), at(9000, Step::EndSessions(Duration::ZERO))];
        steps.extend(cut_off(2, 2000, 12_000));
        Self::with_callers(seed, 2, steps)
    }

    /// A front end's first call may be held up, and reach the head after its second.
    pub fn overtaken_call(seed: u64) -> Self {
        let job = JobPlan { route: Route::ViaAnyHost, lines: 60, ..job(1) };
        let mut steps = vec![at(2500, submit(job)), at(3000, Step::EndSessions(Duration::ZERO))];
        steps.extend(cut_off(2, 2000, 6000));
        Self::with_callers(seed, 2, steps)
    }

    /// A front end logs in again just in time, but its host is cut off until the job has been detached.
    pub fn late_return(seed: u64) -> Self {
        let job = JobPlan { route: Route::Via(2), ..job(1) };
        let end_sessions = Step::EndSessions(Duration::from_secs(38));
        let mut steps = vec![at(0, submit(job)), at(2000, end_sessions)];
        steps.extend(cut_off(2, 38_000, 50_000));
        Self::with_callers(seed, 2, steps)
    }

    /// Under `restart-rank`, a host is lost with a finished rank's output, which waits for the front end.
    pub fn undelivered_output(seed: u64) -> Self {
        let job = JobPlan { route: Route::Via(3), ..job_that_outlives_hosts() };
        let steps = vec![
            at(0, submit(job)),
            at(2000, Step::EndSessions(Duration::from_secs(20))),
            at(12_000, Step::KillDaemon(1)),
        ];
        Self::with_callers(seed, 3, steps)
    }

    /// Under `restart-rank`, a host is lost while it sends back the files of a rank that has finished.
    pub fn unfetched_files(seed: u64) -> Self {
        let job = JobPlan { pieces: 1, file_chunks: 200, ..job_that_outlives_hosts() };
        Self::with_callers(seed, 2, vec![at(0, submit(job)), at(12_000, Step::KillDaemon(1))])
    }
}
