//! Every option of a job, in every mode. Each pair has its effect, or is refused.
//!
//! The options are those of `rlaunch --help`, so these tests fail until a new one has an [`Effect`]
//! or a [`Refusal`] for each mode.

mod control;
mod places;
mod refused;
mod rig;
mod streams;
mod work;

use std::collections::BTreeSet;

use rlaunch_integration::Launch;

use self::refused::{REFUSALS, Refusal};
use self::rig::{Effect, Mode, Rig, Size, Work, long_options};

/// These run no job, and so have no mode.
const NOT_OF_A_JOB: [&str; 4] = ["--help", "--version", "--man", "--make-shims"];

#[test]
fn ranks_in_a_dvm_of_their_own() {
    cross(Work::Ranks, false);
}

#[test]
fn ranks_in_a_standing_dvm() {
    cross(Work::Ranks, true);
}

#[test]
fn a_list_in_a_dvm_of_its_own() {
    cross(Work::List, false);
}

#[test]
fn a_list_in_a_standing_dvm() {
    cross(Work::List, true);
}

#[test]
fn an_ensemble_in_a_dvm_of_its_own() {
    cross(Work::Ensemble, false);
}

#[test]
fn an_ensemble_in_a_standing_dvm() {
    cross(Work::Ensemble, true);
}

fn cross(work: Work, is_standing: bool) {
    for heads in [1, 3] {
        for is_detached in [false, true] {
            let mode = Mode { work, is_standing, is_detached, heads };
            let rig = Rig::new(mode);
            check_every_option(&rig);
            rig.finish();
        }
    }
}

fn check_every_option(rig: &Rig) {
    let mut refused = BTreeSet::new();
    for Refusal { options, .. } in REFUSALS.iter().filter(|refusal| (refusal.holds_in)(rig.mode)) {
        let messages =
            Vec::from_iter(long_options(options).map(|it| format!("{it} cannot be used")));
        check_refusal(rig, options, &Vec::from_iter(messages.iter().map(String::as_str)));
        refused.extend(long_options(options));
    }
    let mut settled = refused.clone();
    settled.extend(NOT_OF_A_JOB);
    settled.extend(rig.mode.options_that_choose_another());
    for Effect { options, check } in
        [places::EFFECTS, streams::EFFECTS, control::EFFECTS, work::EFFECTS].concat()
    {
        if long_options(options).any(|option| refused.contains(option))
            || long_options(options).all(|option| settled.contains(option))
        {
            continue;
        }
        rig.begin_check(options);
        check(rig);
        for option in long_options(options) {
            assert!(rig.has_given(option), "the check of {options} never gives {option}");
            settled.insert(option);
        }
    }
    let help = rig.sandbox.rlaunch("--help").run().succeeds().stdout;
    // A description that goes on in the next line is indented further.
    let rows = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let offered = Vec::from_iter(rows.map(|row| {
        let names = row.trim_start().split("  ").next().unwrap();
        long_options(names).next().unwrap_or_else(|| names.split(' ').next().unwrap())
    }));
    assert!(offered.contains(&"--hostfile"), "the help has changed its form: {help}");
    let open = Vec::from_iter(offered.iter().filter(|option| !settled.contains(**option)));
    assert!(open.is_empty(), "in {:?}, {open:?} have neither an effect nor a refusal", rig.mode);
}

fn check_refusal(rig: &Rig, options: &str, messages: &[&str]) {
    rig.begin_check(options);
    rig.run(Size::Apart(1), options, "touch ran").ends(2, messages);
    assert!(!rig.path("ran").exists());
}
