use rlaunch_wire::job::{ExitStatus, Signal, StartError, Stop};
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::{PartId, Position};

use super::rules::{Response, rule_on};
use super::*;
use crate::cause::{Exit, Fault, Hang, HangLimit, Silent};
use crate::head::ledger::{Fate, Intent, PartChange};
use crate::head::scheduler::Scheduler;
use crate::head::testing::{self, SECOND};
use crate::head::{EvictionCause, HostLoss};

const CRASH: HostLoss = HostLoss::Crashed { how: None };
const EXIT: Fault = Fault::Exit(Exit {
    status: ExitStatus::Code(1),
    exception: None,
    was_stopped: false,
    is_out_of_memory: false,
});
const HANG: Fault = Fault::Hang(Hang {
    limit: HangLimit::WholeJob(SECOND),
    silent: Silent::WholeJob,
    finding: None,
});
const DRAIN: Fault = Fault::Drain {
    stop: Stop { signal: Signal::TERM, grace: SECOND },
    cause: EvictionCause::Deadline,
};

fn respond(cx: &Context, part: PartId, fault: Fault) -> Response {
    let incident = Incident::of_rank(&cx.ledger, Culprit { part, rank: 0 }, fault);
    rule_on(&cx.ledger.jobs[part.job()], cx.now, &incident).response
}

/// Rank 0 fails. Returns whether it is to run again.
fn fail(cx: &mut Context, schedule: &mut Schedule, part: PartId, fault: Fault) -> bool {
    let Response::RestartRanks(retry) = respond(cx, part, fault) else { return false };
    let culprit = Culprit { part, rank: 0 };
    cx.ledger.change_job(part.job(), Change::RerunOrdered { culprit, retry });
    schedule.consider([0]);
    assert_eq!(advance(cx, schedule, part).0, [], "its last attempt may still run");

    let cleared = PartChange::RanksLeft { ranks: vec![0], fate: Fate::Cleared };
    cx.ledger.change_job(part.job(), Change::Part(part, cleared));
    schedule.consider([0]);
    true
}

/// The parts that start, and what becomes of the rest.
fn advance(
    cx: &mut Context,
    schedule: &mut Schedule,
    last: PartId,
) -> (Vec<PartId>, Option<Pending>) {
    let scheduler = Scheduler::new(cx);
    let Progress { restarted, pending } = schedule.advance(cx, scheduler.usage(), last.job());
    let Restarted::Ranks(parts) = restarted else { panic!("{restarted:?}") };
    (parts, pending)
}

#[test]
fn each_policy_has_its_response() {
    for (policy, expected) in [
        (OnFailure::Abort, ["EndJob"; 4]),
        (OnFailure::Continue, ["GoOn", "GoOn", "GoOn", "EndJob"]),
        (OnFailure::RestartRank, ["RestartRanks", "RestartRanks", "GoOn", "EndJob"]),
        (OnFailure::RestartJob, ["RestartJob", "RestartJob", "EndJob", "RestartJob"]),
    ] {
        let mut cx = testing::running(1);
        let part = testing::start(&mut cx, testing::request(2, policy))[0];
        let faults = [
            EXIT,
            Fault::HostLost { loss: CRASH, ranks: 2, log: None },
            Fault::Unstartable(StartError::lasting(1, "failed".into())),
            Fault::Abort { code: 1 },
        ];
        let responses = faults.map(|fault| format!("{:?}", respond(&cx, part, fault)));
        assert_eq!(responses.each_ref().map(|text| text.split('(').next().unwrap()), expected);
    }
}

#[test]
fn a_job_whose_time_is_up_does_not_restart() {
    let mut cx = testing::running(1);
    let part = testing::start(&mut cx, testing::request(2, OnFailure::RestartJob))[0];
    cx.ledger.change_job(part.job(), Change::Phase(Transition::DeadlineSet(cx.now + SECOND)));
    let host_loss = Fault::HostLost { loss: CRASH, ranks: 2, log: None };
    assert_eq!(respond(&cx, part, host_loss), Response::TimeOut);
}

#[test]
fn failures_spend_a_ranks_budget_and_drains_do_not() {
    let mut cx = testing::running(1);
    let mut schedule = Schedule::default();
    let mut part = testing::start(&mut cx, testing::request(2, OnFailure::RestartRank))[0];
    for fault in [EXIT, DRAIN, HANG, DRAIN] {
        assert!(fail(&mut cx, &mut schedule, part, fault.clone()), "{fault:?}");
        part = advance(&mut cx, &mut schedule, part).0[0];
    }
    assert!(!fail(&mut cx, &mut schedule, part, EXIT));
}

#[test]
fn a_rank_whose_host_is_cordoned_waits_for_room_elsewhere_but_not_for_ever() {
    for is_room_made in [true, false] {
        let mut cx = testing::running(2);
        let mut schedule = Schedule::default();
        let part = testing::start(&mut cx, testing::request(2, OnFailure::RestartRank))[0];
        let rival = testing::start(&mut cx, testing::request(2, OnFailure::Abort))[0];
        cx.ledger.change_host(Position(1), |host| host.intent = Intent::Cordon);
        fail(&mut cx, &mut schedule, part, EXIT);
        let (_, pending) = advance(&mut cx, &mut schedule, part);
        assert!(matches!(pending, Some(Pending::Waiting { wait: RoomWait::ForOtherJobs, .. })));

        if is_room_made {
            cx.ledger.change_job(rival.job(), Change::PartEnded(rival));
            assert_eq!(advance(&mut cx, &mut schedule, part).0[0].position, Position(2));
        } else {
            cx.now = cx.now + SECOND * 60;
            let (_, pending) = advance(&mut cx, &mut schedule, part);
            let Some(Pending::Hopeless(reason)) = pending else { panic!("{pending:?}") };
            assert!(wording::verdicts::describe(&reason).contains("no room to restart 1 rank"));
        }
    }
}
