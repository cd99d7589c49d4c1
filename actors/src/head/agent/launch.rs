//! Brings one daemon up: runs the agent, and copies rlaunch over if the host turns out to lack it.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use rlaunch_core::head::{HeadInput, LaunchError};
use rlaunch_wire::bootstrap::{Assignment, Bootstrap, Welcome};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::survey::Check;
use rlaunch_wire::{Peer, exit};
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

pub(super) struct Launcher {
    pub context: Rc<LaunchContext>,
    pub steps: Rc<Steps>,
}

/// What came of one run of the agent.
struct AgentRun {
    status: ExitStatus,
    /// The right rlaunch ran, and whatever else it had to say has gone to the head.
    has_started: bool,
    /// Why an rlaunch of another build refused to start.
    rejection: Option<String>,
    last_lines: Vec<String>,
}

impl Launcher {
    pub fn new(context: LaunchContext) -> Rc<Self> {
        Rc::new(Self { context: context.into(), steps: Rc::default() })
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
            LaunchError { check: Check::Agent, reason, worth_retrying: false }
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
        let first = run(Purpose::Start).await?;
        // Shells differ in what they exit with for a program that is missing or does not fit.
        let reached_a_shell =
            matches!(first.status, ExitStatus::Code(1..=254)) || first.rejection.is_some();
        let wants_copy = agent.is_needed_for(host)
            && reached_a_shell
            && !first.has_started
            && !*cancelled.borrow();
        let Some(cache) = agent.cache.as_ref().filter(|_| wants_copy) else {
            return Ok(self.explain(host, first));
        };
        let copied = run(Purpose::Copy).await?;
        if copied.status == ExitStatus::Code(0) && !*cancelled.borrow() {
            return Ok(self.explain(host, run(Purpose::Start).await?));
        }
        Ok(match copy::explain(&copied.status, &copied.last_lines, cache) {
            Some(reason) => LaunchError { check: Check::Binary, reason, worth_retrying: false },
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
        // The keeper's notices come amid whatever the agent and the remote shell print.
        let hear = |line: &str| match Notice::parse(line) {
            Some(Notice::Started) => has_started = true,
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
        let agent = &self.context.agent;
        let status = if agent.kind == AgentKind::Slurm {
            self.steps.join(&self.context, purpose, host, assignment, hear, stop).await?
        } else if purpose == Purpose::Copy {
            let (line, binary) = self.context.copying(vec![assignment.id.into()])?;
            process::run(agent.reach(host, &line), || Ok(binary), hear, stop).await?
        } else {
            let welcome = || self.welcome(host, assignment.clone());
            process::run(agent.start_daemon(host), welcome, hear, stop).await?
        };
        Ok(AgentRun { status, has_started, rejection, last_lines: last_lines.into() })
    }

    fn welcome(
        &self,
        host: &HostSpec,
        mut assignment: Assignment,
    ) -> io::Result<process::AgentInput> {
        let context = &self.context;
        let has_agent = context.agent.is_needed_for(host);
        if !has_agent {
            assignment.head = addresses::loopback(context.head_port);
        }
        let credentials = context.authority.issue(Peer::Daemon(assignment.id.position))?;
        let bootstrap = context.bootstrap(&host.name, assignment, credentials);
        Ok(context.input_for(&Welcome::Personal(Bootstrap { has_agent, ..bootstrap })))
    }

    fn explain(
        &self,
        host: &HostSpec,
        AgentRun { status, rejection, last_lines, .. }: AgentRun,
    ) -> LaunchError {
        let agent = &self.context.agent;
        let no_binary = matches!(status, ExitStatus::Code(exit::CANNOT_RUN | exit::NOT_FOUND));
        let mut lines = vec![format!("{} {status} before a daemon came up", agent.name_for(host))];
        lines.extend(last_lines);
        if no_binary {
            lines.push(format!(
                "install rlaunch at {} there, or set launch.binary",
                agent.binary.display()
            ));
        }
        let check = if no_binary || rejection.is_some() { Check::Binary } else { Check::Agent };
        LaunchError {
            check,
            reason: rejection.unwrap_or(lines.join("\n")),
            worth_retrying: check == Check::Agent,
        }
    }
}
