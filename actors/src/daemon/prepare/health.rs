//! Runs the `[[health]]` commands, one after another, since each may want a device to itself.

use actix::Addr;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::text::last_lines;
use rlaunch_wire::job::{JobSpec, StartError};

use super::site_command::CommandContext;
use crate::daemon::processes::start_error::permanent;
use crate::daemon::processes::{Processes, helper};
use crate::daemon::reporter::Reporter;

pub(super) async fn check_all(
    host: &str,
    spec: &JobSpec,
    processes: &Addr<Processes>,
    reporter: &Reporter,
) -> Result<(), StartError> {
    for check in &spec.launch.needs.fabric.health {
        let mut command =
            CommandContext::new(host, spec, Some(spec.id.job)).command(&check.command).await;
        command.env("RLAUNCH_ATTEMPT", spec.attempt.to_string());
        let result = helper::run(command, check.timeout, processes).await;
        if let Some(how) = result.failure {
            let output = last_lines(&[result.stdout, result.stderr].concat());
            // Only the first line is kept as the reason for a cordon.
            let (earlier, last) = output.rsplit_once('\n').unwrap_or(("", &output));
            let colon = if last.is_empty() { "" } else { ": " };
            let reason =
                format!("the health command {} {how}{colon}{last}\n{earlier}", check.command[0]);
            reporter.tell(JobInput::Unfit(reason.trim_end().into()));
            return Err(permanent(reason.trim_end().to_owned()));
        }
    }
    Ok(())
}
