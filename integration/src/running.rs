//! A command under test, from its start to its exit code.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Process, Signal, wait_until};

pub trait Launch {
    fn start(&mut self) -> Running;

    #[track_caller]
    fn run(&mut self) -> Finished {
        self.start().finish()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Running {
        let mut running = Running::unread(self);
        running.read_stdout();
        running
    }
}

/// Some output, and when it came.
type Piece = (Instant, Vec<u8>);

/// Collects all that a pipe or a terminal yields.
#[derive(Default)]
pub(crate) struct Capture {
    pieces: Arc<Mutex<Vec<Piece>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    pub fn of(mut source: impl Read + Send + 'static) -> Self {
        let mut capture = Self::default();
        let pieces = capture.pieces.clone();
        capture.reader = Some(thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                pieces.lock().unwrap().push((Instant::now(), buffer[..length].to_vec()));
            }
        }));
        capture
    }

    fn bytes(&self) -> Vec<u8> {
        Vec::from_iter(self.pieces.lock().unwrap().iter().map(|(_, piece)| &piece[..])).concat()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }

    fn has_ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

pub struct Running {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    /// Nothing reads its stdout until [`Self::read_stdout`].
    pub fn unread(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self {
            stderr: Capture::of(child.stderr.take().unwrap()),
            stdout: Capture::default(),
            child,
        }
    }

    pub fn read_stdout(&mut self) {
        self.stdout = Capture::of(self.child.stdout.take().unwrap());
    }

    pub fn process(&self) -> Process {
        Process(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Returns the lines so far.
    #[track_caller]
    pub fn await_lines(&self, count: usize) -> Vec<String> {
        self.await_stdout(&format!("{count} lines"), |text| text.matches('\n').count() >= count);
        self.stdout().lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn await_text(&self, wanted: &str) {
        self.await_stdout(wanted, |text| text.contains(wanted));
    }

    #[track_caller]
    fn await_stdout(&self, what: &str, is_enough: impl Fn(&str) -> bool) {
        wait_until(&format!("stdout has {what}"), || {
            self.stdout.has_ended() || is_enough(&self.stdout())
        });
        assert!(is_enough(&self.stdout()), "stdout ended without {what}: {}", self.stderr.text());
    }

    #[track_caller]
    pub fn await_stderr(&self, wanted: &str) {
        wait_until(&format!("stderr has {wanted}"), || self.stderr.text().contains(wanted));
    }

    pub fn last_output(&self) -> Instant {
        self.stdout.pieces.lock().unwrap().last().expect("there has been some").0
    }

    pub fn longest_pause(&self) -> Duration {
        let pieces = self.stdout.pieces.lock().unwrap();
        pieces.windows(2).map(|pair| pair[1].0 - pair[0].0).max().unwrap_or_default()
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        wait_until("the command exits", || self.child.try_wait().unwrap().is_some());
        wait_until("its pipes close", || self.stdout.has_ended() && self.stderr.has_ended());
        let status = self.child.wait().unwrap();
        Finished {
            code: status.code().unwrap_or_else(|| -status.signal().unwrap_or_default()),
            stdout: self.stdout(),
            raw_stdout: self.stdout.bytes(),
            stderr: self.stderr.text(),
        }
    }
}

pub struct Finished {
    /// Negative if a signal killed the command.
    pub code: i32,
    pub stdout: String,
    pub raw_stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    /// A healthy run also says nothing on stderr.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!((self.code, &*self.stderr), (0, ""));
        self
    }

    #[track_caller]
    pub fn ends(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in: {}", self.stderr);
        }
        self
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines = Vec::from_iter(self.stdout.lines());
        lines.sort_unstable();
        lines
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {}", self.stderr))
    }
}
