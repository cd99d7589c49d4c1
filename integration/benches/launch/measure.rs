//! Times commands, and sums the times up.

use std::fmt;
use std::io::{self, BufRead};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rlaunch_integration::{PATIENCE, Signal, Testbed};

/// PRRTE sometimes hangs on very short jobs. A peer gets this long, beyond ten times rlaunch's time.
const HANG: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Samples {
    /// Sorted.
    times: Vec<Duration>,
    /// Runs that failed, hung or lost output.
    left_out: usize,
}

impl Samples {
    pub fn of<T: Into<Option<Duration>>>(runs: impl IntoIterator<Item = T>) -> Self {
        let runs = Vec::from_iter(runs.into_iter().map(Into::into));
        let mut times = Vec::from_iter(runs.iter().flatten().copied());
        times.sort();
        Self { left_out: runs.len() - times.len(), times }
    }

    /// In milliseconds.
    pub fn median(&self) -> f64 {
        self.times.get(self.times.len() / 2).map_or(f64::INFINITY, |time| time.as_secs_f64() * 1e3)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((least, most)) = self.times.first().zip(self.times.last()) else {
            return write!(f, "all {} runs left out", self.left_out);
        };
        let [least, most] = [least, most].map(|time| time.as_secs_f64() * 1e3);
        let digits = usize::from(self.median() < 20.0);
        write!(f, "{:.digits$}", self.median())?;
        if self.times.len() > 1 {
            write!(f, " ({least:.digits$} - {most:.digits$})")?;
        }
        if self.left_out > 0 {
            write!(f, ", {} left out", self.left_out)?;
        }
        Ok(())
    }
}

pub fn table(header: &[&str]) {
    println!("| {} |\n|{}", header.join(" | "), "---|".repeat(header.len()));
}

/// What a run must print, in any order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Printout {
    bytes: usize,
    lines: usize,
    sum: u8,
    is_labelled: bool,
}

impl Printout {
    pub fn of(text: &str, times: usize) -> Self {
        let mut all = Self::default();
        (0..times).for_each(|_| all.add(text.as_bytes()));
        all
    }

    /// The same lines, each with a label in the launcher's own style.
    pub fn labelled(self) -> Self {
        Self { is_labelled: true, ..self }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len();
        self.lines += memchr::memchr_iter(b'\n', bytes).count();
        self.sum = bytes.iter().fold(self.sum, |sum, &byte| sum.wrapping_add(byte));
    }

    /// It reads no further than it must, since what a peer leaves behind may hold the pipe open.
    fn is_in(self, output: &mut impl BufRead) -> bool {
        let mut seen = Self::default();
        while (self.is_labelled || seen.bytes < self.bytes)
            && let bytes @ [_, ..] = output.fill_buf().unwrap()
        {
            seen.add(bytes);
            let count = bytes.len();
            output.consume(count);
        }
        match self.is_labelled {
            // A peer may cut a line in two, and label both halves.
            true => seen.lines >= self.lines && seen.bytes >= self.bytes + self.lines * "[0]".len(),
            false => seen == self,
        }
    }
}

/// From start to exit, on host1. `None` unless it succeeds, and prints what it must.
pub fn time(bed: &Testbed, line: &str, printout: Printout, limit: Duration) -> Option<Duration> {
    let bystanders = bed.processes();
    let end_leftovers = || {
        let leftovers = bed.processes().into_iter().filter(|process| !bystanders.contains(process));
        leftovers.for_each(|process| process.signal(Signal::SIGKILL));
    };
    let time = bed.on_first_host(|command| {
        let words = shlex::split(line).unwrap();
        let mut command = command(&words[0]);
        command
            .args(&words[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let began = Instant::now();
        let mut child = command.spawn().unwrap();
        // Hydra can fail if its input ends before its ranks have started.
        let _input = child.stdin.take();
        let mut output = io::BufReader::with_capacity(1 << 16, child.stdout.take().unwrap());
        std::thread::scope(|scope| {
            let (_running, on_exit) = mpsc::channel::<()>();
            // All of it, since what a killed peer leaves behind may hold the pipe open.
            scope.spawn(move || {
                if on_exit.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
                    end_leftovers();
                }
            });
            let is_whole = printout.is_in(&mut output);
            (child.wait().unwrap().success() && is_whole).then(|| began.elapsed())
        })
    });
    // So that none of it runs on into the next one's time.
    end_leftovers();
    time
}

/// They take turns, so that whatever else the machine does falls on all. The first round warms up.
pub fn in_turn(bed: &Testbed, lines: &[(String, Printout)], runs: usize) -> Vec<Samples> {
    let round = |_| {
        let own = time(bed, &lines[0].0, lines[0].1, PATIENCE);
        let limit = own.unwrap_or(PATIENCE) * 10 + HANG;
        let others = lines[1..].iter().map(|(line, printout)| time(bed, line, *printout, limit));
        Vec::from_iter([own].into_iter().chain(others))
    };
    let rounds = Vec::from_iter((0..=runs).map(round));
    (0..lines.len()).map(|at| Samples::of(rounds[1..].iter().map(|round| round[at]))).collect()
}

/// The largest of rlaunch's own processes at their peak, and all of them together, in MB.
pub fn peak_memory(bed: &Testbed) -> (f64, f64) {
    let own = bed.processes().into_iter().filter(|process| process.name().starts_with("rlaunch"));
    // The binary's pages are shared, and would count once for each process.
    let peaks =
        own.map(|p| p.kilobytes("VmHWM").saturating_sub(p.kilobytes("RssFile")) as f64 * 1.024e-3);
    peaks.fold((0.0, 0.0), |(most, sum), peak| (peak.max(most), sum + peak))
}
