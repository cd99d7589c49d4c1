//! One run of an agent: feeds it, hears its lines, and ends it.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rlaunch_wire::job::ExitStatus;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::head::fd_store::{FdKind, FdSender};
use crate::os::{self, limits, pipe::Source};

/// The descriptors that agents and output writers must leave free, so that `ctl` always gets in.
pub(in crate::head) const DESCRIPTORS_FOR_CTL: u64 = 12;
/// What ssh exits with when it is ssh that has failed, and not the command.
pub(super) const AGENT_FAILED: ExitStatus = ExitStatus::Code(255);
/// How long an agent has to end by itself once it has been told to.
pub(super) const END_GRACE: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: usize = 4096;
const PIECE_BYTES: usize = 256 << 10;

pub(super) enum AgentInput {
    /// Standard input then stays open, also in the head's keeper: its end tells the daemon that the
    /// DVM is over.
    Welcome(Bytes, Option<FdSender>),
    /// With what to call each time that more of it has been taken.
    File(Bytes, Box<dyn Fn()>),
}

/// `input` is made while the agent loads. `hear` gets each line of both its streams. It is ended when
/// `stop` completes.
pub(super) async fn run(
    mut command: Command,
    input: impl FnOnce() -> io::Result<AgentInput>,
    mut hear: impl FnMut(&str),
    stop: impl Future,
) -> io::Result<ExitStatus> {
    let (output, output_end) = io::pipe()?;
    limits::spare_descriptors(&output_end, DESCRIPTORS_FOR_CTL)?;
    command.stdin(Stdio::piped()).stdout(output_end.try_clone()?).stderr(output_end);
    let child = command.process_group(0).spawn()?;
    drop(command);
    let input = input()?;
    let exited = watch::Sender::new(false);
    let mut output = Source::new(output.into(), exited.subscribe())?;
    let supervised = async {
        let status = supervise(child, input, stop).await;
        exited.send_replace(true);
        status
    };
    let listened = async {
        while let Some(line) = output.read_line(MAX_LINE_BYTES).await {
            hear(&String::from_utf8_lossy(&line));
        }
    };
    tokio::join!(supervised, listened).0.map(os::exit_status)
}

async fn supervise(
    mut child: Child,
    input: AgentInput,
    stop: impl Future,
) -> io::Result<std::process::ExitStatus> {
    let mut stdin = child.stdin.take();
    let feed = async {
        let (AgentInput::Welcome(bytes, _) | AgentInput::File(bytes, _)) = &input;
        if let Some(stdin) = &mut stdin {
            if let AgentInput::Welcome(_, Some(keeper)) = &input {
                keeper.store(FdKind::AgentInput, &*stdin);
            }
            for piece in bytes.chunks(PIECE_BYTES) {
                // An agent that does not read it has failed, and its exit says how.
                if let (Ok(()), AgentInput::File(_, progress)) =
                    (stdin.write_all(piece).await, &input)
                {
                    progress();
                }
            }
        }
        stdin.take_if(|_| matches!(input, AgentInput::File(..)));
        std::future::pending::<()>().await
    };
    tokio::select! {
        biased;
        () = feed => {}
        status = child.wait() => return status,
        _ = stop => {}
    }
    drop(stdin);
    if let Some(pid) = child.id() {
        killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM)?;
    }
    if tokio::time::timeout(END_GRACE, child.wait()).await.is_err() {
        child.start_kill()?;
    }
    child.wait().await
}
