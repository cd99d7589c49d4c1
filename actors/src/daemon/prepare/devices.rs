//! Checks that devices exist, and waits for those that the user has said may be late.

use std::time::Duration;

use futures_util::future::try_join_all;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::text::span;
use rlaunch_wire::job::StartError;
use rlaunch_wire::needs::Device;

use crate::daemon::processes::start_error::no_thread;
use crate::daemon::reporter::Reporter;
use crate::driver::off_thread;

/// Polled, since inotify hears nothing from sysfs, where many devices show up.
const POLL_PERIOD: Duration = Duration::from_millis(10);

pub(super) async fn await_all(devices: &[Device], reporter: &Reporter) -> Result<(), StartError> {
    try_join_all(devices.iter().map(|device| await_one(device, reporter))).await.map(drop)
}

async fn await_one(device: &Device, reporter: &Reporter) -> Result<(), StartError> {
    let path = &device.path;
    if look_for(path).await? {
        return Ok(());
    }
    if device.wait.is_zero() {
        let reason = format!(
            "the device {path} is missing\n\
             load its driver there, or give its [[device]] a wait if it comes up late"
        );
        return Err(reporter.unfit(reason));
    }

    let limit = span(device.wait);
    reporter.tell(JobInput::Notes(vec![format!("waiting up to {limit} for the device {path}")]));
    let appearance = async {
        while look_for(path).await != Ok(true) {
            tokio::time::sleep(POLL_PERIOD).await;
        }
    };
    let appeared = tokio::time::timeout(device.wait, appearance).await;
    appeared
        .map_err(|_| reporter.unfit(format!("the device {path} is still missing after {limit}")))
}

async fn look_for(pattern: &str) -> Result<bool, StartError> {
    let pattern = pattern.to_owned();
    off_thread(move || exists(&pattern)).await.map_err(no_thread)
}

/// Whether any file matches the glob. A dangling symbolic link does not count.
pub(in crate::daemon) fn exists(pattern: &str) -> bool {
    glob::glob(pattern).is_ok_and(|paths| paths.flatten().any(|path| path.exists()))
}
