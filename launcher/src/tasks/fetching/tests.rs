//! Hosts that send rounds to a real directory, and front ends that die.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rlaunch_core::farm::ListedTask;
use rlaunch_wire::results::{Entry, Fetched, FilePiece, FileTime, Round};
use rlaunch_wire::tasks::TaskNumber;
use rlaunch_wire::{AttemptId, JobId, PartId, Position};

use super::{Fetching, LogFacts};

const TASKS: TaskNumber = 6;

struct Bench {
    home: tempfile::TempDir,
    fetching: Fetching,
    logged: BTreeSet<TaskNumber>,
    /// Each part has a directory of its own.
    parts: u64,
    part: Option<(PartId, &'static str)>,
}

impl Bench {
    fn new() -> Self {
        // Syncs would take most of the time elsewhere.
        let home = tempfile::tempdir_in("/dev/shm").unwrap();
        fs::write(home.path().join("log"), "").unwrap();
        fs::create_dir(home.path().join("back")).unwrap();
        let logged = BTreeSet::new();
        Self { fetching: open(home.path(), &logged), home, logged, parts: 0, part: None }
    }

    /// As after `kill -9`.
    fn resume(&mut self) {
        self.fetching = open(self.home.path(), &self.logged);
    }

    fn move_to(&mut self, host: &'static str) {
        self.parts += 1;
        let attempt = AttemptId { job: JobId(1), serial: self.parts };
        self.part = Some((PartId { attempt, position: Position::ROOT }, host));
    }

    fn send(&mut self, fetched: Fetched) {
        let (part, host) = self.part.unwrap();
        self.fetching.receive(part, host, &fetched).unwrap();
    }

    fn round(&mut self, writers: &[TaskNumber], files: &[(&str, &str)]) {
        let round = Round { place: self.parts, writers: writers.into(), matched: vec![0] };
        self.send(Fetched::Round(round));
        for (name, text) in files {
            self.entry(name, Entry::File(whole_file(text)));
        }
    }

    fn entry(&mut self, name: &str, entry: Entry) {
        self.send(Fetched::Entry { directory: "/d".into(), path: name.into(), entry });
    }

    fn succeed(&mut self, task: TaskNumber) {
        self.fetching.finish(task, true).unwrap();
        self.logged.insert(task);
    }

    /// Returns all files with their contents, and the notes.
    fn close(mut self) -> (BTreeMap<String, String>, String) {
        let notes = self.fetching.close(true).unwrap().concat();
        let root = self.home.path().join("back");
        let mut files = BTreeMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            if let Ok(entries) = fs::read_dir(root.join(&path)) {
                pending.extend(entries.map(|entry| path.join(entry.unwrap().file_name())));
            } else {
                let text = fs::read_to_string(root.join(&path)).unwrap();
                files.insert(path.display().to_string(), text);
            }
        }
        (files, notes)
    }
}

fn whole_file(text: &str) -> FilePiece {
    FilePiece {
        transfer: 0,
        offset: 0,
        bytes: text.to_string().into(),
        file_bytes: text.len() as u64,
        mode: 0o644,
        modified: FileTime::default(),
        changed: FileTime::default(),
        revises: None,
    }
}

fn open(home: &Path, logged: &BTreeSet<TaskNumber>) -> Fetching {
    let log = LogFacts {
        path: &home.join("log"),
        is_continued: true,
        has_successes: !logged.is_empty(),
        has_succeeded: &|task| logged.contains(&task),
    };
    let mut fetching = Fetching::open(home.join("back"), vec!["*".into()], Some(log)).unwrap();
    for number in 1..=TASKS {
        let arguments = vec![number.to_string().into()];
        fetching.expect(&ListedTask { number, arguments, ..ListedTask::default() });
    }
    fetching
}

/// Tasks 1 and 2 run on `a`, where only 2 is logged. Task 1 then runs on `b`.
fn after_rerun(first: &[(&str, &str)], second: &[(&str, &str)]) -> (String, String) {
    let mut bench = Bench::new();
    bench.move_to("a");
    bench.round(&[1, 2], first);
    bench.succeed(2);
    bench.resume();
    bench.move_to("b");
    bench.round(&[1], second);
    bench.succeed(1);
    let (files, notes) = bench.close();
    (Vec::from_iter(files.into_keys()).join(" "), notes)
}

#[test]
fn a_copy_that_may_hold_a_logged_tasks_result_stays_and_is_named() {
    for name in ["all.csv", "part1.csv"] {
        let (files, notes) = after_rerun(&[("2.res", "2"), (name, "2")], &[(name, "1")]);
        assert_eq!(files, format!("a/2.res a/{name} b/{name}"));
        assert!(notes.contains(&format!("a/{name} is kept")), "{notes}");
    }
}

#[test]
fn a_copy_goes_if_it_is_named_after_the_task_or_has_the_same_contents() {
    let named = after_rerun(&[("1.res", "old"), ("2.res", "2")], &[("1.res", "new")]);
    assert_eq!(named, ("a/2.res b/1.res".into(), String::new()));
    let same = after_rerun(&[("x", "one"), ("y", "two")], &[("x", "one")]);
    assert_eq!(same, ("a/y b/x".into(), String::new()));
}

#[test]
fn a_copy_that_the_user_has_changed_stays() {
    let mut bench = Bench::new();
    bench.move_to("a");
    bench.round(&[1], &[("1.res", "old")]);
    bench.fetching.discard_try(1).unwrap();
    fs::write(bench.home.path().join("back/a/1.res"), "my notes").unwrap();
    bench.move_to("b");
    bench.round(&[1], &[("1.res", "new")]);
    bench.succeed(1);
    assert_eq!(bench.close().0["a/1.res"], "my notes");
}

#[test]
fn a_file_that_is_removed_on_its_host_goes_here_unless_it_is_a_result() {
    let mut bench = Bench::new();
    bench.move_to("a");
    bench.round(&[1, 2], &[("1.tmp", "scratch"), ("2.res", "2")]);
    bench.succeed(2);
    bench.round(&[1], &[]);
    bench.entry("1.tmp", Entry::Removed);
    bench.entry("2.res", Entry::Removed);
    bench.succeed(1);
    assert_eq!(Vec::from_iter(bench.close().0.into_keys()), ["a/2.res"]);
}

#[test]
fn of_two_readings_of_a_shared_file_the_later_stays_though_its_time_was_set_back() {
    let at = |seconds| FileTime { seconds, nanoseconds: 0 };
    let half = FilePiece { modified: at(500), changed: at(500), ..whole_file("ha") };
    let whole = FilePiece { modified: at(100), changed: at(501), ..whole_file("half, whole") };
    for readings in [[&half, &whole], [&whole, &half]] {
        let mut bench = Bench::new();
        for (host, reading) in ["a", "b"].into_iter().zip(readings) {
            bench.move_to(host);
            bench.send(Fetched::Round(Round { place: 0, writers: vec![1], matched: vec![0] }));
            bench.entry("1.res", Entry::File(reading.clone()));
        }
        bench.succeed(1);
        assert_eq!(bench.close().0, [("a/1.res".into(), "half, whole".into())].into());
    }
}

#[test]
fn what_a_killed_run_has_left_on_a_host_is_not_dropped_for_a_failed_trys_file() {
    let mut bench = Bench::new();
    bench.move_to("b");
    bench.round(&[5], &[("5.res", "cut short")]);
    bench.fetching.discard_try(5).unwrap();
    bench.move_to("a");
    bench.round(&[], &[]);
    bench.resume();

    bench.move_to("a");
    bench.round(&[], &[("5.res", "whole")]);
    bench.round(&[5], &[]);
    bench.succeed(5);
    assert_eq!(bench.close().0["a/5.res"], "whole");
}

/// What becomes of a try whose files have come.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Logged,
    /// The front end dies before its line is written.
    Unlogged,
    Failed,
    Running,
}

fn fate() -> impl Strategy<Value = Option<Fate>> {
    let fates = vec![Fate::Logged, Fate::Unlogged, Fate::Failed, Fate::Running];
    proptest::option::of(proptest::sample::select(fates))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..Default::default() })]

    /// In each run some tasks write a file of their own, and those that end add a line to `all`.
    #[test]
    fn each_result_is_here_once_and_no_logged_line_is_lost(
        runs in vec((proptest::sample::select(vec!["a", "b", "c"]), vec(fate(), TASKS as usize)), 0..5),
    ) {
        let mut bench = Bench::new();
        let mut results = BTreeMap::new();
        let last = ("b", vec![Some(Fate::Logged); TASKS as usize]);
        for (run, (host, fates)) in runs.into_iter().chain([last]).enumerate() {
            bench.resume();
            bench.move_to(host);
            let mut tries = Vec::from_iter((1..).zip(fates).filter_map(|(task, it)| Some((task, it?))));
            tries.retain(|(task, _)| !bench.logged.contains(task));
            let text = |task| format!("task {task} in run {run}\n");
            let mut files = Vec::from_iter(tries.iter().map(|&(task, _)| (format!("{task}.res"), text(task))));
            let ended = tries.iter().filter(|(_, fate)| !matches!(fate, Fate::Running));
            let lines = String::from_iter(ended.map(|&(task, _)| text(task)));
            files.extend((!lines.is_empty()).then(|| ("all".to_owned(), lines)));
            let writers = Vec::from_iter(tries.iter().map(|&(task, _)| task));
            bench.round(&writers, &Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text))));
            for (task, fate) in tries {
                match fate {
                    Fate::Logged => {
                        bench.succeed(task);
                        results.insert(format!("{host}/{task}.res"), text(task));
                    }
                    Fate::Unlogged => bench.fetching.finish(task, true).unwrap(),
                    Fate::Failed => bench.fetching.discard_try(task).unwrap(),
                    Fate::Running => {}
                }
            }
        }
        let (mut files, _) = bench.close();
        let shared = files.extract_if(.., |name, _| name.contains("/all"));
        let lines = String::from_iter(shared.map(|(_, text)| text));
        prop_assert!(results.values().all(|line| lines.contains(line)), "{lines}");
        prop_assert_eq!(files, results);
    }
}
