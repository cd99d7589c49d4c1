//! Scenarios whose front ends live on other hosts. They are drawn from a generator of their own, so a seed's
//! other choices are those that it makes in [`Scenario::mixed`].

use std::time::Duration;

use fastrand::Rng;

use super::lines::Route;
use super::scenario::{Scenario, Step, longest_short_fault};

/// Tells this generator from the others that a seed has.
const SALT: u64 = 0x6c69_6e65;

impl Scenario {
    pub fn remote(seed: u64) -> Self {
        Self::mixed(seed).with_remote_front_ends()
    }

    /// Most front ends call through a daemon, and those that log in to do so lose their sessions. Some jobs
    /// fetch files.
    pub(super) fn with_remote_front_ends(self) -> Self {
        let mut scenario = self;
        let mut rng = Rng::with_seed(scenario.seed ^ SALT);
        scenario.settings.takes_remote_calls = true;
        let mut last_submit = Duration::ZERO;
        for (at, step) in &mut scenario.steps {
            let Step::Submit(plan) = step else { continue };
            last_submit = last_submit.max(*at);
            let host = rng.usize(1..=scenario.hosts);
            plan.route = match rng.u8(..5) {
                0 => Route::Direct,
                1 => Route::OnHost(host),
                2 | 3 => Route::Via(host),
                _ => Route::ViaAnyHost,
            };
            if plan.tasks.is_none() && rng.u8(..3) == 0 {
                plan.file_chunks = rng.u64(1..20);
                // The simulator's hosts prepare only for a job that preloads.
                plan.pieces = plan.pieces.max(1);
            }
            // Its ranks would wait for ever for the signals of a front end that has given up.
            if plan.route != Route::Direct {
                plan.signals = 0;
            }
        }
        let policy = &scenario.settings.policy;
        // Short faults that overlap make one longer fault, so all share one window.
        let window = if scenario.gentle { longest_short_fault(policy) } else { policy.lease * 4 };
        let onset = last_submit.mul_f32(rng.f32());
        for _ in 0..rng.u8(1..=4) {
            let begin = window.mul_f32(rng.f32().powi(3));
            let lasting = (window - begin).mul_f32(rng.f32().powi(2));
            scenario.steps.push((onset + begin, Step::EndSessions(lasting)));
        }
        scenario
    }
}
