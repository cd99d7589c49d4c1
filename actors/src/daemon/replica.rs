//! One of the DVM's heads, as a child of this daemon.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use actix::Addr;
use futures_util::StreamExt;
use rlaunch_wire::replica::Recruited;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::log::HostLog;
use super::processes::Processes;
use super::processes::helper::Helper;
use crate::{frames, os};

/// The only argument with which a daemon runs rlaunch as a head.
pub const REPLICA_FLAG: &str = "--replica";
/// How long it may take to end the DVM, once its own host's daemon has been told to leave.
const CLOSING_WAIT: Duration = Duration::from_secs(3);

/// Dropping it kills the process.
pub(super) struct HostedReplica {
    input: pipe::Sender,
    process: Helper,
}

impl HostedReplica {
    /// Also returns where it listens.
    pub async fn start(
        charter: &[u8],
        log: &HostLog,
        state_dir: Option<&OsString>,
        processes: &Addr<Processes>,
    ) -> Result<(Self, Vec<SocketAddr>), String> {
        let started = async {
            let ((input_end, input), (output, output_end)) = (io::pipe()?, io::pipe()?);
            let mut command = Command::new(os::OWN_BINARY);
            command.arg0("rlaunch").arg(REPLICA_FLAG).process_group(0);
            command.envs(state_dir.map(|path| ("RLAUNCH_STATE_DIR", path)));
            command.stdin(input_end).stdout(output_end);
            command.stderr(log.open().map_or_else(|_| Stdio::null(), Stdio::from));
            let process = Helper::start(command, processes);
            let mut input = pipe::Sender::from_owned_fd(input.into())?;
            input.write_all(charter).await?;
            let answer = frames::read(pipe::Receiver::from_owned_fd(output.into())?).next().await;
            let Recruited(addresses) = answer.ok_or(io::ErrorKind::UnexpectedEof)??;
            io::Result::Ok(addresses.map(|addresses| (Self { input, process }, addresses)))
        };
        started
            .await
            .unwrap_or_else(|error| Err(format!("cannot start a head: {}", os::diagnose(&error))))
    }

    /// It goes at once, unless it is the leader that is ending the DVM.
    pub async fn finish(mut self) {
        drop(self.input);
        let _ = tokio::time::timeout(CLOSING_WAIT, &mut self.process.exit).await;
    }
}
