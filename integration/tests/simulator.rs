//! The simulator, at a size that suits every test run. `examples/simulate.rs` runs more.

use rlaunch_integration::simulator::{Scenario, run};

#[test]
fn every_promise_holds_under_random_faults() {
    let summaries = Vec::from_iter((0..500).map(|seed| run(Scenario::random(seed))));
    // The seeds must really cover both outcomes.
    assert!(summaries.iter().any(|run| run.jobs_failed > 0 && run.jobs_succeeded > 0));
    assert!(summaries.iter().any(|run| run.rewires > 0 && run.hosts_lost == 0));
    assert!(
        summaries
            .iter()
            .any(|run| run.restarts > 0 && run.heads_killed > 0 && run.jobs_failed == 0)
    );
}

#[test]
fn a_job_ends_though_its_front_end_and_the_head_die_before_anyone_hears_of_it() {
    let summary = run(Scenario::random(66_703));
    assert_eq!(summary.jobs_succeeded + summary.jobs_failed, 1);
}

#[test]
fn a_seed_replays_its_run() {
    for seed in 0..10 {
        assert_eq!(run(Scenario::random(seed)), run(Scenario::random(seed)));
    }
}

#[test]
fn a_job_survives_the_loss_of_a_tenth_of_the_other_hosts() {
    let summary = run(Scenario::decimation(1, 300));
    assert_eq!((summary.jobs_succeeded, summary.hosts_lost), (1, 30));
}
