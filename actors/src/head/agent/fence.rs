//! Runs `reconnect.fence`.

use bytes::Bytes;
use rlaunch_core::head::FenceOrder;
use rlaunch_core::text::span;
use rlaunch_wire::job::ExitStatus;
use tokio::process::Command;
use tokio::sync::watch;

use super::process::{self, AgentInput};
use super::spawner::AgentSpawner;
use crate::os;

/// An error is worded to follow the command's name. It is also ended when the DVM does.
pub(super) async fn run(
    spawner: &AgentSpawner,
    order: FenceOrder,
    mut dvm_ends: watch::Receiver<()>,
) -> Result<(), String> {
    let mut command = Command::new(&order.command[0]);
    command.args(&order.command[1..]).env("RLAUNCH_HOST", &order.host);
    let (mut last_line, mut was_ended) = (String::new(), false);
    let no_input = || Ok(AgentInput::File(Bytes::new(), Box::new(|| ())));
    let hear = |line: &str| {
        if !line.trim().is_empty() {
            last_line = format!(": {}", line.trim());
        }
    };
    let stop = async {
        let _ = tokio::time::timeout(order.timeout, dvm_ends.changed()).await;
        was_ended = true;
    };
    match process::run(spawner, command, no_input, hear, stop).await {
        // What it returns on SIGTERM says nothing about the host.
        _ if was_ended => Err(format!("did not end within {}", span(order.timeout))),
        Ok(ExitStatus::Code(0)) => Ok(()),
        Ok(status) => Err(format!("{status}{last_line}")),
        Err(error) => Err(format!("cannot be run: {}", os::diagnose(&error))),
    }
}
