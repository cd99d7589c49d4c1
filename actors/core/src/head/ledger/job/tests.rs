use std::collections::BTreeSet;
use std::time::Duration;

use super::phase::{JobResult, Phase, Transition};
use super::restarts::Retry;
use super::{Change, Job};
use crate::Time;
use crate::cause::{Evidence, Grounds, Reason, Verdict};

/// Every step from one phase to another, as the diagram in `phase.rs` has them.
const EDGES: [(&str, &str); 19] = [
    ("Queued", "Running"),
    ("Queued", "Ending"),
    ("Running", "AwaitingCause"),
    ("Running", "Restarting"),
    ("Running", "Overtime"),
    ("Running", "Ending"),
    ("Running", "CleaningUp"),
    ("AwaitingCause", "Running"),
    ("AwaitingCause", "Restarting"),
    ("AwaitingCause", "Ending"),
    ("Restarting", "Running"),
    ("Restarting", "Ending"),
    ("Overtime", "Ending"),
    ("Overtime", "CleaningUp"),
    ("Ending", "CleaningUp"),
    ("Ending", "Abandoned"),
    ("CleaningUp", "Ending"),
    ("CleaningUp", "Abandoned"),
    ("Abandoned", "Closed"),
];

fn name(phase: &Phase) -> String {
    format!("{phase:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

/// No two verdicts are alike, so that a test can tell which one has prevailed.
fn any_transition(rng: &mut fastrand::Rng) -> Transition {
    let verdict = Verdict::from(Reason::TimedOut { limit: Duration::from_nanos(rng.u64(..)) });
    let fetch: JobResult = if rng.bool() { Ok(()) } else { Err(verdict.clone()) };
    let time = Time::from_micros(rng.u64(..));
    match rng.u8(..12) {
        0 | 1 => Transition::Started,
        2 => Transition::Failed(verdict),
        3 => Transition::Learned(Evidence::Stderr("oops".into())),
        4 => Transition::EchoHeard(verdict),
        5 => Transition::CauseNotFound,
        6 => {
            let grounds = Grounds::Growth { hosts: 2 };
            Transition::RestartOrdered(Retry { due: time, grounds, charge: None, precursor: None })
        }
        7 => Transition::Stopped(fetch.err()),
        8 => Transition::DeadlineSet(time),
        9 => Transition::PartsGone { fetch },
        10 => Transition::DeadlinePassed { fetch },
        _ => Transition::Announced,
    }
}

fn check_step(before: &Phase, transition: &Transition, after: &Phase) {
    let reason = |phase: &Phase| phase.verdict().map(|verdict| verdict.reason.clone());
    assert!(after.is_ending() || !before.is_ending(), "an end was undone");
    assert!(after.was_stopped() || !before.was_stopped(), "a stop was forgotten");
    if before.deadline().is_some() {
        assert!(after.deadline().is_some() || after.is_abandoned(), "a deadline was dropped");
    }
    if before.verdict().is_some() && after.retry().is_none() {
        assert!(after.verdict().is_some(), "a verdict lapsed without a restart");
    }
    let may_replace = match transition {
        Transition::Failed(_) | Transition::RestartOrdered(_) => true,
        Transition::Stopped(Some(_)) => !before.was_stopped(),
        _ => false,
    };
    if before.verdict().is_some() && !may_replace {
        assert_eq!(reason(before), reason(after), "a verdict was replaced");
    }
    if let Transition::PartsGone { fetch: Err(_) } = transition {
        assert!(matches!(after.result(), Some(Err(_))), "a failed fetch passed for success");
    }
    if before.was_stopped() && before.result() == Some(&Ok(())) {
        assert_eq!(after.result(), Some(&Ok(())), "a success was taken back");
    }
}

#[test]
fn phases_follow_the_diagram_and_never_lose_an_end_a_deadline_or_a_verdict() {
    let mut seen = BTreeSet::new();
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut phase = Phase::Queued;
        for _ in 0..40 {
            let transition = any_transition(&mut rng);
            match phase.clone().after(transition.clone()) {
                Ok(next) => {
                    check_step(&phase, &transition, &next);
                    seen.insert((name(&phase), name(&next)));
                    phase = next;
                }
                Err(same) => assert_eq!(same, phase, "seed {seed}: {transition:?} left a trace"),
            }
        }
    }
    seen.retain(|(from, to)| from != to);
    assert_eq!(seen, EDGES.map(|(from, to)| (from.to_owned(), to.to_owned())).into());
}

#[test]
#[should_panic(expected = "an illegal transition in Queued")]
fn an_illegal_transition_fails_the_invariant_check() {
    let mut job = Job::default();
    job.check_invariants();
    job.apply(Change::Phase(Transition::Announced));
    job.check_invariants();
}
