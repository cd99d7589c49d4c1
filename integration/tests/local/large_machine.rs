//! A host with more CPUs than the C library's mask holds. Its kernel is a stand-in, a preloaded library.

use std::ops::RangeInclusive;

use rlaunch_integration::{Launch, Sandbox};

/// Each test has CPUs of its own, since jobs on one machine avoid each other's. The program `where`
/// prints the lowest and highest CPU that its rank is bound to, and how many there are.
fn host_with(cpus: RangeInclusive<u32>) -> Sandbox {
    let mut sandbox = Sandbox::default();
    let compiler = format!("cc -shared -fPIC -DFIRST={} -DLAST={}", cpus.start(), cpus.end());
    sandbox.compile(&compiler, "large_machine");
    let library = sandbox.path("bin/large_machine");
    sandbox.fake_ssh(&format!("export LD_PRELOAD={}", library.display()));
    sandbox.script("where", "cat bound-$$");
    sandbox
}

#[test]
fn cpus_on_both_sides_of_1024_are_seen_and_bound_to() {
    let sandbox = host_with(1022..=1025);
    let job = sandbox.rlaunch("-H a:4 --bind-to core where").run().succeeds();
    assert_eq!(job.sorted_lines(), ["1022 1022 1", "1023 1023 1", "1024 1024 1", "1025 1025 1"]);
}

#[test]
fn the_highest_cpus_can_be_named() {
    let sandbox = host_with(8188..=8191);
    let job = sandbox.rlaunch("-H a -n 1 --bind-to user:8190+8191 where").run().succeeds();
    assert_eq!(job.stdout, "8190 8191 2\n");
}

#[test]
fn a_rank_can_have_more_than_1024_cpus() {
    let sandbox = host_with(2000..=3199);
    let job = sandbox.rlaunch("-H a -n 1 --cpus-per-rank 1100 where").run().succeeds();
    assert_eq!(job.stdout, "2000 3099 1100\n");
}
