//! Runs the agents and scribes, on a thread of their own so that starting one never holds up the tree.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use actix::prelude::*;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rlaunch_core::head::{AgentId, Input};
use rlaunch_wire::bootstrap::{Assignment, Bootstrap};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::Network;
use rlaunch_wire::{JobId, Peer, exit, job};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::SCRIBE_FLAG;
use crate::daemon::{DAEMON_FLAG, environment};
use crate::driver::Feed;
use crate::net::addresses;
use crate::net::tls::Authority;
use crate::os::{self, pipe::Source};

/// How long an agent has to end by itself once it has been told to.
const END_GRACE: Duration = Duration::from_secs(1);
/// How much of what an agent printed is quoted when it fails.
const LAST_LINES_KEPT: usize = 4;
const MAX_LINE_BYTES: usize = 4096;

/// How to start a daemon on another host.
#[derive(Clone, Debug)]
pub struct Agent {
    pub kind: AgentKind,
    /// The program and its own arguments. The local agent has none.
    pub command: Vec<String>,
    /// Where rlaunch is on the other hosts.
    pub binary: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentKind {
    /// This machine plays every host.
    Local,
    Ssh,
    Command,
}

impl Agent {
    fn is_needed_for(&self, host: &HostSpec) -> bool {
        self.kind != AgentKind::Local && !host.is_here
    }

    fn name_for(&self, host: &HostSpec) -> &str {
        self.command.first().filter(|_| self.is_needed_for(host)).map_or("rlaunch", String::as_str)
    }

    fn command_for(&self, host: &HostSpec) -> io::Result<Command> {
        if !self.is_needed_for(host) {
            // Not by its path: the installed file may have been replaced since the head began.
            let mut command = Command::new("/proc/self/exe");
            command.arg0(&self.binary).arg(DAEMON_FLAG);
            command.env_clear().envs(environment::as_at_login());
            return Ok(command);
        }
        let mut command = Command::new(self.name_for(host));
        // ssh keeps the first value that it sees: the host's own, the user's, then ours.
        if let Some(port) = host.port {
            command.args(["-p", &port.to_string()]);
        }
        command.args(self.command.iter().skip(1));
        if self.kind == AgentKind::Ssh {
            command.args(["-T", "-x", "-o", "BatchMode=yes"]);
        }
        command.arg(match &host.user {
            Some(user) => format!("{user}@{}", host.name),
            None => host.name.clone(),
        });
        let binary = shlex::bytes::try_quote(self.binary.as_os_str().as_bytes());
        let binary = OsString::from_vec(binary.map_err(io::Error::other)?.into());
        command.arg([OsStr::new("exec"), &binary, DAEMON_FLAG.as_ref()].join(OsStr::new(" ")));
        Ok(command)
    }
}

pub(super) struct Agents {
    pub agent: Agent,
    pub authority: Authority,
    pub network: Network,
    pub head_port: u16,
    pub head: Recipient<Feed<Input>>,
    pub running: BTreeMap<AgentId, Running>,
}

pub(super) struct Running {
    end: Option<oneshot::Sender<()>>,
    ended: JoinHandle<()>,
}

impl Actor for Agents {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum AgentOrder {
    Start(HostSpec, Box<Assignment>),
    End(AgentId),
    Forget(AgentId),
    /// For this job of the DVM with this name.
    Scribe(String, JobId),
}

impl Handler<AgentOrder> for Agents {
    type Result = ();

    fn handle(&mut self, order: AgentOrder, ctx: &mut Context<Self>) {
        match order {
            AgentOrder::Start(host, assignment) => {
                let agent = assignment.id.into();
                if let Err(error) = self.start(&host, *assignment, ctx.address()) {
                    let why = os::limits::explain(&error).unwrap_or_else(|| os::describe(&error));
                    let reason = format!("cannot run {}: {why}", self.agent.name_for(&host));
                    self.head.do_send(Feed(Input::AgentEnded {
                        agent,
                        reason,
                        worth_retrying: false,
                    }));
                }
            }
            AgentOrder::End(agent) => {
                self.running.get_mut(&agent).map(|running| running.end.take());
            }
            AgentOrder::Forget(agent) => drop(self.running.remove(&agent)),
            AgentOrder::Scribe(dvm, job) => {
                let mut scribe = Command::new("/proc/self/exe");
                scribe.arg0(&self.agent.binary).args([SCRIBE_FLAG, &dvm, &job.to_string()]);
                actix::spawn(async move {
                    // The head asks again if no scribe turns up.
                    if let Err(error) = scribe.process_group(0).status().await {
                        eprintln!("rlaunch: cannot start a scribe for job {job}: {error}");
                    }
                });
            }
        }
    }
}

/// Answered when no agent is left.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct EndAll;

impl Handler<EndAll> for Agents {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: EndAll, _: &mut Context<Self>) -> Self::Result {
        let ended = std::mem::take(&mut self.running).into_values().map(|running| running.ended);
        let ended = futures_util::future::join_all(Vec::from_iter(ended));
        Box::pin(async { drop(ended.await) })
    }
}

impl Agents {
    fn start(
        &mut self,
        host: &HostSpec,
        mut assignment: Assignment,
        me: Addr<Self>,
    ) -> io::Result<()> {
        let (output, output_end) = io::pipe()?;
        let mut command = self.agent.command_for(host)?;
        command.stdin(Stdio::piped()).stdout(output_end.try_clone()?).stderr(output_end);
        let child = command.process_group(0).spawn()?;

        let id = AgentId::from(assignment.id);
        if !self.agent.is_needed_for(host) {
            assignment.head = addresses::loopback(self.head_port);
        }
        let bootstrap = Bootstrap {
            credentials: self.authority.issue(Peer::Daemon(id.position))?,
            assignment,
            host: host.name.clone(),
            network: self.network.clone(),
        };
        let (exited, on_exit) = watch::channel(false);
        let mut listener = Listener {
            id,
            head: self.head.clone(),
            output: Source::new(output.into(), on_exit)?,
            last_lines: VecDeque::new(),
        };
        let (end, on_end) = oneshot::channel();
        let (name, binary) = (self.agent.name_for(host).to_owned(), self.agent.binary.clone());
        let ended = actix::spawn(async move {
            let supervised = async {
                let status = supervise(child, bootstrap, on_end).await;
                exited.send_replace(true);
                status
            };
            let (status, ()) = tokio::join!(supervised, listener.listen());
            listener.report_end(&name, &binary, status);
            me.do_send(AgentOrder::Forget(id));
        });
        self.running.insert(id, Running { end: Some(end), ended });
        Ok(())
    }
}

/// Standard input stays open: its end is the daemon's hint that the head may be gone.
async fn supervise(
    mut child: Child,
    bootstrap: Bootstrap,
    on_end: oneshot::Receiver<()>,
) -> io::Result<ExitStatus> {
    let mut stdin = child.stdin.take();
    let feed_and_wait = async {
        if let Some(stdin) = &mut stdin {
            // An agent that does not read it has failed, and its exit says how.
            let _ = stdin.write_all(&bootstrap.encode()).await;
        }
        child.wait().await
    };
    tokio::select! {
        status = feed_and_wait => return status,
        _ = on_end => drop(stdin),
    }
    if let Some(pid) = child.id() {
        killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM)?;
    }
    if tokio::time::timeout(END_GRACE, child.wait()).await.is_err() {
        child.start_kill()?;
    }
    child.wait().await
}

/// Picks the keeper's notices out of whatever the agent and the remote shell print.
struct Listener {
    id: AgentId,
    head: Recipient<Feed<Input>>,
    output: Source,
    last_lines: VecDeque<String>,
}

impl Listener {
    async fn listen(&mut self) {
        while let Some(line) = self.output.read_line(MAX_LINE_BYTES).await {
            let line = String::from_utf8_lossy(&line);
            if let Some(notice) = Notice::parse(&line) {
                self.head.do_send(Feed(Input::Notice(self.id, notice)));
            } else if !line.trim().is_empty() {
                if self.last_lines.len() == LAST_LINES_KEPT {
                    self.last_lines.pop_front();
                }
                self.last_lines.push_back(line.trim().to_owned());
            }
        }
    }

    fn report_end(self, name: &str, binary: &Path, status: io::Result<ExitStatus>) {
        let status = status.map(os::exit_status);
        let no_binary =
            matches!(status, Ok(job::ExitStatus::Code(exit::CANNOT_RUN | exit::NOT_FOUND)));
        let how = status.map_or("ended".to_owned(), |status| status.to_string());
        let mut lines = vec![format!("{name} {how} before a daemon came up")];
        lines.extend(self.last_lines);
        if no_binary {
            let binary = binary.display();
            lines.push(format!("install rlaunch at {binary} there, or set launch.binary"));
        }
        let (agent, reason) = (self.id, lines.join("\n"));
        self.head.do_send(Feed(Input::AgentEnded { agent, reason, worth_retrying: !no_binary }));
    }
}
