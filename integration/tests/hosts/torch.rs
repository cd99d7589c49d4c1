//! Signals under `--torch`, beside torchrun.

use rlaunch_integration::toolchains::prefix;
use rlaunch_integration::{Launch, Running, Sandbox, Signal};

/// `arguments` are the script's: its DataLoader's workers, and the seconds that a save takes.
fn train(sandbox: &Sandbox, launcher: &str, arguments: &str) -> Running {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/save_on_signal.py");
    let line = format!("PATH={}/bin:$PATH exec {launcher} {script} {arguments}", prefix("torch"));
    sandbox.shell(&line).start()
}

#[test]
#[ignore = "needs PyTorch"]
fn a_save_has_as_long_as_under_torchrun() {
    let sandbox = Sandbox::default();
    let launchers = ["torchrun --standalone", "rlaunch --as torchrun", "rlaunch --torch -n 1"];
    let jobs = launchers.map(|launcher| train(&sandbox, launcher, "0 5"));
    for job in &jobs {
        job.await_text("ready");
        job.signal(Signal::SIGTERM);
    }
    for (launcher, job) in launchers.into_iter().zip(jobs) {
        let job = job.finish();
        assert_eq!(job.stdout, "ready\nsaved after SIGTERM\n", "{launcher}: {}", job.stderr);
        assert_ne!(job.code, 0, "{launcher}");
    }
}

/// torchrun is no guide here: it signals each rank's whole group, and so kills the workers.
#[test]
#[ignore = "needs PyTorch"]
fn a_rank_saves_with_its_data_loaders_workers_alive() {
    let sandbox = Sandbox::default();
    sandbox.script("wrapper", "trap '' USR1; python3 \"$@\"; true");
    let launchers = ["rlaunch --torch -n 1", "rlaunch --torch -n 1 wrapper"];
    for job in launchers.map(|launcher| train(&sandbox, launcher, "2 1")) {
        job.await_text("ready");
        job.signal(Signal::SIGUSR1);
        job.await_text("saved");
        job.signal(Signal::SIGTERM);
        let job = job.finish().ends(143, &[]);
        let expected = "ready\nsaved after SIGUSR1\nsaved after SIGTERM\n";
        assert_eq!(job.stdout, expected, "{}", job.stderr);
    }
    sandbox.assert_nothing_left();
}
