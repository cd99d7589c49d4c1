use std::time::{Duration, SystemTime};

use rlaunch_wire::PartId;
use rlaunch_wire::client::EventKind;
use rlaunch_wire::policy::OnFailure;

use super::*;
use crate::Time;
use crate::cause::Grounds;
use crate::head::context::Context;
use crate::head::testing::{self, SECOND};

#[test]
fn indexes_kept_record_by_record_are_those_that_a_snapshot_gives() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut cx = testing::running(3);
        let id = testing::start(&mut cx, testing::request(5, OnFailure::RestartRank))[0].job();
        for _ in 0..30 {
            let job = &cx.ledger.jobs[id];
            let attempt = cx.ledger.jobs.next_attempt(id);
            let part = rng.choice(job.part_ids());
            let rank = part.and_then(|part| job.parts[&part].running().next());
            let rerun = rng.choice(job.restarts.reruns.values()).map(|rerun| rerun.share.clone());
            let changes = match (rng.u8(..4), part, rank, rerun) {
                (0, Some(part), ..) => vec![Change::PartEnded(part)],
                (1, _, _, Some(share)) => {
                    let part = PartId { attempt, position: Position(rng.u32(1..=3)) };
                    vec![Change::RerunStarted { part, share }]
                }
                (_, Some(part), Some(rank), _) => {
                    let retry = Retry {
                        due: cx.now,
                        grounds: Grounds::Growth { hosts: 1 },
                        charge: Some(Charge { at: cx.now, earlier: 9 }),
                        precursor: None,
                    };
                    let left = PartChange::RanksLeft { ranks: vec![rank], fate: Fate::Clearing };
                    vec![
                        Change::RerunOrdered { culprit: Culprit { part, rank }, retry },
                        Change::Part(part, left),
                    ]
                }
                _ => Vec::new(),
            };
            for change in changes {
                cx.ledger.change_job(id, change);
            }
            let snapshot = Ledger::clone(&cx.ledger).into_records();
            assert_eq!(Ledger::replay(snapshot), *cx.ledger, "seed {seed}");
        }
    }
}

#[test]
fn a_snapshot_that_lacks_a_job_gives_a_shorter_ledger() {
    let mut cx = testing::running(1);
    testing::submit(&mut cx, testing::request(1, OnFailure::Abort));
    let mut snapshot: Vec<Record> = Ledger::clone(&cx.ledger).into_records().collect();
    assert!(matches!(snapshot.pop(), Some(Record::SnapshotJob(..))));
    assert_eq!(Ledger::replay(snapshot).length(), cx.ledger.length() - 1);
}

#[test]
fn the_dvms_time_goes_on_whatever_clock_the_next_head_has() {
    let at = |seconds| Time::default() + SECOND * seconds;
    let mut first = Context::first(at(5000), testing::settings(), testing::info(1, SECOND * 100));
    first.now = first.clock.dvm_time_at(at(5020));
    first.log(EventKind::HeadMoved, None, None, String::new());
    let ledger = testing::replay(&mut first);
    let resume = |reading, boot, date: Duration| {
        ledger.dvm_time_at(boot, at(reading), SystemTime::UNIX_EPOCH + date)
    };
    assert_eq!(first.now, at(20));
    assert_eq!(resume(5030, 1, SECOND * 9999), at(30), "the same boot, whose date was set");
    assert_eq!(resume(7, 2, SECOND * 130), at(30), "another machine");
    assert_eq!(resume(7, 2, SECOND * 50), at(20), "another machine, whose date is behind");
}
