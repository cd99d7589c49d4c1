//! Brings one daemon up: runs the agent, and copies rlaunch over if the host turns out to lack it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use rlaunch_core::head::{HeadInput, LaunchError, Retry};
use rlaunch_wire::bootstrap::{Assignment, Welcome};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::survey::Check;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::{Peer, Position, exit};
use tokio::sync::watch;

use super::command::AgentKind;
use super::context::{LaunchContext, Purpose};
use super::process::AGENT_FAILED;
use super::slurm::Steps;
use super::{copy, process};
use crate::driver::Feed;
use crate::net::addresses;
use crate::os;

/// How much of what an agent printed is quoted when it fails.
const LAST_LINES_KEPT: usize = 4;
/// What ssh says if its configuration has a `RemoteCommand`.
const TWO_COMMANDS: &str = "Cannot execute command-line and remote command";
/// What ssh prints when the server has refused the login itself.
const REFUSED_LOGINS: [&str; 3] =
    ["Permission denied (", "Too many authentication failures", "System is booting up"];

pub(super) struct Launcher {
    pub context: Rc<LaunchContext>,
    pub steps: Rc<Steps>,
    /// Only then is it overridden, since OpenSSH before 7.6 rejects the option.
    has_met_remote_command: Cell<bool>,
}

/// What came of one run of the agent.
struct AgentRun {
    status: ExitStatus,
    /// The right rlaunch ran, and whatever else it had to say has gone to the head.
    has_started: bool,
    /// Why an rlaunch of another build refused to start.
    rejection: Option<String>,
    has_terminal: bool,
    last_lines: Vec<String>,
}

impl AgentRun {
    fn ssh_said(&self, words: &str) -> bool {
        self.status == AGENT_FAILED && self.last_lines.iter().any(|line| line.contains(words))
    }
}

impl Launcher {
    pub fn new(context: LaunchContext) -> Rc<Self> {
        Rc::new(Self {
            context: context.into(),
            steps: Rc::default(),
            has_met_remote_command: false.into(),
        })
    }

    /// Returns once the agent has ended, and the head has been told.
    pub async fn launch(
        &self,
        host: HostSpec,
        assignment: Assignment,
        cancelled: watch::Receiver<bool>,
    ) {
        let error = self.bring_up(&host, &assignment, &cancelled).await.unwrap_or_else(|error| {
            let why = os::diagnose(&error);
            let reason = format!("cannot run {}: {why}", self.context.agent.name_for(&host));
            LaunchError { check: Check::Agent, reason, retry: Retry::Useless }
        });
        self.context.head.do_send(Feed(HeadInput::AgentEnded(assignment.id.into(), error)));
    }

    async fn bring_up(
        &self,
        host: &HostSpec,
        assignment: &Assignment,
        cancelled: &watch::Receiver<bool>,
    ) -> io::Result<LaunchError> {
        let (agent, run) =
            (&self.context.agent, |purpose| self.run(purpose, host, assignment, cancelled.clone()));
        let mut first = run(Purpose::Start).await?;
        if first.ssh_said(TWO_COMMANDS) && !*cancelled.borrow() {
            self.has_met_remote_command.set(true);
            first = run(Purpose::Start).await?;
        }
        // Shells differ in what they exit with for a program that is missing or does not fit.
        let reached_a_shell =
            matches!(first.status, ExitStatus::Code(1..=254)) || first.rejection.is_some();
        let wants_copy = agent.is_needed_for(host)
            && reached_a_shell
            && !first.has_started
            && !first.has_terminal
            && !*cancelled.borrow();
        let Some(cache) = agent.cache.as_ref().filter(|_| wants_copy) else {
            return Ok(self.explain(host, first));
        };
        let copied = run(Purpose::Copy).await?;
        if copied.status == ExitStatus::Code(0) && !*cancelled.borrow() {
            return Ok(self.explain(host, run(Purpose::Start).await?));
        }
        Ok(match copy::explain(&copied.status, &copied.last_lines, cache) {
            Some(reason) => LaunchError { check: Check::Binary, reason, retry: Retry::Useless },
            None if first.rejection.is_some() && copied.status != AGENT_FAILED => {
                self.explain(host, first)
            }
            None => self.explain(host, copied),
        })
    }

    async fn run(
        &self,
        purpose: Purpose,
        host: &HostSpec,
        assignment: &Assignment,
        mut cancelled: watch::Receiver<bool>,
    ) -> io::Result<AgentRun> {
        let (mut has_started, mut rejection, mut last_lines) = (false, None, VecDeque::new());
        let mut has_terminal = false;
        // The keeper's notices come amid whatever the agent and the remote shell print.
        let hear = |line: &str| match Notice::parse(line) {
            Some(Notice::Started) => has_started = true,
            Some(Notice::Terminal) => has_terminal = true,
            Some(Notice::Failed(reason)) if !has_started => rejection = Some(reason),
            Some(notice) => {
                self.context.head.do_send(Feed(HeadInput::Notice(assignment.id.into(), notice)))
            }
            None if line.trim().is_empty() => {}
            None => {
                last_lines.drain(..last_lines.len().saturating_sub(LAST_LINES_KEPT - 1));
                last_lines.push_back(line.trim().to_owned());
            }
        };
        let stop = async { drop(cancelled.wait_for(|&cancelled| cancelled).await) };
        let LaunchContext { agent, spawner, .. } = &*self.context;
        let options = self.ssh_options(assignment);
        let status = if agent.kind == AgentKind::Slurm {
            self.steps.join(&self.context, purpose, host, assignment, hear, stop).await?
        } else if purpose == Purpose::Copy {
            let (line, binary) = self.context.copying(vec![assignment.id.into()])?;
            process::run(spawner, agent.reach(host, &options, &line), || Ok(binary), hear, stop)
                .await?
        } else if let Some(keeper) = self.context.forked_keeper.take() {
            process::adopt(keeper, self.welcome(host, assignment.clone())?, hear, stop).await?
        } else {
            let welcome = || self.welcome(host, assignment.clone());
            process::run(spawner, agent.start_daemon(host, &options), welcome, hear, stop).await?
        };
        Ok(AgentRun { status, has_started, rejection, has_terminal, last_lines: last_lines.into() })
    }

    fn ssh_options(&self, assignment: &Assignment) -> Vec<&'static str> {
        // While a lease runs out, a new try is better than the kernel's ever longer waits to resend.
        let is_urgent = assignment.predecessor.is_some_and(|last| last.is_member);
        let options = [
            ("RemoteCommand=none", self.has_met_remote_command.get()),
            ("ConnectTimeout=5", is_urgent),
        ];
        options.into_iter().filter_map(|(option, applies)| applies.then_some(option)).collect()
    }

    fn welcome(&self, host: &HostSpec, assignment: Assignment) -> io::Result<process::AgentInput> {
        let (context, position) = (&self.context, assignment.id.position);
        let mut bootstrap = context.bootstrap(&host.name, assignment);
        bootstrap.has_agent = context.agent.is_needed_for(host);
        if !bootstrap.has_agent {
            bootstrap.assignment.head = addresses::loopback(context.head_port);
        }
        // Any other may have to relay, or to dial a parent or another head.
        if !bootstrap.has_agent
            && position == Position::ROOT
            && bootstrap.assignment.replicas.is_empty()
        {
            bootstrap.network.transports = vec![Transport::Local];
        }
        if !bootstrap.network.transports.iter().all(|transport| transport.is_pipe()) {
            bootstrap.credentials = Some(context.authority.issue(Peer::Daemon(position))?);
        }
        Ok(context.input_for(&Welcome::Personal(bootstrap)))
    }

    fn explain(&self, host: &HostSpec, run: AgentRun) -> LaunchError {
        let (agent, name) = (&self.context.agent, self.context.agent.name_for(host));
        if run.has_terminal {
            let reason = format!(
                "{name} puts a terminal between rlaunch and its daemon, which would alter their messages\n\
                 take the option that asks for one, such as -t, out of the agent's command"
            );
            return LaunchError { check: Check::Agent, reason, retry: Retry::Useless };
        }
        let no_binary = matches!(run.status, ExitStatus::Code(exit::CANNOT_RUN | exit::NOT_FOUND));
        let (check, retry) = if no_binary || run.rejection.is_some() {
            (Check::Binary, Retry::Useless)
        } else if REFUSED_LOGINS.iter().any(|words| run.ssh_said(words)) {
            (Check::Agent, Retry::AfterPenalty)
        } else {
            (Check::Agent, Retry::Soon)
        };
        let mut lines = vec![format!("{name} {} before a daemon came up", run.status)];
        lines.extend(run.last_lines);
        if no_binary {
            let path = agent.binary.display();
            lines.push(format!("install rlaunch at {path} there, or set launch.binary"));
        }
        LaunchError { check, reason: run.rejection.unwrap_or(lines.join("\n")), retry }
    }
}
