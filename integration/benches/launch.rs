//! Times start-up beside its peers, and how long a fault holds a job up.
//!
//! It needs root, and what `.ci/run` installs.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rlaunch_integration::toolchains::{open_mpi_5, prefix};
use rlaunch_integration::{Counter, Dvm, Launch, Process, Sandbox, Signal, Testbed};

const START_UP_RUNS: usize = 21;
const RECOVERY_RUNS: usize = 7;

fn main() {
    let hydra = format!("{}/bin/mpiexec.hydra", prefix("mpich5"));
    let mpirun = format!("{}/bin/mpirun", prefix("openmpi5"));
    let version = Command::new(&hydra).arg("--version").run().stdout;
    let version = version.lines().find_map(|line| line.trim().strip_prefix("Version:"));
    println!("Median (least - most) in ms. Hydra {}.", version.unwrap_or_default().trim());
    let version = Command::new(&mpirun).arg("--version").run().stdout;
    println!("{}", version.lines().next().unwrap_or_default());

    let bed = Testbed::with_sshd(32, None);
    let rsh = bed.rsh();
    let rsh = rsh.display();
    bed.write("hf", String::from_iter((1..=32).map(|n| format!("host{n}\n"))));
    compare(
        "true on 32 hosts",
        &bed,
        &format!("rlaunch --launch-agent {rsh} -f hf true"),
        &format!("{hydra} -launcher rsh -launcher-exec {rsh} -f hf true"),
    );
    bed.compile(&open_mpi_5(), "allreduce");
    let hosts = Vec::from_iter((1..=8).map(|n| format!("host{n}"))).join(",");
    compare(
        "Open MPI allreduce on 8 hosts",
        &bed,
        &format!("rlaunch --launch-agent {rsh} -H {hosts} allreduce 8"),
        &format!("{mpirun} --allow-run-as-root --mca plm_ssh_agent {rsh} -H {hosts} allreduce 8"),
    );
    drop(bed);

    let sandbox = Sandbox::default();
    let times = (0..5).map(|_| time(&sandbox, "rlaunch -H n[1-250] true"));
    println!("true on 250 pretend hosts: {}", spread(times.collect()).1);

    recovery("no fault", |_, _| ());
    recovery("every process on both relays killed", |bed, _| bed.kill_everything_on(&[2, 3]));
    recovery("both relays lose power", |bed, _| bed.lose_power(&[2, 3]));
    recovery("its parent drained", |_, dvm| drop(dvm.ctl("drain host3").succeeds()));
    recovery("the head killed", |_, dvm| dvm.kill_head());

    restart("a daemon's kill", RECOVERY_RUNS, |_, daemon| daemon.signal(Signal::SIGKILL));
    restart("a power loss", 3, |bed, _| bed.lose_power(&[3]));
}

/// The two take turns, so that whatever else the machine does falls on both.
fn compare(work: &str, sandbox: &Sandbox, ours: &str, theirs: &str) {
    let turns = (0..START_UP_RUNS).map(|_| (time(sandbox, ours), time(sandbox, theirs)));
    let (ours, theirs) = turns.unzip();
    let (ours, theirs) = (spread(ours), spread(theirs));
    println!("{work}: {}, peer {}, ratio {:.2}", ours.1, theirs.1, ours.0 / theirs.0);
}

fn time(sandbox: &Sandbox, line: &str) -> Duration {
    let mut command = sandbox.command("timeout");
    command.arg("60").args(line.split(' ')).stdin(Stdio::piped()).stdout(Stdio::null());
    let began = Instant::now();
    let mut child = command.spawn().unwrap();
    // Hydra can fail if its input ends before its ranks have started.
    let _input = child.stdin.take();
    assert!(child.wait().unwrap().success(), "{line} failed");
    began.elapsed()
}

/// The longest pause of a rank on host7 that prints every 10 ms, in a binary tree of 7 hosts.
fn recovery(name: &str, fault: fn(&Testbed, &Dvm)) {
    let pauses = (0..RECOVERY_RUNS).map(|_| {
        let bed = Testbed::new(7);
        let dvm = Dvm::start(&bed, "-H host[1-7] --set tree.fanout=2");
        let counter = Counter::start(&dvm, "host7");
        fault(&bed, &dvm);
        counter.finish()
    });
    println!("longest pause, {name}: {}", spread(pauses.collect()).1);
}

/// From a fault on host3 until all ranks of the next attempt run, on three hosts and a spare.
fn restart(name: &str, runs: usize, fault: fn(&Testbed, Process)) {
    let times = (0..runs).map(|_| {
        let bed = Testbed::new(5);
        let dvm = Dvm::start(&bed, "-H host[2-5]");
        let job =
            dvm.job("--on-failure restart-job --spares 1 sh -c 'echo; exec sleep 600'").start();
        job.await_lines(3);
        let (daemon, began) = (dvm.daemon("host3"), Instant::now());
        fault(&bed, daemon);
        job.await_lines(6);
        job.last_output() - began
    });
    println!("running again after {name}: {}", spread(times.collect()).1);
}

/// The median, and words for it with the range.
fn spread(mut times: Vec<Duration>) -> (f64, String) {
    times.sort();
    let [least, median, most] =
        [0, times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64() * 1e3);
    (median, format!("{median:.0} ({least:.0} - {most:.0})"))
}
