//! A DVM that another release has started speaks another protocol. Its head still has its own binary
//! open, so that is run instead.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rlaunch_os::describe;
use rlaunch_os::state_dir::StateDir;
use rlaunch_wire::exit;
use serde_json::Value;

use crate::failure::Failure;

/// Becomes that binary, with this command line. It returns only if it cannot.
pub fn hand_over(dvm: &str) -> Failure {
    let mut command = match command(dvm) {
        Ok(command) => command,
        Err(failure) => return failure,
    };
    let mut words = std::env::args_os();
    command.arg0(words.next().unwrap_or_default());
    let error = command.args(words).exec();
    out_of_reach(dvm, &error)
}

/// What that binary prints for `ctl status --json`.
pub fn status_json(dvm: &str) -> Result<Value, Failure> {
    let mut command = command(dvm)?;
    command.args(["ctl", "--dvm", dvm, "status", "--json"]);
    command.stderr(Stdio::inherit());
    let output = command.output().map_err(|error| out_of_reach(dvm, &error))?;
    match output.status.code() {
        Some(0) => serde_json::from_slice(&output.stdout).map_err(Failure::internal),
        Some(code) => Err(Failure::silent(code as u8)),
        None => Err(Failure::silent(exit::FAILED)),
    }
}

fn command(dvm: &str) -> Result<Command, Failure> {
    let binary = StateDir::open()?.binary_of_head(dvm);
    binary.map(Command::new).map_err(|error| out_of_reach(dvm, &error))
}

fn out_of_reach(dvm: &str, error: &std::io::Error) -> Failure {
    Failure::internal(format!(
        "DVM {dvm} runs another release of rlaunch, whose binary cannot be run from here: {}\n\
         use the rlaunch that started it",
        describe(error)
    ))
}
