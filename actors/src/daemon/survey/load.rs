//! The host's CPU time and memory, from /proc.

use std::fs;

use rlaunch_os::process::TICKS_PER_SECOND;
use rlaunch_wire::survey::Load;

/// The columns of /proc/stat's `cpu` line are user, nice, system, idle, iowait, irq, softirq and steal.
const BUSY_COLUMNS: &[usize] = &[0, 1, 2, 5, 6, 7];
const IDLE_COLUMNS: &[usize] = &[3, 4];

pub(super) fn measure() -> Load {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let ticks = numbers_after("cpu ", &stat);
    let seconds = |columns: &[usize]| {
        let sum: u64 = columns.iter().filter_map(|&column| ticks.get(column)).sum();
        sum as f64 / f64::from(TICKS_PER_SECOND)
    };

    let memory = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes = |key| numbers_after(key, &memory).first().map_or(0, |kibibytes| kibibytes * 1024);

    Load {
        busy_seconds: seconds(BUSY_COLUMNS),
        idle_seconds: seconds(IDLE_COLUMNS),
        memory_bytes: bytes("MemTotal:"),
        available_bytes: bytes("MemAvailable:"),
    }
}

/// The numbers on the first line that begins with `key`.
fn numbers_after(key: &str, text: &str) -> Vec<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}
