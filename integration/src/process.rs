//! A process, as `/proc` shows it.

use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process(pub i32);

impl Process {
    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self)
    }

    /// Empty once the process is gone.
    pub fn read(self, file: &str) -> Vec<u8> {
        fs::read(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }

    fn status(self, field: &str) -> String {
        let status = String::from_utf8_lossy(&self.read("status")).into_owned();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().trim().to_owned()
    }

    pub fn name(self) -> String {
        self.status("Name")
    }

    pub fn parent(self) -> Self {
        Self(self.status("PPid").parse().expect("the process is there"))
    }

    pub fn is_alive(self) -> bool {
        self.status("State").starts_with(|state| !matches!(state, 'Z' | 'X'))
    }

    pub fn is_stopped(self) -> bool {
        self.status("State").starts_with('T')
    }

    /// A `Vm` or `Rss` field of its status.
    pub fn kilobytes(self, field: &str) -> u64 {
        self.status(field).trim_end_matches(" kB").parse().unwrap_or_default()
    }

    /// Of the threads that it has now.
    pub fn cpu_time(self) -> Duration {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.0)).into_iter().flatten().flatten();
        let counters =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
        Duration::from_nanos(
            counters.filter_map(|text| text.split(' ').next()?.parse::<u64>().ok()).sum(),
        )
    }

    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).map_or(0, Iterator::count)
    }

    /// A process that has just ended is no error.
    pub fn signal(self, signal: Signal) {
        assert!(self.0 > 1, "that is no process of this test's");
        let _ = kill(Pid::from_raw(self.0), signal);
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let command = String::from_utf8_lossy(&self.read("cmdline")).replace('\0', " ");
        write!(f, "{} {} ({})", self.0, self.name(), command.trim())
    }
}
