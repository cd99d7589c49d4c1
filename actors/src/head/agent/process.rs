//! One run of an agent: feeds it, hears its lines, and ends it.

use std::io::{self, PipeReader, PipeWriter};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rlaunch_os::{self as os, limits};
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::packet::{self, Packet};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::watch;

use super::forked::{self, ForkedKeeper};
use super::spawner::AgentSpawner;
use crate::async_fd::Source;
use crate::head::fd_store::{FdKind, FdSender};
use crate::net::pipe::Lines;

/// The descriptors that agents and output writers must leave free, so that `ctl` always gets in.
pub(in crate::head) const DESCRIPTORS_FOR_CTL: u64 = 12;
/// What ssh exits with when it is ssh that has failed, and not the command.
pub(super) const AGENT_FAILED: ExitStatus = ExitStatus::Code(255);
/// How long an agent has to end by itself once it has been told to.
pub(super) const END_GRACE: Duration = Duration::from_secs(1);
/// A line of text is cut off here, since it may end up in a message.
const MAX_TEXT_BYTES: usize = 4096;
/// Progress with a file is reported after each piece of this size.
const PIECE_BYTES: usize = 256 << 10;

/// What an agent reads on its standard input.
pub(super) enum AgentInput {
    Nothing,
    File {
        contents: Bytes,
        on_progress: Box<dyn Fn()>,
    },
    /// A keeper's settings. Standard input then stays open: its end tells the daemon that the DVM
    /// is over.
    Welcome {
        settings: Bytes,
        /// The head's keeper holds standard input open too, so that the head's death does not end it.
        heads_keeper: Option<FdSender>,
        /// `None` if the agent's pipes may carry no link.
        link: Option<AgentLink>,
    },
}

/// The links that the agent's pipes carry.
pub(super) struct AgentLink {
    pub unwritten: Lines,
    pub receive: ReceivePacket,
}

/// Takes a line that is marked as a packet.
type ReceivePacket = Rc<dyn Fn(&[u8])>;

/// An agent that runs.
struct Running {
    pid: Pid,
    exit: LocalBoxFuture<'static, io::Result<std::process::ExitStatus>>,
    stdin: PipeWriter,
}

/// Runs an agent until it exits, or until `stop` completes and it has been ended. `hear` gets each
/// line of text on both its output streams.
pub(super) async fn run(
    spawner: &AgentSpawner,
    mut command: Command,
    make_input: impl FnOnce() -> io::Result<AgentInput>,
    hear: impl FnMut(&str),
    stop: impl Future,
) -> io::Result<ExitStatus> {
    let (stdin_end, stdin) = io::pipe()?;
    let (output, output_end) = io::pipe()?;
    limits::spare_descriptors(&output_end, DESCRIPTORS_FOR_CTL)?;
    command.stdin(stdin_end).stdout(output_end.try_clone()?).stderr(output_end);
    command.process_group(0);

    let spawned = spawner.spawn(command);
    // The input may need new keys, which are made while the agent loads.
    let input = make_input();
    let mut child = spawned.await?;

    let pid = Pid::from_raw(child.id().expect("nothing has waited for it").cast_signed());
    let exit = async move { child.wait().await }.boxed_local();
    attend(Running { pid, exit, stdin }, output, input?, hear, stop).await
}

/// As [`run`], for a keeper that runs already.
pub(super) async fn adopt(
    keeper: ForkedKeeper,
    input: AgentInput,
    hear: impl FnMut(&str),
    stop: impl Future,
) -> io::Result<ExitStatus> {
    let exit = forked::wait(keeper.pid).boxed_local();
    let running = Running { pid: keeper.pid, exit, stdin: keeper.input };
    attend(running, keeper.output, input, hear, stop).await
}

/// Returns when the agent has exited, and all that it wrote before has been heard.
async fn attend(
    agent: Running,
    output: PipeReader,
    input: AgentInput,
    mut hear: impl FnMut(&str),
    stop: impl Future,
) -> io::Result<ExitStatus> {
    let receive = match &input {
        AgentInput::Welcome { link: Some(link), .. } => Some(link.receive.clone()),
        _ => None,
    };
    let has_exited = watch::Sender::new(false);
    let mut output = Source::new(output.into(), has_exited.subscribe())?;

    let supervised = async {
        let status = supervise(agent, input, stop).await;
        has_exited.send_replace(true);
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
    let (status, ()) = tokio::join!(supervised, listened);
    status.map(os::exit_status)
}

async fn supervise(
    agent: Running,
    input: AgentInput,
    stop: impl Future,
) -> io::Result<std::process::ExitStatus> {
    let Running { pid, mut exit, stdin } = agent;
    let stdin = pipe::Sender::from_owned_fd(stdin.into())?;
    let fed = async {
        feed(stdin, input).await;
        std::future::pending::<()>().await
    };
    tokio::select! {
        biased;
        () = fed => {}
        status = &mut exit => return status,
        _ = stop => {}
    }

    // Standard input has been closed with `fed`.
    killpg(pid, Signal::SIGTERM)?;
    if let Ok(status) = tokio::time::timeout(END_GRACE, &mut exit).await {
        return status;
    }
    kill(pid, Signal::SIGKILL)?;
    exit.await
}

/// Errors are ignored: an agent that does not read its input has failed, and its exit says how.
async fn feed(mut stdin: pipe::Sender, input: AgentInput) {
    match input {
        AgentInput::Nothing => {}
        AgentInput::File { contents, on_progress } => {
            for piece in contents.chunks(PIECE_BYTES) {
                if stdin.write_all(piece).await.is_err() {
                    return;
                }
                on_progress();
            }
        }
        AgentInput::Welcome { settings, heads_keeper, link } => {
            if let Some(keeper) = heads_keeper {
                keeper.store(FdKind::AgentInput, &stdin);
            }
            let _ = stdin.write_all(&settings).await;
            if let Some(mut link) = link {
                while let Some(line) = link.unwritten.recv().await {
                    if stdin.write_all(&line).await.is_err() {
                        break;
                    }
                }
            }
            std::future::pending().await
        }
    }
}
