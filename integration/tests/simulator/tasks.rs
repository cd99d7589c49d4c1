//! Task lists with sizes, options and files. Each run checks every promise in `simulator/tasks/`.

use rlaunch_integration::simulator::Situation::{FrontEndIsLostInMidList, ListHasGivenSlotsBack};
use rlaunch_integration::simulator::{Scenario, run, weigh_tasks};

#[test]
fn every_result_of_a_campaign_is_here_once_though_hosts_and_front_ends_are_killed() {
    for seed in 0..4 {
        let summary = run(Scenario::campaign(seed));
        assert_eq!((summary.tasks_succeeded, summary.lists_finished), (2000, 1), "{seed}");

        assert!(summary.situations.contains(&FrontEndIsLostInMidList), "{seed}: {summary:?}");
        assert!(summary.lists_resumed > 1, "{seed}: {summary:?}");
        assert!(summary.hosts_lost > 1 && summary.tasks_cut_short > 1, "{seed}: {summary:?}");
    }
}

#[test]
fn every_promise_holds_for_lists_with_any_options() {
    let summaries = Vec::from_iter((0..100).map(|seed| run(Scenario::tasks(seed))));
    assert!(summaries.iter().filter(|run| run.lists_finished > 0).count() > 60);
    assert!(summaries.iter().any(|run| run.lists_finished == 2 && run.jobs_succeeded > 0));
    assert!(summaries.iter().any(|run| run.lists_resumed > 1 && run.tasks_cut_short > 0));
    assert_eq!(run(Scenario::tasks(0)), summaries[0]);
}

#[test]
fn two_lists_with_wide_tasks_do_not_block_each_other() {
    for seed in 0..10 {
        let summary = run(Scenario::rival_lists(seed));
        assert_eq!((summary.tasks_succeeded, summary.lists_finished), (120, 2), "{seed}");
    }
}

#[test]
fn a_list_gives_its_slots_back_while_its_last_tasks_run() {
    for seed in 0..5 {
        let summary = run(Scenario::long_tail(seed));
        assert!(summary.situations.contains(&ListHasGivenSlotsBack), "{seed}");
    }
}

#[test]
fn a_slow_task_of_another_size_keeps_no_task_from_the_room_beside_it() {
    for seed in 0..12 {
        assert_eq!(run(Scenario::large_opener(seed)).tasks_succeeded, 30, "{seed}");
    }
}

#[test]
fn an_executor_that_retires_by_itself_is_granted_no_more_room() {
    for seed in 0..10 {
        assert_eq!(run(Scenario::broken_executor(seed)).tasks_succeeded, 20, "{seed}");
    }
}

#[test]
fn a_list_uses_an_unfit_host_once_it_is_uncordoned() {
    for seed in 0..5 {
        let summary = run(Scenario::repaired_host(seed));
        assert_eq!((summary.cordons, summary.tasks_succeeded), (1, 10), "{seed}");
    }
}

/// Some of them ignore SIGTERM, and some answer it by exiting with 0.
#[test]
fn tasks_that_a_drain_stops_run_again_once_they_are_gone_and_lose_no_try() {
    for timing in 0..5 {
        let summary = run(Scenario::stored("tasks-are-evicted").with_timing(timing));
        assert_eq!(summary.tasks_succeeded, 30, "{timing}");
    }
}

#[test]
fn short_tasks_share_the_heads_messages() {
    let traffic = weigh_tasks(4, 12_000);
    assert!(traffic.messages < 12_000 / 4, "{traffic:?}");
}
