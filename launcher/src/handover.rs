//! A DVM that another release has started speaks another protocol. Its head still has its own binary
//! open, so that is run instead.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rlaunch_actors::os::describe;
use rlaunch_actors::state_dir::StateDir;
use serde_json::Value;

use crate::failure::Failure;

/// Becomes that binary, with this command line. It returns only if it cannot.
pub fn hand_over(dvm: &str) -> Failure {
    let mut words = std::env::args_os();
    match command(dvm) {
        Ok(mut command) => {
            out_of_reach(dvm, &command.arg0(words.next().unwrap_or_default()).args(words).exec())
        }
        Err(failure) => failure,
    }
}

/// What `ctl status --json` prints there. Release 0.1.0 did not give its version.
pub fn status_json(dvm: &str) -> Result<Value, Failure> {
    let text = output(dvm, &["ctl", "--dvm", dvm, "status", "--json"])?;
    let mut status: Value = serde_json::from_str(&text).map_err(Failure::internal)?;
    status["version"] = release(dvm)?.trim_start_matches("rlaunch ").into();
    Ok(status)
}

/// The same without `--json`.
pub fn status_text(dvm: &str) -> Result<String, Failure> {
    let (text, release) = (output(dvm, &["ctl", "--dvm", dvm, "status"])?, release(dvm)?);
    Ok(if text.contains(&release) {
        text
    } else {
        text.replacen(',', &format!(" ({release}),"), 1)
    })
}

fn release(dvm: &str) -> Result<String, Failure> {
    Ok(output(dvm, &["--version"])?.trim().into())
}

fn output(dvm: &str, words: &[&str]) -> Result<String, Failure> {
    let output = command(dvm)?.args(words).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| out_of_reach(dvm, &error))?;
    match output.status.code() {
        Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into()),
        code => Err(Failure::silent(code.map_or(rlaunch_wire::exit::FAILED, |code| code as u8))),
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
