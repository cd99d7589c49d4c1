//! What a round is given to send, in a real directory.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rlaunch_core::daemon::JobInput;
use rlaunch_wire::results::{Entry, Fetched, INCOMING_DIRECTORY};
use tokio::sync::mpsc;

use super::super::selection::Selection;
use super::changes::{Changes, Sign};
use super::sender::{Sender, State};
use super::tree::{Kind, Tree, Visit};

struct Bench {
    top: tempfile::TempDir,
    changes: Changes,
    sender: Sender,
    inputs: mpsc::Receiver<JobInput>,
}

impl Bench {
    fn new(pattern: &str, watch: fn(Tree) -> Changes) -> Self {
        let top = tempfile::tempdir().unwrap();
        let mut changes = watch(Tree::new(top.path().into(), &[pattern.to_owned()]));
        changes.begin(|_| {});
        let (sending, inputs) = mpsc::channel(100);
        Self { sender: Sender::new(top.path().into(), sending), top, changes, inputs }
    }

    fn create(&self, name: &str) -> File {
        let path = self.top.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = File::create(path).unwrap();
        file.write_all(b"text").unwrap();
        file
    }

    /// The files of the next round, sorted. They count as seen from then on.
    fn cut(&mut self) -> Vec<String> {
        let cut = self.changes.cut(&|path, file| self.sender.state_of(path, file).is_some());
        let mut files = Vec::new();
        for (path, sign) in cut.paths.into_iter().rev() {
            self.sender.note(&path, State::Old);
            if sign >= Sign::Touched && self.top.path().join(&path).is_file() {
                files.push(path.display().to_string());
            }
        }
        files
    }

    /// Returns how many of the file's bytes were sent.
    fn send(&mut self, name: &str) -> usize {
        assert!(self.sender.send(name.as_ref(), false).unwrap());
        let mut bytes = 0;
        while let Ok(JobInput::Fetched(Fetched::Entry { entry: Entry::File(piece), .. })) =
            self.inputs.try_recv()
        {
            bytes += piece.bytes.len();
        }
        bytes
    }
}

#[test]
fn a_file_is_in_the_first_round_after_its_close_with_or_without_inotify() {
    for watch in [Changes::new, Changes::without_inotify] {
        let mut bench = Bench::new("**/*.res", watch);
        let open = [bench.create("1.res"), bench.create("new/deep/2.res")];
        for name in ["3.res", "3.log", "new/4.res", "5.tmp"] {
            bench.create(name);
        }
        assert_eq!(bench.cut(), ["3.res", "new/4.res"]);
        assert_eq!(bench.cut(), [""; 0]);

        drop(open);
        fs::rename(bench.top.path().join("5.tmp"), bench.top.path().join("5.res")).unwrap();
        assert_eq!(bench.cut(), ["1.res", "5.res", "new/deep/2.res"]);

        fs::rename(bench.top.path().join("new"), bench.top.path().join("moved")).unwrap();
        assert_eq!(bench.cut(), ["moved/4.res", "moved/deep/2.res"]);
        bench.create("moved/deep/6.res");
        assert_eq!(bench.cut(), ["moved/deep/6.res"]);
    }
}

#[test]
fn a_file_that_others_still_append_to_is_in_the_round_after_one_has_closed_it() {
    for watch in [Changes::new, Changes::without_inotify] {
        let mut bench = Bench::new("out", watch);
        fs::create_dir(bench.top.path().join("out")).unwrap();
        let path = bench.top.path().join("out/all.csv");
        let append = || File::options().append(true).create(true).open(&path).unwrap();
        let _other = append();
        for _ in 0..2 {
            append().write_all(b"line\n").unwrap();
            assert_eq!(bench.cut(), ["out/all.csv"]);
        }
    }
}

#[test]
fn files_are_found_behind_a_link_that_led_nowhere_at_first() {
    let mut bench = Bench::new("out/*.res", Changes::new);
    symlink("scratch/out", bench.top.path().join("out")).unwrap();
    assert_eq!(bench.cut(), [""; 0]);
    for name in ["1.res", "2.res"] {
        bench.create(&format!("scratch/out/{name}"));
        assert_eq!(bench.cut(), [format!("out/{name}")]);
    }
}

#[test]
fn no_file_is_missed_when_the_queue_overflows() {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let mut bench = Bench::new("*.res", Changes::new);
    // Events of two files in turn are not merged.
    for number in 0..=limit.trim().parse().unwrap_or(0u32).min(100_000) {
        File::create(bench.top.path().join((number % 2).to_string())).unwrap();
    }
    bench.create("closed.res");
    let _open = bench.create("open.res");
    assert_eq!(bench.cut(), ["closed.res"]);
}

#[test]
fn what_a_front_end_has_fetched_here_is_not_fetched_again() {
    let mut bench = Bench::new("**/*.res", Changes::new);
    fs::create_dir(bench.top.path().join("host")).unwrap();
    assert_eq!(bench.cut(), [""; 0]);
    fs::create_dir(bench.top.path().join("host").join(INCOMING_DIRECTORY)).unwrap();
    bench.create("host/1.res");
    bench.create("2.res");
    assert_eq!(bench.cut(), ["2.res"]);
}

#[test]
fn of_a_large_file_that_has_only_grown_the_new_end_is_sent() {
    let mut bench = Bench::new("*", Changes::new);
    let mut file = bench.create("log");
    file.write_all(&[7; 600_000]).unwrap();
    assert_eq!(bench.send("log"), 600_004);
    for _ in 0..2 {
        file.write_all(b"more").unwrap();
        assert_eq!(bench.send("log"), 4);
    }
    std::os::unix::fs::FileExt::write_all_at(&file, b"T", 0).unwrap();
    assert_eq!(bench.send("log"), 600_012);
}

#[test]
fn a_walk_selects_the_files_that_a_job_of_ranks_would_send() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let top = tempfile::tempdir().unwrap();
        let path_of = |names: &[&str], random: &mut fastrand::Rng| {
            PathBuf::from_iter((0..random.usize(1..4)).map(|_| random.choice(names).unwrap()))
        };
        for _ in 0..12 {
            let path = top.path().join(path_of(&["a", "b", ".c", "a.x"], &mut random));
            // A name that is taken already stays as it is.
            let _ = fs::create_dir_all(path.parent().unwrap());
            let _ = match random.u8(0..5) {
                0 => symlink(random.choice(["a", "b", ".", "nothing"]).unwrap(), path),
                _ => File::create_new(path).map(drop),
            };
        }
        let pattern = path_of(&["a", "b", "*", "**", "*.x", "?"], &mut random);
        let pattern = pattern.to_str().unwrap();
        let mut selection = Selection::default();
        let has_match = selection.add_matches(top.path(), pattern);

        let mut files = BTreeSet::new();
        let mut is_matched = false;
        Tree::new(top.path().into(), &[pattern.to_owned()]).walk(&mut |visit| match visit {
            Visit::Match { path, kind: Kind::File | Kind::Link } => {
                files.insert(top.path().join(path));
            }
            Visit::Pattern(_) => is_matched = true,
            _ => {}
        });
        files.retain(|path| Path::is_file(path));
        assert_eq!((files, is_matched), (selection.files, has_match), "{seed}: {pattern}");
    }
}
