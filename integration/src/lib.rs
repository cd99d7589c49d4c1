//! What the tests and the benchmark are built from.

pub mod guide;
pub mod simulator;
pub mod slurm;
pub mod toolchains;

mod binary;
mod counter;
mod dvm;
mod process;
mod running;
mod sandbox;
mod terminal;
mod testbed;

use std::time::{Duration, Instant};

pub use binary::binary;
pub use counter::{Counter, DetachedCounter};
pub use dvm::Dvm;
pub use nix::sys::signal::Signal;
pub use process::Process;
pub use running::{Finished, Launch, Running};
pub use sandbox::Sandbox;
pub use terminal::Terminal;
pub use testbed::{Firewall, Testbed};

/// Far beyond anything that works, however busy the machine. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until the condition holds, and panics if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2).max(began.elapsed() / 20).min(PATIENCE / 900));
    }
}

pub fn thread_cpu_time() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into()
}
