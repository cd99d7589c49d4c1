//! One run of an agent: feeds it, hears its lines, and ends it.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::packet::{self, Packet};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::spawner::Spawner;
use crate::head::fd_store::{FdKind, FdSender};
use crate::net::pipe::Lines;
use crate::os::{self, limits, pipe::Source};

/// The descriptors that agents and output writers must leave free, so that `ctl` always gets in.
pub(in crate::head) const DESCRIPTORS_FOR_CTL: u64 = 12;
/// What ssh exits with when it is ssh that has failed, and not the command.
pub(super) const AGENT_FAILED: ExitStatus = ExitStatus::Code(255);
/// How long an agent has to end by itself once it has been told to.
pub(super) const END_GRACE: Duration = Duration::from_secs(1);
const MAX_TEXT_BYTES: usize = 4096;
const PIECE_BYTES: usize = 256 << 10;

pub(super) enum AgentInput {
    /// Standard input then stays open, also in the head's keeper: its end tells the daemon that the
    /// DVM is over.
    Welcome(Bytes, Option<FdSender>, Option<AgentLink>),
    /// With what to call each time that more of it has been taken.
    File(Bytes, Box<dyn Fn()>),
}

/// The links that the agent's pipes carry.
pub(super) struct AgentLink {
    pub unwritten: Lines,
    pub receive: ReceivePacket,
}

type ReceivePacket = Box<dyn Fn(&[u8])>;

/// `input` is made while the agent loads. `hear` gets each line of text on both its streams. It is ended when
/// `stop` completes.
pub(super) async fn run(
    spawner: &Spawner,
    mut command: Command,
    input: impl FnOnce() -> io::Result<AgentInput>,
    mut hear: impl FnMut(&str),
    stop: impl Future,
) -> io::Result<ExitStatus> {
    let (output, output_end) = io::pipe()?;
    limits::spare_descriptors(&output_end, DESCRIPTORS_FOR_CTL)?;
    command.stdin(Stdio::piped()).stdout(output_end.try_clone()?).stderr(output_end);
    command.process_group(0);
    let child = spawner.spawn(command);
    let (input, child) = (input(), child.await?);
    let mut input = input?;
    let link = if let AgentInput::Welcome(.., link) = &mut input { link.take() } else { None };
    let (unwritten, receive) = link.map(|link| (link.unwritten, link.receive)).unzip();
    let exited = watch::Sender::new(false);
    let mut output = Source::new(output.into(), exited.subscribe())?;
    let supervised = async {
        let status = supervise(child, input, unwritten, stop).await;
        exited.send_replace(true);
        status
    };
    let listened = async {
        while let Some(line) = output.read_line(packet::MAX_LINE_BYTES).await {
            match &receive {
                Some(receive) if Packet::is_marked(&line) => receive(&line),
                _ => hear(&String::from_utf8_lossy(&line[..line.len().min(MAX_TEXT_BYTES)])),
            }
        }
    };
    tokio::join!(supervised, listened).0.map(os::exit_status)
}

async fn supervise(
    mut child: Child,
    input: AgentInput,
    unwritten: Option<Lines>,
    stop: impl Future,
) -> io::Result<std::process::ExitStatus> {
    let mut stdin = child.stdin.take();
    let feed = async {
        let (AgentInput::Welcome(bytes, ..) | AgentInput::File(bytes, _)) = &input;
        if let Some(stdin) = &mut stdin {
            if let AgentInput::Welcome(_, Some(keeper), _) = &input {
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
        if let Some((stdin, mut lines)) = stdin.as_mut().zip(unwritten) {
            while let Some(line) = lines.recv().await
                && stdin.write_all(&line).await.is_ok()
            {}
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
