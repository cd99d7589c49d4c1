use rlaunch_wire::cpus::Shape;
use rlaunch_wire::host::Slots;
use rlaunch_wire::layout::{Demand, HostSlots, Layout, MapBy};
use rlaunch_wire::policy::OnFailure;

use super::*;
use crate::head::ledger::{DrainStep, Intent, Transition};
use crate::head::testing;
use crate::placement;
use crate::placement::Use;

/// What the scheduler decides, once it has heard of all changes.
fn decide(scheduler: &mut Scheduler, cx: &mut Context, does_restart_wait: bool) -> Option<String> {
    cx.take_events().iter().for_each(|event| scheduler.handle_event(cx, event));
    if !scheduler.step(cx, does_restart_wait) {
        return None;
    }
    let events = testing::events(cx);
    let words = match &events[..] {
        [HeadEvent::Queue(job, QueueEvent::Waiting(awaited))] => {
            wording::jobs::waiting(*job, *awaited)
        }
        [HeadEvent::Queue(_, QueueEvent::Unplaceable(reason))] => {
            wording::verdicts::describe(reason)
        }
        _ => String::new(),
    };
    Some(format!("{events:?}{words}"))
}

#[test]
fn a_queued_job_is_tried_again_only_when_enough_may_be_free() {
    let mut cx = testing::running(3);
    let parts = testing::start(&mut cx, testing::request(6, OnFailure::Abort));
    testing::submit(&mut cx, testing::request(3, OnFailure::Abort));
    let mut scheduler = Scheduler::new(&cx);
    assert!(decide(&mut scheduler, &mut cx, false).unwrap().contains("free slots"));
    cx.ledger.change_job(JobId(1), Change::PartEnded(parts[0]));
    assert_eq!(decide(&mut scheduler, &mut cx, false), None);
    cx.ledger.change_job(JobId(1), Change::PartEnded(parts[1]));
    assert!(decide(&mut scheduler, &mut cx, true).unwrap().contains("an earlier job to restart"));
    assert_eq!(decide(&mut scheduler, &mut cx, false).unwrap(), "[Queue(JobId(2), Placed)]");
}

#[test]
fn a_job_that_may_restart_keeps_its_slots_until_it_ends() {
    let mut cx = testing::running(1);
    let part = testing::start(&mut cx, testing::request(2, OnFailure::RestartJob))[0];
    let mut scheduler = Scheduler::new(&cx);
    for (change, slots) in
        [(Change::PartEnded(part), 2), (Change::Phase(Transition::Stopped(None)), 0)]
    {
        cx.ledger.change_job(part.job(), change);
        decide(&mut scheduler, &mut cx, false);
        assert_eq!(scheduler.usage().by_all(part.position).slots, slots);
    }
}

#[test]
fn a_job_waits_for_a_cordoned_host_but_not_for_one_that_leaves() {
    let mut cx = testing::running(2);
    testing::submit(&mut cx, testing::request(4, OnFailure::Abort));
    let mut scheduler = Scheduler::new(&cx);
    let leaving = Intent::Drain(DrainStep::AwaitRanks);
    for (intent, expected) in [(Intent::Cordon, "Waiting"), (leaving, "hosts have left")] {
        cx.ledger.change_host(Position(2), |host| host.intent = intent);
        cx.emit(HeadEvent::Host(Position(2), HostEvent::Changed));
        assert!(decide(&mut scheduler, &mut cx, false).unwrap().contains(expected));
    }
}

#[test]
fn a_shortfall_never_holds_back_a_job_that_fits() {
    let mut fitted = 0;
    for seed in 0..20_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut specs = testing::specs(3);
        for spec in &mut specs {
            let declared = Slots::Declared(rng.u32(1..5));
            spec.slots = if rng.u8(..4) > 0 { declared } else { Slots::PerCore };
            spec.max_slots = rng.bool().then(|| rng.u32(1..6));
        }
        let demands = Vec::from_iter((0..rng.u8(1..3)).map(|_| {
            let named = Vec::from_iter(specs.iter().filter(|_| rng.u8(..4) == 0)).into_iter();
            let named = named.map(|spec| HostSlots {
                name: spec.name.clone(),
                slots: rng.bool().then(|| rng.u32(1..5)),
            });
            Demand {
                hosts: named.collect(),
                ranks: rng.bool().then(|| rng.u32(1..7)),
                turns: Vec::new(),
            }
        }));
        let layout = Layout {
            demands,
            map_by: if rng.bool() { MapBy::Slot } else { MapBy::Node },
            ranks_per_host: (rng.u8(..3) == 0).then(|| rng.u32(1..4)),
            oversubscribe: rng.u8(..4) == 0,
            spares: rng.u32(..6) / 5,
            ..Layout::default()
        };
        let mut offer = |at: usize| {
            let used = Use { slots: rng.u32(..5).saturating_sub(1), ..Use::default() };
            Offer::new(&specs[at], Shape::plain(4), used)
        };
        let mut offers = [0, 1, 2].map(&mut offer);
        let Err(error) = placement::place(&layout, &offers) else { continue };
        let mut shortfall = Shortfall::new(&layout, &offers, &error);
        for at in [0, 1, 2, 0, 1, 2] {
            offers[at] = offer(at);
            shortfall.update(&layout, at, &offers[at]);
            let fits = placement::place(&layout, &offers).is_ok();
            assert!(shortfall.may_fit() || !fits, "seed {seed}");
            fitted += u32::from(fits);
        }
    }
    assert!(fitted > 1000, "{fitted}");
}
