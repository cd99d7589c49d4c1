//! What a process finds around it: the time, randomness, and where it runs.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use nix::time::ClockId;
use rlaunch_core::Time;

/// The time since this machine booted. It runs on while the machine is suspended, as a lease does.
pub fn now() -> Time {
    let uptime = ClockId::CLOCK_BOOTTIME.now().expect("every Linux since 2.6.39 has this clock");
    Time::default() + Duration::from(uptime)
}

/// A new random number at each call. It is good for ids and jitter, not for keys.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

/// This machine's name, as `hostname` prints it.
pub fn host_name() -> String {
    match nix::unistd::gethostname() {
        Ok(name) => name.to_string_lossy().into_owned(),
        Err(_) => "localhost".to_owned(),
    }
}

/// Whether srun has started this process or one of its ancestors.
pub fn is_in_slurm_step() -> bool {
    std::env::var_os("SLURM_STEP_ID").is_some()
}

/// Whether this machine has Omni-Path, whose ranks need a key that is made for each job.
pub fn has_fabric() -> bool {
    Path::new("/sys/class/infiniband/hfi1_0").exists()
}

/// The only way to read the umask is to set it, so call this before any thread starts.
pub fn current_umask() -> u32 {
    let current = umask(Mode::empty());
    umask(current);
    current.bits()
}
