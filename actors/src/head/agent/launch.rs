//! Brings one daemon up: runs the agent, and copies rlaunch over if the host turns out to lack it.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use rlaunch_core::head::{AgentExit, AgentId, HeadInput, LaunchError};
use rlaunch_os as os;
use rlaunch_wire::bootstrap::{Assignment, Welcome};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::{Peer, Position, exit};
use tokio::sync::watch;

use super::command::AgentKind;
use super::context::{LaunchContext, Purpose};
use super::process::{AGENT_FAILED, AgentInput};
use super::slurm::Steps;
use super::{copy, process};
use crate::net::addresses;

/// How much of what an agent printed is quoted when it fails.
const LAST_LINES_KEPT: usize = 4;
/// What ssh says if its configuration has a `RemoteCommand`.
const TWO_COMMANDS: &str = "Cannot execute command-line and remote command";
/// What ssh prints when the server has refused the login itself.
const REFUSED_LOGINS: [&str; 3] =
    ["Permission denied (", "Too many authentication failures", "System is booting up"];

/// What all of a head's launches share.
pub(super) struct Launcher {
    pub context: Rc<LaunchContext>,
    pub steps: Rc<Steps>,
    /// ssh's `RemoteCommand` is overridden only once it has got in the way, since OpenSSH before 7.6
    /// rejects the option.
    has_met_remote_command: Cell<bool>,
}

impl Launcher {
    pub fn new(context: LaunchContext) -> Rc<Self> {
        Rc::new(Self {
            context: Rc::new(context),
            steps: Rc::default(),
            has_met_remote_command: Cell::new(false),
        })
    }

    /// Returns once the agent has ended, and the head has been told.
    pub async fn launch(
        &self,
        host: HostSpec,
        assignment: Assignment,
        cancelled: watch::Receiver<bool>,
    ) {
        let launch = Launch { launcher: self, host, assignment, cancelled };
        let error = launch.bring_up().await.unwrap_or_else(|error| LaunchError::CannotRunAgent {
            agent: launch.agent_name(),
            error: os::diagnose(&error),
        });
        self.context.tell_head(HeadInput::AgentEnded { agent: launch.id(), error });
    }
}

/// What the head counts as one agent. It may take several runs of the agent's program.
struct Launch<'a> {
    launcher: &'a Launcher,
    host: HostSpec,
    assignment: Assignment,
    cancelled: watch::Receiver<bool>,
}

impl Launch<'_> {
    /// Returns when the agent has ended, with why it failed if its daemon never came up.
    async fn bring_up(&self) -> io::Result<LaunchError> {
        let agent = &self.launcher.context.agent;
        let mut first = self.run(Purpose::Start).await?;
        if first.ssh_failed_with(TWO_COMMANDS) && !self.is_cancelled() {
            self.launcher.has_met_remote_command.set(true);
            first = self.run(Purpose::Start).await?;
        }

        let Some(cache) = &agent.cache else { return Ok(self.explain(first)) };
        if !agent.is_needed_for(&self.host) || !first.may_lack_rlaunch() || self.is_cancelled() {
            return Ok(self.explain(first));
        }

        let copied = self.run(Purpose::Copy).await?;
        if copied.status == ExitStatus::Code(0) && !self.is_cancelled() {
            let second = self.run(Purpose::Start).await?;
            return Ok(self.explain(second));
        }
        if let Some(error) = copy::explain(&copied.status, &copied.heard.last_lines, cache) {
            return Ok(LaunchError::Copy(error));
        }
        let is_rejection_cause = first.heard.rejection.is_some() && copied.status != AGENT_FAILED;
        Ok(self.explain(if is_rejection_cause { first } else { copied }))
    }

    async fn run(&self, purpose: Purpose) -> io::Result<AgentRun> {
        let Launcher { context, steps, .. } = self.launcher;
        let LaunchContext { agent, spawner, .. } = &**context;

        let mut heard = Heard::default();
        let hear = |line: &str| {
            if let Some(notice) = heard.take_in(line) {
                context.tell_head(HeadInput::Notice { agent: self.id(), notice });
            }
        };
        let mut cancelled = self.cancelled.clone();
        let stop = async {
            // This fails when the head drops its sender as it exits, which is a reason to stop too.
            let _ = cancelled.wait_for(|&is_cancelled| is_cancelled).await;
        };

        let status = if agent.kind == AgentKind::Slurm {
            steps.join(context, purpose, &self.host, &self.assignment, hear, stop).await?
        } else if purpose == Purpose::Copy {
            let (line, binary) = context.copying(vec![self.id()])?;
            let command = agent.reach(&self.host, &self.ssh_options(), &line);
            process::run(spawner, command, || Ok(binary), hear, stop).await?
        } else if let Some(keeper) = context.forked_keeper.take() {
            process::adopt(keeper, self.welcome()?, hear, stop).await?
        } else {
            let command = agent.start_daemon(&self.host, &self.ssh_options());
            process::run(spawner, command, || self.welcome(), hear, stop).await?
        };
        Ok(AgentRun { status, heard })
    }

    fn ssh_options(&self) -> Vec<&'static str> {
        let mut options = Vec::new();
        if self.launcher.has_met_remote_command.get() {
            options.push("RemoteCommand=none");
        }
        // While a lease runs out, a new try is better than the kernel's ever longer waits to resend.
        if self.assignment.predecessor.is_some_and(|last| last.is_member) {
            options.push("ConnectTimeout=5");
        }
        options
    }

    fn welcome(&self) -> io::Result<AgentInput> {
        let context = &self.launcher.context;
        let position = self.assignment.id.position;
        let mut bootstrap = context.bootstrap(&self.host.name, self.assignment.clone());

        if !context.agent.is_needed_for(&self.host) {
            bootstrap.has_agent = false;
            bootstrap.assignment.head = addresses::loopback(context.head_port);
            // Any other daemon may have to relay, or to dial a parent or another head.
            if position == Position::ROOT && self.assignment.replicas.is_empty() {
                bootstrap.network.transports = vec![Transport::Local];
            }
        }
        let needs_keys = bootstrap.network.transports.iter().any(|transport| !transport.is_pipe());
        if needs_keys {
            bootstrap.credentials = Some(context.authority.issue(Peer::Daemon(position))?);
        }
        Ok(context.input_for(&Welcome::Personal(bootstrap)))
    }

    fn explain(&self, run: AgentRun) -> LaunchError {
        let agent = self.agent_name();
        let is_login_refused = REFUSED_LOGINS.iter().any(|words| run.ssh_failed_with(words));
        let AgentRun { status, heard } = run;
        if heard.has_terminal {
            return LaunchError::Terminal { agent };
        }
        if let Some(rejection) = heard.rejection {
            return LaunchError::Rejected(rejection);
        }

        let has_no_binary = matches!(status, ExitStatus::Code(exit::CANNOT_RUN | exit::NOT_FOUND));
        let exit = AgentExit { agent, status, last_lines: heard.last_lines };
        if has_no_binary {
            LaunchError::NoBinary { exit, path: self.launcher.context.agent.binary.clone() }
        } else if is_login_refused {
            LaunchError::LoginRefused(exit)
        } else {
            LaunchError::AgentEnded(exit)
        }
    }

    fn id(&self) -> AgentId {
        self.assignment.id.into()
    }

    fn agent_name(&self) -> String {
        self.launcher.context.agent.name_for(&self.host).to_owned()
    }

    fn is_cancelled(&self) -> bool {
        *self.cancelled.borrow()
    }
}

/// What came of one run of the agent's program.
struct AgentRun {
    status: ExitStatus,
    heard: Heard,
}

impl AgentRun {
    /// ssh has one exit code for all its failures, so only its words tell them apart.
    fn ssh_failed_with(&self, words: &str) -> bool {
        self.status == AGENT_FAILED && self.heard.last_lines.iter().any(|line| line.contains(words))
    }

    /// Whether the agent got as far as the host's shell, and the right rlaunch did not start there.
    fn may_lack_rlaunch(&self) -> bool {
        let Heard { has_started, rejection, has_terminal, .. } = &self.heard;
        // Shells differ in what they exit with for a program that is missing or does not fit.
        let has_shell_failed = matches!(self.status, ExitStatus::Code(1..=254));
        (has_shell_failed || rejection.is_some()) && !has_started && !has_terminal
    }
}

/// What an agent has printed: the keeper's notices, amid whatever it and the remote shell say.
#[derive(Default)]
struct Heard {
    /// The right rlaunch ran, and whatever else it had to say has gone to the head.
    has_started: bool,
    /// Why an rlaunch of another build refused to start.
    rejection: Option<String>,
    has_terminal: bool,
    last_lines: Vec<String>,
}

impl Heard {
    /// Returns the line's notice, if that is for the head.
    fn take_in(&mut self, line: &str) -> Option<Notice> {
        match Notice::parse(line) {
            Some(Notice::Started) => self.has_started = true,
            Some(Notice::Terminal) => self.has_terminal = true,
            Some(Notice::Failed(reason)) if !self.has_started => self.rejection = Some(reason),
            Some(notice) => return Some(notice),
            None if line.trim().is_empty() => {}
            None => {
                if self.last_lines.len() == LAST_LINES_KEPT {
                    self.last_lines.remove(0);
                }
                self.last_lines.push(line.trim().to_owned());
            }
        }
        None
    }
}
