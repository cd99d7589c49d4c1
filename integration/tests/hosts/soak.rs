//! Steady jobs under random faults. `RLAUNCH_SOAK=HOSTS,SECONDS` sets its size.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rlaunch_integration::{
    DetachedCounter, Dvm, Firewall, Launch, Process, Signal, Testbed, wait_until,
};

const OPTIONS: &str = "--set tree.fanout=3 --set link.timeout=1s --set reconnect.lease=6s \
                       --set respawn.max_attempts=-1 --set reconnect.max_attempts=-1";
const RANK: &str = r#"pmi put kvsname=k key=$PMI_RANK value=$RLAUNCH_JOB; pmi barrier_in
    pmi get kvsname=k key=$(((PMI_RANK + 1) % PMI_SIZE)); [ "${reply##*=}" = $RLAUNCH_JOB ] || exit 1
    setsid sleep 600 >/dev/null 2>&1 &
    seq 100; sleep 0.1; seq 101 200"#;

/// Returns whether the job succeeded. If not, a lost host must be why.
fn run_and_check_job(dvm: &Dvm, ranks: usize, options: &str) -> bool {
    let job = dvm.job(&format!("{options} -n {ranks} --map-by node --linger 0 --label rank")).run();
    for rank in 0..ranks {
        let label = format!("[{rank}] ");
        let lines = Vec::from_iter(job.stdout.lines().filter_map(|line| line.strip_prefix(&label)));
        let expected = if job.code == 0 { 200 } else { lines.len() };
        assert_eq!(lines, Vec::from_iter((1..=expected).map(|n| n.to_string())), "{}", job.stderr);
    }
    job.code == 0 || job.ends(125, &["was lost"]).code == 0
}

const KINDS_OF_FAULT: u8 = 8;

fn inject_fault(bed: &Testbed, dvm: &Dvm, host: usize, kind: u8, rng: &mut fastrand::Rng) {
    let name = format!("host{host}");
    dvm.await_host(&name, "state", "up");
    let (daemon, lasting) = (dvm.daemon(&name), Duration::from_millis(rng.u64(..8000)));
    match kind {
        0 => daemon.signal(Signal::SIGKILL),
        1 => bed.kill_everything_on(&[host]),
        2 => {
            daemon.signal(Signal::SIGSTOP);
            sleep(lasting);
            daemon.signal(Signal::SIGCONT);
        }
        3 | 4 => {
            if kind == 3 {
                bed.cut(host)
            } else {
                bed.lose_power(&[host])
            }
            sleep(lasting);
            bed.heal(host);
        }
        5 => {
            let slow = [1, host][rng.usize(..2)];
            bed.throttle(slow, Some(["1mbit", "10mbit"][rng.usize(..2)]));
            sleep(lasting);
            bed.throttle(slow, None);
        }
        6 => {
            // With its agent gone too, the refusals are all that either end has to go by.
            let agents = bed.processes_named("ssh").into_iter();
            let is_its = |ssh: &Process| {
                ssh.read("cmdline").split(|&b| b == 0).any(|word| word == name.as_bytes())
            };
            agents.filter(is_its).for_each(|ssh| ssh.signal(Signal::SIGKILL));
            let (at, matching) = match rng.bool() {
                true => (host, String::new()),
                false => (1, format!("ip saddr {}", Testbed::address(host))),
            };
            bed.reject(at, &matching);
            sleep(lasting);
            bed.allow(at);
        }
        _ => {
            dvm.ctl(&format!("drain {name}")).ends(0, &[]);
            dvm.ctl(&format!("add {name}")).succeeds();
        }
    }
    sleep(Duration::from_millis(rng.u64(500..2000)));
}

#[test]
#[ignore = "needs root and sshd"]
fn soak_over_quic() {
    soak(Firewall::Open);
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn soak_over_tcp() {
    soak(Firewall::NoUdp);
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn soak_over_ssh() {
    soak(Firewall::SshOnly);
}

/// The jobs and their front ends are on the last two hosts, which are spared, so none may fail.
#[test]
#[ignore = "needs root and sshd"]
fn soak_with_several_heads() {
    let (hosts, length) = size();
    let bed = Testbed::new(hosts);
    bed.script("rank", RANK);
    let options =
        "--heads 3 --set tree.fanout=3 --set respawn.max_attempts=-1 --set reconnect.lease=15s";
    Dvm::start(&bed, &format!("-H 'host[1-{hosts}]' {options}"));
    let (dvm, began) = (bed.dvm_from(hosts), Instant::now());
    let counter = DetachedCounter::start(&dvm, &format!("host{hosts}"));
    let (jobs, faults) = scope(|scope| {
        let placement = format!("-H host{},host{hosts}", hosts - 1);
        let dvm = &dvm;
        let jobs = scope.spawn(move || {
            let jobs = (0..).take_while(|_| began.elapsed() < length);
            jobs.inspect(|_| assert!(run_and_check_job(dvm, 2, &placement))).count()
        });
        let mut rng = fastrand::Rng::with_seed(1);
        let faults = (0..).take_while(|_| began.elapsed() < length && !jobs.is_finished());
        let faults = faults.inspect(|_| strike_a_head(&bed, dvm, hosts - 2, &mut rng)).count();
        (jobs.join().unwrap(), faults)
    });
    let (leaders, memory) = (dvm.ctl("metrics").succeeds().stdout, dvm.head().kilobytes("RssAnon"));
    let leaders = leaders.lines().find(|line| line.contains("head_elected")).unwrap_or_default();
    println!(
        "{faults} faults; {jobs} jobs; {leaders}; leader kB: {memory}; longest pause: {:?}",
        counter.finish()
    );
    wait_until("three heads are left", || bed.processes_named("rlaunch-head").len() == 3);
    // A host that was cut off a moment ago may still count as up, and would miss the DVM's end.
    wait_until("every host answers", || dvm.ctl("exec true").code == 0);
    bed.shell_on(hosts, "rlaunch dvm stop").run().succeeds();
    bed.await_nothing_left();
}

fn strike_a_head(bed: &Testbed, dvm: &Dvm, last_host: usize, rng: &mut fastrand::Rng) {
    let name = dvm.await_heads(3, &[]).swap_remove([0, 0, 1, 2][rng.usize(..4)]);
    let host = name.trim_start_matches("host").parse().unwrap();
    let heads = bed.processes_on(host).into_iter().filter(|it| it.name() == "rlaunch-head");
    let (heads, lasting) = (Vec::from_iter(heads), Duration::from_millis(rng.u64(..6000)));
    let signal = |signal| heads.iter().for_each(|head| head.signal(signal));
    let kind = rng.u8(..if host <= last_host { 6 } else { 3 });
    match kind {
        0 => signal(Signal::SIGKILL),
        1 => signal(Signal::SIGTERM),
        2 => signal(Signal::SIGSTOP),
        3 => bed.cut(host),
        4 => bed.lose_power(&[host]),
        _ => drop(dvm.ctl(&format!("drain {name}")).ends(0, &[])),
    }
    sleep(lasting);
    signal(Signal::SIGCONT);
    bed.heal(host);
    // One fault at a time: by then a dead head no longer counts among the three.
    sleep(Duration::from_secs(2).saturating_sub(lasting));
    if kind == 5 {
        dvm.ctl(&format!("add {name}")).ends(0, &[]);
    }
}

fn size() -> (usize, Duration) {
    let size = std::env::var("RLAUNCH_SOAK").unwrap_or("10,40".into());
    let (hosts, seconds) = size.split_once(',').unwrap();
    (hosts.parse().unwrap(), Duration::from_secs(seconds.parse().unwrap()))
}

fn soak(firewall: Firewall) {
    let (hosts, length) = size();
    let bed = Testbed::behind(firewall, hosts);
    bed.script("rank", RANK);
    let dvm = Dvm::start(&bed, &format!("-H 'host[1-{hosts}]' {OPTIONS}"));
    let (head, began, over) = (dvm.head(), Instant::now(), AtomicBool::new(false));
    let descriptors_at_start = head.descriptors();

    let (results, memory) = scope(|scope| {
        let workers = [2, hosts / 2, hosts].map(|ranks| {
            let (dvm, over) = (&dvm, &over);
            // The second condition ends the workers if the faults' thread has panicked.
            let goes_on = move || !over.load(Relaxed) && began.elapsed() < length * 2;
            let jobs =
                std::iter::from_fn(move || goes_on().then(|| run_and_check_job(dvm, ranks, "")));
            scope.spawn(|| Vec::from_iter(jobs))
        });
        let (mut rng, mut memory) = (fastrand::Rng::with_seed(1), Vec::new());
        // Each kind comes once before any is left to chance, so that a short soak has them all.
        let mut unseen = Vec::from_iter(0..KINDS_OF_FAULT);
        rng.shuffle(&mut unseen);
        while began.elapsed() < length || !unseen.is_empty() {
            let kind = unseen.pop().unwrap_or_else(|| rng.u8(..KINDS_OF_FAULT));
            inject_fault(&bed, &dvm, rng.usize(2..=hosts), kind, &mut rng);
            memory.push(head.kilobytes("RssAnon"));
        }
        over.store(true, Relaxed);
        (workers.map(|worker| worker.join().unwrap()).concat(), memory)
    });
    let succeeded = results.iter().filter(|&&succeeded| succeeded).count();
    println!(
        "{} faults; {succeeded} of {} jobs succeeded; head kB: {memory:?}",
        memory.len(),
        results.len()
    );
    assert!(succeeded * 2 > results.len());

    (1..=hosts).for_each(|host| dvm.await_host(&format!("host{host}"), "state", "up"));
    wait_until("each host has one daemon and no rank", || {
        bed.processes_named("rlaunch-daemon").len() == hosts
            && bed.processes_named("sleep").is_empty()
    });
    // A host that was rejoined keeps its first ssh as well, with two pipes and a pidfd in the head.
    let spare_agents = || bed.processes_named("ssh").len().saturating_sub(hosts - 1);
    wait_until("the head holds no more descriptors", || {
        spare_agents() < hosts && head.descriptors() <= descriptors_at_start + 3 * spare_agents()
    });
    // Its records of jobs and events fill up to their bounds, which is 3 MB.
    assert!(head.kilobytes("RssAnon") < memory[memory.len() / 2] + 3000);
    dvm.stop();
}
