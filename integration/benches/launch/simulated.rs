//! What the head has to handle, in the simulator.

use std::alloc::System;

use rlaunch_integration::simulator::{Traffic, weigh};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::measure::table;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub fn run() {
    table(&[
        "Hosts",
        "Start: messages, MB, CPU ms",
        "One job: messages, MB, CPU ms",
        "An idle second: messages, MB, CPU ms",
        "Memory, MB",
    ]);
    for hosts in [1000, 10_000, 100_000] {
        let load = weigh(hosts, || ALLOCATOR.stats().bytes_deallocated);
        let traffic = [load.start, load.job, load.idle_second];
        let cells = traffic.map(|Traffic { messages, bytes, cpu_time }| {
            format!("{messages}, {:.2}, {:.1}", bytes as f64 / 1e6, cpu_time.as_secs_f64() * 1e3)
        });
        println!("| {hosts} | {} | {:.1} |", cells.join(" | "), load.memory_bytes as f64 / 1e6);
    }
}
