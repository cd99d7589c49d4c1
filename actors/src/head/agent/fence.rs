//! Runs `reconnect.fence`.

use rlaunch_core::head::{FenceError, FenceOrder};
use rlaunch_os as os;
use rlaunch_wire::job::ExitStatus;
use tokio::process::Command;
use tokio::sync::watch;

use super::process::{self, AgentInput};
use super::spawner::AgentSpawner;

/// The command is ended when its time is up, or when the DVM ends.
pub(super) async fn run(
    spawner: &AgentSpawner,
    order: FenceOrder,
    mut dvm_ends: watch::Receiver<()>,
) -> Result<(), FenceError> {
    let mut command = Command::new(&order.command[0]);
    command.args(&order.command[1..]).env("RLAUNCH_HOST", &order.host);

    let mut last_line = None;
    let hear = |line: &str| {
        if !line.trim().is_empty() {
            last_line = Some(line.trim().to_owned());
        }
    };
    let mut was_ended = false;
    let stop = async {
        let _ = tokio::time::timeout(order.timeout, dvm_ends.changed()).await;
        was_ended = true;
    };

    match process::run(spawner, command, || Ok(AgentInput::Nothing), hear, stop).await {
        // What the command returns on SIGTERM says nothing about the host.
        _ if was_ended => Err(FenceError::TimedOut(order.timeout)),
        Ok(ExitStatus::Code(0)) => Ok(()),
        Ok(status) => Err(FenceError::Failed { status, last_line }),
        Err(error) => Err(FenceError::CannotRun { error: os::diagnose(&error) }),
    }
}
