//! One job's trouble stays its own.

use rlaunch_integration::{Dvm, Launch, Process, Sandbox, Signal, wait_until};

#[test]
fn a_head_that_is_short_of_descriptors_refuses_the_excess_and_lets_ctl_in() {
    let sandbox = Sandbox::default();
    sandbox.shell("ulimit -n 256; rlaunch dvm start -H a:1").run().succeeds();
    let dvm = Dvm::of(&sandbox);
    let line = "for n in $(seq 276); do rlaunch --dvm default sleep 600 2>>said & done; wait";
    let jobs = sandbox.shell(line).start();
    let refused = || sandbox.read("said").matches("hard limit of 256 open files").count();
    let taken = || dvm.status()["jobs"].as_array().unwrap().len();
    wait_until("each job is taken or refused", || taken() + refused() == 276);
    assert!(taken() > 100 && refused() > 20, "{} {}", taken(), refused());
    sandbox.rlaunch("dvm stop --force").run().succeeds();
    jobs.finish();
}

#[test]
fn a_job_that_takes_all_descriptors_leaves_its_daemon_enough_to_redial() {
    let sandbox = Sandbox::default();
    sandbox.shell("ulimit -n 128; rlaunch dvm start -H a").run().succeeds();
    let dvm = Dvm::of(&sandbox);
    sandbox.script("bystander", "echo; await go; echo done");
    let bystander = dvm.job("bystander").start();
    bystander.await_lines(1);
    let greedy = dvm.job("-n 100 --on-failure continue sleep 600").start();
    let running = || dvm.ctl("ps 2 --json").stdout.matches("\"pid\"").count();
    wait_until("its last ranks have failed to start", || (1..100).contains(&running()));
    dvm.kill_head();
    sandbox.write("go", "");
    assert_eq!(bystander.finish().ends(0, &[]).stdout, "\ndone\n");
    greedy.signal(Signal::SIGTERM);
    greedy.finish();
    dvm.stop();
}

#[test]
fn soft_limits_are_the_ranks_and_not_rlaunchs() {
    let sandbox = Sandbox::default();
    let limits = "ulimit -St 100 -f 8 -v 4000000";
    sandbox.shell(&format!("{limits}; rlaunch dvm start -H a")).run().succeeds();
    let dvm = Dvm::of(&sandbox);
    let line =
        format!("{limits}; exec rlaunch --dvm default bash -c 'ulimit -St; ulimit -Sf; cat'");
    let job = sandbox
        .shell(&line)
        .stdin(std::process::Stdio::piped())
        .env("BALLAST", "x".repeat(50_000))
        .start();
    assert_eq!(job.await_lines(2), ["100", "8"]);
    let (head, daemon) = (dvm.head(), dvm.daemon("a"));
    for process in [head, head.parent(), daemon, daemon.parent(), job.process()] {
        let limits = String::from_utf8(process.read("limits")).unwrap();
        for name in ["Max cpu time", "Max file size", "Max address space"] {
            let values = limits.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            let values = Vec::from_iter(values.split_whitespace());
            assert_eq!(values[0], values[1], "{name} of {process:?}");
        }
    }
    assert_eq!(dvm.events("head_restarted").len() + dvm.events("journal_failed").len(), 0);
}

#[test]
fn a_process_that_cannot_be_reaped_holds_up_only_its_own_job_and_is_named() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc", "held");
    sandbox.script("litter", "held & await go");
    let dvm = Dvm::start(&sandbox, "-H a");
    let job = dvm.job("--linger 0 --grace 0 litter").start();
    let pid = job.await_lines(1).remove(0);
    let tracer = sandbox.command("held").arg(&pid).start();
    tracer.await_lines(1);
    sandbox.write("go", "");
    wait_until("it has been killed", || !Process(pid.parse().unwrap()).is_alive());

    dvm.job("--linger 0 sh -c 'sleep 600 &'").run().ends(0, &["stopped"]);
    assert_eq!(dvm.status()["jobs"][0]["state"], "running");
    job.finish().ends(0, &[&format!("process {pid} (held) of rank 0 was killed, but a tracer")]);
    dvm.job("true").run().succeeds();
    sandbox.rlaunch("dvm stop").run().succeeds();
    assert_eq!(sandbox.processes(), [tracer.process()]);
}

#[test]
fn a_rank_that_cannot_be_reaped_does_not_outlast_its_timeout() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc", "held");
    let job = sandbox.rlaunch("--timeout 3 --set job.kill_grace=0 held").start();
    let pid = job.await_lines(1).remove(0);
    sandbox.command("held").arg(&pid).start().await_lines(1);
    job.finish().ends(124, &[&format!("process {pid} (held) of rank 0")]);
}

#[test]
fn ranks_die_with_the_lease_even_if_their_daemon_and_keeper_are_stopped() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "task",
        "exec 9>lock; flock -n 9 || echo twice; echo $RLAUNCH_HOST; exec sleep 600",
    );
    let dvm = Dvm::start(&sandbox, "-H a,b --set link.timeout=1s --set reconnect.lease=3s");
    let job = dvm.job("-n 1 --on-failure restart-job task").start();
    job.await_lines(1);
    let daemon = dvm.daemon("a");
    [daemon.parent(), daemon].into_iter().for_each(|process| process.signal(Signal::SIGSTOP));
    assert_ne!(job.await_lines(2)[1], "twice");
    assert!(!daemon.is_alive());
}

#[test]
fn small_jobs_spread_over_hosts_that_declare_no_slots() {
    let sandbox = Sandbox::default();
    sandbox.write("hosts", "a\nb\nc\n");
    let dvm = Dvm::start(&sandbox, "-f hosts");
    for _ in 0..30 {
        dvm.job("--detach -n 1 sleep 600").run().succeeds();
    }
    assert_eq!(["a", "b", "c"].map(|host| dvm.host(host)["used"].clone()), [10, 10, 10]);
}
