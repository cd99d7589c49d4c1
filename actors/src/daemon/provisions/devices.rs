//! Checks that devices exist, and waits for those that the user has said may be late.

use std::time::Duration;

use futures_util::future::try_join_all;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::text::span;
use rlaunch_wire::job::StartError;
use rlaunch_wire::needs::Device;

use super::{lasting, no_thread};
use crate::daemon::job::JobContext;
use crate::driver::off_thread;

/// inotify hears nothing from sysfs, where many devices show up.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

pub(super) async fn await_all(devices: &[Device], context: &JobContext) -> Result<(), StartError> {
    try_join_all(devices.iter().map(|device| await_one(device, context))).await.map(drop)
}

async fn await_one(Device { path, wait }: &Device, context: &JobContext) -> Result<(), StartError> {
    let look = async || {
        let path = path.clone();
        off_thread(move || exists(&path)).await.map_err(no_thread)
    };
    let unfit = |reason: String| {
        context.tell(JobInput::Unfit(reason.clone()));
        Err(lasting(reason))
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
    context.tell(JobInput::Notes(vec![format!("waiting up to {limit} for the device {path}")]));
    let appearance = async {
        while look().await != Ok(true) {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    };
    let appeared = tokio::time::timeout(*wait, appearance).await;
    appeared.or_else(|_| unfit(format!("the device {path} is still missing after {limit}")))
}

/// A link to nothing does not count.
pub(in crate::daemon) fn exists(pattern: &str) -> bool {
    glob::glob(pattern).is_ok_and(|paths| paths.flatten().any(|path| path.exists()))
}
