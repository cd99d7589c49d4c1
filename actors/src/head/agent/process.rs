//! One run of an agent: feeds it, hears its lines, and ends it.

use std::io::{self, PipeReader, PipeWriter};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::packet::{self, Packet};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::watch;

use super::forked::{self, ForkedKeeper};
use super::spawner::AgentSpawner;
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

/// An agent that runs, with its standard streams.
struct Running {
    pid: Pid,
    exit: LocalBoxFuture<'static, io::Result<std::process::ExitStatus>>,
    stdin: PipeWriter,
}

/// `input` is made while the agent loads. `hear` gets each line of text on both its streams. It is ended when
/// `stop` completes.
pub(super) async fn run(
    spawner: &AgentSpawner,
    mut command: Command,
    input: impl FnOnce() -> io::Result<AgentInput>,
    hear: impl FnMut(&str),
    stop: impl Future,
) -> io::Result<ExitStatus> {
    let ((stdin_end, stdin), (output, output_end)) = (io::pipe()?, io::pipe()?);
    limits::spare_descriptors(&output_end, DESCRIPTORS_FOR_CTL)?;
    command.stdin(stdin_end).stdout(output_end.try_clone()?).stderr(output_end);
    command.process_group(0);
    let child = spawner.spawn(command);
    let (input, mut child) = (input(), child.await?);
    let pid = Pid::from_raw(child.id().expect("nothing has waited for it").cast_signed());
    let exit = async move { child.wait().await }.boxed_local();
    attend(Running { pid, exit, stdin }, output, input?, hear, stop).await
}

/// As [`run`], for a keeper that runs already.
pub(super) async fn adopt(
    ForkedKeeper { pid, input: stdin, output }: ForkedKeeper,
    input: AgentInput,
    hear: impl FnMut(&str),
    stop: impl Future,
) -> io::Result<ExitStatus> {
    let exit = forked::wait(pid).boxed_local();
    attend(Running { pid, exit, stdin }, output, input, hear, stop).await
}

async fn attend(
    child: Running,
    output: PipeReader,
    mut input: AgentInput,
    mut hear: impl FnMut(&str),
    stop: impl Future,
) -> io::Result<ExitStatus> {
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
    Running { pid, mut exit, stdin }: Running,
    input: AgentInput,
    unwritten: Option<Lines>,
    stop: impl Future,
) -> io::Result<std::process::ExitStatus> {
    let mut stdin = Some(pipe::Sender::from_owned_fd(stdin.into())?);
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
        status = &mut exit => return status,
        _ = stop => {}
    }
    drop(stdin);
    killpg(pid, Signal::SIGTERM)?;
    if let Ok(status) = tokio::time::timeout(END_GRACE, &mut exit).await {
        return status;
    }
    kill(pid, Signal::SIGKILL)?;
    exit.await
}
