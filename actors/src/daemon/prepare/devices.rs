//! Checks that devices exist, and waits for those that the user has said may be late.

use std::time::Duration;

use futures_util::future::try_join_all;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::text::span;
use rlaunch_wire::job::StartError;
use rlaunch_wire::needs::Device;

use crate::daemon::processes::start_error::{no_thread, permanent};
use crate::daemon::reporter::Reporter;
use crate::driver::off_thread;

/// Polled, since inotify hears nothing from sysfs, where many devices show up.
const POLL_PERIOD: Duration = Duration::from_millis(10);

pub(super) async fn await_all(devices: &[Device], reporter: &Reporter) -> Result<(), StartError> {
    try_join_all(devices.iter().map(|device| await_one(device, reporter))).await.map(drop)
}

async fn await_one(Device { path, wait }: &Device, reporter: &Reporter) -> Result<(), StartError> {
    let look = async || {
        let path = path.clone();
        off_thread(move || exists(&path)).await.map_err(no_thread)
    };
    let unfit = |reason: String| {
        reporter.tell(JobInput::Unfit(reason.clone()));
        Err(permanent(reason))
    };
    if look().await? {
        return Ok(());
    } else if wait.is_zero() {
        return unfit(format!(
            "the device {path} is missing\n\
             load its driver there, or give its [[device]] a wait if it comes up late"
        ));
    }
    let limit = span(*wait);
    reporter.tell(JobInput::Notes(vec![format!("waiting up to {limit} for the device {path}")]));
    let appearance = async {
        while look().await != Ok(true) {
            tokio::time::sleep(POLL_PERIOD).await;
        }
    };
    let appeared = tokio::time::timeout(*wait, appearance).await;
    appeared.or_else(|_| unfit(format!("the device {path} is still missing after {limit}")))
}

/// A dangling symbolic link does not count.
pub(in crate::daemon) fn exists(pattern: &str) -> bool {
    glob::glob(pattern).is_ok_and(|paths| paths.flatten().any(|path| path.exists()))
}
