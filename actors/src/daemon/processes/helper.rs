//! Runs a helper, such as a credentials command, to its end, and collects what it prints.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use actix::Addr;
use rlaunch_core::text::span;
use rlaunch_os as os;
use rlaunch_wire::job::ExitStatus;
use tokio::sync::{oneshot, watch};

use super::actor::Processes;
use super::messages::ProcessRequest;
use crate::async_fd::Source;

/// The most that is kept of each stream. Anything more is read and dropped.
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub struct HelperResult {
    /// How the helper has failed, worded to follow the command's name.
    pub failure: Option<String>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// A running helper. Dropping it kills the process, with its group.
pub struct Helper {
    pub exit: oneshot::Receiver<io::Result<ExitStatus>>,
    processes: Addr<Processes>,
}

impl Helper {
    /// The command must lead a process group. It is started by the thread that reaps.
    pub fn start(mut command: std::process::Command, processes: &Addr<Processes>) -> Self {
        os::unblock_signals_in(&mut command);
        Self::start_shielded(command, processes)
    }

    /// As [`Self::start`], but the signals that the daemon has blocked stay so.
    pub fn start_shielded(command: std::process::Command, processes: &Addr<Processes>) -> Self {
        let (on_exit, exit) = oneshot::channel();
        processes.do_send(ProcessRequest::StartHelper { command: command.into(), on_exit });
        Self { exit, processes: processes.clone() }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.exit.close();
        self.processes.do_send(ProcessRequest::EndAbandonedHelpers);
    }
}

/// The helper is killed if it outlasts `timeout`, or if the future is dropped.
pub async fn run(
    command: std::process::Command,
    timeout: Duration,
    processes: &Addr<Processes>,
) -> HelperResult {
    try_run(command, timeout, processes).await.unwrap_or_else(|error| HelperResult {
        failure: Some(format!("cannot be run: {}", os::describe(&error))),
        stdout: Vec::new(),
        stderr: Vec::new(),
    })
}

async fn try_run(
    mut command: std::process::Command,
    timeout: Duration,
    processes: &Addr<Processes>,
) -> io::Result<HelperResult> {
    let (stdout, stdout_end) = io::pipe()?;
    let (stderr, stderr_end) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(stdout_end).stderr(stderr_end);

    let exited = watch::Sender::new(false);
    let stdout = Source::new(stdout.into(), exited.subscribe())?;
    let stderr = Source::new(stderr.into(), exited.subscribe())?;

    let mut running = Helper::start(command, processes);
    let wait = async {
        let exit = tokio::time::timeout(timeout, &mut running.exit).await;
        exited.send_replace(true);
        exit
    };
    let (exit, stdout, stderr) = tokio::join!(wait, collect(stdout), collect(stderr));

    let failure = match exit {
        Ok(report) => match report.map_err(io::Error::other)?? {
            ExitStatus::Code(0) => None,
            status => Some(status.to_string()),
        },
        Err(_) => Some(format!("did not end within its timeout of {}", span(timeout))),
    };
    Ok(HelperResult { failure, stdout, stderr })
}

async fn collect(mut source: Source) -> Vec<u8> {
    let mut all = Vec::new();
    while source.read(&mut all).await {
        all.truncate(MAX_OUTPUT_BYTES);
    }
    all
}
