//! Daemons that are killed or stopped.

use rlaunch_integration::{Counter, Dvm, Launch, Sandbox, Signal, wait_until};

/// It prints a line once its child has a session of its own.
const ESCAPING_CHILD: &str = r#"sh -c 'setsid sh -c "echo; exec sleep 600" & wait'"#;
/// What happens under these can only be a prompt reaction, never a timeout.
const NO_TIMEOUTS: &str = "--set link.timeout=never --set reconnect.lease=never";

#[test]
fn a_dead_leaf_deep_in_the_tree_fails_only_its_own_job_and_waits_for_no_timeout() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, &format!("-H 'n[1-8]' --set tree.fanout=1 {NO_TIMEOUTS}"));
    let counter = Counter::start(&dvm, "n7");
    let job = dvm.job(&format!("-H n1,n8 {ESCAPING_CHILD}")).start();
    job.await_lines(2);
    dvm.daemon("n8").signal(Signal::SIGKILL);
    job.finish().ends(125, &["n8 was lost: its daemon"]);
    assert_eq!(sandbox.processes_named("sleep"), []);
    assert_eq!(dvm.status()["jobs"][1]["cause"]["host"], "n8");
    counter.finish();
}

#[test]
fn streams_and_signals_cross_the_death_of_a_relay_exactly_once() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(
        &sandbox,
        &format!("-H a,b,c --set tree.fanout=1 --set respawn.max_attempts=-1 {NO_TIMEOUTS}"),
    );
    sandbox.script("echoer", "trap 'echo USR1 >>signals' USR1; exec 3<&0; (trap '' USR1; exec cat <&3) & until wait; do :; done");
    sandbox.script(
        "source",
        "n=1; until [ -e enough ]; do seq $n $((n + 9999)); n=$((n + 10000)); sleep 0.01; done",
    );
    let job = sandbox.shell("exec rlaunch --dvm default -H c echoer < <(bin/source)").start();
    job.await_lines(1);
    for (round, relay) in (1..).zip(["b", "a", "b", "a"]) {
        let daemon = dvm.daemon(relay);
        daemon.signal(Signal::SIGSTOP);
        job.signal(Signal::SIGUSR1);
        dvm.status();
        daemon.signal(Signal::SIGKILL);
        wait_until("the signal arrives", || sandbox.read("signals").lines().count() >= round);
        dvm.await_host(relay, "incarnation", round.div_ceil(2) + 1);
        dvm.await_host("b", "parent", "a");
        dvm.await_host("c", "parent", "b");
    }
    sandbox.write("enough", "");
    let output = job.finish().succeeds().stdout;
    assert!(output.lines().zip(1..).all(|(line, n)| line == n.to_string()));
    assert_eq!((output.lines().count() % 10000, sandbox.read("signals").lines().count()), (0, 4));
}

#[test]
fn a_relay_that_is_stopped_past_the_link_timeout_costs_nobody_their_place() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b,c --set tree.fanout=1 --set link.timeout=500ms");
    let (counter, relay) = (Counter::start(&dvm, "c"), dvm.daemon("a"));
    relay.signal(Signal::SIGSTOP);
    dvm.await_host("a", "state", "unreachable");
    counter.await_progress();
    relay.signal(Signal::SIGCONT);
    dvm.await_host("b", "parent", "a");
    dvm.await_host("a", "state", "up");
    counter.finish();
    dvm.assert_nobody_was_lost();
    assert!(dvm.hosts_with_event("rewire").contains(&"b".to_owned()));
}

#[test]
fn the_keeper_ends_the_ranks_of_a_daemon_that_is_stopped_past_its_lease() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a --set link.timeout=1s --set reconnect.lease=3s");
    let (job, daemon) = (dvm.job(ESCAPING_CHILD).start(), dvm.daemon("a"));
    job.await_lines(1);
    daemon.signal(Signal::SIGSTOP);
    job.finish().ends(125, &["a was lost", "lease"]);
    assert!(sandbox.processes_named("sleep").is_empty() && !daemon.is_alive());
    dvm.job("true").run().ends(0, &[]);
}

#[test]
fn a_host_that_keeps_crashing_is_quarantined_until_it_is_added() {
    for budget in [0, 2] {
        let sandbox = Sandbox::default();
        let dvm = Dvm::start(&sandbox, &format!("-H a --set respawn.max_attempts={budget}"));
        for crash in 1..=budget + 1 {
            dvm.await_host("a", "incarnation", crash);
            // A new keeper must not bring a new budget.
            let daemon = dvm.daemon("a");
            if crash == 2 { daemon.parent() } else { daemon }.signal(Signal::SIGKILL);
        }
        dvm.await_host("a", "state", "quarantined");
        let head = dvm.head();
        wait_until("only the head and its keeper are left", || {
            sandbox.processes().iter().all(|process| [head, head.parent()].contains(process))
        });
        dvm.ctl("add a").succeeds();
        dvm.job("true").run().succeeds();
        dvm.stop();
    }
}
