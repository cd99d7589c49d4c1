//! Signals, exit codes, and that nothing outlives a job.

use rlaunch_integration::{Launch, Process, Running, Sandbox, Signal, wait_until};

/// Each rank prints its daemon's pid, once it has a child in a session of its own.
fn start_sleepers(sandbox: &Sandbox, options: &str, ranks: usize) -> (Running, Vec<Process>) {
    sandbox.script("sleeper", r#"setsid sh -c "echo $RLAUNCH_RANK $PPID; exec sleep 600" & wait"#);
    let job = sandbox.rlaunch(&format!("{options} sleeper")).start();
    let mut lines = job.await_lines(ranks);
    lines.sort();
    (job, lines.iter().map(|line| Process(line[2..].parse().unwrap())).collect())
}

#[test]
fn the_first_failure_gives_the_code_and_is_named() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "fail",
        "trap 'exit 9' TERM; pmi barrier_in; [ $RLAUNCH_RANK != 2 ] || eval $1; sleep 600 & wait",
    );
    let job = |how: &str| sandbox.rlaunch("-H a:2,b:2 fail").arg(how).run();
    assert_eq!(job("exit 3").ends(3, &[]).stderr, "rlaunch: rank 2 on b exited with code 3\n");
    job("kill -SEGV $$").ends(139, &["rank 2 on b was killed by SIGSEGV"]);
    job("kill -40 $$").ends(168, &["signal 40"]);
    sandbox.assert_nothing_left();
}

#[test]
fn a_program_that_cannot_start_is_one_message_for_all_hosts() {
    let sandbox = Sandbox::default();
    sandbox.write("data", "");
    sandbox.shell("echo '#!/no/such' >orphan; chmod +x orphan").run().succeeds();
    for (line, code, words) in [
        ("missing", 127, "n[1-3]: the program missing was not found"),
        ("./data", 126, "Permission denied"),
        ("./orphan", 126, "interpreter"),
        ("--wdir /no/such true", 125, "n[1-3]: cannot enter the working directory /no/such"),
    ] {
        let job = sandbox.rlaunch(&format!("-H 'n[1-3]:2' {line}")).run().ends(code, &[words]);
        assert_eq!(job.stderr.matches("rlaunch: ").count(), 1);
    }
}

#[test]
fn a_timeout_comes_from_the_option_or_the_environment() {
    let sandbox = Sandbox::default();
    sandbox.rlaunch("--timeout 100ms sleep 600").run().ends(124, &["0.1s"]);
    sandbox.rlaunch("sleep 600").env("MPIEXEC_TIMEOUT", "1").run().ends(124, &["1s"]);
    sandbox.assert_nothing_left();
}

#[test]
fn a_signal_reaches_the_ranks_and_sets_the_code_whatever_they_return() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "trapper",
        "for s in INT TERM HUP; do trap \"echo $s; exit 0\" $s; done
        for s in USR1 USR2; do trap \"echo $s\" $s; done
        echo ready; while :; do sleep 600 & wait; done 2>/dev/null",
    );
    for (signal, name, code) in
        [(Signal::SIGINT, "INT", 130), (Signal::SIGTERM, "TERM", 143), (Signal::SIGHUP, "HUP", 129)]
    {
        let job = sandbox.rlaunch("-H a,b trapper").start();
        for (lines, signal) in [(2, Signal::SIGUSR1), (4, Signal::SIGUSR2), (6, signal)] {
            job.await_lines(lines);
            job.signal(signal);
        }
        let expected = ["ready", "USR1", "USR2", name].map(|line| format!("{line}\n{line}\n"));
        assert_eq!(job.finish().ends(code, &[]).stdout, expected.concat());
        sandbox.assert_nothing_left();
    }
}

#[test]
fn ranks_that_ignore_the_signal_die_after_the_grace_or_at_a_second_ctrl_c() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "stubborn",
        "trap '' TERM; trap 'echo no' INT; echo ready; while :; do sleep 600 & wait; done",
    );
    for (grace, presses) in [("100ms", 1), ("never", 2)] {
        let job = sandbox.rlaunch(&format!("-H a,b --set job.kill_grace={grace} stubborn")).start();
        for press in 1..=presses {
            job.await_lines(press * 2);
            job.signal(Signal::SIGINT);
        }
        job.finish().ends(130, &[]);
        sandbox.assert_nothing_left();
    }
}

#[test]
fn under_nohup_a_hang_up_changes_nothing() {
    let sandbox = Sandbox::default();
    sandbox
        .script("patient", "trap 'echo alive' USR1; echo ready; await go 2>/dev/null; echo done");
    let job = sandbox.command("nohup").args(["rlaunch", "patient"]).start();
    job.await_text("ready");
    job.signal(Signal::SIGHUP);
    job.signal(Signal::SIGUSR1);
    job.await_text("alive");
    sandbox.write("go", "");
    assert_eq!(job.finish().succeeds().stdout, "ready\nalive\ndone\n");
}

#[test]
fn what_a_rank_leaves_behind_ends_with_the_job() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "litter",
        "sleep 600 & setsid sh -c 'sleep 600 & sleep 600' & setsid env -i sleep 600 & echo $!",
    );
    let job =
        sandbox.rlaunch("-H a,b --linger 0 litter").run().ends(0, &["stopped", "left running"]);
    assert!(job.stdout.lines().all(|pid| !Process(pid.parse().unwrap()).is_alive()));
    sandbox.assert_nothing_left();
}

#[test]
fn killing_the_front_end_or_the_head_leaves_nothing() {
    for victims in [&["rlaunch"][..], &["rlaunch-head"], &["rlaunch", "rlaunch-head"]] {
        let sandbox = Sandbox::default();
        // Without leases, so that only a prompt reaction can pass.
        let options = "-H 'n[1-4]' --set tree.fanout=2 --set reconnect.lease=never --set reconnect.max_attempts=-1";
        let (job, _) = start_sleepers(&sandbox, options, 4);
        let processes =
            Vec::from_iter(victims.iter().flat_map(|name| sandbox.processes_named(name)));
        processes.into_iter().for_each(|process| process.signal(Signal::SIGKILL));
        match victims {
            ["rlaunch-head"] => job.finish().ends(125, &["the head", "is gone"]),
            _ => job.finish(),
        };
        sandbox.await_nothing_left();
    }
}

#[test]
fn killing_a_daemon_or_its_keeper_fails_the_job_and_leaves_nothing() {
    for kill_keeper in [false, true] {
        let sandbox = Sandbox::default();
        let (job, daemons) =
            start_sleepers(&sandbox, "-H a,b,c --set tree.fanout=1 --set reconnect.lease=never", 3);
        if kill_keeper { daemons[1].parent() } else { daemons[1] }.signal(Signal::SIGKILL);
        job.finish().ends(125, &["b was lost", "cut short"]);
        wait_until("the ranks are gone", || sandbox.processes_named("sleep").is_empty());
        sandbox.await_nothing_left();
    }
}

#[test]
fn sigterm_to_a_daemon_ends_its_job_in_good_order() {
    let sandbox = Sandbox::default();
    let (job, daemons) = start_sleepers(&sandbox, "-H a,b", 2);
    daemons[1].signal(Signal::SIGTERM);
    job.finish().ends(125, &["b was drained", "SIGTERM"]);
    sandbox.assert_nothing_left();
}
