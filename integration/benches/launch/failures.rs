//! What it costs a daemon when its ranks fail one by one.

use std::time::Duration;

use rlaunch_integration::{Dvm, Launch, Process, Sandbox, Signal};

use crate::measure::{Samples, table};

const RUNS: usize = 3;
/// Long enough for each failure to be dealt with before the next.
const INTERVAL: Duration = Duration::from_millis(20);

pub fn run() {
    table(&["Daemon's CPU, ms", "80 ranks", "800 ranks", "Ratio"]);
    for (name, script) in [
        ("Ranks that fail", "echo $$; exec sleep 600"),
        ("Ranks that fail and leave a process", "sleep 600 & echo $$; wait"),
    ] {
        let [few, many] =
            [80, 800].map(|ranks| Samples::of((0..RUNS).map(|_| cost(ranks, script))));
        println!("| {name} | {few} | {many} | {:.1} x |", many.median() / few.median());
    }
}

/// From the first failure to the job's end.
fn cost(ranks: usize, script: &str) -> Duration {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, &format!("-H a:{ranks}"));
    let line = format!("rlaunch --dvm default -n {ranks} --on-failure continue sh -c '{script}'");
    let job = sandbox.shell(&format!("exec {line} >pids")).start();
    sandbox.await_lines("pids", ranks);
    let daemon = dvm.daemon("a");
    let before = daemon.cpu_time();
    for pid in sandbox.read("pids").lines() {
        Process(pid.parse().unwrap()).signal(Signal::SIGKILL);
        std::thread::sleep(INTERVAL);
    }
    job.finish();
    let cost = daemon.cpu_time() - before;
    dvm.stop();
    cost
}
