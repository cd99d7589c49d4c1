//! Runs that once broke a promise, from `fixtures/scenarios/`. `simulate store` makes such a file.

use rlaunch_integration::simulator::Situation::{self, *};
use rlaunch_integration::simulator::{Scenario, Summary, run};

/// Enough that a situation which arises in a third of the runs is all but sure to be seen.
const TIMINGS: u64 = 30;

/// The scenario's runs, first with its own delays and then with others.
fn runs_of(name: &str) -> impl Iterator<Item = Summary> {
    let scenario = Scenario::stored(name);
    (0..TIMINGS).map(move |timing| run(scenario.clone().with_timing(timing)))
}

/// The first of its runs in which the situation arises.
fn replay(name: &str, situation: Situation) -> Summary {
    let summary = runs_of(name).find(|run| run.situations.contains(&situation));
    summary.unwrap_or_else(|| panic!("{name}: {situation:?} no longer arises"))
}

/// For a scenario whose faults may kill too many heads, as their timing has it.
fn assert_survives(name: &str, situation: Situation) {
    let survives = |run: Summary| run.situations.contains(&situation) && !run.has_lost_majority;
    assert!(runs_of(name).any(survives), "{name}: no DVM has outlived {situation:?}");
}

/// For a scenario with short faults only.
fn assert_loses_nothing(name: &str, situation: Situation) {
    let summary = replay(name, situation);
    assert_eq!((summary.hosts_lost, summary.has_lost_majority), (0, false), "{name}");
}

#[test]
fn a_stored_scenario_runs_as_its_seed_did() {
    for seed in 0..12 {
        let scenario = Scenario::remote(seed);
        let stored = Scenario::from_json(&scenario.to_json()).unwrap();
        assert_eq!(run(stored), run(scenario), "{seed}");
    }
}

/// A head's host is drained just after the last leader was suspended, with no host to spare.
#[test]
fn a_retiring_head_keeps_its_vote_until_a_silent_one_is_removed() {
    assert_loses_nothing("retiring-head-beside-silent-one", HeadLeavesBesideSuspendedLeader);
}

#[test]
fn neither_a_deposed_leader_nor_a_lagging_follower_leads_daemons_astray() {
    assert_loses_nothing("deposed-leader-probes", DeposedLeaderWakes);
    assert_survives("lagging-follower-hints", HeadIsCutOffWithDaemons);
}

#[test]
fn a_head_that_is_about_to_leave_does_not_count_as_a_copy() {
    assert_loses_nothing("retiring-head-is-no-copy", FaultIsDueAsHeadIsReplaced);
}

#[test]
fn a_drain_ends_though_a_dismissed_head_is_elected_and_is_the_last() {
    assert_survives("dismissed-head-is-the-last", LeavingHeadIsElected);
}

/// In turn: the others have yet to learn of its removal, it has had SIGTERM, and nobody can replace it.
#[test]
fn a_head_that_leaves_while_the_leader_is_suspended_leaves_a_majority() {
    assert_loses_nothing("removal-not-yet-known", FaultIsDueAsHeadIsReplaced);
    assert_loses_nothing("sigterm-beside-suspended-leader", FaultIsDueAsHeadIsReplaced);
    assert_loses_nothing("irreplaceable-head-leaves", HeadLeavesBesideSuspendedLeader);
}

#[test]
fn a_head_that_lags_behind_a_slow_link_is_not_flooded_with_snapshots() {
    assert_survives("head-lags-behind-slow-link", HeadJoinsThroughSlowLink);
}

#[test]
fn a_deposed_leader_that_wakes_displaces_no_head_of_its_successors() {
    assert_loses_nothing("deposed-leader-recruits", DeposedLeaderWakes);
}

#[test]
fn a_deposed_leaders_writer_cuts_off_nothing_that_its_successor_has_written() {
    assert_loses_nothing("deposed-writer-wakes", DeposedWriterWakes);
    assert_loses_nothing("suspended-leader-is-replaced", FaultIsDueAsHeadIsReplaced);
}

#[test]
fn rare_changes_among_the_heads_come_to_rest() {
    assert_survives("daemon-knows-only-followers", FaultIsDueAsHeadIsReplaced);
    assert_loses_nothing("last-two-heads-drained", TwoHeadsAreDrained);
    assert_loses_nothing("head-elected-as-it-is-drained", LeavingHeadIsElected);
    assert_survives("head-elected-as-it-is-removed", LeavingHeadIsElected);
}

/// What the cut has held up arrives at once, and the head dies just after.
#[test]
fn a_daemon_keeps_its_last_output_until_the_front_end_has_had_time_to_take_it() {
    assert!(replay("head-dies-after-cut", HeadDiesJustAfterCut).jobs_succeeded > 0);
}

#[test]
fn no_host_is_lost_when_the_head_dies_as_hosts_attach_after_a_cut() {
    assert_loses_nothing("head-dies-as-hosts-attach", HeadDiesJustAfterCut);
}

/// A remote front end acknowledges a loud job's output, through a daemon that runs none of its ranks.
#[test]
fn a_daemon_does_not_pile_up_a_remote_front_ends_acknowledgements() {
    let summaries = Vec::from_iter(runs_of("remote-acknowledgements").take(8));
    assert!(summaries.iter().any(|run| run.redials > 0));
}

/// A new leader times a job out while its output trickles up a chain of hosts, and messages are slow.
#[test]
fn a_timed_out_job_ends_in_time_after_a_change_of_leader() {
    let summaries = Vec::from_iter(runs_of("timeout-after-change-of-leader").take(8));
    assert!(summaries.iter().any(|run| run.situations.contains(&JobIsAbandonedByLaterLeader)));
}

/// Both hosts are drained just as their agents die, behind a firewall, so their daemons stay and take calls.
#[test]
fn a_front_end_gives_up_if_only_drained_hosts_answer_it() {
    assert!(runs_of("only-drained-hosts-answer").any(|run| run.front_ends_lost > 0));
}

/// The leader's link is slow, and a remote front end's output queues on it for longer than a pulse may take.
#[test]
fn a_front_end_does_not_call_again_and_again_while_its_output_is_on_the_way() {
    let summary = run(Scenario::stored("pulses-behind-output"));
    assert!(summary.redials < 30, "{summary:?}");
}

/// Pulses take longer to come than a front end first waits for them, and each new call adds to the queue.
#[test]
fn a_front_ends_calls_do_not_keep_a_slow_link_full() {
    for summary in runs_of("calls-fill-slow-link").take(3) {
        assert!(summary.redials < 30, "{summary:?}");
    }
}

/// The leader's slow link has six seconds of entries to send, which is nearly a lease.
#[test]
fn a_leader_that_dies_with_a_backlog_is_replaced_before_any_lease_ends() {
    let summary = run(Scenario::stored("leader-dies-with-a-backlog"));
    assert!(summary.heads_killed > 0 && summary.hosts_lost == 0, "{summary:?}");
}

/// Two hung ranks are to restart when a third ends the job, and another job waits for their slots.
#[test]
fn a_rank_whose_restart_is_called_off_keeps_its_slot_until_it_has_died() {
    let summary = runs_of("restart-is-called-off").next().unwrap();
    assert!(summary.restarts > 0 && summary.jobs_failed > 0, "{summary:?}");
}

/// The daemon has missed the order to leave, and takes calls until its lease ends.
#[test]
fn a_front_end_that_a_drained_hosts_daemon_turns_away_calls_again() {
    let summary = run(Scenario::stored("drained-daemon-takes-call"));
    assert!(summary.jobs_kept > 0 && summary.front_ends_lost == 0, "{summary:?}");
}

/// A host is out of reach as the list ends. The files of its tasks have come already.
#[test]
fn a_list_that_ends_without_a_host_lacks_no_file() {
    let mut runs = runs_of("list-ends-without-a-host");
    assert!(runs.any(|run| run.jobs_abandoned > 0 && run.lists_finished > 0));
}

#[test]
fn a_deposed_leaders_writer_that_wakes_after_the_jobs_end_changes_no_line() {
    replay("deposed-writer-wakes-after-end", DeposedLeaderWakes);
}
