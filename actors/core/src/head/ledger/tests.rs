use std::time::Duration;

use rlaunch_wire::PartId;
use rlaunch_wire::client::{Cause, EventKind};
use rlaunch_wire::policy::OnFailure;

use super::*;
use crate::Time;
use crate::head::context::Context;
use crate::head::testing::{self, SECOND};

#[test]
fn indexes_kept_record_by_record_are_those_that_a_snapshot_gives() {
    for seed in 0..200 {
        let (mut rng, mut cx) = (fastrand::Rng::with_seed(seed), testing::running(3));
        let id = testing::start(&mut cx, testing::request(5, OnFailure::RestartRank))[0].job();
        for _ in 0..30 {
            let (job, attempt) = (&cx.ledger.jobs[id], cx.ledger.jobs.next_attempt(id));
            let part = rng.choice(job.part_ids());
            let rank = part.and_then(|part| job.parts[&part].running().next());
            let rerun = rng.choice(job.reruns.values()).map(|rerun| rerun.share.clone());
            let changes = match (rng.u8(..4), part, rank, rerun) {
                (0, Some(part), ..) => vec![Change::PartEnded(part)],
                (1, _, _, Some(share)) => {
                    vec![Change::Reran(
                        PartId { attempt, position: Position(rng.u32(1..=3)) },
                        share,
                    )]
                }
                (_, Some(part), Some(rank), _) => {
                    let (cause, (due, grounds)) = (Cause::new(String::new()), Default::default());
                    let retry = Retry {
                        due,
                        charges: [due].into(),
                        earlier_charges: 9,
                        cause,
                        grounds,
                        omen: None,
                    };
                    vec![
                        Change::Rerun(Culprit { part, rank }, retry),
                        Change::Fate(part, vec![rank], Fate::Clearing),
                    ]
                }
                _ => Vec::new(),
            };
            changes.into_iter().for_each(|change| cx.ledger.change_job(id, change));
            let snapshot = Record::Snapshot(Box::new((*cx.ledger).clone()));
            assert_eq!(Ledger::replay([snapshot]), *cx.ledger, "seed {seed}");
        }
    }
}

#[test]
fn the_dvms_time_goes_on_whatever_clock_the_next_head_has() {
    let at = |seconds| Time::default() + SECOND * seconds;
    let mut first =
        Context::new(at(5000), testing::settings(), testing::info(1, SECOND * 100), None);
    first.now = first.clock.dvm_time_at(at(5020));
    first.log(EventKind::HeadMoved, None, None, String::new());
    let ledger = testing::replay(&mut first);
    let resume = |reading, boot, date: Duration| {
        Context::new(
            at(reading),
            testing::settings(),
            testing::info(boot, date),
            Some(ledger.clone()),
        )
        .now
    };
    assert_eq!(first.now, at(20));
    assert_eq!(resume(5030, 1, SECOND * 9999), at(30), "the same boot, whose date was set");
    assert_eq!(resume(7, 2, SECOND * 130), at(30), "another machine");
    assert_eq!(resume(7, 2, SECOND * 50), at(20), "another machine, whose date is behind");
}
