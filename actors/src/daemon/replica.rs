//! One of the DVM's heads, as a child of this daemon.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use actix::Addr;
use futures_util::StreamExt;
use rlaunch_os as os;
use rlaunch_os::logger::HostLog;
use rlaunch_wire::replica::Recruited;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::processes::Processes;
use super::processes::helper::Helper;
use crate::frames;

/// The only argument with which a daemon runs rlaunch as a head.
pub const REPLICA_FLAG: &str = "--replica";
/// How long a leader may take to end the DVM, once its own host's daemon has been told to leave.
const CLOSING_WAIT: Duration = Duration::from_secs(3);

/// Dropping it kills the process.
pub(super) struct HostedReplica {
    input: pipe::Sender,
    process: Helper,
}

impl HostedReplica {
    /// Starts a replica with `setup` on its standard input. Also returns where the replica listens.
    pub async fn start(
        setup: &[u8],
        log: &HostLog,
        state_dir: Option<&OsString>,
        processes: &Addr<Processes>,
    ) -> Result<(Self, Vec<SocketAddr>), String> {
        match Self::spawn(setup, log, state_dir, processes).await {
            Ok((replica, Recruited(addresses))) => Ok((replica, addresses?)),
            Err(error) => Err(format!("cannot start a head: {}", os::diagnose(&error))),
        }
    }

    /// Returns once the process has answered.
    async fn spawn(
        setup: &[u8],
        log: &HostLog,
        state_dir: Option<&OsString>,
        processes: &Addr<Processes>,
    ) -> io::Result<(Self, Recruited)> {
        let (childs_stdin, input) = io::pipe()?;
        let (output, childs_stdout) = io::pipe()?;
        let stderr = log.open().map_or_else(|_| Stdio::null(), Stdio::from);

        let mut command = Command::new(os::OWN_BINARY);
        command.arg0("rlaunch").arg(REPLICA_FLAG).process_group(0);
        command.stdin(childs_stdin).stdout(childs_stdout).stderr(stderr);
        if let Some(path) = state_dir {
            command.env(rlaunch_os::state_dir::VARIABLE, path);
        }
        let process = Helper::start(command, processes);

        let mut input = pipe::Sender::from_owned_fd(input.into())?;
        input.write_all(setup).await?;
        let mut answers = frames::read(pipe::Receiver::from_owned_fd(output.into())?);
        let answer = answers.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        Ok((Self { input, process }, answer))
    }

    /// Tells the replica to leave. It goes at once, unless it is the leader that is ending the DVM.
    pub async fn finish(mut self) {
        drop(self.input);
        let _ = tokio::time::timeout(CLOSING_WAIT, &mut self.process.exit).await;
    }
}
