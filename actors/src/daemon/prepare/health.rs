//! Runs the `[[health]]` commands, one after another, since each may want a device to itself.

use actix::Addr;
use rlaunch_core::text::last_lines;
use rlaunch_wire::job::{JobSpec, StartError};

use super::site_command::CommandContext;
use crate::daemon::processes::{Processes, helper};
use crate::daemon::reporter::Reporter;

pub(super) async fn check_all(
    host: &str,
    spec: &JobSpec,
    processes: &Addr<Processes>,
    reporter: &Reporter,
) -> Result<(), StartError> {
    for check in &spec.launch.needs.fabric.health {
        let context = CommandContext::new(host, spec, Some(spec.id.job));
        let mut command = context.command(&check.command).await;
        command.env("RLAUNCH_ATTEMPT", spec.attempt.to_string());

        let result = helper::run(command, check.timeout, processes).await;
        if let Some(how) = result.failure {
            let mut output = result.stdout;
            output.extend(result.stderr);
            return Err(reporter.unfit(explain(&check.command[0], &how, &output)));
        }
    }
    Ok(())
}

/// The command's last line goes first, since only a reason's first line is kept for a cordon.
fn explain(command: &str, how: &str, output: &[u8]) -> String {
    let lines = last_lines(output);
    let (earlier, last) = lines.rsplit_once('\n').unwrap_or(("", &lines));
    let colon = if last.is_empty() { "" } else { ": " };
    format!("the health command {command} {how}{colon}{last}\n{earlier}").trim_end().to_owned()
}
