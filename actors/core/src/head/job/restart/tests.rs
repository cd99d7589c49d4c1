use rlaunch_wire::job::{Signal, Stop};
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::{PartId, Position};

use super::rules::{Response, rule_on};
use super::*;
use crate::head::context::Context;
use crate::head::ledger::{Change, Culprit, Fate, Intent};
use crate::head::scheduler::Scheduler;
use crate::head::testing::{self, SECOND};

const DRAIN: FailureKind = FailureKind::Drain(Stop { signal: Signal::TERM, grace: SECOND });

fn respond(cx: &Context, part: PartId, kind: FailureKind) -> Response {
    let failure = RankFailure::of_rank(&cx.ledger, Culprit { part, rank: 0 }, kind, 1, "failed");
    rule_on(&cx.ledger, cx.now, &failure).unwrap().response
}

/// Rank 0 fails. Returns whether it is to run again.
fn fail(cx: &mut Context, restarts: &mut Restarts, part: PartId, kind: FailureKind) -> bool {
    let Response::RestartRanks(retry) = respond(cx, part, kind) else { return false };
    cx.ledger.change_job(part.job(), Change::Rerun(Culprit { part, rank: 0 }, retry));
    restarts.consider([0]);
    assert_eq!(advance(cx, restarts, part).0, [], "its last attempt may still run");
    cx.ledger.change_job(part.job(), Change::Fate(part, vec![0], Fate::Cleared));
    restarts.consider([0]);
    true
}

/// The parts that start, and what the rest waits for.
fn advance(
    cx: &mut Context,
    restarts: &mut Restarts,
    last: PartId,
) -> (Vec<PartId>, Result<Option<Wait>, String>) {
    let scheduler = Scheduler::new(cx);
    let (restarted, waiting) = restarts.advance(cx, scheduler.usage(), last.job());
    let Some(Restarted::Ranks(parts)) = restarted else { panic!("{restarted:?}") };
    (parts, waiting.map_err(|cause| cause.message))
}

#[test]
fn each_policy_has_its_response() {
    use FailureKind::{Abort, Exit, HostLost, Unstartable};
    for (policy, expected) in [
        (OnFailure::Abort, ["EndJob"; 4]),
        (OnFailure::Continue, ["GoOn", "GoOn", "GoOn", "EndJob"]),
        (OnFailure::RestartRank, ["RestartRanks", "RestartRanks", "GoOn", "EndJob"]),
        (OnFailure::RestartJob, ["RestartJob", "RestartJob", "EndJob", "RestartJob"]),
    ] {
        let mut cx = testing::running(1);
        let part = testing::start(&mut cx, testing::request(2, policy))[0];
        let responses = [Exit, HostLost { is_crash: true }, Unstartable, Abort]
            .map(|kind| format!("{:?}", respond(&cx, part, kind)));
        assert_eq!(responses.each_ref().map(|text| text.split('(').next().unwrap()), expected);
    }
}

#[test]
fn failures_spend_a_ranks_budget_and_drains_do_not() {
    let (mut cx, mut restarts) = (testing::running(1), Restarts::default());
    let mut part = testing::start(&mut cx, testing::request(2, OnFailure::RestartRank))[0];
    for kind in [FailureKind::Exit, DRAIN, FailureKind::Hang, DRAIN] {
        assert!(fail(&mut cx, &mut restarts, part, kind), "{kind:?}");
        part = advance(&mut cx, &mut restarts, part).0[0];
    }
    assert!(!fail(&mut cx, &mut restarts, part, FailureKind::Exit));
}

#[test]
fn a_rank_whose_host_is_cordoned_waits_for_room_elsewhere_but_not_for_ever() {
    for is_room_made in [true, false] {
        let (mut cx, mut restarts) = (testing::running(2), Restarts::default());
        let part = testing::start(&mut cx, testing::request(2, OnFailure::RestartRank))[0];
        let rival = testing::start(&mut cx, testing::request(2, OnFailure::Abort))[0];
        cx.ledger.change_host(Position(1), |host| host.intent = Intent::Cordon);
        fail(&mut cx, &mut restarts, part, FailureKind::Exit);
        assert!(advance(&mut cx, &mut restarts, part).1.unwrap().unwrap().is_crowded_out);
        if is_room_made {
            cx.ledger.change_job(rival.job(), Change::PartEnded(rival));
            assert_eq!(advance(&mut cx, &mut restarts, part).0[0].position, Position(2));
        } else {
            cx.now = cx.now + SECOND * 60;
            assert!(
                advance(&mut cx, &mut restarts, part)
                    .1
                    .unwrap_err()
                    .contains("no room to restart 1 rank")
            );
        }
    }
}
