//! The keeper of a DVM that has no other host. It is forked from the head, which spares it an exec, and
//! lets it start while the head does.

use std::io::{self, PipeReader, PipeWriter};
use std::process::ExitStatus;

use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setpgid};
use rlaunch_os as os;
use tokio::signal::unix::{SignalKind, signal};

use crate::daemon::{self, environment};

/// A keeper that waits for its settings on standard input, as one that an agent has started does.
pub(in crate::head) struct ForkedKeeper {
    pub(super) pid: Pid,
    pub(super) input: PipeWriter,
    pub(super) output: PipeReader,
}

impl ForkedKeeper {
    /// No thread or runtime may have started yet.
    pub fn start() -> io::Result<Self> {
        let (input_end, input) = io::pipe()?;
        let (output, output_end) = io::pipe()?;
        let Some(pid) = os::fork_with(environment::as_at_login().collect())? else {
            let _ = dup2_stdin(input_end);
            let _ = dup2_stdout(&output_end);
            let _ = dup2_stderr(output_end);
            daemon::run_keeper()
        };
        // This fails if the keeper has made a session of its own already.
        let _ = setpgid(pid, pid);
        Ok(Self { pid, input, output })
    }

    /// Ends a keeper that was never needed.
    pub(super) async fn dismiss(self) {
        drop(self.input);
        let _ = wait(self.pid).await;
    }
}

pub(super) async fn wait(pid: Pid) -> io::Result<ExitStatus> {
    let mut exits = signal(SignalKind::child())?;
    loop {
        if let Some(status) = os::try_wait(pid) {
            return Ok(status);
        }
        exits.recv().await;
    }
}
