//! A DVM whose ledger or status is larger than a frame may be.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};
use rlaunch_wire::frame::MAX_FRAME_BYTES;

/// Linux takes up to 128 KiB in one argument.
const WORD_BYTES: usize = 100_000;
/// Few large jobs cost less than many small ones. Linux takes 2 MiB in all, with the usual stack.
const WORDS: usize = 10;

/// Queues jobs until they would fill a frame. Returns how many jobs the DVM has.
///
/// Their bulk is in patterns and not in variables, which an unoptimised build encodes byte by byte.
fn queue_more_than_a_frame(dvm: &Dvm) -> usize {
    dvm.job("--detach -H a -n 1 sleep 600").run().succeeds();
    let queued = MAX_FRAME_BYTES / (WORDS * WORD_BYTES) + 1;
    for _ in 0..queued {
        let mut job = dvm.job("--detach -H a -n 1");
        for _ in 0..WORDS {
            job.arg(format!("--fetch={}", "x".repeat(WORD_BYTES)));
        }
        job.arg("true").run().succeeds();
    }
    1 + queued
}

#[test]
fn a_follower_is_replaced_though_the_ledger_is_larger_than_a_frame() {
    let sandbox = Sandbox::default();
    // A busy machine must not cost the DVM a second head.
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1,c:1 --heads 3 --set link.timeout=5s");
    let jobs = queue_more_than_a_frame(&dvm);
    let added = dvm.events("head_added").len();

    let leader = dvm.head();
    let heads = sandbox.processes_named("rlaunch-head");
    heads.into_iter().find(|&head| head != leader).unwrap().signal(Signal::SIGKILL);
    wait_until("the follower is replaced", || dvm.events("head_added").len() > added);
    dvm.await_heads(3, &[]);
    dvm.await_job(jobs, "state", "queued");
}

#[test]
fn a_status_that_comes_in_fragments_is_whole() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    // Each job's cause has the name of its program.
    let program = "x".repeat(WORD_BYTES);
    let jobs = MAX_FRAME_BYTES / 8 / WORD_BYTES + 1;
    for _ in 0..jobs {
        dvm.job(&format!("-n 1 {program}")).run().ends(127, &[]);
    }

    let listed = dvm.ctl("jobs --json").json();
    assert_eq!(listed.as_array().unwrap().len(), jobs);
    assert!(listed[jobs - 1].to_string().contains(&program));
}
