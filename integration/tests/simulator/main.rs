//! The simulator, at a size that suits every test run. `examples/simulate.rs` runs more.

mod stored;
mod tasks;

use rlaunch_integration::simulator::Situation::{HeadDiesTwiceJustAfterCut, TwoDaemonsOnOneHost};
use rlaunch_integration::simulator::{Scenario, Summary, run};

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
    assert!(summaries.iter().any(|run| run.cordons > 0 && run.jobs_failed == 0));
    assert!(summaries.iter().any(|run| run.resizes > 1));
    assert!(summaries.iter().any(|run| run.hosts_fenced > 0));
    let has_moved = |run: &Summary| run.links[1..].iter().all(|&links| links > 0);
    assert!(summaries.iter().any(|run| has_moved(run) && run.rejoins > 0 && run.hosts_lost == 0));
}

#[test]
fn every_promise_holds_through_changes_of_leader() {
    let summaries = Vec::from_iter((0..100).map(|seed| run(Scenario::with_several_heads(seed))));
    assert!(summaries.iter().any(|run| run.leaders_changed > 2 && run.hosts_lost == 0));
    assert!(
        summaries
            .iter()
            .any(|run| run.heads_killed > 1 && run.restarts > 0 && run.jobs_failed == 0)
    );
    assert!(summaries.iter().filter(|run| run.has_lost_majority).count() < 20);
    assert_eq!(run(Scenario::with_several_heads(0)), summaries[0]);
}

#[test]
fn a_job_that_succeeds_is_whole_though_its_front_end_is_elsewhere_and_loses_its_line() {
    let summaries = Vec::from_iter((0..200).map(|seed| run(Scenario::remote(seed))));
    assert!(summaries.iter().filter(|run| run.jobs_kept > 0).count() > 40);
    assert!(summaries.iter().any(|run| run.jobs_kept > 0 && run.leaders_changed > 1));
    assert!(summaries.iter().any(|run| run.redials > 1 && run.tasks_succeeded == 198));
    assert!(summaries.iter().any(|run| run.front_ends_lost > 0));
    assert!(summaries.iter().any(|run| run.jobs_fetched > 0 && run.hosts_lost > 0));
    assert_eq!(run(Scenario::remote(0)), summaries[0]);
}

#[test]
fn a_remote_front_end_keeps_its_job_when_its_output_or_its_first_call_is_held_up() {
    for scenario in [Scenario::unseen_end, Scenario::overtaken_call] {
        for seed in 0..20 {
            let summary = run(scenario(seed));
            assert_eq!((summary.jobs_kept, summary.front_ends_lost), (1, 0), "{seed}");
        }
    }
}

#[test]
fn a_front_end_that_returns_to_a_detached_job_does_not_succeed() {
    for seed in 0..10 {
        let summary = run(Scenario::late_return(seed));
        assert_eq!((summary.jobs_succeeded, summary.redials), (1, 1), "{seed}");
        assert_eq!((summary.jobs_kept, summary.front_ends_lost), (0, 1), "{seed}");
    }
}

#[test]
fn a_job_fails_if_a_lost_host_takes_the_output_or_the_files_of_a_finished_rank() {
    for scenario in [Scenario::undelivered_output, Scenario::unfetched_files] {
        for seed in 0..10 {
            let summary = run(scenario(seed));
            assert_eq!((summary.exit_codes, summary.restarts), (vec![125], 0), "{seed}");
        }
    }
}

#[test]
fn no_task_is_lost_or_runs_twice_at_once_through_faults_and_a_resume() {
    for scenario in [Scenario::random, Scenario::with_several_heads] {
        let short = (0..40).map(|seed| run(scenario(seed).with_tasks(200)));
        assert!(short.filter(|run| run.tasks_succeeded == 198).count() > 20);
        let mut long = (0..).map(|seed| run(scenario(seed).with_tasks(5000))).take(30);
        assert!(long.any(|run| {
            run.tasks_succeeded == 4950
                && [run.lists_resumed, run.hosts_lost, run.heads_killed].iter().all(|&it| it > 0)
        }));
    }
}

#[test]
fn a_job_ends_though_its_front_end_and_the_head_die_before_anyone_hears_of_it() {
    let summaries = Vec::from_iter((0..100).map(|seed| run(Scenario::unheard_submission(seed))));
    assert!(summaries.iter().all(|run| run.jobs_succeeded <= 1 && run.jobs_failed == 0));
    assert!(summaries.iter().any(|run| run.jobs_succeeded == 1 && run.heads_killed == 1));
}

#[test]
fn a_signal_reaches_every_rank_though_the_head_dies_as_they_start() {
    assert!((0..500).all(|seed| run(Scenario::signal_at_the_start(seed)).jobs_succeeded == 1));
}

#[test]
fn a_large_barrier_gets_through_a_slow_link_that_is_cut_again_and_again() {
    for seed in 0..5 {
        let summary = run(Scenario::slow_barrier(seed));
        assert_eq!((summary.jobs_succeeded, summary.hosts_lost), (1, 0));
    }
}

#[test]
fn a_timeout_does_not_wait_for_a_slow_host_to_clean_up() {
    assert!((0..20).all(|seed| run(Scenario::slow_cleanup(seed)).hosts_lost == 0));
}

#[test]
fn a_timeout_does_not_take_a_prompt_reader_for_a_slow_one_under_several_heads() {
    for seed in 0..10 {
        let summary = run(Scenario::trickling_output(seed));
        assert_eq!((summary.exit_codes, summary.jobs_abandoned), (vec![124], 1), "{seed}");
    }
}

#[test]
fn a_firewall_that_refuses_packets_costs_no_host() {
    for seed in 0..20 {
        let summary = run(Scenario::lying_firewall(seed));
        assert_eq!((summary.jobs_succeeded, summary.hosts_lost, summary.heads_killed), (1, 0, 1));
    }
}

#[test]
fn a_job_leaves_a_sick_host_and_ends_well() {
    for seed in 0..30 {
        let summary = run(Scenario::sick_host(seed));
        assert_eq!(
            (summary.exit_codes, summary.restarts, summary.cordons),
            (vec![0], 2, 1),
            "{seed}"
        );
    }
}

#[test]
fn a_faulty_program_cordons_one_host_and_no_more() {
    for seed in 0..30 {
        let summary = run(Scenario::faulty_program(seed));
        assert_eq!((summary.exit_codes, summary.cordons), (vec![1], 1), "{seed}");
    }
}

#[test]
fn a_job_ends_with_the_cause_and_not_its_echo() {
    (0..50).for_each(|seed| assert_eq!(run(Scenario::early_echo(seed)).exit_codes, [1], "{seed}"));
}

#[test]
fn a_preemption_costs_one_restart() {
    for seed in 0..20 {
        let summary = run(Scenario::preemption(seed));
        assert_eq!((summary.exit_codes, summary.restarts), (vec![0], 2), "{seed}");
    }
}

#[test]
fn an_elastic_job_shrinks_when_a_host_is_fenced_and_grows_at_no_cost_when_it_returns() {
    for seed in 0..20 {
        let summary = run(Scenario::host_returns(seed));
        assert_eq!(
            (summary.exit_codes, summary.hosts_fenced, summary.resizes),
            (vec![0], 1, 2),
            "{seed}"
        );
    }
}

#[test]
fn no_host_is_fenced_while_the_head_is_cut_off_or_as_that_cut_heals() {
    (0..30)
        .for_each(|seed| assert_eq!(run(Scenario::isolated_head(seed)).exit_codes, [0], "{seed}"));
}

#[test]
fn a_pause_of_the_head_is_no_silence_of_a_job() {
    (0..20).for_each(|seed| assert_eq!(run(Scenario::paused_head(seed)).exit_codes, [0], "{seed}"));
}

#[test]
fn a_job_does_not_wait_for_room_past_its_timeout() {
    (0..20)
        .for_each(|seed| assert_eq!(run(Scenario::late_restart(seed)).exit_codes, [124], "{seed}"));
}

#[test]
fn two_daemons_on_one_host_do_not_fight_for_ever() {
    let summaries = Vec::from_iter((0..20).map(|seed| run(Scenario::stale_daemon(seed))));
    assert!(summaries.iter().all(|run| !run.exit_codes.is_empty()));
    assert!(summaries.iter().any(|run| run.situations.contains(&TwoDaemonsOnOneHost)));
}

#[test]
fn a_daemon_does_not_back_off_after_waiting_for_a_parent_that_died_while_answering() {
    let summaries = Vec::from_iter((0..20).map(|seed| run(Scenario::deaths_after_cut(seed))));
    assert!(summaries.iter().all(|run| run.hosts_lost == 0));
    assert!(summaries.iter().any(|run| run.situations.contains(&HeadDiesTwiceJustAfterCut)));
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
