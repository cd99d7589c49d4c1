//! Scenarios that aim at one weak spot each. Their seeds vary only the timing.

use std::time::Duration;

use super::scenario::{JobPlan, Scenario, Step};

fn at(millis: u64, step: Step) -> (Duration, Step) {
    (Duration::from_millis(millis), step)
}

fn job(ranks: u32) -> JobPlan {
    let hosts = (1..=ranks as usize).collect();
    JobPlan { ranks, hosts, lines: 20, barrier_every: u64::MAX, pace: 400, ..JobPlan::default() }
}

impl Scenario {
    /// Nothing in these may cost a host.
    fn of(seed: u64, hosts: usize, steps: Vec<(Duration, Step)>) -> Self {
        Self { seed, steps, ..Self::calm(hosts) }
    }

    /// The front end and the head die just as a job is submitted.
    pub fn unheard_submission(seed: u64) -> Self {
        let job = JobPlan { front_end_dies: Some(1), ..job(2) };
        Self::of(seed, 2, vec![at(0, Step::KillHead), at(0, Step::Submit(job))])
    }

    /// The head dies as it lets prepared hosts start, and the first output draws a signal.
    pub fn signal_at_the_start(seed: u64) -> Self {
        let job = JobPlan { pieces: 1, lines: 1, signals: 1, pace: 1, ..job(4) };
        let kills = (0..8).map(|turn| at(seed % 50 + turn * 50, Step::KillHead));
        Self::of(seed, 4, kills.chain([at(0, Step::Submit(job))]).collect())
    }

    /// Each host's share of a barrier's keys takes many link timeouts, and a link is cut meanwhile.
    pub fn slow_barrier(seed: u64) -> Self {
        let job = JobPlan { barrier_every: 20, put_bytes: 200_000, pace: 1, ..job(7) };
        let cuts = (1..20).flat_map(|turn| {
            let path = (None, Some(turn as usize % 2 + 1));
            [at(turn * 4000, Step::Reject(path)), at(turn * 4000 + 600, Step::Allow(path))]
        });
        let start = [at(0, Step::Throttle(0, 100_000)), at(0, Step::Submit(job))];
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
            at(0, Step::Submit(timed)),
            at(500 + seed * 25, Step::Submit(bulky)),
        ];
        Self::of(seed, 1, steps)
    }

    /// A new head has no agents, and a firewall refuses its packets for three seconds.
    pub fn lying_firewall(seed: u64) -> Self {
        let path = (None, Some(2));
        let steps = vec![
            at(0, Step::Submit(JobPlan { lines: 50, ..job(2) })),
            at(500, Step::KillHead),
            at(5000, Step::Reject(path)),
            at(8000, Step::Allow(path)),
        ];
        Self::of(seed, 2, steps)
    }
}
