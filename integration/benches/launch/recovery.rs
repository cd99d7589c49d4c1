//! How long a fault holds a job up.

use std::time::Instant;

use rlaunch_integration::{Counter, DetachedCounter, Dvm, Launch, Process, Signal, Testbed};

use crate::measure::{Samples, table};

const RUNS: usize = 7;

pub fn run() {
    table(&["Figure", "ms"]);
    pause("no fault", |_, _| ());
    pause("every process on both relays killed", |bed, _| bed.kill_everything_on(&[2, 3]));
    pause("both relays lose power", |bed, _| bed.lose_power(&[2, 3]));
    pause("its parent drained", |_, dvm| drop(dvm.ctl("drain host3").succeeds()));
    pause("the head killed", |_, dvm| dvm.kill_head());
    change_leaders("loses power", |bed, _, host| bed.lose_power(&[host]));
    change_leaders("is drained", |_, dvm, host| {
        drop(dvm.ctl(&format!("drain host{host}")).succeeds())
    });
    restart("a daemon's kill", RUNS, "[]", |_, daemon| daemon.signal(Signal::SIGKILL));
    restart("a power loss", 3, "[]", |bed, _| bed.lose_power(&[3]));
    restart("a power loss, with a fence command", RUNS, "['true']", |bed, _| bed.lose_power(&[3]));
}

/// The longest pause of a rank on host7 that prints every 10 ms, in a binary tree of 7 hosts.
fn pause(name: &str, fault: fn(&Testbed, &Dvm)) {
    let pauses = (0..RUNS).map(|_| {
        let bed = Testbed::new(7);
        let dvm = Dvm::start(&bed, "-H host[1-7] --set tree.fanout=2");
        let counter = Counter::start(&dvm, "host7");
        fault(&bed, &dvm);
        counter.finish()
    });
    println!("| Longest pause in output: {name} | {} |", Samples::of(pauses));
}

/// The same for a detached job's file, with three heads, as two leaders in a row meet the fault.
fn change_leaders(name: &str, fault: fn(&Testbed, &Dvm, usize)) {
    let pauses = (0..RUNS).map(|_| {
        let bed = Testbed::new(7);
        Dvm::start(&bed, "-H host[1-7] --set tree.fanout=2 --heads 3");
        let dvm = bed.dvm_from(6);
        let counter = DetachedCounter::start(&dvm, "host7");
        let mut last = String::new();
        for _ in 0..2 {
            last = dvm.await_heads(3, &[&last]).remove(0);
            fault(&bed, &dvm, last.trim_start_matches("host").parse().unwrap());
            counter.await_progress();
        }
        counter.finish()
    });
    println!(
        "| Longest pause in output: the leader {name}, and then the next | {} |",
        Samples::of(pauses)
    );
}

/// From a fault on host3 until all ranks of the next attempt run, on three hosts and a spare.
fn restart(name: &str, runs: usize, fence: &str, fault: fn(&Testbed, Process)) {
    let times = (0..runs).map(|_| {
        let bed = Testbed::new(5);
        let dvm = Dvm::start(&bed, &format!(r#"-H host[2-5] --set "reconnect.fence={fence}""#));
        let job =
            dvm.job("--on-failure restart-job --spares 1 sh -c 'echo; exec sleep 600'").start();
        job.await_lines(3);
        let daemon = dvm.daemon("host3");
        let began = Instant::now();
        fault(&bed, daemon);
        job.await_lines(6);
        job.last_output() - began
    });
    println!("| Running again after {name} | {} |", Samples::of(times));
}
