//! The host's CPU time and memory, from /proc.

use std::fs;

use rlaunch_wire::survey::Load;

use crate::os::process::TICKS_PER_SECOND;

pub(super) fn measure() -> Load {
    let [stat, memory] = ["stat", "meminfo"]
        .map(|file| fs::read_to_string(format!("/proc/{file}")).unwrap_or_default());
    let numbers = |text: &str, key| -> Vec<u64> {
        let line = text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        line.split_whitespace().flat_map(str::parse).collect()
    };
    // In the order user, nice, system, idle, iowait, irq, softirq, steal.
    let ticks = numbers(&stat, "cpu ");
    let seconds = |columns: &[usize]| {
        columns.iter().flat_map(|&at| ticks.get(at)).sum::<u64>() as f64
            / f64::from(TICKS_PER_SECOND)
    };
    let bytes = |key| numbers(&memory, key).first().map_or(0, |kibibytes| kibibytes << 10);
    Load {
        busy_seconds: seconds(&[0, 1, 2, 5, 6, 7]),
        idle_seconds: seconds(&[3, 4]),
        memory_bytes: bytes("MemTotal:"),
        available_bytes: bytes("MemAvailable:"),
    }
}
